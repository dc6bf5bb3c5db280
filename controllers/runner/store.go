package runner

import (
	"context"
	"errors"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// journalStore is where journals and their locks are kept: the cluster, or the state folder.
type journalStore interface {
	// list passes over damaged journals, and gives newer ones in outline.
	list(ctx context.Context, namespace string) ([]*Journal, error)
	get(ctx context.Context, name state.Name) (*Journal, error)
	create(ctx context.Context, journal *Journal) error
	// save returns who has asked for the operation to be cancelled, if anyone. It fails with a
	// conflict if the stored journal has changed since it was read.
	save(ctx context.Context, journal *Journal) (cancelledBy string, err error)
	askToCancel(ctx context.Context, name state.Name) error
	remove(ctx context.Context, name state.Name) error
	// lock returns a *kube.HeldError for a live holder. With waiting nil, it waits for no other.
	lock(ctx context.Context, workload state.Name, purpose string, waiting func(*kube.HeldError)) (heldLock, error)
}

var errNoJournal = errors.New("no such operation")

type heldLock interface {
	Context() context.Context
	Err() error
	Release()
}

// Locks are the held locks of some workloads.
type Locks []heldLock

func lockAll(ctx context.Context, from journalStore, namespace string, workloads []string, purpose string, waiting func(*kube.HeldError)) (Locks, error) {
	var locks Locks
	for _, workload := range workloads {
		lock, err := from.lock(ctx, state.Name{Namespace: namespace, Name: workload}, purpose, waiting)
		if err != nil {
			locks.Release()
			return nil, err
		}
		locks = append(locks, lock)
	}
	return locks, nil
}

// Err is nil while it is safe to write.
func (l Locks) Err() error {
	for _, lock := range l {
		if err := lock.Err(); err != nil {
			return err
		}
	}
	return nil
}

// Release gives the locks up.
func (l Locks) Release() {
	for _, lock := range l {
		lock.Release()
	}
}

// Bind gives a context that also ends when a lock is lost.
func (l Locks) Bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	for _, lock := range l {
		stop := context.AfterFunc(lock.Context(), func() { cancel(kube.ErrLockLost) })
		context.AfterFunc(ctx, func() { stop() })
	}
	return ctx, func() { cancel(nil) }
}

// WithGrace gives the context in which to reach a safe point once stop has ended. It ends
// worker.GracePeriod later, or at once when a lock is lost.
func (l Locks) WithGrace(stop context.Context) (context.Context, context.CancelFunc) {
	graced, release := worker.WithGrace(stop)
	ctx, unbind := l.Bind(graced)
	ctx, cancel := context.WithCancelCause(ctx)
	// stop may be bound to other locks, such as the system's Lease.
	forget := context.AfterFunc(stop, func() {
		if cause := context.Cause(stop); errors.Is(cause, kube.ErrLockLost) {
			cancel(cause)
		}
	})
	return ctx, func() { forget(); cancel(nil); unbind(); release() }
}
