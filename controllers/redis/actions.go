package redis

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/internal/state"
)

// RebalanceRequest evens out a Redis Cluster.
type RebalanceRequest struct {
	Target state.Ref
	// Weights are by pod, address or node id; a master that is not named has weight 1.
	Weights map[string]float64
	// By is "slots" or "keys", and Method "auto", "classic" or "atomic". Empty means the first.
	By, Method string
	state.MoveRisks
}

// Command implements state.Request.
func (r RebalanceRequest) Command() state.Command {
	command := state.Ballast("rebalance").On(r.Target)
	for _, node := range slices.Sorted(maps.Keys(r.Weights)) {
		command = command.With("--weight", node+"="+strconv.FormatFloat(r.Weights[node], 'g', -1, 64))
	}
	command = command.WithIf(r.By != "" && r.By != "slots", "--by", r.By)
	command = command.WithIf(r.Method != "" && r.Method != "auto", "--method", r.Method)
	return withRisks(command, r.MoveRisks)
}

// RebalanceAction evens out slots.
var RebalanceAction = action.Action{
	Name: "rebalance",
	Key:  &action.Key{Default: "b", Help: "even out Redis slots", Rank: 40, View: state.ViewRedis, Form: rebalanceForm},
	Subcommand: &action.Subcommand{
		Usage: "TARGET",
		Short: "Even out the slots of a Redis Cluster",
		Long:  "Moves the fewest slots that give each master its share, while clients keep working.\n\n" + targetHelp,
		Example: `  ballast rebalance sts/carts
  ballast rebalance sts/carts --weight carts-3=0   # drain one master
  REDISCLI_AUTH=... ballast rebalance redis://10.0.0.7:6379 --by keys`,
		Kinds: targetKinds, NeedsNoCluster: isAddress, Flags: rebalanceFlags,
	},
}

func rebalanceFlags(flags *pflag.FlagSet) action.Parser {
	var request RebalanceRequest
	weights := flags.StringArray("weight", nil, "NODE=W: a master's share, by pod, address or node id; the default is 1, and 0 drains it")
	flags.StringVar(&request.By, "by", "slots", "what to even out: slots or keys")
	flags.StringVar(&request.Method, "method", "auto", "how to move slots: auto, classic or atomic")
	addRiskFlags(flags, &request.MoveRisks)
	readTarget := addLoginFlags(flags)
	return func(in *action.Invocation) (_ state.Request, err error) {
		request.Target, err = readTarget(in)
		if err != nil {
			return nil, err
		}
		request.Weights, err = parseWeights(strings.Join(*weights, " "))
		return request, err
	}
}

func rebalanceForm(snap *state.Snapshot) (*action.Form, error) {
	cluster, err := snap.SelectedCluster()
	if err != nil {
		return nil, err
	}
	request := RebalanceRequest{Target: cluster.Target}
	return action.NewForm("Rebalance "+cluster.Name, &request,
		action.OneOf("Even out", &request.By, []action.Choice{
			{Value: "slots", Note: "the same number of slots on each master"},
			{Value: "keys", Note: "the same number of keys on each master"},
		}),
		action.Parsed("Weights", "", "optional: POD=2 doubles a share, POD=0 drains", &request.Weights, parseWeights),
		action.OneOf("Method", &request.Method, []action.Choice{
			{Value: "auto", Note: "atomic where the servers have it"},
			{Value: "classic", Note: "key by key"},
			{Value: "atomic", Note: "Redis 8.4 or Valkey 9"},
		}),
	), nil
}

// parseWeights reads NODE=W pairs, separated by commas or spaces.
func parseWeights(text string) (map[string]float64, error) {
	weights := map[string]float64{}
	for _, pair := range strings.Fields(strings.ReplaceAll(text, ",", " ")) {
		node, number, _ := strings.Cut(pair, "=")
		weight, err := strconv.ParseFloat(number, 64)
		if inRange := weight >= 0 && weight <= 1e6; node == "" || err != nil || !inRange {
			return nil, fmt.Errorf("%q is not a weight: write NODE=W, with W from 0 to 1000000, such as carts-2=0.5", pair)
		}
		if _, twice := weights[node]; twice {
			return nil, fmt.Errorf("%s is given two weights", node)
		}
		weights[node] = weight
	}
	return weights, nil
}

func addRiskFlags(flags *pflag.FlagSet, risks *state.MoveRisks) {
	flags.BoolVar(&risks.AcceptFewerCopies, "accept-fewer-copies", false, "also move keys to a master with fewer replicas in sync than their source, or with no persistence")
	flags.BoolVar(&risks.AcceptEviction, "accept-eviction", false, "also move keys to a master that must evict keys to hold them")
}

func withRisks(command state.Command, risks state.MoveRisks) state.Command {
	return command.WithIf(risks.AcceptFewerCopies, "--accept-fewer-copies").WithIf(risks.AcceptEviction, "--accept-eviction")
}

