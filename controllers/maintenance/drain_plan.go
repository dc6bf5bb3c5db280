package maintenance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kubectl/pkg/drain"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// drainPlan is what the journal of a drain holds.
type drainPlan struct {
	Nodes   []string     `json:"nodes"`
	Options DrainOptions `json:"options"`
}

// cordonAnnotation, on a node, names the unfinished drain that cordoned it.
const cordonAnnotation = "ballast.ops/cordoned-by"

// checkScope refuses unless every pod of a node can be seen.
func (s *Controller) checkScope(ctx context.Context) error {
	if len(s.Cache.Scope.Namespaces) > 0 {
		return errors.New("a drain has to see every namespace: pass -A, or in the console type :ns all")
	} else if err := s.Cache.Pods().WaitSynced(ctx); err != nil {
		return err
	} else if s.Cache.Pods().State("") == state.Forbidden {
		return errors.New("forbidden: a drain has to list and watch the pods of every namespace; ask for that, or use another context")
	}
	return nil
}

// ProposeDrain plans the drain of some nodes, one after another.
func (s *Controller) ProposeDrain(ctx context.Context, request DrainRequest) (*runner.Proposal, error) {
	if err := cmp.Or(s.checkScope(ctx), s.Client.Require(ctx, "", kube.Permission{Verb: "patch", Resource: "nodes"}, evictPermission)); err != nil {
		return nil, err
	}
	all, err := s.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot list the nodes: %w", err)
	}
	nodes, err := chooseNodes(all.Items, request)
	if err != nil {
		return nil, err
	}
	p := drainPlan{Nodes: kube.Names(nodes), Options: request.DrainOptions}
	shown := state.Plan{Title: "Drain " + state.ByNumber(len(nodes), "node ", "nodes ") + state.JoinMax(p.Nodes, 5), Table: [][]string{{"NAMESPACE", "POD", "ROLE", "NODE", "PART"}}}
	for _, node := range nodes {
		if err := s.checkNotBeingDrained(ctx, node); err != nil {
			return nil, err
		} else if err := s.describeNode(ctx, &shown, node, all.Items, p); err != nil {
			return nil, fmt.Errorf("cannot drain node %s: %w", node.Name, err)
		}
	}
	shown.Warnings = lo.Uniq(shown.Warnings)
	shown.Steps = append([]string{
		"Cordon the node, and move every primary off it.",
		"Evict one member of a database at a time, and wait until it is back elsewhere and has caught up.",
	}, shown.Steps...)
	if len(nodes) > 1 {
		shown.Steps = append(shown.Steps, "Go on to the next node only when its databases, and all that have moved, are healthy.")
		shown.Warnings = append(shown.Warnings, "A pod may go to a node whose turn has not come, and then moves again. Cordon those nodes first to prevent that.")
	}
	shown.Steps = append(shown.Steps, "A drained node stays cordoned. Cancelling the drain before its end uncordons it.")
	return &runner.Proposal{Plan: shown, Task: &runner.Operation{
		Kind: state.OperationDrain, System: system, Request: request, Plan: p, Workloads: lo.Map(p.Nodes, func(node string, _ int) string { return "node-" + node }),
	}}, nil
}

func chooseNodes(all []corev1.Node, request DrainRequest) (nodes []*corev1.Node, _ error) {
	for _, name := range request.Nodes {
		at := slices.IndexFunc(all, func(node corev1.Node) bool { return node.Name == name })
		if at < 0 {
			return nil, fmt.Errorf("node/%s not found: `kubectl get nodes` lists them", name)
		}
		nodes = append(nodes, &all[at])
	}
	selector, err := labels.Parse(request.Selector)
	for i := range all {
		if err == nil && request.Selector != "" && selector.Matches(labels.Set(all[i].Labels)) {
			nodes = append(nodes, &all[i])
		}
	}
	if len(nodes) == 0 {
		return nil, cmp.Or(err, fmt.Errorf("no node matches %q: `kubectl get nodes --show-labels` lists them", request.Selector))
	}
	return nodes, nil
}

// checkNotBeingDrained finds a drain whose journal is in a namespace other than this user's.
func (s *Controller) checkNotBeingDrained(ctx context.Context, node *corev1.Node) error {
	namespace, name, marked := strings.Cut(node.Annotations[cordonAnnotation], "/")
	if !marked {
		return nil
	}
	if journal, err := s.Runner.Get(ctx, state.Name{Namespace: namespace, Name: name}); err == nil && !journal.State.Final() {
		return fmt.Errorf("node %s is being drained by %s (%s); finish that with %s, or undo the cordon with %s", node.Name, name, journal.Command, journal.Hint("resume"), journal.Hint("cancel"))
	}
	return nil
}

