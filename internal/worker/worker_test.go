package worker

import (
	"context"
	"log/slog"
	"strings"
	"testing"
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
	if err := group.Idle(t.Context()); err != nil || group.Stats()[0] != (Stats{Name: "q", Reconciles: 2, Errors: 1}) {
		t.Errorf("got %+v, %v", group.Stats(), err)
	}
}
