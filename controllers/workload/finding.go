package workload

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
)

// Subject is an object that findings are gathered about.
type Subject struct {
	findings *[]state.Finding
	workload string
	object   state.Ref
}

// About adds the findings about an object of some workloads to a list.
func About(findings *[]state.Finding, object state.Ref, workloads []state.Name) Subject {
	s := Subject{findings: findings, object: object}
	if len(workloads) > 0 && workloads[0].Namespace == object.Namespace {
		s.workload = workloads[0].Name
	}
	return s
}

// Fix is a command, or advice where no one command helps. Action is the console's action that does the same, if one does.
type Fix struct {
	Command state.Command
	// Then are commands that follow it.
	Then           []state.Command
	Advice, Action string
}

// Run makes the Fix of a command that no key stands for.
func Run(command state.Command) Fix { return Fix{Command: command} }

// RunAction makes the Fix of a subcommand whose action has a key too.
func RunAction(command state.Command) Fix { return Fix{Command: command, Action: command.Verb} }

// Advise makes a Fix of words.
func Advise(format string, args ...any) Fix { return Fix{Advice: fmt.Sprintf(format, args...)} }

// ApplyTo puts the fix into a finding.
func (f Fix) ApplyTo(finding *state.Finding) {
	lines := lo.Map(append([]state.Command{f.Command}, f.Then...), func(command state.Command, _ int) string { return command.Line() })
	finding.Fix, finding.Runnable, finding.Action = state.Sanitize(cmp.Or(f.Advice, strings.Join(lines, "; "))), f.Advice == "", f.Action
}

// IsSet is false for the zero value.
func (f Fix) IsSet() bool { return f.Advice != "" || f.Command.Verb != "" }

// ReadLog is the Fix where only a server's log tells the cause. container may be empty.
func ReadLog(namespace, pod, container string) Fix {
	return Run(state.Kubectl("logs --tail=50").With(pod).WithIf(container != "", "-c", container).In(namespace))
}

// Add adds one finding, with its evidence.
func (s Subject) Add(severity state.Severity, check string, fix Fix, format string, args ...any) {
	finding := state.Finding{
		Severity: severity, Check: check, Namespace: s.object.Namespace, Workload: s.workload, Object: s.object.String(),
		Evidence: state.Sanitize(strings.TrimSpace(fmt.Sprintf(format, args...))),
	}
	fix.ApplyTo(&finding)
	*s.findings = append(*s.findings, finding)
}
