package state

import (
	"encoding/json"
	"slices"
	"strings"
)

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
