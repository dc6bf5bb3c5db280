package worker

import (
	"context"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
)

// Stats are the figures of one queue.
type Stats struct {
	Name           string
	Depth          int
	Passes, Errors uint64
}

// Pass converges one key. It asks to run again by a positive delay; an error retries with backoff.
type Pass[K comparable] func(ctx context.Context, key K) (again time.Duration, err error)

// Queue runs passes, never two for one key at once, and merges a key that is added repeatedly.
type Queue[K comparable] struct {
	items workqueue.TypedRateLimitingInterface[K]

	mu      sync.Mutex
	waiting map[K]struct{}
	figures Stats
}

// NewQueue starts a queue in the group.
func NewQueue[K comparable](g *Group, name string, workers int, pass Pass[K]) *Queue[K] {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[K](50*time.Millisecond, 15*time.Second)
	q := &Queue[K]{items: workqueue.NewTypedRateLimitingQueue(backoff), waiting: map[K]struct{}{}, figures: Stats{Name: name}}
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
				q.run(ctx, g, name, key, pass)
			}
		})
	}
	return q
}

func (q *Queue[K]) run(ctx context.Context, g *Group, name string, key K, pass Pass[K]) {
	defer q.items.Done(key)
	q.mu.Lock()
	delete(q.waiting, key)
	q.figures.Depth++
	q.mu.Unlock()

	var again time.Duration
	err := g.Guard(name, func() (err error) {
		again, err = pass(ctx, key)
		return err
	})
	failed := err != nil && ctx.Err() == nil
	if failed {
		g.log.Warn("will retry", "in", name, "key", key, "error", err)
		q.items.AddRateLimited(key)
	} else {
		q.items.Forget(key)
	}
	if again > 0 {
		q.items.AddAfter(key, again)
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	q.figures.Depth--
	q.figures.Passes++
	if failed {
		q.figures.Errors++
	}
}

// Add asks for a pass. It never blocks.
func (q *Queue[K]) Add(key K) {
	q.mu.Lock()
	q.waiting[key] = struct{}{}
	q.mu.Unlock()
	q.items.Add(key)
}

// AddAfter asks for a pass after a delay.
func (q *Queue[K]) AddAfter(key K, delay time.Duration) { q.items.AddAfter(key, delay) }

func (q *Queue[K]) stats() Stats {
	q.mu.Lock()
	defer q.mu.Unlock()
	figures := q.figures
	figures.Depth += len(q.waiting)
	return figures
}
