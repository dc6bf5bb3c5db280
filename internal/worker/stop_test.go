package worker

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"
)

func TestAWriterHasTheGracePeriodAndItsSupport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGroup(slog.New(slog.DiscardHandler))
		var support context.Context
		g.GoSupport("link", func(ctx context.Context) { support = ctx; <-ctx.Done() })
		synctest.Wait()
		result := errors.New("the writer had not ended")
		g.Go("writer", func(stop context.Context) {
			defer g.Writing()()
			ctx, release := WithGrace(stop)
			defer release()
			<-stop.Done()
			result = errors.Join(Sleep(ctx, GracePeriod-time.Second), support.Err())
		})
		synctest.Wait()
		g.Stop(time.Second)
		if result != nil || support.Err() == nil {
			t.Errorf("the writer ended with %v, and its support with %v", result, support.Err())
		}
	})
}

func TestTheGracePeriodEndsWithTheCauseOfTheStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stop, cancel := context.WithCancelCause(t.Context())
		ctx, release := WithGrace(stop)
		defer release()
		cause := errors.New("hang-up")
		cancel(cause)
		if err := Sleep(ctx, time.Hour); !errors.Is(err, cause) {
			t.Errorf("got %v", err)
		}
	})
}

func TestStopGivesUpOnWorkThatHangs(t *testing.T) {
	for writes, limit := range map[bool]time.Duration{false: time.Second, true: StopLimit} {
		synctest.Test(t, func(t *testing.T) {
			g, never := NewGroup(slog.New(slog.DiscardHandler)), make(chan struct{})
			defer close(never)
			if writes {
				defer g.Writing()()
			}
			g.Go("hung", func(context.Context) { <-never })
			began := time.Now() // the clock is synctest's
			g.Stop(time.Second)
			if took := time.Since(began); took > limit {
				t.Errorf("writes %v: Stop took %s", writes, took)
			}
		})
	}
}
