// Package loop holds what the sandbox's stand-ins share: work queues, waiting, and one cache of the cluster.
package loop

import (
	"context"
	"fmt"
	"time"

	"github.com/ballast-ops/ballast/internal/worker"
)

// Queue holds the keys, of the form namespace/name, that need work.
type Queue = *worker.Queue[string]

// NewQueue passes keys to reconcile until the group stops.
func NewQueue(group *worker.Group, name string, workers int, reconcile func(ctx context.Context, key string) error) Queue {
	return worker.NewQueue(group, name, workers, func(ctx context.Context, key string) (time.Duration, error) {
		return 0, reconcile(ctx, key)
	})
}

// Until calls check until it succeeds. When ctx ends first, it returns check's last error.
func Until(ctx context.Context, what string, check func() error) error {
	var last error
	for err := check(); err != nil; err = check() {
		if last == nil || ctx.Err() == nil {
			last = err
		}
		if cause := worker.Sleep(ctx, 25*time.Millisecond); cause != nil {
			return fmt.Errorf("wait for %s: %w (last seen: %w)", what, cause, last)
		}
	}
	return nil
}
