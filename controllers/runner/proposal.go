package runner

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ballast-ops/ballast/internal/state"
)

// Proposal is a plan with the task that carries it out. Task is nil if Plan.Nothing.
type Proposal struct {
	Plan state.Plan
	Task Task
}

// Nothing proposes to do nothing, because the target is already as asked.
func Nothing(title string) *Proposal { return &Proposal{Plan: state.Plan{Title: title, Nothing: true}} }

// Merge joins proposals, to be carried out in order.
func Merge(title string, proposals ...*Proposal) *Proposal {
	proposals = slices.DeleteFunc(proposals, func(p *Proposal) bool { return p == nil })
	if len(proposals) == 1 {
		return proposals[0]
	}
	merged := &Proposal{Plan: state.Plan{Title: title, Nothing: true}}
	var names []string
	var tasks Sequence
	for _, p := range proposals {
		if p.Task != nil {
			tasks = append(tasks, p.Task)
		}
		merged.Plan.Nothing = merged.Plan.Nothing && p.Plan.Nothing
		merged.Plan.Steps = slices.Concat(merged.Plan.Steps, []string{p.Plan.Title}, p.Plan.Steps)
		merged.Plan.Warnings = append(merged.Plan.Warnings, p.Plan.Warnings...)
		if len(p.Plan.Table) > 0 && len(merged.Plan.Table) > 0 {
			merged.Plan.Table = append(merged.Plan.Table, nil)
		}
		merged.Plan.Table = append(merged.Plan.Table, p.Plan.Table...)
		merged.Plan.NeedsPerson = cmp.Or(merged.Plan.NeedsPerson, p.Plan.NeedsPerson)
		if name := p.Plan.TypedName; name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	merged.Plan.TypedName = strings.Join(names, ",")
	merged.Task = tasks
	return merged
}
