package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// restartTimeout bounds a recover that was given no --timeout. It outlasts the kubelet's longest back-off.
const restartTimeout = 6 * time.Minute

// Recoverer ends faults, now or through the recover queue.
type Recoverer struct {
	*Config
	api   *resources
	mesh  *mesh
	queue *recoverQueue
	// slots bounds the attempts under way, and trackers holds the reconciler's *tracker of each state.Ref.
	slots    chan struct{}
	trackers sync.Map
	// sending holds the queued recovers that are under way here.
	sending sync.Map
}

// ProposeRecover plans the end of one experiment or Schedule, or of every fault in scope.
func (c *Recoverer) ProposeRecover(ctx context.Context, request RecoverRequest) (*runner.Proposal, error) {
	if request.All {
		return c.proposeStopAll(ctx, request.Delete)
	}
	o, err := c.api.get(ctx, request.Target)
	if err != nil {
		return nil, kube.ReadError(err, request.Target, state.Ballast("get chaos"))
	}
	if needed, err := c.mesh.mustStop(ctx, o); err != nil {
		return nil, err
	} else if !needed && !request.Delete {
		return runner.Nothing(fmt.Sprintf("%s has nothing in force.", request.Target)), nil
	}
	plan, err := c.describeRecover(ctx, o, request.Delete)
	if err != nil {
		return nil, err
	}
	return &runner.Proposal{Plan: plan, Task: runner.TaskFunc(func(ctx context.Context, run *runner.Run) (state.Outcome, error) {
		ctx, cancel := withDefaultTimeout(ctx, restartTimeout)
		defer cancel()
		r := c.newRecovery(run.Progress)
		switch err := r.stopObjects(ctx, []*object{o}, request.Delete); {
		case errors.Is(err, errQueued) || isFinal(err):
			return state.Outcome{}, err
		case err != nil:
			return state.Outcome{}, fmt.Errorf("%w; run the same command again", err)
		case request.Delete:
			return r.outcome(request.Target.String() + " recovered and deleted"), nil
		}
		return r.outcome(request.Target.String() + " recovered"), nil
	})}, nil
}

func (c *Recoverer) describeRecover(ctx context.Context, o *object, remove bool) (state.Plan, error) {
	plan := state.Plan{Title: "Recover " + o.ref().String(), Steps: []string{"Pause it and undo its faults. Its records are kept."}}
	if len(o.records()) > 0 {
		plan.Table = [][]string{{"RECORD", "PHASE"}}
	}
	for _, r := range o.records()[:min(len(o.records()), podsInPlan)] {
		plan.Table = append(plan.Table, []string{r.ID, r.Phase})
	}
	switch why := c.mesh.whyDelete(ctx, o); {
	case why != "":
		plan.Steps = []string{"Delete it, since " + why + "."}
	case remove:
		plan.Steps = []string{"Undo its faults, then delete it."}
	case o.DeletionTimestamp != nil:
		plan.Steps = []string{"Undo its faults, which lets its deletion finish."}
	case o.Kind == kindWorkflow:
		plan.Steps = []string{"Abort it, and undo the faults of its experiments."}
	}
	if o.action() == spec.PodFailure {
		plan.Steps = append(plan.Steps, "Wait until its pods have started again. After several pauses, the kubelet's back-off delays that by up to 5 minutes.")
	}
	parent, err := c.api.meshParentOf(ctx, o)
	if parent != nil {
		plan.Steps = append(plan.Steps, fmt.Sprintf("Also %s %s, or Chaos Mesh would start this fault again.", c.mesh.describeStop(ctx, parent), parent.ref()))
	} else if schedule, running := c.api.runningScheduleOf(ctx, o); running {
		plan.Warnings = []string{fmt.Sprintf("%s made it and will make another; %s stops both.", schedule, recoverHint(schedule))}
	}
	if apierrors.IsForbidden(err) {
		err = nil // the stop restores the pods first, and then reports it
	}
	return plan, err
}

func withDefaultTimeout(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	if _, bounded := ctx.Deadline(); bounded {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, limit, errors.New(state.FormatDuration(limit)+" passed"))
}

func (a *resources) runningScheduleOf(ctx context.Context, child *object) (ref state.Ref, running bool) {
	owner := metav1.GetControllerOf(child)
	if owner == nil || owner.Kind != spec.KindSchedule {
		return ref, false
	}
	ref = state.Ref{Kind: "schedule", Namespace: child.Namespace, Name: owner.Name}
	schedule, err := a.get(ctx, ref)
	if err != nil {
		return ref, !apierrors.IsNotFound(err)
	}
	return ref, schedule.UID == owner.UID && !schedule.paused()
}

// recoverCommands ends all the objects, and nothing else.
func recoverCommands(objects []*object) string {
	commands := lo.Map(objects, func(o *object, _ int) string { return state.Ballast("recover").On(o.ref()).Line() })
	return strings.Join(commands, "; ")
}

