package runner

import (
	"context"
	"errors"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// NamespaceLeases gives a system's reconciler one Lease for each namespace, held only while there is work.
type NamespaceLeases struct {
	runner *Runner
	system string
	linger time.Duration

	mu     sync.Mutex
	leases map[string]*namespaceLease
}

type namespaceLease struct {
	mu    sync.Mutex
	lock  *kube.Lock
	users int
	idle  *time.Timer
}

// NamespaceLeases makes the Leases of a system. Each is kept for linger after its last use.
func (m *Runner) NamespaceLeases(system string, linger time.Duration) *NamespaceLeases {
	t := &NamespaceLeases{runner: m, system: system, linger: linger, leases: map[string]*namespaceLease{}}
	m.Workers.GoSupport(system+" leases", func(ctx context.Context) {
		<-ctx.Done()
		t.mu.Lock()
		defer t.mu.Unlock()
		var releasing sync.WaitGroup
		for _, namespaceLease := range t.leases {
			releasing.Go(func() { namespaceLease.release(true) })
		}
		releasing.Wait()
	})
	return t
}

// Do runs work under the namespace's Lease, with a context that ends if the Lease is lost. While
// another process has it, Do returns at once, waiting for a *kube.HeldError. Call it only when there is
// something to write.
func (t *NamespaceLeases) Do(ctx context.Context, namespace string, work func(context.Context) error) error {
	defer t.runner.Workers.Writing()()
	t.mu.Lock()
	current := t.leases[namespace]
	if current == nil {
		current = &namespaceLease{}
		t.leases[namespace] = current
	}
	t.mu.Unlock()

	lock, err := t.enter(ctx, namespace, current)
	if err != nil {
		return err
	}
	defer func() {
		current.mu.Lock()
		defer current.mu.Unlock()
		current.users--
		if current.users == 0 {
			current.idle = time.AfterFunc(t.linger, func() { current.release(false) })
		}
	}()
	ctx, stop := Locks{lock}.Bind(ctx)
	defer stop()
	return work(ctx)
}

// Taken reports whether some process has a namespace's Lease. It is fit only for display.
func (t *NamespaceLeases) Taken(ctx context.Context, namespace string) bool {
	lease, err := t.runner.Client.CoordinationV1().Leases(namespace).Get(ctx, t.lease(namespace).Name, metav1.GetOptions{})
	return err == nil && time.Now().Before(kube.DescribeLock(lease).Expires)
}

func (t *NamespaceLeases) lease(namespace string) state.Name {
	return state.Name{Namespace: namespace, Name: "ballast-" + t.system}
}

func (t *NamespaceLeases) enter(ctx context.Context, namespace string, current *namespaceLease) (*kube.Lock, error) {
	current.mu.Lock()
	defer current.mu.Unlock()
	if current.lock != nil && current.lock.Err() != nil {
		current.lock.Release()
		current.lock = nil
	}
	if current.lock == nil {
		lock, err := t.runner.Locker.Try(ctx, t.lease(namespace), "reconciling "+t.system)
		if errors.As(err, new(*kube.HeldError)) {
			return nil, worker.Waiting("%w", err)
		} else if err != nil {
			return nil, err
		}
		t.runner.Log.Info("lease taken", "system", t.system, "namespace", namespace)
		current.lock = lock
	}
	if current.idle != nil {
		current.idle.Stop()
	}
	current.users++
	return current.lock, nil
}

func (t *namespaceLease) release(force bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lock != nil && (force || t.users == 0) {
		t.lock.Release()
		t.lock = nil
	}
}
