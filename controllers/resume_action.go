package controllers

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/action"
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
