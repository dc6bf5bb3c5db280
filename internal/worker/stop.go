package worker

import (
	"context"
	"sync"
	"time"
)

const (
	// GracePeriod is how long work may go on after its context has ended, to reach a safe point.
	GracePeriod = 30 * time.Second
	// writerTimeout adds the time to write the journal and release the locks.
	writerTimeout = GracePeriod + 6*time.Second
	// supportTimeout covers the release of a Lease.
	supportTimeout = 3 * time.Second
	// StopLimit is the longest that Stop takes.
	StopLimit = writerTimeout + supportTimeout
)

// WithGrace gives a context that ends GracePeriod after stop does, with the same cause.
func WithGrace(stop context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(stop))
	forget := context.AfterFunc(stop, func() {
		_ = Sleep(ctx, GracePeriod) // cut short once the work is over
		cancel(context.Cause(stop))
	})
	return ctx, func() { forget(); cancel(nil) }
}

// Outlast gives a context for one last write, which ends two seconds after ctx does.
func Outlast(ctx context.Context) (context.Context, context.CancelFunc) {
	graced, cancel := context.WithTimeout(context.WithoutCancel(ctx), 15*time.Second)
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(2*time.Second, cancel) })
	return graced, func() { stop(); cancel() }
}

// Writing marks work that changes something, until done is called. Stop gives it the grace period.
func (g *Group) Writing() (done func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.writers++
	return sync.OnceFunc(func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.writers--
	})
}

func (g *Group) hasWriters() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.writers > 0
}

// Stop ends the group's work, and then what supports it. Work that only reads is waited for no
// longer than timeout, since a credential plugin can hold a request for ever.
func (g *Group) Stop(timeout time.Duration) {
	g.mu.Lock()
	g.stopped = true
	g.mu.Unlock()
	g.cancel(nil)

	began, ended := time.Now(), WhenDone(g.running.Wait)
	inTime := ClosedWithin(ended, timeout)
	for !inTime && g.hasWriters() && time.Since(began) < writerTimeout {
		inTime = ClosedWithin(ended, 100*time.Millisecond)
	}
	g.endSupport()
	if !ClosedWithin(WhenDone(g.supporting.Wait), supportTimeout) || !inTime {
		g.log.Warn("some work did not stop in time")
	}
}
