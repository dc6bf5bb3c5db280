package chaos

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// reconciler runs the record cycle of experiments, and Schedules.
type reconciler struct {
	*Config
	informers
	api       *resources
	mesh      *mesh
	selector  *podSelector
	recoverer *Recoverer
	leases    *runner.NamespaceLeases
	work      *worker.Queue[state.Ref]
}

func (c *reconciler) reconcile(ctx context.Context, ref state.Ref) (time.Duration, error) {
	informer := c.byKind[ref.Kind]
	if now := informer.State(ref.Namespace); now != state.Live && now != state.NotInstalled {
		return 0, nil
	}
	var o *object
	if stored, found := informer.Get(ref.Namespace, ref.Name); found {
		var err error
		if o, err = decode(stored); err != nil {
			return 0, nil // its row says why
		}
	}
	t := c.track(ref, o)
	if o == nil {
		return 0, nil
	}
	if t.written != nil && version(t.written) > version(o) {
		o = t.written
	}
	if mine, again, err := c.isMine(ctx, o, t); !mine {
		return again, err
	}
	reconcile := c.reconcileExperiment
	if o.Kind == spec.KindSchedule {
		reconcile = c.reconcileSchedule
	}
	again, err := reconcile(ctx, o, t)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return batchDelay, nil
	}
	return again, err
}

func version(o *object) uint64 {
	number, _ := strconv.ParseUint(o.ResourceVersion, 10, 64) // zero makes the cache win
	return number
}

// track gives the tracker of an object. What an earlier object of that name left is undone.
func (c *reconciler) track(ref state.Ref, o *object) *tracker {
	stored, _ := c.recoverer.trackers.Load(ref)
	t, _ := stored.(*tracker)
	if t != nil && (o == nil || o.UID != t.uid) {
		gone := t
		c.Workers.Go("chaos clean-up", func(ctx context.Context) { c.cleanUpDeleted(ctx, ref, gone) })
		t = nil
		c.recoverer.trackers.Delete(ref)
	}
	if t == nil && o != nil {
		t = newTracker(o.UID)
		c.recoverer.trackers.Store(ref, t)
	}
	return t
}

func (c *reconciler) cleanUpDeleted(ctx context.Context, ref state.Ref, t *tracker) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	t.awaitIdle(ctx)
	t.mu.Lock()
	placed := slices.Collect(maps.Values(t.placed))
	t.mu.Unlock()
	if err := c.recoverer.newRecovery(func(state.Progress) {}).sweep(ctx, placed); err != nil {
		c.Log.Warn("a deleted experiment may have left a fault; run "+RecoverRequest{All: true}.Command().In(ref.Namespace).Hint(), "namespace", ref.Namespace, "object", ref.String(), "error", err)
	}
}

// isMine decides whether this process works on an object now.
func (c *reconciler) isMine(ctx context.Context, o *object, t *tracker) (mine bool, again time.Duration, err error) {
	schedule := o.Kind == spec.KindSchedule
	if !schedule && !spec.CarriesOut(o.Kind) || o.brief.RemoteCluster != "" {
		return false, 0, nil
	}
	optedIn, err := c.mesh.optedIn(ctx, o)
	if err != nil {
		return false, 0, err
	}
	t.mu.Lock()
	here := c.Confirmed.Here(o.confirmedID()) || len(t.placed)+len(t.results) > 0
	t.mu.Unlock()
	process := c.Process
	injects := here || optedIn && !o.leftToAsker()
	// A console ends what its user began elsewhere, and --no-ui whatever ballast injected.
	ends := !schedule && (optedIn || process.StaysUp && c.Confirmed.Has(o.confirmedID()) || process.Unattended && o.chosenByUs())
	if !injects && !ends {
		return false, 0, nil
	}
	// Beside Chaos Mesh, ballast only ends what it injected itself.
	desired, _ := o.desire(time.Now())
	if operator, err := c.mesh.defersToOperator(ctx, o.Namespace); err != nil || operator != "" && (!o.chosenByUs() || desired == state.DesireRun) {
		return false, sooner(15*time.Second, time.Until(o.deadline())+time.Millisecond), err
	}
	lasting := optedIn && process.StaysUp
	if lasting && o.Annotations[watcherAnnotation] == "" && o.Annotations[askedByAnnotation] != "" && (schedule || !o.oneShot() && !o.over(time.Now())) {
		// This tells an `apply --detach` that someone will end its fault.
		t.written, err = c.api.annotate(ctx, o, map[string]string{watcherAnnotation: kube.Person()})
		return false, time.Millisecond, err
	}
	if !injects && desired == state.DesireRun {
		return false, max(time.Until(o.deadline())+time.Millisecond, 0), nil
	}
	return true, 0, nil
}

// underLease does work under the namespace's Lease, unless no other process may inject the experiment.
func (c *reconciler) underLease(ctx context.Context, o *object, work func(context.Context) error) error {
	if o.leftToAsker() && c.Confirmed.Here(o.confirmedID()) {
		return work(ctx)
	}
	err := c.leases.Do(ctx, o.Namespace, work)
	// A namespace that is being deleted can have no Lease, and waits for its faults to end.
	if o.DeletionTimestamp != nil && apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return work(ctx)
	}
	return err
}

func (c *reconciler) reconcileExperiment(ctx context.Context, o *object, t *tracker) (time.Duration, error) {
	now := time.Now()
	t.mu.Lock()
	results := maps.Clone(t.results)
	t.mu.Unlock()
	desired, _ := o.desire(now)
	seeking := len(o.records()) == 0 && desired == state.DesireRun && !o.over(now)
	next := advance(o, results, nil, now)
	if desired == state.DesireStop {
		next.markLost(c.recoverer.findLost(ctx, o, func(r record) bool {
			target := o.injection(r).Target
			pod, found := c.pods.Get(target.Namespace, target.Pod)
			return !found || pod.UID != target.UID
		}))
	}
	if seekNow := seeking && !now.Before(t.nextSelection); seekNow || next.changed() {
		err := c.underLease(ctx, o, func(ctx context.Context) (err error) {
			if seekNow {
				chosen := c.selector.choose(ctx, o)
				if kube.IsTransient(chosen.err) {
					return chosen.err
				}
				next = advance(o, results, chosen, now)
				if chosen.err != nil {
					t.nextSelection = now.Add(selectBackoff.Delay(t.selections))
					t.selections++
				}
			}
			if next.changed() {
				if ctx.Err() != nil {
					return context.Cause(ctx)
				}
				ctx, cancel := worker.Outlast(ctx)
				defer cancel()
				if o, err = c.api.patch(ctx, o, next.patch()); err == nil {
					t.written = o
				}
			}
			return err
		})
		if err != nil {
			return 0, fmt.Errorf("cannot store the records: %w", err)
		}
	}
	t.mu.Lock()
	maps.DeleteFunc(t.results, func(key string, _ result) bool { _, stored := results[key]; return stored })
	t.mu.Unlock()

	again := c.launch(o, t, now)
	c.api.announce(ctx, o, next.notices...)
	if seeking {
		again = sooner(again, max(time.Until(t.nextSelection), batchDelay))
	}
	if left := time.Until(o.deadline()); desired == state.DesireRun && !o.oneShot() {
		again = sooner(again, max(left, 0)+time.Millisecond)
	}
	if o.over(now) && !slices.Contains(o.Finalizers, finalizer) {
		c.Confirmed.Remove(o.confirmedID())
	}
	return again, nil
}
