package controllers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/state"
)

// ResumeRequest continues an interrupted operation; with Cancel it stops one at its next safe point.
type ResumeRequest struct {
	Operation state.Ref
	Cancel    bool
}

// Command implements state.Request.
func (r ResumeRequest) Command() state.Command {
	return state.Ballast(lo.Ternary(r.Cancel, "cancel", "resume")).On(r.Operation)
}

// Instead implements action.Alternative.
func (r ResumeRequest) Instead() (string, state.Request) {
	if r.Cancel {
		return "", nil
	}
	return "Stop it instead", ResumeRequest{Operation: r.Operation, Cancel: true}
}

var resumeAction = action.Action{Name: "resume", Subcommand: &action.Subcommand{
	Usage: "NAME", Short: "Continue an interrupted operation",
	Example: "  ballast get operations\n  ballast resume resize-orders-db-x7k2q",
	Kinds:   []string{state.KindOperation}, NeedsNoCluster: inStateDir, Flags: action.NoFlags(ResumeRequest{}.parse),
}}

var cancelAction = action.Action{Name: "cancel", Subcommand: &action.Subcommand{
	Usage: "NAME", Short: "Stop an operation at its next safe point",
	Example: "  ballast cancel rebalance-carts-m3p9d",
	Kinds:   []string{state.KindOperation}, NeedsNoCluster: inStateDir, Flags: action.NoFlags(ResumeRequest{Cancel: true}.parse),
}}

var operationsAction = action.Action{
	Name: "operations",
	Key:  &action.Key{Default: "o", Help: "resume or cancel an operation", Verb: "resume or cancel", Rank: -10, Form: operationsForm},
}

func parseOperation(arg string) (state.Ref, error) {
	const prefix = state.KindOperation + "/"
	return state.ParseRef(prefix+strings.TrimPrefix(arg, prefix), "", state.KindOperation)
}

// inStateDir is true of an operation on a Redis given by address.
func inStateDir(arg, stateDir string) bool {
	ref, err := parseOperation(arg)
	if err == nil {
		_, err = os.Stat(filepath.Join(stateDir, "operations", ref.Name+".json"))
	}
	return err == nil
}

func (r ResumeRequest) parse(in *action.Invocation) (_ state.Request, err error) {
	r.Operation, err = parseOperation(in.Args[0])
	if err == nil && !in.NoCluster {
		r.Operation.Namespace, err = in.Namespace()
	}
	if strings.HasPrefix(r.Operation.Name, state.OperationDrain+"-") {
		in.Namespaces = nil // a node has pods of every namespace
	}
	return r, err
}

func operationsForm(snap *state.Snapshot) (*action.Form, error) {
	operations := snap.Operations
	if len(operations) == 0 {
		return nil, errors.New("no operation is unfinished; the timeline has the past ones")
	}
	describe := func(op state.Operation) action.Choice {
		return action.Choice{Value: op.Key().ID, Note: fmt.Sprintf("%s, asked by %s", op.State, op.AskedBy)}
	}
	resume := action.Choice{Value: "resume", Note: "go on from where it stopped"}
	cancel := action.Choice{Value: "cancel", Note: "stop at the next safe point"}
	request := ResumeRequest{Cancel: operations[0].State == state.Running}
	form := action.NewForm("Operations", &request,
		action.Select("Operation", operations, describe, func(op state.Operation) { request.Operation = op.Ref() }),
		action.Either("Do", &request.Cancel, resume, cancel),
	)
	form.Prefilled = len(operations) == 1 && operations[0].State == state.Interrupted
	return form, nil
}

func (e *Engine) proposeResume(ctx context.Context, request ResumeRequest) (*runner.Proposal, error) {
	journal, err := e.runner.Get(ctx, state.Name{Namespace: request.Operation.Namespace, Name: request.Operation.Name})
	if err != nil {
		return nil, err
	}
	if !request.Cancel && (journal.State == state.Failed || journal.State == state.Cancelled) {
		return nil, fmt.Errorf("%s is %s (%s), so it cannot be resumed; run %s again", journal.Name.Name, journal.State, journal.Message, journal.RerunHint())
	}
	if journal.State.Final() {
		return runner.Nothing(fmt.Sprintf("%s is already %s: %s", journal.Name.Name, journal.State, journal.Message)), nil
	}
	if request.Cancel {
		return e.proposeCancel(ctx, journal)
	}
	return e.proposeContinue(ctx, journal)
}

