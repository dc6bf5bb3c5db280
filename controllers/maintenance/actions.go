package maintenance

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/internal/state"
)

const targetHelp = "TARGET is sts/NAME, pod/NAME, redis/NAME, cluster/NAME or a workload's name."

// SwitchoverRequest hands a primary, or every primary on a node, over to a replica.
type SwitchoverRequest struct {
	Target state.Ref
	// To is the replica, and Node keeps to the primaries on one node. Both are optional.
	To, Node string
}

// Command implements state.Request.
func (r SwitchoverRequest) Command() state.Command {
	return state.Ballast(state.OperationSwitchover).On(r.Target).WithIf(r.To != "", "--to", r.To).WithIf(r.Node != "", "--node", r.Node)
}

// SwitchoverAction moves a primary on purpose.
var SwitchoverAction = action.Action{
	Name: state.OperationSwitchover,
	Key:  &action.Key{Default: "w", Help: "hand the primary over to a replica", Rank: 70, View: state.ViewRoles, Form: switchoverForm},
	Subcommand: &action.Subcommand{
		Usage: "TARGET|node/NAME",
		Short: "Hand a primary over to its best replica, with no lost write",
		Long: `For Patroni, CloudNativePG, etcd, Sentinel, Redis Cluster, and a plain Redis where the change would last.
It is done once the new primary takes writes and the old one follows it.
With node/NAME it moves every primary on that node, names each that stays, and then exits 1.
` + targetHelp,
		Example: "  ballast switchover sts/orders-db --to orders-db-2\n  ballast switchover pod/carts-0\n  ballast switchover node/worker-2 -A",
		Kinds:   append(state.DatabaseKinds(), state.KindNode),
		Flags:   switchoverFlags,
	},
}

func switchoverFlags(flags *pflag.FlagSet) action.Parser {
	var request SwitchoverRequest
	flags.StringVar(&request.To, "to", "", "the replica that is to take over (default: the best one)")
	flags.StringVar(&request.Node, "node", "", "move only the primaries on this node")
	return func(in *action.Invocation) (_ state.Request, err error) {
		if strings.Contains(in.Args[0], ":") {
			return nil, errors.New("the target of switchover is in Kubernetes, such as pod/NAME or node/NAME")
		}
		request.To = strings.TrimPrefix(request.To, "pod/")
		if request.Target, err = state.ParseRef(in.Args[0], "", in.Kinds...); err != nil {
			return nil, err
		} else if request.Target.Kind != state.KindNode {
			request.Target.Namespace, err = in.Namespace()
		} else if request.To+request.Node != "" {
			err = errors.New("--to and --node are for one database, not for node/NAME: drop them")
		}
		return request, cmp.Or(err, checkNames(request.To), checkNode(&request.Node))
	}
}

func checkNames(names ...string) error {
	for _, name := range names {
		if name != "" && !state.IsObjectName(name) {
			return fmt.Errorf("%q is not a valid name: names are lower-case letters, digits, - and .", name) //nolint:staticcheck,revive // the dot is one of them
		}
	}
	return nil
}

func checkNode(node *string) error {
	*node = strings.TrimPrefix(*node, "node/")
	return checkNames(*node)
}

func switchoverForm(snap *state.Snapshot) (*action.Form, error) {
	w := snap.Related.Workload
	primaries := lo.Filter(snap.Related.Roles, func(role state.Role, _ int) bool { return role.Primary && role.Serving() })
	switch {
	case w.Name == "":
		return nil, errors.New("select a database first")
	case w.Driver == "":
		return nil, errNoDriver
	case len(primaries) == 0 || len(snap.Related.Roles) < 2:
		return nil, fmt.Errorf("%s has no primary with a replica", w.Name)
	}
	selected, onPod := snap.Roles.Selected()
	request := SwitchoverRequest{Target: w.Target}
	describe := func(role state.Role) action.Choice {
		return action.Choice{Value: cmp.Or(role.Pod, "the best"), Note: strings.Join(lo.Compact([]string{role.State, role.Lag(), role.Node}), ", ")}
	}
	if len(primaries) > 1 {
		request.Target.Kind = state.KindPod
		from := action.Select("Primary", primaries, describe, func(role state.Role) { request.Target.Name = role.Pod })
		return action.NewForm("Switch over in "+w.Name, &request, from.StartOn(lo.Ternary(selected.Primary, selected.Pod, selected.Follows))), nil
	}
	replicas := lo.Filter(snap.Related.Roles, func(role state.Role, _ int) bool { return !role.Primary && role.Role != "sentinel" })
	to := action.Select("To", append([]state.Role{{}}, replicas...), describe, func(role state.Role) { request.To = role.Pod })
	return action.NewForm("Switch over from "+primaries[0].Pod, &request, to.StartOn(lo.Ternary(onPod && !selected.Primary, selected.Pod, ""))), nil
}

