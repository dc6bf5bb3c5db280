package system

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// RetryLease is how soon a pass should run again after a *kube.HeldError.
const RetryLease = 400 * time.Millisecond

// NamespaceLeases gives a system's reconciler one Lease for each namespace, held only while there is work.
type NamespaceLeases struct {
	env    *Env
	system string
	linger time.Duration

	mu    sync.Mutex
	turns map[string]*turn
}

type turn struct {
	mu    sync.Mutex
	lock  *kube.Lock
	users int
	idle  *time.Timer
}

// NewNamespaceLeases makes the Leases of a system. Each is kept for linger after its last use.
func NewNamespaceLeases(env *Env, system string, linger time.Duration) *NamespaceLeases {
	t := &NamespaceLeases{env: env, system: system, linger: linger, turns: map[string]*turn{}}
	env.Workers.GoSupport(system+" leases", func(ctx context.Context) {
		<-ctx.Done()
		t.mu.Lock()
		defer t.mu.Unlock()
		var releasing sync.WaitGroup
		for _, turn := range t.turns {
			releasing.Go(func() { turn.release(true) })
		}
		releasing.Wait()
	})
	return t
}

// Do runs work under the namespace's Lease, with a context that ends if the Lease is lost. While
// another process has it, Do returns a *kube.HeldError at once. Call it only when there is
// something to write.
func (t *NamespaceLeases) Do(ctx context.Context, namespace string, work func(context.Context) error) error {
	defer t.env.Workers.Writing()()
	t.mu.Lock()
	current := t.turns[namespace]
	if current == nil {
		current = &turn{}
		t.turns[namespace] = current
	}
	t.mu.Unlock()

	lock, err := t.enter(ctx, namespace, current)
	if err != nil {
		return err
	}
	defer func() {
		current.mu.Lock()
		defer current.mu.Unlock()
		if current.users--; current.users == 0 {
			current.idle = time.AfterFunc(t.linger, func() { current.release(false) })
		}
	}()
	ctx, stop := runner.Locks{lock}.Bind(ctx)
	defer stop()
	return work(ctx)
}

// Taken reports whether some process has a namespace's Lease. It is fit only for display.
func (t *NamespaceLeases) Taken(ctx context.Context, namespace string) bool {
	lease, err := t.env.Client.CoordinationV1().Leases(namespace).Get(ctx, t.lease(namespace).Name, metav1.GetOptions{})
	return err == nil && time.Now().Before(kube.DescribeLock(lease).Expires)
}

func (t *NamespaceLeases) lease(namespace string) state.Name {
	return state.Name{Namespace: namespace, Name: "ballast-" + t.system}
}

func (t *NamespaceLeases) enter(ctx context.Context, namespace string, current *turn) (*kube.Lock, error) {
	current.mu.Lock()
	defer current.mu.Unlock()
	if current.lock != nil && current.lock.Err() != nil {
		current.lock.Release()
		current.lock = nil
	}
	if current.lock == nil {
		lock, err := t.env.Locker.Try(ctx, t.lease(namespace), "reconciling "+t.system)
		if err != nil {
			return nil, err
		}
		t.env.Log.Info("lease taken", "system", t.system, "namespace", namespace)
		current.lock = lock
	}
	if current.idle != nil {
		current.idle.Stop()
	}
	current.users++
	return current.lock, nil
}

func (t *turn) release(force bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lock != nil && (force || t.users == 0) {
		t.lock.Release()
		t.lock = nil
	}
}
