package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/internal/chaos/fault"
	"github.com/ballast-ops/ballast/controllers/internal/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/internal/meta"
	"github.com/ballast-ops/ballast/controllers/internal/system"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// recoverLimit bounds a recover that was given no --timeout.
const recoverLimit = 2 * time.Minute

// ProposeRecover plans the end of one experiment or Schedule, or of every fault in scope.
func (s *System) ProposeRecover(ctx context.Context, request state.RecoverRequest) (*system.Proposal, error) {
	if request.All {
		return s.proposeStopAll(ctx, request.Delete)
	}
	o, err := s.get(ctx, request.Target)
	if err != nil {
		return nil, kube.ReadError(err, request.Target, "ballast get chaos")
	}
	if !o.needsStop() && !request.Delete {
		return system.Nothing(fmt.Sprintf("%s has nothing in force.", request.Target)), nil
	}
	plan := state.Plan{Title: "Recover " + request.Target.String(), Table: [][]string{{"RECORD", "PHASE"}}, Steps: []string{"Pause it and undo its faults. Its records are kept."}}
	for _, r := range o.records()[:min(len(o.records()), podsInPlan)] {
		plan.Table = append(plan.Table, []string{r.ID, r.Phase})
	}
	if len(o.records()) == 0 {
		plan.Table = nil
	}
	if request.Delete {
		plan.Steps = []string{"Undo its faults, then delete it."}
	} else if o.DeletionTimestamp != nil {
		plan.Steps = []string{"Undo its faults, which lets its deletion finish."}
	}
	if o.action() == spec.PodFailure {
		plan.Steps = append(plan.Steps, "Its pods then start again. After several pauses, the kubelet's back-off delays that by up to 5 minutes.")
	}
	if schedule, running := s.runningScheduleOf(ctx, o); running {
		plan.Warnings = []string{fmt.Sprintf("%s made it and will make another; `ballast recover %s` stops both.", schedule, schedule.Args())}
	}
	return &system.Proposal{Plan: plan, Do: func(ctx context.Context, report func(state.Progress)) (state.Outcome, error) {
		ctx, cancel := boundRecover(ctx)
		defer cancel()
		switch err := s.deliverAll(ctx, []meta.Order{{Target: o.ref(), UID: o.UID, Delete: request.Delete}}, report); {
		case errors.Is(err, errQueued):
			return state.Outcome{}, err
		case err != nil:
			return state.Outcome{}, fmt.Errorf("%w; run the same command again", err)
		case request.Delete:
			return state.Outcome{Message: request.Target.String() + " recovered and deleted"}, nil
		}
		return state.Outcome{Message: request.Target.String() + " recovered"}, nil
	}}, nil
}

func boundRecover(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, bounded := ctx.Deadline(); bounded {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, recoverLimit, errors.New(state.Span(recoverLimit)+" passed"))
}

func (s *System) runningScheduleOf(ctx context.Context, child *object) (ref state.Ref, running bool) {
	owner := metav1.GetControllerOf(child)
	if owner == nil || owner.Kind != spec.KindSchedule {
		return ref, false
	}
	ref = state.Ref{Kind: "schedule", Namespace: child.Namespace, Name: owner.Name}
	schedule, err := s.get(ctx, ref)
	if err != nil {
		return ref, !apierrors.IsNotFound(err)
	}
	return ref, schedule.UID == owner.UID && !schedule.paused()
}

// recoverCommands ends all the objects, and nothing else.
func recoverCommands(objects []*object) string {
	commands := make([]string, len(objects))
	for i, o := range objects {
		commands[i] = "ballast recover " + o.ref().Args()
	}
	return strings.Join(commands, "; ")
}

// needsStop also counts a finished experiment whose finalizer nobody has removed.
func (o *object) needsStop() bool {
	if o.Kind == spec.KindSchedule {
		return !o.paused() || len(o.Status.Active) > 0
	}
	word, _ := summarise(o, time.Now())
	return !(state.Experiment{State: word}).Over() || o.chosenByUs() && slices.Contains(o.Finalizers, finalizer)
}

// recoverObjects ends experiments and Schedules side by side. It needs no Lease and no informer:
// recovering twice does no harm, and every write of records is guarded by its version.
func (s *System) recoverObjects(ctx context.Context, objects []*object, report func(state.Progress)) error {
	orders := make([]meta.Order, len(objects))
	for i, o := range objects {
		orders[i] = meta.Order{Target: o.ref(), UID: o.UID}
	}
	return s.deliverAll(ctx, orders, report)
}

func (s *System) deliverAll(ctx context.Context, orders []meta.Order, report func(state.Progress)) error {
	var mu sync.Mutex
	var errs []error
	var all sync.WaitGroup
	progress := state.Progress{Total: int64(len(orders)), Unit: "recovered"}
	report(progress)
	for _, order := range orders {
		all.Go(func() {
			err := s.env.Workers.Guard("recovering", func() error {
				_, err := s.deliver(ctx, order)
				return err
			})
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				errs = append(errs, fmt.Errorf("%s is not recovered: %w", order.Target, err))
				return
			}
			progress.Done++
			report(progress)
		})
	}
	all.Wait()
	return errors.Join(errs...)
}