func (e *Engine) proposeContinue(ctx context.Context, journal *runner.Journal) (*runner.Proposal, error) {
	plan, err := e.runner.Review(ctx, journal)
	if err != nil {
		return nil, cannotContinue(journal, err)
	}
	next := "Go on from its journal and the live state."
	if holder := e.runner.WorkedBy(ctx, journal); holder != "" {
		next = holder + " holds it: watch that, and take over only if it stops."
	}
	plan.Title, plan.Target = "Continue "+journal.Name.Name+": "+journal.Command, journal.Target
	plan.Steps = slices.Concat(historyOf(journal), []string{next}, plan.Steps)
	return &runner.Proposal{Plan: plan, Task: runner.TaskFunc(func(ctx context.Context, run *runner.Run) (state.Outcome, error) {
		return e.runner.Continue(ctx, journal, run.Progress)
	})}, nil
}

func cannotContinue(journal *runner.Journal, err error) error {
	switch name := journal.Name; {
	case journal.Critical && errors.Is(err, runner.ErrJournalEdited):
		return fmt.Errorf("cannot continue %s: %w; run %s, and %s then shows the way back",
			name.Name, err, state.Kubectl("delete configmap").With("ballast-"+name.Name).In(name.Namespace).Hint(), state.Ballast("check").In(name.Namespace).Hint())
	case errors.Is(err, runner.ErrJournalEdited), errors.Is(err, runner.ErrTargetReplaced):
		return fmt.Errorf("cannot continue %s: %w; drop it with %s, then run the command again", name.Name, err, journal.Hint("cancel"))
	}
	return fmt.Errorf("cannot continue %s: %w", journal.Name.Name, err)
}

func (e *Engine) proposeCancel(ctx context.Context, journal *runner.Journal) (*runner.Proposal, error) {
	operations := e.runner
	// A cancel needs no review to pass, unless it has a step to finish.
	reviewed, err := operations.Review(ctx, journal)
	plan := state.Plan{Title: "Cancel " + journal.Name.Name + ": " + journal.Command, Target: journal.Target, Steps: historyOf(journal)}
	switch {
	case journal.Critical && err != nil:
		return nil, cannotContinue(journal, err)
	case journal.Critical:
		plan.Table, plan.Warnings = reviewed.Table, []string{"Its present step cannot be cancelled, and will be finished first."}
	case errors.Is(err, runner.ErrTargetReplaced) && journal.System != state.SystemVolumes && operations.WorkedBy(ctx, journal) == "":
		// A resize may have leaders to let back, and checks its target itself.
		plan.Steps = append(plan.Steps, fmt.Sprintf("Close its journal and change nothing else: %v.", err))
		return &runner.Proposal{Plan: plan, Task: runner.TaskFunc(func(ctx context.Context, run *runner.Run) (state.Outcome, error) {
			return operations.Close(ctx, journal, err.Error(), run.Progress)
		})}, nil
	}
	plan.Steps = append(plan.Steps, "Stop at the next safe point. What is done stays done.")
	plan.Warnings = append(plan.Warnings, lo.Compact([]string{reviewed.OnCancel})...)
	return &runner.Proposal{Plan: plan, Task: runner.TaskFunc(func(ctx context.Context, run *runner.Run) (state.Outcome, error) {
		return operations.Cancel(ctx, journal, run.Progress)
	})}, nil
}

func historyOf(journal *runner.Journal) []string {
	lines := []string{fmt.Sprintf("%s asked for it %s ago.", journal.AskedBy, state.FormatDuration(time.Since(journal.Started)))}
	if journal.Step != "" {
		lines = append(lines, "It has reached: "+string(journal.Step)+".")
	}
	if journal.Message != "" {
		lines = append(lines, "It stopped with: "+journal.Message+".")
	}
	return lines
}
