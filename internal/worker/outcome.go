package worker

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"
)

// A step of work has three outcomes: done, which is nil; Waiting; and Terminal. Any other error is
// a temporary failure, such as a lost link, and whoever runs the step decides how often to try again.

type waiting struct{ error }

func (w waiting) Unwrap() error { return w.error }

// Waiting names what has to happen before the step can be done.
func Waiting(format string, args ...any) error { return waiting{fmt.Errorf(format, args...)} }

// IsWaiting reports whether err came from Waiting.
func IsWaiting(err error) bool { return errors.As(err, new(waiting)) }

type terminal struct{ error }

func (t terminal) Unwrap() error { return t.error }

// Terminal marks an error that no retry will get past. It leaves nil alone.
func Terminal(err error) error {
	if err == nil {
		return nil
	}
	return terminal{err}
}

// Terminalf makes a Terminal error.
func Terminalf(format string, args ...any) error { return terminal{fmt.Errorf(format, args...)} }

// IsTerminal reports whether err came from Terminal.
func IsTerminal(err error) bool { return errors.As(err, new(terminal)) }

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
