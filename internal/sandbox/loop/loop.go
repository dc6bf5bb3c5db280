// Package loop holds what the sandbox's stand-ins share: goroutines that
// survive a panic, work queues, and one cache of the cluster.
package loop

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
)

// Group runs goroutines until Stop. Their logs, client-go's included, go to
// its logger and never to the terminal.
type Group struct {
	ctx     context.Context
	cancel  context.CancelFunc
	log     *slog.Logger
	running sync.WaitGroup
}

// NewGroup returns an empty group.
func NewGroup(log *slog.Logger) *Group {
	ctx, cancel := context.WithCancel(logr.NewContextWithSlogLogger(context.Background(), log))
	return &Group{ctx: ctx, cancel: cancel, log: log}
}

// Go runs work once, in the background.
func (g *Group) Go(name string, work func(context.Context)) {
	g.running.Go(func() {
		g.report(name, Guarded(func() error { work(g.ctx); return nil }))
	})
}

// Stop cancels every goroutine and waits for it.
func (g *Group) Stop() {
	g.cancel()
	g.running.Wait()
}

func (g *Group) report(name string, err error) {
	if err != nil && g.ctx.Err() == nil && !apierrors.IsConflict(err) {
		g.log.Error("step failed", "of", name, "error", err)
	}
}

// Guarded turns a panic of work into an error.
func Guarded(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return work()
}

// Queue holds keys that need work. No key is worked on twice at once.
type Queue = workqueue.TypedRateLimitingInterface[string]

// NewQueue returns a queue that retries failures soon.
func NewQueue() Queue {
	return workqueue.NewTypedRateLimitingQueue(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](10*time.Millisecond, 2*time.Second))
}

// Serve passes the queue's keys to reconcile until the group stops.
func (g *Group) Serve(name string, queue Queue, workers int, reconcile func(ctx context.Context, key string) error) {
	context.AfterFunc(g.ctx, queue.ShutDown)
	for range workers {
		g.Go(name, func(ctx context.Context) {
			for {
				key, closed := queue.Get()
				if closed || ctx.Err() != nil {
					return
				}
				if err := Guarded(func() error { return reconcile(ctx, key) }); err != nil {
					g.report(name+" "+key, err)
					queue.AddRateLimited(key)
				} else {
					queue.Forget(key)
				}
				queue.Done(key)
			}
		})
	}
}

// Until calls check until it succeeds. When ctx ends first, it returns check's last error.
func Until(ctx context.Context, what string, check func() error) error {
	var last error
	for {
		err := check()
		if err == nil {
			return nil
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for %s: %w (last seen: %w)", what, context.Cause(ctx), last)
		case <-time.After(25 * time.Millisecond):
		}
	}
}
