package worker

import (
	"context"
	"sync"
	"time"

	"github.com/samber/lo"
	"k8s.io/client-go/util/workqueue"
)

// Stats are the figures of one queue.
type Stats struct {
	Name               string
	Depth              int
	Reconciles, Errors uint64
}

// recheckWaiting is how soon a key is reconciled again while it is Waiting.
const recheckWaiting = 400 * time.Millisecond

// Reconcile converges one key. It asks to run again by a positive delay. An error that is neither
// Waiting nor Terminal is retried with backoff.
type Reconcile[K comparable] func(ctx context.Context, key K) (again time.Duration, err error)

// Queue reconciles keys, never one key twice at once, and merges a key that is added repeatedly.
type Queue[K comparable] struct {
	items workqueue.TypedRateLimitingInterface[K]

	mu      sync.Mutex
	waiting map[K]struct{}
	counts  Stats
	// asked counts only the reconciles that Add asked for.
	asked Stats
}

// NewQueue starts a queue in the group.
func NewQueue[K comparable](g *Group, name string, workers int, reconcile Reconcile[K]) *Queue[K] {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[K](50*time.Millisecond, 15*time.Second)
	q := &Queue[K]{items: workqueue.NewTypedRateLimitingQueue(backoff), waiting: map[K]struct{}{}, counts: Stats{Name: name}}
	g.mu.Lock()
	g.queues = append(g.queues, q)
	g.mu.Unlock()
	context.AfterFunc(g.ctx, q.items.ShutDown)
	for range workers {
		g.Go(name, func(ctx context.Context) {
			for ctx.Err() == nil {
				key, closed := q.items.Get()
				if closed {
					return
				}
				q.run(ctx, g, name, key, reconcile)
			}
		})
	}
	return q
}

func (q *Queue[K]) run(ctx context.Context, g *Group, name string, key K, reconcile Reconcile[K]) {
	defer q.items.Done(key)
	q.mu.Lock()
	_, wasAsked := q.waiting[key]
	delete(q.waiting, key)
	q.counts.Depth++
	q.asked.Depth += lo.Ternary(wasAsked, 1, 0)
	q.mu.Unlock()

	var again time.Duration
	err := g.Guard(name, func() (err error) {
		again, err = reconcile(ctx, key)
		return err
	})
	failed := err != nil && !IsWaiting(err) && ctx.Err() == nil
	switch {
	case IsWaiting(err):
		again = recheckWaiting
	case failed && IsTerminal(err):
		g.log.Warn("failed", "in", name, "key", key, "error", err)
	case failed:
		g.log.Warn("will retry", "in", name, "key", key, "error", err)
		q.items.AddRateLimited(key)
	default:
		q.items.Forget(key)
	}
	if again > 0 {
		q.items.AddAfter(key, again)
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	q.counts.Depth--
	q.counts.Reconciles++
	if wasAsked {
		q.asked.Depth--
		q.asked.Reconciles++
	}
	if failed {
		q.counts.Errors++
	}
}

// Add asks for a reconcile. It never blocks.
func (q *Queue[K]) Add(key K) {
	q.mu.Lock()
	q.waiting[key] = struct{}{}
	q.mu.Unlock()
	q.items.Add(key)
}

// AddAfter asks for a reconcile after a delay.
func (q *Queue[K]) AddAfter(key K, delay time.Duration) { q.items.AddAfter(key, delay) }

func (q *Queue[K]) stats(onlyAsked bool) Stats {
	q.mu.Lock()
	defer q.mu.Unlock()
	counts := lo.Ternary(onlyAsked, q.asked, q.counts)
	counts.Depth += len(q.waiting)
	return counts
}
