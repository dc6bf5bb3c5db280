package chaos

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/internal/state"
)

// FaultRequest is a one-pod experiment from the console's form.
type FaultRequest struct {
	Pod        state.Ref
	Action     string
	Duration   string
	AcceptLoss bool
}

// Command implements state.Request.
func (r FaultRequest) Command() state.Command { return state.Ballast(r.Action).On(r.Pod) }

// FaultAction is the console's counterpart of the apply subcommand.
var FaultAction = action.Action{
	Name: "apply",
	Key:  &action.Key{Default: "a", Help: "apply a fault to the selected pod or workload", Rank: 10, Form: faultForm, Detachable: true},
}

func faultForm(snap *state.Snapshot) (*action.Form, error) {
	selected, ok := snap.SelectedPod()
	if !ok {
		return nil, errors.New("select a pod, a workload or a Redis first")
	}
	members := snap.Related.Roles
	if len(members) == 0 {
		members = []state.Role{selected}
	}
	describe := func(r state.Role) action.Choice {
		return action.Choice{Value: r.Pod, Note: strings.TrimSpace(r.Role + " " + r.Status)}
	}
	request := FaultRequest{Pod: state.Ref{Kind: state.KindPod, Namespace: selected.Namespace}}
	fields := []action.Field{
		action.Select("Pod", members, describe, func(r state.Role) { request.Pod.Name = r.Pod }).StartOn(selected.Pod),
		action.OneOf("Fault", &request.Action, []action.Choice{
			{Value: "pod-failure", Note: "pause its containers until recovered"},
			{Value: "pod-kill", Note: "delete the pod, once"},
			{Value: "partition", Note: "cut its network; needs --chaos-image"},
			{Value: "container-kill", Note: "kill its first container; needs --chaos-image"},
		}),
		action.Text("Duration", "2m", "then the fault is recovered; a kill ignores this", &request.Duration),
	}
	fields = append(fields, action.AcceptLoss(snap, &request.AcceptLoss)...)
	return action.NewForm("Apply a fault to "+selected.Workload, &request, fields...), nil
}

// RecoverRequest ends one experiment, or with All every fault in scope.
type RecoverRequest struct {
	Target state.Ref
	All    bool
	Delete bool
}

// Command implements state.Request.
func (r RecoverRequest) Command() state.Command {
	return state.Ballast("recover").On(r.Target).WithIf(r.All, "--all")
}

// RecoverAction ends faults.
var RecoverAction = action.Action{
	Name: "recover", QueuesOffline: true,
	Key: &action.Key{Default: "r", Help: "end the selected fault", Rank: -20, Form: recoverForm},
	Subcommand: &action.Subcommand{
		Usage: "KIND/NAME | --all",
		Short: "End faults, keeping their records",
		Long: `Pauses an experiment or Schedule, or aborts a Workflow, undoes its faults and waits until the pods
have started again. --all is the emergency stop: it also aborts drills, undoes faults whose owner
is gone, and exits 0 only when nothing is left that can inject.`,
		Example: "  ballast recover podchaos/carts-0-x7k2\n  ballast recover --all -A --yes",
		Kinds:   []string{"podchaos", "networkchaos", "stresschaos", "schedule"}, TargetOptional: true,
		Flags: recoverFlags,
	},
}

// RecoverAllAction is the key for `recover --all`.
var RecoverAllAction = action.Action{
	Name: "recover-all", QueuesOffline: true,
	Key: &action.Key{Default: "R", Help: "emergency stop: end every fault in scope", Form: func(*state.Snapshot) (*action.Form, error) {
		return action.Direct(RecoverRequest{All: true}), nil
	}},
}

func recoverFlags(flags *pflag.FlagSet) action.Parser {
	var request RecoverRequest
	flags.BoolVar(&request.All, "all", false, "every fault in the namespaces")
	flags.BoolVar(&request.Delete, "delete", false, "then delete the experiment too")
	return func(in *action.Invocation) (_ state.Request, err error) {
		list := state.Ballast("get chaos").InScope(in.Namespaces).Hint()
		if request.All == (len(in.Args) == 1) {
			return nil, fmt.Errorf("name one experiment, such as podchaos/NAME, or pass --all; %s lists them", list)
		}
		if request.All {
			return request, nil
		}
		in.Kinds = append(state.ChaosKinds(), state.KindWorkflow) // completion offers only the common ones
		request.Target, err = in.Target()
		if err != nil && !strings.Contains(in.Args[0], "chaos/") {
			err = fmt.Errorf("%q is not an experiment: write KIND/NAME, such as podchaos/NAME or schedule/NAME, as %s lists them", in.Args[0], list)
		}
		return request, err
	}
}

func recoverForm(snap *state.Snapshot) (*action.Form, error) {
	candidates := snap.Related.Chaos
	if experiment, ok := snap.Chaos.Selected(); ok {
		candidates = []state.Experiment{experiment}
	}
	candidates = slices.DeleteFunc(slices.Clone(candidates), state.Experiment.Over)
	switch len(candidates) {
	case 0:
		return nil, errors.New("no fault is in force on the selected row; the Chaos view lists them all")
	case 1:
		return action.Direct(RecoverRequest{Target: candidates[0].Ref()}), nil
	}
	describe := func(e state.Experiment) action.Choice {
		return action.Choice{Value: e.Ref().String(), Note: e.Action + ", " + string(e.State)}
	}
	var request RecoverRequest
	return action.NewForm("Recover", &request, action.Select("Experiment", candidates, describe, func(e state.Experiment) { request.Target = e.Ref() })), nil
}