// describeNode names all that is wrong at once, since each takes a while to put right.
func (s *Controller) describeNode(ctx context.Context, shown *state.Plan, node *corev1.Node, all []corev1.Node, p drainPlan) error {
	databases, _, err := s.databasesOn(ctx, node.Name)
	if err != nil {
		return err
	}
	var refusals []string
	others := slices.DeleteFunc(slices.Clone(all), func(other corev1.Node) bool { return slices.Contains(p.Nodes, other.Name) })
	for _, w := range databases {
		operation, members := restartOf(w, RestartRequest{Target: w.Target, Node: node.Name, AcceptLoss: p.Options.AcceptLoss}, p.Nodes)
		part, err := s.planRestart(ctx, w, operation, members, false)
		if err = cmp.Or(err, s.Runner.Check(ctx, operation)); kube.IsTransient(err) {
			return err
		} else if err != nil {
			refusals = append(refusals, fmt.Sprintf("%s in %s: %v", w.Target, w.Namespace, err))
			continue
		}
		for _, row := range part.Table[1:] {
			_, row[3], _ = strings.Cut(strings.Replace(row[3], "restarts", "moves", 1), " ")
			shown.Table = append(shown.Table, append([]string{w.Namespace}, row...))
		}
		shown.Warnings = slices.Concat(shown.Warnings, part.Warnings, s.checkRoom(ctx, members, others))
		if w.MovesOnCordon && len(primariesOn(w, node.Name)) > 0 && len(w.Members) > 1 {
			shown.Steps = append(shown.Steps, fmt.Sprintf("%s moves the primary of %s by itself once the node is cordoned, so ballast waits for that.", w.Operator, w.Name))
		}
	}
	rest, err := s.otherPods(ctx, node.Name, p.Options, io.Discard)
	if err != nil {
		refusals = append(refusals, err.Error())
	}
	budgets, err := s.checkBudgets(ctx, lo.ToSlicePtr(rest), nil)
	if err != nil {
		refusals = append(refusals, err.Error())
	}
	if len(refusals) > 0 {
		return errors.New(strings.Join(lo.Uniq(refusals), ". Also, "))
	}
	if shown.Warnings = append(shown.Warnings, budgets...); len(rest) > 0 {
		shown.Steps = append(shown.Steps, fmt.Sprintf("Then evict the other pods of %s, as kubectl drain does: %s.", node.Name, state.JoinMax(kube.Names(lo.ToSlicePtr(rest)), 5)))
	}
	return nil
}

// helper is kubectl's own drain, for the pods that are no member of a database.
func (s *Controller) helper(ctx context.Context, options DrainOptions, out io.Writer) *drain.Helper {
	return &drain.Helper{
		Ctx: ctx, Client: s.Client, Out: out, ErrOut: out, Force: options.Force, IgnoreAllDaemonSets: options.IgnoreDaemonSets, DeleteEmptyDirData: options.DeleteEmptyDirData,
		GracePeriodSeconds: options.GracePeriod, PodSelector: options.PodSelector, SkipWaitForDeleteTimeoutSeconds: options.SkipWaitForDelete,
		ChunkSize: 500, Timeout: healthTimeout, EvictErrorRetryDelay: 2 * time.Second,
	}
}

// otherPods lists what kubectl would evict, less the members of databases, which need none of its flags.
func (s *Controller) otherPods(ctx context.Context, node string, options DrainOptions, out io.Writer) ([]corev1.Pod, error) {
	everything := options
	everything.Force, everything.DeleteEmptyDirData = true, true
	listed, errs := s.helper(ctx, everything, out).GetPodsForDeletion(node)
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	pods := slices.DeleteFunc(listed.Pods(), func(pod corev1.Pod) bool { return s.Workloads.IsMember(&pod) })
	var bare, scratch []string
	for _, pod := range pods {
		if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		// A database under a Deployment has no members to take turns.
		if w, err := s.Workloads.Of(ctx, &pod); s.Workloads.Asks(&pod) && !options.AcceptLoss && (err != nil || w.Source != "" && whatIsLost(w, &pod) != nil) {
			return nil, cmp.Or(err, fmt.Errorf("%w; pass --accept-loss to go on anyway", whatIsLost(w, &pod)))
		}
		if metav1.GetControllerOf(&pod) == nil && !options.Force {
			bare = append(bare, kube.NameOf(&pod).String())
		}
		if slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil }) && !options.DeleteEmptyDirData {
			scratch = append(scratch, kube.NameOf(&pod).String())
		}
	}
	if len(bare) > 0 {
		errs = append(errs, fmt.Errorf("cannot delete Pods that declare no controller (use --force to override): %s", state.JoinMax(bare, 10)))
	}
	if len(scratch) > 0 {
		errs = append(errs, fmt.Errorf("cannot delete Pods with local storage (use --delete-emptydir-data to override): %s", state.JoinMax(scratch, 10)))
	}
	return pods, errors.Join(errs...)
}
