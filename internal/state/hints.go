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
	if !strings.Contains(text, "`") {
		return text
	}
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

// WithHints gives a copy of rows in which each command is complete.
func WithHints[T any](h Hints, rows []T) []T {
	rows = slices.Clone(rows)
	for i := range rows {
		h.complete(&rows[i])
	}
	return rows
}

func (h Hints) complete(row any) {
	switch row := row.(type) {
	case *Experiment:
		h = h.In(row.Namespace)
		row.Reason, row.Records = h.Text(row.Reason), WithHints(h, row.Records)
	case *Record:
		row.Note, row.Events = h.Text(row.Note), WithHints(h, row.Events)
	case *RecordEvent:
		row.Message = h.Text(row.Message)
	case *Volume:
		row.Reason = h.In(row.Namespace).Text(row.Reason)
	case *RedisCluster:
		h = h.In(row.Namespace)
		row.Reason, row.Nodes = h.Text(row.Reason), WithHints(h, row.Nodes)
	case *RedisNode:
		row.Problem = h.Text(row.Problem)
	case *Operation:
		h = h.In(row.Namespace)
		row.Message, row.Progress = h.Text(row.Message), h.Progress(row.Progress)
	case *Event:
		row.Text = h.In(row.Namespace).Text(row.Text)
	}
}

// Progress gives a copy with complete commands.
func (h Hints) Progress(progress Progress) Progress {
	progress.Detail = h.Text(progress.Detail)
	return progress
}

// Snapshot completes the commands of the rows in view.
func (h Hints) Snapshot(snap *Snapshot) {
	snap.Chaos.Rows, snap.Volumes.Rows = WithHints(h, snap.Chaos.Rows), WithHints(h, snap.Volumes.Rows)
	snap.Redis.Rows, snap.Timeline.Rows = WithHints(h, snap.Redis.Rows), WithHints(h, snap.Timeline.Rows)
	snap.Operations, snap.Findings = WithHints(h, snap.Operations), h.Findings(snap.Findings)
	related := &snap.Related
	related.Chaos, related.Redis = WithHints(h, related.Chaos), WithHints(h, related.Redis)
	related.Operations, related.Findings = WithHints(h, related.Operations), h.Findings(related.Findings)
}
