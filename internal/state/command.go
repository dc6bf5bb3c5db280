package state

import (
	"encoding/json"
	"slices"
	"strings"
)

// Command is a command line as a value. It never names a cluster, since it may be stored and then
// read by someone who has another name for that cluster.
type Command struct {
	program string
	// Verb is the subcommand, with any words that come before the target.
	Verb string
	// Target may hold only a namespace.
	Target Ref
	Args   []string
	// inside is what `kubectl exec` runs.
	inside []string
}

// programs all take kubectl's flags for the cluster and the namespace.
var programs = []string{"ballast", "kubectl", "flux"}

// Ballast starts a command of ballast's own.
func Ballast(verb string) Command { return Command{program: "ballast", Verb: verb} }

// Kubectl starts a kubectl command.
func Kubectl(verb string) Command { return Command{program: "kubectl", Verb: verb} }

// Flux starts a flux command.
func Flux(verb string) Command { return Command{program: "flux", Verb: verb} }

// On sets the target, and with it the namespace.
func (c Command) On(target Ref) Command {
	c.Target = target
	return c
}

// In sets the namespace.
func (c Command) In(namespace string) Command {
	c.Target.Namespace = namespace
	return c
}

// InScope is In for the namespaces that a process watches, where none means all.
func (c Command) InScope(namespaces []string) Command {
	return c.In(strings.Join(namespaces, ",")).WithIf(len(namespaces) == 0, "-A")
}

// With adds arguments as they are. Pass what needs quotes through ShellWord.
func (c Command) With(args ...string) Command {
	c.Args = slices.Concat(c.Args, args)
	return c
}

// Then sets the command that `kubectl exec` runs. Pass what needs quotes through ShellWord.
func (c Command) Then(inside ...string) Command {
	c.inside = append([]string{"--"}, inside...)
	return c
}

// WithIf adds arguments when a condition holds.
func (c Command) WithIf(condition bool, args ...string) Command {
	if condition {
		return c.With(args...)
	}
	return c
}

// Command makes a command a Request, for work that needs no other values.
func (c Command) Command() Command { return c }

// String leaves out the program and the namespace. Journals store this form, and a request
// continues the unfinished journal that has the same one.
func (c Command) String() string { return strings.Join(slices.Concat(c.head(), c.Args), " ") }

// Line is the whole command, with its namespace. Hints adds the cluster where it is shown.
func (c Command) Line() string {
	var namespace []string
	if c.Target.Namespace != "" {
		namespace = []string{"-n", ShellWord(c.Target.Namespace)}
	}
	if c.Target.Name == "" {
		return strings.Join(slices.Concat([]string{c.program, c.Verb}, c.Args, namespace, c.inside), " ")
	}
	return strings.Join(slices.Concat([]string{c.program}, c.head(), namespace, c.Args, c.inside), " ")
}

// Hint is the command as a message suggests it.
func (c Command) Hint() string { return "`" + c.Line() + "`" }

func (c Command) head() []string {
	switch {
	case c.Target.Name == "":
		return []string{c.Verb}
	case c.Target.Kind == KindOperation:
		return []string{c.Verb, c.Target.Name}
	}
	return []string{c.Verb, c.Target.String()}
}

// Hints aims suggested commands at the reader's cluster, so that a pasted one does not go to
// whichever cluster the shell points at.
//
// A message is text, since it passes through errors, journals, Events, status and the mirror. It
// holds a command as Command.Hint wrote it: in backquotes, with its namespace and with no cluster.
// Whatever shows the message adds the reader's own flags, and changes nothing else.
type Hints struct {
	// Flags choose the cluster. Each has a space before it.
	Flags string
}

// Text adds the flags to each command that text has in backquotes.
func (h Hints) Text(text string) string {
	if !strings.Contains(text, "`") {
		return text
	}
	parts := strings.Split(text, "`")
	for i := 1; i < len(parts)-1; i++ {
		parts[i] = h.Line(parts[i])
	}
	return strings.Join(parts, "`")
}

// JSON is Text for every string of an encoded document.
func (h Hints) JSON(document []byte) []byte {
	quoted, _ := json.Marshal(h.Flags) // a string always encodes
	return []byte(Hints{Flags: string(quoted[1 : len(quoted)-1])}.Text(string(document)))
}

// Line adds the flags to a command line, or to several joined by "; ". Other text stays as it is.
func (h Hints) Line(line string) string {
	// No command has a double quote. In JSON one means that the backquotes are in different strings.
	if program, _, _ := strings.Cut(line, " "); !slices.Contains(programs, program) || strings.Contains(line, `"`) {
		return line
	}
	commands := strings.Split(line, "; ")
	for i, command := range commands {
		own, rest, hasRest := strings.Cut(command, " -- ")
		if !lacksCluster(strings.Split(own, " ")) {
			continue
		}
		commands[i] = own + h.Flags
		if hasRest {
			commands[i] += " -- " + rest
		}
	}
	return strings.Join(commands, "; ")
}

// lacksCluster reports whether the words are a command that needs a cluster and names none.
func lacksCluster(words []string) bool {
	if len(words) < 2 || !slices.Contains(programs, words[0]) || words[1] == "demo" || words[1] == "probe" {
		return false
	}
	return !slices.ContainsFunc(words, func(word string) bool {
		return strings.Contains(word, "://") || slices.Contains([]string{"--context", "--server", "--kubeconfig", "--help"}, word)
	})
}
