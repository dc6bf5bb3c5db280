package state

import (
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

// In sets the namespace, or several for a command that takes several.
func (c Command) In(namespaces ...string) Command {
	c.Target.Namespace = strings.Join(namespaces, ",")
	return c
}

// With adds arguments as they are. Pass what needs quotes through ShellWord.
func (c Command) With(args ...string) Command {
	c.Args = slices.Concat(c.Args, args)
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
		return strings.Join(slices.Concat([]string{c.program, c.Verb}, c.Args, namespace), " ")
	}
	return strings.Join(slices.Concat([]string{c.program}, c.head(), namespace, c.Args), " ")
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
