package chaos

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/system"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

func (s *System) reconcile(ctx context.Context, ref state.Ref) (time.Duration, error) {
	informer := s.informers[ref.Kind]
	if now := informer.State(ref.Namespace); now != state.Live && now != state.NotInstalled {
		return 0, nil
	}
	if s.pods.Mirrored() {
		return time.Second, nil
	}
	var o *object
	if stored, found := informer.Get(ref.Namespace, ref.Name); found {
		var err error
		if o, err = decode(stored); err != nil {
			return 0, nil // its row says why
		}
	}
	t := s.track(ref, o)
	if o == nil {
		return 0, nil
	}
	if t.written != nil && version(t.written) > version(o) {
		o = t.written
	}
	if mine, again, err := s.isMine(ctx, o, t); !mine {
		return again, err
	}
	pass := s.reconcileExperiment
	if o.Kind == spec.KindSchedule {
		pass = s.reconcileSchedule
	}
	again, err := pass(ctx, o, t)
	switch {
	case errors.As(err, new(*kube.HeldError)):
		return system.RetryLease, nil
	case apierrors.IsConflict(err) || apierrors.IsNotFound(err):
		return gather, nil
	}
	return again, err
}

func version(o *object) uint64 {
	number, _ := strconv.ParseUint(o.ResourceVersion, 10, 64) // zero makes the cache win
	return number
}

// track gives the tracker of an object. What an earlier object of that name left is undone.
func (s *System) track(ref state.Ref, o *object) *tracker {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tracked[ref]
	if t != nil && (o == nil || o.UID != t.uid) {
		gone := t
		s.env.Workers.Go("chaos clean-up", func(ctx context.Context) { s.abandon(ctx, ref, gone) })
		t = nil
		delete(s.tracked, ref)
	}
	if t == nil && o != nil {
		t = newTracker(o.UID)
		s.tracked[ref] = t
	}
	return t
}

func (s *System) abandon(ctx context.Context, ref state.Ref, t *tracker) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	t.awaitIdle(ctx)
	t.mu.Lock()
	placed := slices.Collect(maps.Values(t.placed))
	t.mu.Unlock()
	if err := s.newRecovery(func(state.Progress) {}).sweep(ctx, placed); err != nil {
		s.env.Log.Warn("a deleted experiment may have left a fault; run `ballast recover --all`", "namespace", ref.Namespace, "object", ref.String(), "error", err)
	}
}

// isMine decides whether this process works on an object now.
func (s *System) isMine(ctx context.Context, o *object, t *tracker) (mine bool, again time.Duration, err error) {
	schedule := o.Kind == spec.KindSchedule
	if !schedule && !spec.CarriesOut(o.Kind) || o.brief.RemoteCluster != "" {
		return false, 0, nil
	}
	handed, err := s.handed(ctx, o)
	if err != nil {
		return false, 0, err
	}
	t.mu.Lock()
	here := s.env.Confirmed.Here(o.confirmedID()) || len(t.placed)+len(t.results) > 0
	t.mu.Unlock()
	process := s.env.Settings.Process
	injects := here || handed && !o.leftToAsker()
	// A console ends what its user began elsewhere, and --no-ui whatever ballast injected.
	ends := !schedule && (handed || process >= state.Console && s.env.Confirmed.Has(o.confirmedID()) || process == state.Headless && o.chosenByUs())
	if !injects && !ends {
		return false, 0, nil
	}
	// Beside Chaos Mesh, ballast only ends what it injected itself.
	desired, _ := o.desire(time.Now())
	if operator, err := s.defersToOperator(ctx, o.Namespace); err != nil || operator != "" && (!o.chosenByUs() || desired == state.DesireRun) {
		return false, sooner(15*time.Second, time.Until(o.deadline())+time.Millisecond), err
	}
	lasting := handed && process >= state.Console
	if lasting && o.Annotations[watcherAnnotation] == "" && o.Annotations[askedByAnnotation] != "" && (schedule || !o.oneShot() && !o.over(time.Now())) {
		// This tells an `apply --detach` that someone will end its fault.
		t.written, err = s.annotate(ctx, o, map[string]string{watcherAnnotation: kube.Person()})
		return false, time.Millisecond, err
	}
	if !injects && desired == state.DesireRun {
		return false, max(time.Until(o.deadline())+time.Millisecond, 0), nil
	}
	return true, 0, nil
}

// inTurn does work under the namespace's Lease, unless no other process may inject the experiment.
func (s *System) inTurn(ctx context.Context, o *object, work func(context.Context) error) error {
	if o.leftToAsker() && s.env.Confirmed.Here(o.confirmedID()) {
		return work(ctx)
	}
	err := s.turns.Do(ctx, o.Namespace, work)
	// A namespace that is being deleted can have no Lease, and waits for its faults to end.
	if o.DeletionTimestamp != nil && apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return work(ctx)
	}
	return err
}

func (s *System) reconcileExperiment(ctx context.Context, o *object, t *tracker) (time.Duration, error) {
	now := time.Now()
	t.mu.Lock()
	results := maps.Clone(t.results)
	t.mu.Unlock()
	desired, _ := o.desire(now)
	seeking := len(o.records()) == 0 && desired == state.DesireRun && !o.over(now)
	next := advance(o, results, nil, now)
	if desired == state.DesireStop {
		next.markLost(s.findLost(ctx, o, func(r record) bool {
			target := o.injection(r).Target
			pod, found := s.pods.Get(target.Namespace, target.Pod)
			return !found || pod.UID != target.UID
		}))
	}
	if seekNow := seeking && !now.Before(t.nextSelection); seekNow || next.changed() {
		err := s.inTurn(ctx, o, func(ctx context.Context) (err error) {
			if seekNow {
				chosen := s.choose(ctx, o)
				if kube.IsTransient(chosen.err) {
					return chosen.err
				}
				if next = advance(o, results, chosen, now); chosen.err != nil {
					t.selections++
					t.nextSelection = now.Add(min(time.Duration(t.selections)*time.Second, 10*time.Second))
				}
			}
			if next.changed() {
				if ctx.Err() != nil {
					return context.Cause(ctx)
				}
				ctx, cancel := withGrace(ctx)
				defer cancel()
				if o, err = s.patch(ctx, o, next.patch()); err == nil {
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

	again := s.launch(o, t, now)
	s.announce(ctx, o, next.notices...)
	if seeking {
		again = sooner(again, max(time.Until(t.nextSelection), gather))
	}
	if left := time.Until(o.deadline()); desired == state.DesireRun && !o.oneShot() {
		again = sooner(again, max(left, 0)+time.Millisecond)
	}
	if o.over(now) && !slices.Contains(o.Finalizers, finalizer) {
		s.env.Confirmed.Remove(o.confirmedID())
	}
	return again, nil
}
