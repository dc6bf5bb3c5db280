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
)

// Group owns goroutines and queues.
type Group struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	log    *slog.Logger

	mu      sync.Mutex
	running sync.WaitGroup
	stopped bool
	queues  []queue
}

// queue is a Queue of any key type.
type queue interface {
	stats() Stats
}

// NewGroup makes a group that runs until Stop, or until one of its goroutines panics.
func NewGroup(log *slog.Logger) *Group {
	ctx, cancel := context.WithCancelCause(context.Background())
	return &Group{ctx: ctx, cancel: cancel, log: log}
}

// Context ends when the group stops. After a panic, its cause describes that.
func (g *Group) Context() context.Context { return g.ctx }

// Go runs work on a goroutine of the group. After Stop it does nothing, and returns false.
func (g *Group) Go(name string, work func(ctx context.Context)) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stopped {
		return false
	}
	g.running.Go(func() {
		if err := g.Guard(name, func() error { work(g.ctx); return nil }); err != nil {
			g.cancel(err)
		}
	})
	return true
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

// Stop ends the group and waits for its goroutines, but no longer than patience: a credential
// plugin can hold a request for ever.
func (g *Group) Stop(patience time.Duration) {
	g.mu.Lock()
	g.stopped = true
	g.mu.Unlock()
	g.cancel(nil)
	done := make(chan struct{})
	go func() { g.running.Wait(); close(done) }()
	select {
	case <-done:
	case <-time.After(patience):
		g.log.Warn("some work did not stop in time")
	}
}

// Stats gives the figures of every queue.
func (g *Group) Stats() []Stats {
	g.mu.Lock()
	queues := slices.Clone(g.queues)
	g.mu.Unlock()
	stats := make([]Stats, len(queues))
	for i, q := range queues {
		stats[i] = q.stats()
	}
	return stats
}

// Idle waits until no queue has work. Delayed work does not count.
func (g *Group) Idle(ctx context.Context) error {
	for {
		// Two equal readings show that no work passed from one queue to another in between.
		first := g.Stats()
		if !slices.ContainsFunc(first, func(s Stats) bool { return s.Depth > 0 }) && slices.Equal(first, g.Stats()) {
			return nil
		}
		if err := Sleep(ctx, 3*time.Millisecond); err != nil {
			return err
		}
	}
}

// Sleep waits for d, or returns why ctx ended.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-timer.C:
		return nil
	}
}
