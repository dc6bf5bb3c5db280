package worker

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAPanicStopsTheGroupAndNotTheProcess(t *testing.T) {
	var log strings.Builder
	group := NewGroup(slog.New(slog.NewTextHandler(&log, nil)))
	group.Go("doomed", func(context.Context) { panic("boom") })
	<-group.Context().Done()
	group.Stop(time.Minute)
	if cause := context.Cause(group.Context()).Error(); !strings.Contains(cause, "doomed: boom") || !strings.Contains(log.String(), "worker_test.go") {
		t.Errorf("cause %q, log %q", cause, log.String())
	}
}

func TestAPassThatPanicsIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group, passes, done := NewGroup(slog.New(slog.DiscardHandler)), 0, make(chan struct{})
		defer group.Stop(time.Minute)
		NewQueue(group, "q", 2, func(context.Context, string) (time.Duration, error) {
			passes++
			if passes == 1 {
				panic("once")
			}
			close(done)
			return 0, nil
		}).Add("key")
		<-done
		synctest.Wait() // Idle does not wait for a retry
		if got := group.Stats()[0]; got != (Stats{Name: "q", Reconciles: 2, Errors: 1}) {
			t.Errorf("got %+v", got)
		}
	})
}
