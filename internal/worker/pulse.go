package worker

import (
	"context"
	"sync"
	"time"
)

// asleepAfter is a silence of this process, as in a closed laptop or after Ctrl-Z, that it cannot vouch for.
const asleepAfter = 3 * time.Second

// Pulse notices the times in which this process did not run. The zero value is ready for use.
type Pulse struct {
	mu         sync.Mutex
	beat, woke time.Time
}

// Run keeps the pulse until ctx ends.
func (p *Pulse) Run(ctx context.Context) {
	for ok := true; ok; ok = Sleep(ctx, time.Second) == nil {
		p.wokeBy(time.Now())
	}
}

// SleptSince reports whether the process has woken after a time. It is right even before Run has woken too.
func (p *Pulse) SleptSince(at time.Time) bool { return p.wokeBy(time.Now()).After(at) }

func (p *Pulse) wokeBy(now time.Time) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	now = now.Round(0) // only the wall clock runs on while a laptop sleeps
	if !p.beat.IsZero() && now.Sub(p.beat).Abs() > asleepAfter {
		p.woke = now
	}
	p.beat = now
	return p.woke
}
