package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// Task is a piece of lasting work. A task runs another by calling its Run with its own handle.
type Task interface {
	Run(ctx context.Context, run *Run) (state.Outcome, error)
}

// TaskFunc is work that needs no journal of its own, since a resource holds its intent.
type TaskFunc func(ctx context.Context, run *Run) (state.Outcome, error)

// Run implements Task.
func (f TaskFunc) Run(ctx context.Context, run *Run) (state.Outcome, error) { return f(ctx, run) }

// Sequence runs tasks in order, up to the first that fails.
type Sequence []Task

// Run implements Task.
func (s Sequence) Run(ctx context.Context, run *Run) (state.Outcome, error) {
	var messages []string
	for _, task := range s {
		outcome, err := task.Run(ctx, run)
		if err != nil {
			return state.Outcome{}, err
		}
		messages = append(messages, outcome.Message)
	}
	return state.Outcome{Message: strings.Join(messages, "; ")}, nil
}

// Operation is a task with a journal.
type Operation struct {
	// Kind chooses the handler.
	Kind string
	// System is the system that it belongs to. An interrupted operation blocks others of the
	// same system on its workloads, and in a critical step all others.
	System string
	// Request gives the target and the command.
	Request   state.Request
	TargetUID types.UID
	// Workloads are locked, in the target's namespace. For a target given by address they are
	// any names that are the same whichever of its addresses was given.
	Workloads []string
	// Plan is stored as JSON and handed to the handler. It holds absolute values and no secret.
	Plan any
	// Supersedes lists kinds of interrupted operation whose work this one takes over.
	Supersedes []string
}

// Run implements Task. Inside another operation it runs under that one's locks and journal.
func (o *Operation) Run(ctx context.Context, run *Run) (state.Outcome, error) {
	if run.write != nil {
		return run.nest(ctx, o)
	}
	return run.runner.start(ctx, *o, run.Progress)
}

// Run does a task until it ends or ctx does. A stop of the workers waits for its next safe point.
// report must not block.
func (m *Runner) Run(ctx context.Context, name string, task Task, report func(state.Progress)) (outcome state.Outcome, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	finished := make(chan struct{})
	started := m.Workers.Go(name, func(workers context.Context) {
		defer close(finished)
		defer m.Workers.Writing()()
		defer context.AfterFunc(workers, func() { cancel(errors.New("ballast stopped")) })()
		err = m.Workers.Guard(name, func() (err error) {
			outcome, err = task.Run(ctx, &Run{runner: m, report: report})
			return err
		})
	})
	if !started {
		return outcome, state.Refuse("ballast is stopping")
	}
	<-finished
	return outcome, err
}

// Check refuses a task whose operations could not begin now.
func (m *Runner) Check(ctx context.Context, task Task) error {
	switch task := task.(type) {
	case Sequence:
		for _, each := range task {
			if err := m.Check(ctx, each); err != nil {
				return err
			}
		}
	case *Operation:
		if namespace := task.Request.Command().Target.Namespace; namespace != "" {
			if err := m.Client.Require(ctx, namespace, journalPermissions...); err != nil {
				return fmt.Errorf("cannot keep the journal of %s: %w", task.Request.Command(), err)
			}
		}
		return m.CheckConflicts(ctx, *task)
	}
	return nil
}

// nest runs an operation whose journal is a field of this one's. One that was interrupted goes on
// from its own plan and step.
func (r *Run) nest(ctx context.Context, operation *Operation) (state.Outcome, error) {
	outer := r.Journal()
	inner, err := newJournal(*operation)
	if err != nil {
		return state.Outcome{}, err
	}
	if !lo.Every(outer.Workloads, inner.Workloads) || inner.Name.Namespace != outer.Name.Namespace {
		return state.Outcome{}, worker.Terminalf("%s does not hold the locks that %s needs", outer.Name.Name, inner.Command)
	}
	if outer.Nested != nil && outer.Nested.Command == inner.Command {
		inner = outer.Nested
	}
	nested := &Run{runner: r.runner, locks: r.locks, report: r.Progress, log: r.log, journal: *inner, plan: inner.Plan, cancelled: r.cancelled}
	nested.journal.Name, nested.journal.uid = outer.Name, outer.uid
	nested.write = func(ctx context.Context, inner *Journal) error {
		return r.save(ctx, func(j *Journal) {
			j.Nested, j.Critical = inner, outer.Critical && outer.Nested == nil || inner.Critical
		})
	}
	outcome, err := r.runner.handlers[inner.Kind](ctx, nested)
	if err != nil {
		return outcome, err
	}
	return outcome, r.save(ctx, func(j *Journal) { j.Nested = nil })
}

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
