package cli

import (
	"regexp"
	"strings"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/views"
)

var (
	quotedCommand = regexp.MustCompile("`(ballast|kubectl) [^`]+`")
	// namesNoCluster matches the hints that are about a command, or that bring a cluster of their own.
	namesNoCluster = regexp.MustCompile("^`ballast (demo|serve|probe)\\b|--context")
	programName    = regexp.MustCompile("(^`|; )(ballast|kubectl) ")
)

// onThisCluster repeats the flags that chose the cluster in each command that text quotes, or a
// pasted one would go to another.
func (a *app) onThisCluster(text string) string {
	var flags string
	for _, name := range []string{"kubeconfig", "context", "cluster"} {
		if a.flags != nil && a.flags.Changed(name) {
			flags += "--" + name + " " + state.ShellWord(state.Clean(a.flags.Lookup(name).Value.String())) + " "
		}
	}
	aim := func(commands string) string {
		if namesNoCluster.MatchString(commands) {
			return commands
		}
		return programName.ReplaceAllStringFunc(commands, func(program string) string { return program + flags })
	}
	return quotedCommand.ReplaceAllStringFunc(text, aim)
}

// fixOnThisCluster is onThisCluster for a finding's fix, which may be a bare command.
func (a *app) fixOnThisCluster(fix string) string {
	if views.IsCommand(fix) {
		return strings.Trim(a.onThisCluster("`"+fix+"`"), "`")
	}
	return a.onThisCluster(fix)
}

func (a *app) planOnThisCluster(plan *state.Plan) {
	plan.Title = a.onThisCluster(plan.Title)
	for _, lines := range [][]string{plan.Steps, plan.Warnings} {
		for i, line := range lines {
			lines[i] = a.onThisCluster(line)
		}
	}
}