// unfinished is why repeat's context ended, and the last error until then, if there was one.
type unfinished struct{ cause, last error }

func (u *unfinished) Error() string { return errors.Join(u.cause, u.last).Error() }
func (u *unfinished) Unwrap() []error {
	return slices.DeleteFunc([]error{u.cause, u.last}, func(err error) bool { return err == nil })
}

// repeat calls try until it is done, has failed for good, or ctx ends.
func repeat(ctx context.Context, try func() (done bool, err error)) error {
	var last error
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 400*time.Millisecond) {
		done, err := try()
		if done || fault.IsPermanent(err) || apierrors.IsForbidden(err) {
			return err
		}
		if ctx.Err() == nil && err != nil {
			last = err
		}
		if worker.Sleep(ctx, pause) != nil {
			return &unfinished{context.Cause(ctx), last}
		}
	}
}

// recoverOne reports whether the object was still there.
func (s *System) recoverOne(ctx context.Context, order meta.Order) (found bool, err error) {
	err = repeat(ctx, func() (done bool, err error) {
		o, err := s.get(ctx, order.Target)
		if apierrors.IsNotFound(err) || err == nil && o.UID != order.UID {
			return true, nil
		} else if err != nil {
			return false, err
		}
		if found, done = true, true; o.needsStop() {
			done, err = s.stop(ctx, o)
		}
		if done && err == nil && order.Delete {
			err = s.remove(ctx, o)
			done = !kube.IsTransient(err)
		}
		return done, err
	})
	return found, err
}

// stop pauses an object and makes one round over what it has in force.
func (s *System) stop(ctx context.Context, o *object) (done bool, err error) {
	marks := map[string]string{pauseAnnotation: "true", byScheduleAnnotation: "false"}
	if o.oneShot() {
		marks[calledOffAnnotation] = "true"
	}
	if !o.paused() || o.oneShot() && o.Annotations[calledOffAnnotation] == "" {
		if o, err = s.annotate(ctx, o, marks); err != nil {
			return false, err
		}
	}
	if o.Kind != spec.KindSchedule {
		return s.recoverRecords(ctx, o)
	}
	children, err := s.childrenOf(ctx, o)
	if err != nil {
		return false, err
	}
	return true, s.recoverObjects(ctx, children, func(state.Progress) {})
}

// recoverRecords makes one round over a paused experiment.
func (s *System) recoverRecords(ctx context.Context, o *object) (done bool, err error) {
	// What ballast injected, only ballast can undo, whoever else is running by now.
	if !o.chosenByUs() {
		if operator, err := s.standsBack(ctx); err != nil || !o.inForce() {
			return err == nil, err
		} else if operator != "" {
			return false, fmt.Errorf("waiting for %s to recover it; if that is not running, pass --manage chaos", operator)
		} else if !spec.CarriesOut(o.Kind) {
			return true, fmt.Errorf("it is paused, but only Chaos Mesh can undo a %s; start it, or re-create the pods", o.Kind)
		}
	}
	s.mu.Lock()
	t := s.tracked[o.ref()]
	s.mu.Unlock()
	if t != nil {
		t.awaitIdle(ctx)
	}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(attemptsAtOnce)
	results := map[string]result{}
	for _, r := range o.records() {
		if r.Phase != state.NotInjected {
			group.Go(func() error {
				undone, err := s.undo(ctx, o, r)
				mu.Lock()
				defer mu.Unlock()
				results[r.key()] = result{operation: opRecover, round: r.RecoveredCount, undone: undone, err: err, at: time.Now()}
				return err
			})
		}
	}
	failure := group.Wait()
	if next := advance(o, results, nil, time.Now()); next.changed() {
		if _, err := s.patch(ctx, o, next.patch()); err != nil && !apierrors.IsNotFound(err) {
			return false, err
		}
		s.announce(ctx, o, next.notices...)
	}
	if failure == nil {
		s.env.Confirmed.Remove(o.confirmedID())
	}
	return failure == nil, failure
}

// sweep undoes faults directly, whatever has become of their owners.
func (s *System) sweep(ctx context.Context, injections []fault.Injection) error {
	var group errgroup.Group
	group.SetLimit(attemptsAtOnce)
	for _, injection := range injections {
		group.Go(func() error {
			if _, err := Undo(ctx, s.cluster(), injection); err != nil {
				return fmt.Errorf("pod %s still has the fault of %s: %w", injection.Target.Pod, injection.Owner, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// Undo recovers one fault, and waits until that is confirmed.
func Undo(ctx context.Context, cluster fault.Cluster, injection fault.Injection) (undone bool, err error) {
	err = repeat(ctx, func() (bool, error) {
		found, err := cluster.Recover(ctx, injection)
		undone = undone || found
		return err == nil, err
	})
	return undone, err
}
