package state

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// Hints completes suggested commands, so that a pasted one does not go to whichever cluster and
// namespace the user's shell points at.
type Hints struct {
	// Flags choose the cluster. Each has a space before it.
	Flags string
	// Namespace is empty where several are in use.
	Namespace string
}

var (
	quotedCommand = regexp.MustCompile("`(ballast|kubectl|flux) [^`]+`")
	nextCommand   = regexp.MustCompile(`(; | && )(ballast|kubectl) `)
	// endOfFlags is where a command's own arguments end.
	endOfFlags = regexp.MustCompile(` (--|\||>) |$`)
	// needsNoCluster matches hints that are about a command, or that bring a cluster of their own.
	needsNoCluster = regexp.MustCompile(`^ballast (demo|probe)\b| --help\b| rediss?://`)
	namesCluster   = regexp.MustCompile(` --(context|server|kubeconfig)[ =]`)
	hasNamespace   = regexp.MustCompile(` (-n|-A|--namespace|--all-namespaces)\b|^ballast (un)?install\b|^kubectl \w+ (namespaces?|nodes?|crds?|storageclass|volumeattributesclass)\b`)
)

// IsCommand tells a command line from advice.
func IsCommand(text string) bool {
	return strings.HasPrefix(text, "ballast ") || strings.HasPrefix(text, "kubectl ")
}

// In gives the hints for an object in a namespace, which may be empty.
func (h Hints) In(namespace string) Hints {
	h.Namespace = cmp.Or(namespace, h.Namespace)
	return h
}

// Text completes each command that text has in backquotes.
func (h Hints) Text(text string) string {
	return quotedCommand.ReplaceAllStringFunc(text, func(quoted string) string { return "`" + h.commands(strings.Trim(quoted, "`")) + "`" })
}

func (h Hints) commands(line string) string {
	if at := nextCommand.FindStringSubmatchIndex(line); at != nil {
		return h.commands(line[:at[2]]) + line[at[2]:at[3]] + h.commands(line[at[3]:])
	}
	end := endOfFlags.FindStringIndex(line)[0]
	command := line[:end]
	if needsNoCluster.MatchString(command) {
		return line
	}
	if h.Namespace != "" && !hasNamespace.MatchString(command) {
		command += " -n " + ShellWord(h.Namespace)
	}
	if !namesCluster.MatchString(command) {
		command += h.Flags
	}
	return command + line[end:]
}

// Findings gives a copy with complete commands.
func (h Hints) Findings(findings []Finding) []Finding {
	findings = slices.Clone(findings)
	for i := range findings {
		f := &findings[i]
		there := h.In(f.Namespace)
		f.Evidence = there.Text(f.Evidence)
		if IsCommand(f.Fix) {
			f.Fix = there.commands(f.Fix)
		} else {
			f.Fix = there.Text(f.Fix)
		}
	}
	return findings
}

// Plan completes the commands of a plan.
func (h Hints) Plan(plan *Plan) {
	h = h.In(plan.Target.Namespace)
	plan.Title, plan.NeedsPerson = h.Text(plan.Title), h.Text(plan.NeedsPerson)
	for _, lines := range [][]string{plan.Steps, plan.Warnings} {
		for i, line := range lines {
			lines[i] = h.Text(line)
		}
	}
}