// RepairRequest fixes what can be fixed in a Redis Cluster without risk to its data.
type RepairRequest struct {
	Target state.Ref
	// AcceptLoss also gives up the keys of a master that has failed for good.
	AcceptLoss bool
	// DropStrayKeys deletes the keys that a master holds of slots that another serves.
	DropStrayKeys bool
}

// Command implements state.Request.
func (r RepairRequest) Command() state.Command {
	return state.Ballast("repair").On(r.Target).WithIf(r.AcceptLoss, "--accept-loss").WithIf(r.DropStrayKeys, "--drop-stray-keys")
}

// RepairAction repairs a Redis Cluster.
var RepairAction = action.Action{
	Name: "repair",
	Key:  &action.Key{Default: "f", Help: "repair a Redis Cluster", Rank: 60, View: state.ViewRedis, Form: repairForm},
	Subcommand: &action.Subcommand{
		Usage:   "TARGET",
		Short:   "Fix open slots, old addresses, dead nodes and lost replicas in a Redis Cluster",
		Long:    "Fixes what can be fixed without risk to data, and explains the rest.\n\n" + targetHelp,
		Example: "  ballast repair sts/carts --dry-run",
		Kinds:   targetKinds, NeedsNoCluster: isAddress, Flags: repairFlags,
	},
}

func repairFlags(flags *pflag.FlagSet) action.Parser {
	var request RepairRequest
	flags.BoolVar(&request.AcceptLoss, "accept-loss", false, "also give up the keys of a master that has failed for good, so that its slots are served again")
	flags.BoolVar(&request.DropStrayKeys, "drop-stray-keys", false, "also delete the keys that a master holds of slots that another serves")
	readTarget := addLoginFlags(flags)
	return func(in *action.Invocation) (_ state.Request, err error) {
		request.Target, err = readTarget(in)
		return request, err
	}
}

func repairForm(snap *state.Snapshot) (*action.Form, error) {
	cluster, err := snap.SelectedCluster()
	return action.Direct(RepairRequest{Target: cluster.Target}), err
}

// ScaleRequest sets the number of shards of a Redis Cluster.
type ScaleRequest struct {
	Target state.Ref
	Shards int
	state.MoveRisks
}

// Command implements state.Request.
func (r ScaleRequest) Command() state.Command {
	return withRisks(state.Ballast("scale").On(r.Target).With("--shards", strconv.Itoa(r.Shards)), r.MoveRisks)
}

// ScaleAction adds or removes shards.
var ScaleAction = action.Action{
	Name: "scale",
	Key:  &action.Key{Default: "s", Help: "add or remove Redis shards", Rank: 50, View: state.ViewRedis, Form: scaleForm},
	Subcommand: &action.Subcommand{
		Usage: "sts/NAME|redis/NAME --shards K",
		Short: "Add or remove Redis shards",
		Long: `Grows the pods, joins them as masters and replicas and rebalances; or drains shards, takes their
nodes out of the cluster and shrinks. On empty pods it forms a new cluster.`,
		Example: "  ballast scale sts/carts --shards 4",
		Kinds:   []string{state.KindStatefulSet, state.KindRedis},
		Flags:   scaleFlags, Required: []string{"shards"},
	},
}

func scaleFlags(flags *pflag.FlagSet) action.Parser {
	var request ScaleRequest
	flags.IntVar(&request.Shards, "shards", 0, "how many masters serve slots afterwards")
	addRiskFlags(flags, &request.MoveRisks)
	return func(in *action.Invocation) (_ state.Request, err error) {
		if strings.Contains(in.Args[0], ":") {
			return nil, errors.New("scale adds and removes pods, so its target is sts/NAME or redis/NAME; for an address, use `ballast rebalance --weight`")
		}
		request.Target, err = in.Target()
		return request, err
	}
}

func scaleForm(snap *state.Snapshot) (*action.Form, error) {
	cluster, err := snap.SelectedCluster()
	switch {
	case err != nil:
		return nil, err
	case cluster.Operator != "":
		return nil, fmt.Errorf("the %s operator runs %s; change its size there", cluster.Operator, cluster.Name)
	case cluster.Target.Kind == state.KindPod:
		return nil, fmt.Errorf("no StatefulSet runs the pods of %s", cluster.Name)
	}
	request := ScaleRequest{Target: cluster.Target}
	suggested, hint := strconv.Itoa(max(cluster.Shards+1, 3)), fmt.Sprintf("the cluster has %d now", cluster.Shards)
	return action.NewForm("Scale "+cluster.Name, &request, action.Parsed("Shards", suggested, hint, &request.Shards, parseShards)), nil
}

func parseShards(text string) (int, error) {
	shards, err := strconv.Atoi(text)
	if err != nil {
		return 0, fmt.Errorf("%q is not a number of shards", text)
	}
	return shards, nil
}
