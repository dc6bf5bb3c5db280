package volumes

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/utils/ptr"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/volumes/tidb"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	// undoTimeout fits in the grace period of a stop.
	undoTimeout = 15 * time.Second
	// stallTimeout is how long a store's leaders may stay put, as they do on a full disk.
	stallTimeout = 10 * time.Minute
	// returnTimeout bounds the wait for a store to take leaders again.
	returnTimeout = 5 * time.Minute
)

// eviction is in the journal from before it begins until after it is undone.
type eviction struct {
	Pod   string    `json:"pod"`
	Store string    `json:"store"`
	Since time.Time `json:"since"`
	// ByOperator means by annotation, rather than by PD's API.
	ByOperator bool `json:"byOperator,omitempty"`
}

// leaderControl is one way to move leaders.
type leaderControl interface {
	storeOf(ctx context.Context, pod string) (store tidb.Store, found bool, err error)
	stores(ctx context.Context) ([]workload.Member, error)
	// evict can be repeated, and must be while the eviction is to last.
	evict(ctx context.Context, e eviction, store tidb.Store) error
	restore(ctx context.Context, e eviction) error
	close()
}

func (s *Controller) draftEviction(ctx context.Context, d *draft, cluster *tidb.Cluster) error {
	p := d.plan.Tidb
	if ptr.Deref(d.set.Spec.Replicas, 1) < 2 {
		return fmt.Errorf("tc/%s has one TiKV store, so its leaders have nowhere to go: drop --evict-leaders", cluster.Name)
	}
	p.Evict, p.EvictTimeout = true, cluster.EvictLeaderTimeout()
	if p.Watch {
		d.warn("The operator sets the pace, and may reach a later pod before its leaders have left.")
		if err := s.Client.Require(ctx, cluster.Namespace, kube.Permission{Verb: "get", Resource: "pods"}, kube.Permission{Verb: "patch", Resource: "pods"}); err != nil {
			return err
		}
	}
	control, err := s.leaderControl(ctx, d.request.Target, p.Watch)
	if err == nil {
		defer control.close()
		err = checkStores(ctx, control)
	}
	if err != nil {
		return fmt.Errorf("cannot evict leaders: %w; fix that, or drop --evict-leaders", err)
	}
	d.say("Move the leaders off each store first, waiting up to %s (spec.tikv.evictLeaderTimeout), and let them back after.", state.FormatDuration(p.EvictTimeout))
	return nil
}

// checkStores is needed since the operator begins no eviction while a store is down, and without it the
// leaders may have nowhere to go.
func checkStores(ctx context.Context, control leaderControl) error {
	stores, err := control.stores(ctx)
	if err != nil {
		return err
	}
	tikv := workload.Workload{Topology: workload.Topology{Members: stores, Sharded: true}}
	if err := tikv.Gate(workload.Change{Disruption: workload.Maintenance}); err != nil {
		return fmt.Errorf("the store of %w", err)
	}
	return nil
}

// leaderCount notices leaders that have stopped leaving a store.
type leaderCount struct {
	pod    string
	lowest int
	since  time.Time
}

func (c *leaderCount) stalled(pod string, leaders int, now time.Time) bool {
	if pod != c.pod || leaders < c.lowest {
		*c = leaderCount{pod, leaders, now}
	}
	return now.Sub(c.since) > stallTimeout
}

// evictor keeps the leaders off one store at a time.
type evictor struct {
	*job
	control    leaderControl
	byOperator bool
	// notAwaited holds the pods whose leaders are no longer waited for.
	notAwaited map[string]bool
	count      leaderCount
}

func (e *evictor) open(ctx context.Context, byOperator bool) (err error) {
	if e.control != nil && e.byOperator == byOperator {
		return nil
	}
	if e.control != nil {
		e.control.close()
	}
	e.byOperator = byOperator
	e.control, err = e.leaderControl(ctx, e.target, byOperator)
	return err
}

