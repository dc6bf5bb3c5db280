// Package worker runs background work so that it stops together and no panic escapes.
package worker

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"
)

// Group owns goroutines and queues.
type Group struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	log    *slog.Logger
	// supportCtx ends after the other goroutines have.
	supportCtx context.Context
	endSupport context.CancelFunc
	supporting sync.WaitGroup
	pulse      Pulse
	pulsing    sync.Once

	mu      sync.Mutex
	running sync.WaitGroup
	// writers counts the work that Stop waits for past its timeout.
	writers int
	stopped bool
	queues  []queue
}

// queue is a Queue of any key type.
type queue interface {
	stats(onlyAsked bool) Stats
}

// NewGroup makes a group that runs until Stop, or until one of its goroutines panics.
func NewGroup(log *slog.Logger) *Group {
	ctx, cancel := context.WithCancelCause(context.Background())
	supportCtx, endSupport := context.WithCancel(context.Background())
	return &Group{ctx: ctx, cancel: cancel, supportCtx: supportCtx, endSupport: endSupport, log: log}
}

// Context ends when the group stops. After a panic, its cause describes that.
func (g *Group) Context() context.Context { return g.ctx }

// SupportContext is the context of GoSupport.
func (g *Group) SupportContext() context.Context { return g.supportCtx }

// Go runs work on a goroutine of the group. After Stop it does nothing, and returns false.
func (g *Group) Go(name string, work func(ctx context.Context)) bool {
	return g.start(g.ctx, &g.running, name, work)
}

// GoSupport is Go for what other work needs until it has stopped: the link, informers, Leases and
// connections. Its context ends only after the goroutines of Go have.
func (g *Group) GoSupport(name string, work func(ctx context.Context)) bool {
	return g.start(g.supportCtx, &g.supporting, name, work)
}

func (g *Group) start(ctx context.Context, among *sync.WaitGroup, name string, work func(ctx context.Context)) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stopped {
		return false
	}
	among.Go(func() {
		if err := g.Guard(name, func() error { work(ctx); return nil }); err != nil {
			g.cancel(err)
		}
	})
	return true
}

// SleptSince is Pulse.SleptSince. The pulse is kept from the first call on.
func (g *Group) SleptSince(at time.Time) bool {
	g.pulsing.Do(func() { g.GoSupport("pulse", g.pulse.Run) })
	return g.pulse.SleptSince(at)
}

// Guard turns a panic in work into an error, and logs its stack.
func (g *Group) Guard(name string, work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			g.log.Error("panic", "in", name, "cause", cause, "stack", string(debug.Stack()))
			err = fmt.Errorf("internal error in %s: %v; the log has the stack, please report it", name, cause)
		}
	}()
	return work()
}

// Stats gives the figures of every queue.
func (g *Group) Stats() []Stats { return g.stats(false) }

func (g *Group) stats(onlyAsked bool) []Stats {
	g.mu.Lock()
	queues := slices.Clone(g.queues)
	g.mu.Unlock()
	return lo.Map(queues, func(q queue, _ int) Stats { return q.stats(onlyAsked) })
}

// Idle waits until no queue has work. Delayed work, such as the next poll, does not count, even while it runs.
func (g *Group) Idle(ctx context.Context) error {
	return Every(3*time.Millisecond).Poll(ctx, func() error {
		// Two equal readings show that no work passed from one queue to another in between.
		first := g.stats(true)
		if slices.ContainsFunc(first, func(s Stats) bool { return s.Depth > 0 }) || !slices.Equal(first, g.stats(true)) {
			return Waiting("a queue has work")
		}
		return nil
	})
}