// RestartRequest replaces the pods of a database, or one pod, or those on one node.
type RestartRequest struct {
	Target     state.Ref
	Node       string
	AcceptLoss bool
}

// Command implements state.Request.
func (r RestartRequest) Command() state.Command {
	return state.Ballast(state.OperationRestart).On(r.Target).WithIf(r.Node != "", "--node", r.Node).WithIf(r.AcceptLoss, "--accept-loss")
}

const acceptLossHelp = "go on where a pod's data, or its place in its database, goes with the pod"

// RestartAction restarts a database with its roles in mind.
var RestartAction = action.Action{
	Name: state.OperationRestart,
	Key:  &action.Key{Default: "T", Help: "restart a database: replicas first, one switchover", Rank: 72, Form: restartForm},
	Subcommand: &action.Subcommand{
		Usage: "TARGET",
		Short: "Restart a database: replicas first, one switchover, the old primary last",
		Long: `Evicts one pod at a time, so disruption budgets hold, and waits until it has caught up.
An operator that has a restart of its own is asked for that. With pod/NAME only that pod restarts.
` + targetHelp,
		Example: "  ballast restart sts/orders-db\n  ballast restart cluster/pg --dry-run",
		Kinds:   state.DatabaseKinds(),
		Flags:   restartFlags,
	},
}

func restartFlags(flags *pflag.FlagSet) action.Parser {
	var request RestartRequest
	flags.StringVar(&request.Node, "node", "", "restart only the pods on this node")
	flags.BoolVar(&request.AcceptLoss, "accept-loss", false, acceptLossHelp)
	return func(in *action.Invocation) (_ state.Request, err error) {
		request.Target, err = in.Target()
		return request, cmp.Or(err, checkNode(&request.Node))
	}
}

func restartForm(snap *state.Snapshot) (*action.Form, error) {
	w := snap.Related.Workload
	if len(snap.Related.Roles) == 0 {
		return nil, errors.New("select a database first")
	}
	request, targets := RestartRequest{}, []state.Ref{w.Target}
	if role, onPod := snap.Roles.Selected(); onPod {
		targets = append(targets, state.Ref{Kind: state.KindPod, Namespace: role.Namespace, Name: role.Pod})
	}
	describe := func(target state.Ref) action.Choice {
		return action.Choice{Value: target.String(), Note: lo.Ternary(target.Kind == state.KindPod, "this pod alone", "every pod, the primary last")}
	}
	form := action.NewForm("Restart "+w.Name, &request, action.Select("Restart", targets, describe, func(target state.Ref) { request.Target = target }),
		action.Toggle("Accept loss", &request.AcceptLoss, "refuse what loses data", "go on, though data goes with a pod"))
	form.Prefilled = len(targets) == 1
	return form, nil
}

// DrainRequest empties nodes, one after another.
type DrainRequest struct {
	// Namespace keeps the journal.
	Namespace string
	Nodes     []string
	Selector  string
	DrainOptions
}

// DrainOptions are kubectl drain's, and --accept-loss. They are stored in journals.
type DrainOptions struct {
	Force              bool   `json:"force,omitempty"`
	IgnoreDaemonSets   bool   `json:"ignoreDaemonSets,omitempty"`
	DeleteEmptyDirData bool   `json:"deleteEmptyDirData,omitempty"`
	PodSelector        string `json:"podSelector,omitempty"`
	// GracePeriod is negative for each pod's own.
	GracePeriod       int  `json:"gracePeriod"`
	SkipWaitForDelete int  `json:"skipWaitForDelete,omitempty"`
	AcceptLoss        bool `json:"acceptLoss,omitempty"`
}

// Command implements state.Request.
func (r DrainRequest) Command() state.Command {
	first, _ := lo.First(r.Nodes)
	return state.Ballast(state.OperationDrain).On(state.Ref{Kind: state.KindNode, Namespace: r.Namespace, Name: first}).
		With(lo.Map(lo.Drop(r.Nodes, 1), func(node string, _ int) string { return "node/" + node })...).
		WithIf(r.Selector != "", "--selector", state.ShellWord(r.Selector)).WithIf(r.Force, "--force").WithIf(r.IgnoreDaemonSets, "--ignore-daemonsets").
		WithIf(r.DeleteEmptyDirData, "--delete-emptydir-data").WithIf(r.PodSelector != "", "--pod-selector", state.ShellWord(r.PodSelector)).
		WithIf(r.GracePeriod >= 0, "--grace-period", strconv.Itoa(r.GracePeriod)).
		WithIf(r.SkipWaitForDelete > 0, "--skip-wait-for-delete-timeout", strconv.Itoa(r.SkipWaitForDelete)).WithIf(r.AcceptLoss, "--accept-loss")
}

