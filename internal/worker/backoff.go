package worker

import (
	"context"
	"math"
	"time"
)

// Backoff gives the delays between tries: First, then Factor times more each time, up to Max.
type Backoff struct {
	First, Max time.Duration
	Factor     float64
}

// Every is a delay that does not grow.
func Every(delay time.Duration) Backoff { return Backoff{First: delay, Max: delay, Factor: 1} }

// Delay is the pause after a try. The first try is number 0.
func (b Backoff) Delay(try int) time.Duration {
	return time.Duration(min(float64(b.First)*math.Pow(b.Factor, float64(try)), float64(b.Max)))
}

// Poll repeats step for as long as it is Waiting. If ctx ends first, Poll returns its cause.
func (b Backoff) Poll(ctx context.Context, step func() error) error {
	for try := 0; ; try++ {
		if err := step(); !IsWaiting(err) {
			return err
		}
		if err := Sleep(ctx, b.Delay(try)); err != nil {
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