// recoverHint suggests the command that ends one object.
func recoverHint(ref state.Ref, flags ...string) string {
	return state.Ballast("recover").On(ref).With(flags...).Hint()
}

// recovery is one run over some objects, with its progress and what its result must add.
type recovery struct {
	*Recoverer
	report func(state.Progress)
	// deleting holds the objects that this run is to delete.
	deleting sync.Map

	mu       sync.Mutex
	progress state.Progress
	notes    []string
}

func (c *Recoverer) newRecovery(report func(state.Progress)) *recovery {
	return &recovery{Recoverer: c, report: report, progress: state.Progress{Unit: "recovered"}}
}

func (r *recovery) update(change func(*state.Progress)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.progress)
	r.report(r.progress)
}

func (r *recovery) note(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

// outcome adds the notes to a message.
func (r *recovery) outcome(message string) state.Outcome {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.notes) > 0 {
		message = strings.TrimSuffix(message, ".") + ". " + strings.Join(lo.Uniq(r.notes), " ")
	}
	return state.Outcome{Message: message}
}

// stopObjects ends experiments, Schedules and Workflows side by side, and with remove deletes them.
func (r *recovery) stopObjects(ctx context.Context, objects []*object, remove bool) error {
	orders := lo.Map(objects, func(o *object, _ int) recoverOrder {
		return recoverOrder{Target: o.ref(), UID: o.UID, Delete: remove}
	})
	return r.deliverAll(ctx, orders)
}

func (r *recovery) deliverAll(ctx context.Context, orders []recoverOrder) error {
	r.update(func(progress *state.Progress) { progress.Total += int64(len(orders)) })
	for _, order := range orders {
		if order.Delete {
			r.deleting.Store(order.Target, true)
		}
	}
	return inParallel(r.Workers, orders, func(order recoverOrder) error {
		if _, err := r.deliver(ctx, order); err != nil {
			return fmt.Errorf("%s is not recovered: %w", order.Target, err)
		}
		r.update(func(progress *state.Progress) { progress.Done, progress.Detail = progress.Done+1, "" })
		return nil
	})
}

// inParallel works on all items at once, so that one that is stuck holds up no other.
func inParallel[T any](workers *worker.Group, items []T, work func(T) error) error {
	errs := make([]error, len(items))
	var all sync.WaitGroup
	for i, item := range items {
		all.Go(func() { errs[i] = workers.Guard("recovering", func() error { return work(item) }) })
	}
	all.Wait()
	return join(errs...)
}

// timeoutError is why repeat's context ended, and the last error until then, if there was one.
type timeoutError struct{ cause, last error }

func (u *timeoutError) Error() string {
	if u.last == nil {
		return u.cause.Error()
	}
	return u.cause.Error() + ": " + u.last.Error()
}

func (u *timeoutError) Unwrap() []error {
	return slices.DeleteFunc([]error{u.cause, u.last}, func(err error) bool { return err == nil })
}

// joined keeps its errors apart on one line, where errors.Join would run them together.
type joined []error

func (j joined) Unwrap() []error { return j }

func (j joined) Error() string {
	texts := lo.Map(j, func(err error, _ int) string { return err.Error() })
	return strings.Join(lo.Uniq(texts), ". ")
}

func join(errs ...error) error {
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(errs) == 0 {
		return nil
	}
	return joined(errs)
}

func isFinal(err error) bool { return worker.IsTerminal(err) || apierrors.IsForbidden(err) }

// repeat calls try until it succeeds, has failed for good, or ctx ends.
func (r *recovery) repeat(ctx context.Context, try func() error) error {
	var last error
	for tries := 0; ; tries++ {
		err := try()
		if err == nil || isFinal(err) {
			return err
		}
		if ctx.Err() == nil {
			last = err
		}
		if ctx.Err() == nil && !apierrors.IsConflict(err) {
			r.update(func(progress *state.Progress) { progress.Detail = clip(err.Error()) })
		}
		if worker.Sleep(ctx, recoverBackoff.Delay(tries)) != nil {
			return &timeoutError{context.Cause(ctx), last}
		}
	}
}

// sweep undoes faults directly, whatever has become of their owners.
func (r *recovery) sweep(ctx context.Context, injections []fault.Injection) error {
	return inParallel(r.Workers, injections, func(injection fault.Injection) error {
		err := r.repeat(ctx, func() error {
			r.slots <- struct{}{}
			defer func() { <-r.slots }()
			_, err := r.Injector.Recover(ctx, injection)
			return err
		})
		if err != nil {
			return fmt.Errorf("pod %s has not recovered from %s: %w", injection.Target.Pod, injection.Owner, err)
		}
		return nil
	})
}
