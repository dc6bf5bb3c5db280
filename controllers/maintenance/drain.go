package maintenance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// atOnce bounds how many databases are read, or moved, side by side.
const atOnce = 8

// drainer is one run of a drain. Each database is moved by a switchover and a restart of its own,
// with a journal and locks in its own namespace, so the drain only has to find those again.
type drainer struct {
	*Controller
	drainPlan
	run *runner.Run

	// moved is the journal's checkpoint.
	moved drainCheckpoint

	mu sync.Mutex
	// doing has what each database is waiting for.
	doing map[string]string
}

func (s *Controller) runDrain(ctx context.Context, run *runner.Run, p drainPlan) (state.Outcome, error) {
	d := &drainer{Controller: s, drainPlan: p, run: run, doing: map[string]string{}}
	working, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		select {
		case <-run.Cancelled():
			stop()
		case <-working.Done():
		}
	}()
	var err error
	if !run.CancelAsked() {
		err = d.drainAll(working)
	}
	switch {
	case run.CancelAsked() && ctx.Err() == nil:
		return state.Outcome{}, d.undo(ctx)
	case err == nil:
		return d.conclude(ctx)
	case run.Journal().Step == "" && !kube.IsTransient(err) && ctx.Err() == nil:
		return state.Outcome{}, err
	}
	return state.Outcome{}, runner.Unfinished(fmt.Errorf("%w; %s cordoned, which %s undoes", cmp.Or(context.Cause(ctx), err), d.cordonedSoFar(), new(run.Journal()).Hint("cancel")))
}

func stepOf(node string) runner.StepName { return runner.StepName("cordoned node " + node) }

// reached is the index of the node that a journal has come to.
func reached(nodes []string, step runner.StepName) int {
	return max(0, slices.IndexFunc(nodes, func(node string) bool { return stepOf(node) == step }))
}

func (d *drainer) reached() int { return reached(d.Nodes, d.run.Journal().Step) }

func (d *drainer) cordonedSoFar() string {
	nodes := d.Nodes[:d.reached()+1]
	return fmt.Sprintf("%s %s", strings.Join(nodes, ", "), state.ByNumber(len(nodes), "stays", "stay"))
}

func (d *drainer) drainAll(ctx context.Context) error {
	if err := cmp.Or(d.checkScope(ctx), d.run.Checkpoint(&d.moved)); err != nil {
		return err
	} else if err := checkVersion(d.moved.Version); err != nil {
		return err
	}
	for i := d.reached(); i < len(d.Nodes); i++ {
		if d.run.Journal().Step != stepOf(d.Nodes[i]) {
			if err := d.begin(ctx, i); err != nil {
				return err
			}
		}
		if err := d.drain(ctx, d.Nodes[i]); err != nil {
			return err
		}
	}
	return nil
}

func (d *drainer) drain(ctx context.Context, node string) error {
	if err := d.cordon(ctx, node); err != nil {
		return err
	}
	if err := d.moveDatabases(ctx, node, state.OperationSwitchover, d.switchoverOf); err != nil {
		return err
	}
	if err := d.moveDatabases(ctx, node, state.OperationRestart, d.evictionOf); err != nil {
		return err
	}
	d.show(node, "evicting the other pods")
	defer d.show(node, "")
	rest, err := d.otherPods(ctx, node, d.Options, io.Discard)
	if err == nil {
		err = d.helper(ctx, d.Options, io.Discard).DeleteOrEvictPods(rest)
	}
	if err != nil && !d.Client.Link.Answers(ctx) {
		return apierrors.NewServiceUnavailable(err.Error()) // kubectl's errors keep no type
	} else if err != nil {
		return err
	}
	return d.checkEmpty(ctx, node)
}

// checkEmpty reads the result back: a member that tolerates the cordon may have returned.
func (d *drainer) checkEmpty(ctx context.Context, node string) error {
	pods, err := d.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return err
	}
	for _, pod := range pods.Items {
		if d.Workloads.IsMember(&pod) {
			return fmt.Errorf("%s in %s runs on node %s again; it may tolerate the cordon, or name that node in its spec", pod.Name, pod.Namespace, node)
		}
	}
	return nil
}

// switchoverOf is nil where the primary is left to the restart that follows: it moves replicas off the
// node first, waits for an operator that reacts to the cordon, and lets a single instance restart.
func (d *drainer) switchoverOf(ctx context.Context, w *workload.Workload, node string) runner.Task {
	for _, m := range w.On(node) {
		if switches, err := d.switchesFirst(ctx, w, m, workload.Names(w.On(node)), d.Nodes); m.Primary && (!switches || err != nil || w.MovesOnCordon) {
			return nil
		}
	}
	if proposal, err := d.planSwitchover(ctx, w, SwitchoverRequest{Target: w.Target, Node: node}, d.Nodes); err == nil {
		return proposal.Task
	}
	return nil
}

// evictionOf checks again what can lose data, since a pod may have come to the node after the plan.
func (d *drainer) evictionOf(_ context.Context, w *workload.Workload, node string) runner.Task {
	operation, members := restartOf(w, RestartRequest{Target: w.Target, Node: node, AcceptLoss: d.Options.AcceptLoss}, d.Nodes)
	if d.Options.GracePeriod >= 0 {
		operation.Plan.(*restartPlan).GracePeriod = new(int64(d.Options.GracePeriod))
	}
	return runner.TaskFunc(func(ctx context.Context, run *runner.Run) (state.Outcome, error) {
		pods, err := d.readPods(ctx, members)
		if err == nil {
			_, err = d.checkMembers(ctx, w, pods, d.Options.AcceptLoss)
		}
		if err != nil {
			return state.Outcome{}, err
		}
		return operation.Run(ctx, run)
	})
}