// DrainAction is kubectl drain for nodes that hold databases.
var DrainAction = action.Action{
	Name: state.OperationDrain,
	Key:  &action.Key{Default: "N", Help: "drain a node: primaries first, one member at a time", Rank: 74, Form: drainForm},
	Subcommand: &action.Subcommand{
		Usage: "node/NAME...|-l SELECTOR",
		Short: "Cordon a node, move its primaries, and evict its pods with no lost write",
		Long: `Looks at every namespace. Its journal is kept in the context's namespace, or in that of -n.
Members of databases go one at a time, each caught up before the next; the other pods go as with kubectl drain.
Several nodes go in turn. A drained node stays cordoned; cancel uncordons one whose drain has not ended.`,
		Example: "  ballast drain node/worker-2 --ignore-daemonsets\n  ballast drain -l pool=old --ignore-daemonsets --delete-emptydir-data --dry-run",
		Kinds:   []string{state.KindNode}, SeveralTargets: true,
		Flags: drainFlags,
	},
}

func drainFlags(flags *pflag.FlagSet) action.Parser {
	var request DrainRequest
	flags.StringVarP(&request.Selector, "selector", "l", "", "drain the nodes that have these labels")
	flags.BoolVar(&request.Force, "force", false, "also evict pods that have no controller, unless they are members of a database")
	flags.BoolVar(&request.IgnoreDaemonSets, "ignore-daemonsets", false, "leave the pods of DaemonSets where they are")
	flags.BoolVar(&request.DeleteEmptyDirData, "delete-emptydir-data", false, "also evict pods that have an emptyDir, unless that holds a database's only copy")
	flags.StringVar(&request.PodSelector, "pod-selector", "", "of the pods that are no member of a database, evict only those with these labels")
	flags.IntVar(&request.GracePeriod, "grace-period", -1, "seconds that each pod gets to stop; negative for its own")
	flags.IntVar(&request.SkipWaitForDelete, "skip-wait-for-delete-timeout", 0, "do not wait for other pods whose deletion is this many seconds overdue")
	flags.BoolVar(&request.AcceptLoss, "accept-loss", false, acceptLossHelp)
	return func(in *action.Invocation) (state.Request, error) {
		request.Nodes = lo.Uniq(lo.Map(in.Args, func(arg string, _ int) string { return strings.TrimPrefix(strings.TrimPrefix(arg, "nodes/"), "node/") }))
		request.Namespace, in.Namespaces = lo.FirstOr(in.Namespaces, in.Home), nil
		if (len(request.Nodes) == 0) == (request.Selector == "") || slices.Contains(request.Nodes, "") {
			return nil, errors.New("name the nodes as node/NAME, or give -l SELECTOR, and not both")
		} else if request.GracePeriod == 0 {
			return nil, errors.New("--grace-period 0 would start a member again while its old process may still run; give at least 1")
		}
		for _, selector := range []string{request.Selector, request.PodSelector} {
			if _, err := labels.Parse(selector); err != nil {
				return nil, fmt.Errorf("%q is not a label selector: %w", selector, err)
			}
		}
		return request, checkNames(request.Nodes...)
	}
}

func drainForm(snap *state.Snapshot) (*action.Form, error) {
	pod, ok := snap.SelectedPod()
	if !ok || pod.Node == "" {
		return nil, errors.New("select a pod that runs on the node first")
	} else if len(snap.Status.Namespaces) > 0 {
		return nil, errors.New("a drain has to see every namespace: type :ns all first")
	}
	request := DrainRequest{Namespace: pod.Namespace, DrainOptions: DrainOptions{IgnoreDaemonSets: true, GracePeriod: -1}}
	nodes := lo.Compact(lo.Uniq(lo.Map(append([]state.Role{pod}, snap.Related.Roles...), func(role state.Role, _ int) string { return role.Node })))
	describe := func(node string) action.Choice {
		here := lo.FilterMap(snap.Related.Roles, func(role state.Role, _ int) (string, bool) { return role.Pod, role.Node == node })
		return action.Choice{Value: node, Note: "runs " + state.JoinMax(here, 3) + ", among others"}
	}
	return action.NewForm("Drain a node", &request,
		action.Select("Node", nodes, describe, func(node string) { request.Nodes = []string{node} }),
		action.Toggle("Delete emptyDir data", &request.DeleteEmptyDirData, "refuse other pods that have one", "evict them too"),
		action.Toggle("Force", &request.Force, "refuse pods that have no controller", "evict them for good"),
	), nil
}
