package cli

import (
	"regexp"
	"strings"

	"github.com/ballast-ops/ballast/internal/state"
)

// onThisCluster repeats the flags that chose the cluster, or a pasted fix would go to another.
func (a *app) onThisCluster(fix string) string {
	program, rest, _ := strings.Cut(fix, " ")
	if program != "ballast" && program != "kubectl" {
		return fix
	}
	for _, name := range []string{"kubeconfig", "context", "cluster"} {
		if flag := a.flags.Lookup(name); flag != nil && flag.Changed {
			program += " --" + name + " " + state.ShellWord(state.Clean(flag.Value.String()))
		}
	}
	return program + " " + rest
}

var (
	quotedCommand = regexp.MustCompile("`(ballast|kubectl) [^`]+`")
	// namesNoCluster matches the hints that are about a command, or that bring a cluster of their own.
	namesNoCluster = regexp.MustCompile("^`ballast (demo|serve|probe)\\b|--context")
)

// withHintsOnThisCluster does the same for each command that a message quotes.
func (a *app) withHintsOnThisCluster(message string) string {
	return quotedCommand.ReplaceAllStringFunc(message, func(hint string) string {
		if a.flags == nil || namesNoCluster.MatchString(hint) {
			return hint
		}
		return "`" + a.onThisCluster(hint[1:])
	})
}