// moveDatabases continues the unfinished operations of a kind, and then begins those that are still needed.
func (d *drainer) moveDatabases(ctx context.Context, node, kind string, taskOf func(context.Context, *workload.Workload, string) runner.Task) error {
	unfinished, err := d.unfinishedOn(ctx, kind, node)
	if err != nil {
		return err
	}
	if err := d.runAll(ctx, lo.SliceToMap(unfinished, func(j *runner.Journal) (string, runner.Task) { return j.Target.Args(), d.continuing(j) })); err != nil {
		return err
	}
	var databases []*workload.Workload
	err = d.run.Poll(ctx, worker.Every(time.Second), func() (err error) {
		databases, _, err = d.databasesOn(ctx, node)
		return waitOn(err)
	})
	restarts, listErr := d.unfinishedOn(ctx, state.OperationRestart, node)
	tasks := map[string]runner.Task{}
	for _, w := range databases {
		if slices.ContainsFunc(restarts, func(j *runner.Journal) bool { return covers(j, w) }) {
			continue
		} else if task := taskOf(ctx, w, node); task != nil {
			tasks[w.Target.Args()] = task
		}
	}
	if err = cmp.Or(err, listErr); err != nil {
		return err
	}
	return d.runAll(ctx, tasks)
}

// runAll lets the others reach their end when one fails.
func (d *drainer) runAll(ctx context.Context, tasks map[string]runner.Task) error {
	var all errgroup.Group
	all.SetLimit(atOnce)
	for target, task := range tasks {
		all.Go(func() error {
			defer d.show(target, "")
			_, err := d.Runner.Run(ctx, target, task, func(progress state.Progress) { d.show(target, progress.Detail) })
			if errors.Is(err, runner.ErrCancelled) {
				return errors.New(err.Error()) // the drain itself stays open, so that its cordon can be undone
			} else if err != nil {
				return fmt.Errorf("%s: %w", target, err)
			}
			return nil
		})
	}
	return all.Wait()
}

func (d *drainer) show(what, detail string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.doing[what] = detail; detail == "" {
		delete(d.doing, what)
	}
	details := lo.Map(slices.Sorted(maps.Keys(d.doing)), func(key string, _ int) string { return d.doing[key] })
	d.run.Progress(state.Progress{Done: int64(d.reached()), Total: int64(len(d.Nodes)), Unit: "nodes", Detail: state.JoinMax(details, 2)})
}

// cordon marks only a node that it has cordoned itself, so that a cancel leaves other people's cordons alone.
func (d *drainer) cordon(ctx context.Context, name string) error {
	node, err := d.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil || node.Spec.Unschedulable {
		return err
	}
	return d.patchNode(ctx, name, fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}},"spec":{"unschedulable":true}}`, cordonAnnotation, d.run.Journal().Name))
}

func (d *drainer) patchNode(ctx context.Context, name, patch string) error {
	_, err := d.Client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: kube.FieldManager})
	if err != nil {
		return fmt.Errorf("cannot change node %s: %w", name, err)
	}
	return nil
}

// unmark takes this drain's annotation off its nodes, and gives those that had it.
func (d *drainer) unmark(ctx context.Context, alsoUncordon bool) (marked []string, _ error) {
	for _, name := range d.Nodes {
		node, err := d.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err == nil && node.Annotations[cordonAnnotation] == d.run.Journal().Name.String() {
			marked = append(marked, name)
			err = d.patchNode(ctx, name, fmt.Sprintf(`{"metadata":{"annotations":{%q:null}}%s}`, cordonAnnotation, lo.Ternary(alsoUncordon, `,"spec":{"unschedulable":null}`, "")))
		}
		if kube.IgnoreNotFound(err) != nil {
			return marked, runner.Unfinished(err)
		}
	}
	return marked, nil
}

func (d *drainer) conclude(ctx context.Context) (state.Outcome, error) {
	unhealthy := d.checkMoved(ctx)
	if ctx.Err() != nil || kube.IsTransient(unhealthy) {
		return state.Outcome{}, runner.Unfinished(cmp.Or(context.Cause(ctx), unhealthy))
	} else if _, err := d.unmark(ctx, false); err != nil {
		return state.Outcome{}, err
	}
	uncordon := state.Kubectl("uncordon").With(d.Nodes...)
	said := fmt.Sprintf("drained %s, which %s cordoned until %s", strings.Join(d.Nodes, ", "), state.ByNumber(len(d.Nodes), "stays", "stay"), uncordon.Hint())
	if said = strings.Join(append([]string{said}, d.pendingMembers()...), "; "); unhealthy != nil {
		return state.Outcome{}, fmt.Errorf("%s; but %w", said, unhealthy)
	}
	return state.Outcome{Message: said}, nil
}

// undo brings each database's own operation to a safe point, and then uncordons.
func (d *drainer) undo(ctx context.Context) error {
	for _, kind := range []string{state.OperationSwitchover, state.OperationRestart} {
		journals, err := d.unfinishedOn(ctx, kind, d.Nodes[d.reached()])
		for _, journal := range journals {
			if err == nil {
				_, err = d.Runner.Cancel(ctx, journal, func(progress state.Progress) { d.show(journal.Name.Name, progress.Detail) })
			}
		}
		if err != nil {
			return runner.Unfinished(err)
		}
	}
	uncordoned, err := d.unmark(ctx, true)
	if err != nil {
		return err
	} else if len(uncordoned) == 0 {
		return fmt.Errorf("%w; it had cordoned no node itself, so any cordon stays", runner.ErrCancelled)
	}
	return fmt.Errorf("%w; %s %s uncordoned, and the pods that have moved stay where they are", runner.ErrCancelled, strings.Join(uncordoned, ", "), state.ByNumber(len(uncordoned), "is", "are"))
}
