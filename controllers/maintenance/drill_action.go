package maintenance

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/internal/config"
	"github.com/ballast-ops/ballast/internal/state"
)

// DrillRequest fails a primary and times the failover.
type DrillRequest struct {
	Target state.Ref
	// Fault is pause, kill or partition.
	Fault        string
	ExpectWithin time.Duration
	// Writes also measures what a client sees.
	Writes bool
	// AcceptLoss allows a drill that can lose data.
	AcceptLoss bool
}

// Command implements state.Request.
func (r DrillRequest) Command() state.Command {
	return state.Ballast("drill").On(r.Target).With("--fault", r.Fault, "--expect-within", r.ExpectWithin.String()).
		WithIf(r.Writes, "--writes").WithIf(r.AcceptLoss, "--accept-loss")
}

// DrillAction rehearses a failover.
var DrillAction = action.Action{
	Name: "drill",
	Key:  &action.Key{Default: "D", Help: "fail the primary and time the failover", Rank: 30, Form: drillForm},
	Subcommand: &action.Subcommand{
		Usage: "TARGET",
		Short: "Fail the primary, time the failover, and recover",
		Long: `Checks that the workload is healthy, fails its primary, times the election of a new one and
the return to full health, and ends the fault. In a Redis Cluster, a pod names its shard.
Exits 1 unless another pod took over in time, with all that the old primary had confirmed.
A drill needs no CRD.
` + targetHelp,
		Example: "  ballast drill sts/orders-db --expect-within 30s\n  ballast drill pod/carts-0 --writes -o markdown --yes",
		Kinds:   state.DatabaseKinds(),
		Flags:   drillFlags, Reports: true,
	},
}

func drillFlags(flags *pflag.FlagSet) action.Parser {
	var request DrillRequest
	flags.Var(config.Choice(&request.Fault, "pause", "kill", "partition"), "fault", "pause, kill or partition; a killed pod is often back before any election")
	flags.DurationVar(&request.ExpectWithin, "expect-within", time.Minute, "how long the failover may take; the fault lasts no longer")
	flags.BoolVar(&request.Writes, "writes", false, "for Redis, also measure what a client sees, on a key that expires")
	flags.BoolVar(&request.AcceptLoss, "accept-loss", false, "allow a drill that can lose writes: where no replica could take over, or the primary has no persistence")
	return func(in *action.Invocation) (_ state.Request, err error) {
		request.Target, err = in.Target()
		return request, err
	}
}

func drillForm(snap *state.Snapshot) (*action.Form, error) {
	pod, ok := snap.SelectedPod()
	if !ok || pod.Role == "" {
		return nil, errors.New("select a workload whose pods have roles first")
	}
	request := DrillRequest{Target: state.Ref{Kind: state.KindPod, Namespace: pod.Namespace, Name: pod.Pod}}
	fields := []action.Field{
		action.OneOf("Fault", &request.Fault, []action.Choice{
			{Value: "pause", Note: "stop the primary until another takes over"},
			{Value: "kill", Note: "delete the pod, which is often back before any election"},
			{Value: "partition", Note: "cut its network; needs --chaos-image"},
		}),
		action.Parsed("Expect within", "1m", "the fault lasts no longer", &request.ExpectWithin, parseDuration),
	}
	if len(snap.Related.Redis) > 0 {
		fields = append(fields, action.Toggle("Writes", &request.Writes, "only watch", "measure what a client sees"))
	}
	fields = append(fields, action.AcceptLoss(snap, &request.AcceptLoss)...)
	return action.NewForm("Drill "+pod.Workload, &request, fields...), nil
}

func parseDuration(text string) (time.Duration, error) {
	duration, err := time.ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("%q is not a duration: write one such as 30s or 2m", text)
	}
	return duration, nil
}
