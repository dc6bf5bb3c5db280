package worker

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestPollBacksOffWhileAStepIsWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		var tries []time.Duration
		err := Backoff{First: time.Second, Max: 5 * time.Second, Factor: 2}.Poll(t.Context(), func() error {
			tries = append(tries, time.Since(began)/time.Second)
			if len(tries) < 6 {
				return Waiting("the pod")
			}
			return nil
		})
		if want := []time.Duration{0, 1, 3, 7, 12, 17}; err != nil || !slices.Equal(tries, want) {
			t.Errorf("tried at seconds %d, want %d: %v", tries, want, err)
		}
	})
}

func TestPollEndsAtAFailureOrWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if err := Every(time.Second).Poll(t.Context(), func() error { return Terminalf("no") }); !IsTerminal(err) {
			t.Errorf("a failure gives %v", err)
		}
		late := errors.New("an hour passed")
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Hour, late)
		defer cancel()
		if err := Every(time.Minute).Poll(ctx, func() error { return Waiting("the pod") }); !errors.Is(err, late) {
			t.Errorf("a timeout gives %v", err)
		}
	})
}