// clear is worker.Waiting until the pod's volume may change.
func (e *evictor) clear(ctx context.Context, pod string, needed bool) error {
	if current := e.saved.Eviction; current != nil && current.Pod != pod {
		if err := e.restore(ctx); err != nil {
			return err
		}
	}
	current := e.saved.Eviction
	if current == nil && (!needed || e.notAwaited[pod]) {
		return nil
	}
	if err := e.open(ctx, current == nil && e.plan.watches() || current != nil && current.ByOperator); err != nil {
		return err
	}
	if !e.notAwaited[pod] {
		if err := checkStores(ctx, e.control); err != nil {
			return fmt.Errorf("cannot evict the leaders of %s: %w; fix that, or drop --evict-leaders", pod, err)
		}
	}
	store, found, err := e.control.storeOf(ctx, pod)
	switch {
	case err != nil:
		return err
	case current == nil && (!found || !store.Up):
		e.stopWaiting(pod, "it has no store that is up, so no leaders were evicted")
		return nil
	case current == nil && store.Evicting:
		e.stopWaiting(pod, "someone else is evicting its leaders, which was left as it is")
		return nil
	case current == nil:
		current = &eviction{Pod: pod, Store: store.ID, Since: time.Now().UTC(), ByOperator: e.byOperator}
		e.saved.Eviction = current
		if err := e.reach(ctx, stepEvict+runner.StepName(" of "+pod), false); err != nil {
			return err
		}
	}
	if err := e.control.evict(ctx, *current, store); err != nil {
		return err
	}
	switch {
	case e.notAwaited[pod] || !found || store.Evicting && store.Leaders == 0:
		e.stopWaiting(pod, "")
		return nil
	case time.Since(current.Since) > e.plan.Tidb.EvictTimeout:
		e.stopWaiting(pod, fmt.Sprintf("%s had not left when the timeout ran out", state.Count(store.Leaders, "leader")))
		return nil
	case e.count.stalled(pod, store.Leaders, time.Now()):
		return fmt.Errorf("no leader has left %s for %s, with %d to go; if a disk is full, run the command without --evict-leaders", pod, state.FormatDuration(stallTimeout), store.Leaders)
	}
	return worker.Waiting("evicting leaders from %s, %d left", pod, store.Leaders)
}

func (e *evictor) stopWaiting(pod, note string) {
	e.notAwaited[pod] = true
	if note != "" {
		e.notes[pod] = note
	}
}

// restore undoes the eviction, and waits for the store, so that two are never without leaders.
func (e *evictor) restore(ctx context.Context) error {
	current := e.saved.Eviction
	if current == nil {
		return nil
	}
	if err := e.undo(ctx); err != nil {
		return err
	}
	began := time.Now()
	return e.run.Poll(ctx, pollBackoff, func() error {
		if e.run.CancelAsked() {
			return nil
		}
		store, found, err := e.control.storeOf(ctx, current.Pod)
		if err != nil || !found || store.Up && !store.Evicting {
			return err
		}
		if time.Since(began) > returnTimeout {
			return runner.Unfinished(fmt.Errorf("the store of %s is not back after %s; look at it before going on", current.Pod, state.FormatDuration(returnTimeout)))
		}
		return worker.Waiting("waiting for the store of %s to take leaders again", current.Pod)
	})
}

func (e *evictor) undo(ctx context.Context) error {
	current := *e.saved.Eviction
	err := e.open(ctx, current.ByOperator)
	if err == nil {
		err = e.control.restore(ctx, current)
	}
	if err != nil {
		return fmt.Errorf("the leaders of %s are still evicted: %w", current.Pod, err)
	}
	e.saved.Eviction = nil
	return e.reach(ctx, stepClaims, false)
}

// leave undoes an eviction however the run ended. If it cannot, the operation stays open.
func (e *evictor) leave(ctx context.Context, ended error) error {
	defer func() {
		if e.control != nil {
			e.control.close()
		}
	}()
	// Without the lock, the eviction may be another process's by now.
	if e.saved.Eviction == nil || e.run.Held() != nil {
		return ended
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	err := e.undo(ctx)
	switch {
	case err == nil:
		return ended
	case errors.Is(ended, runner.ErrCancelled):
		return runner.Unfinished(err)
	}
	return runner.Unfinished(errors.Join(ended, err))
}
