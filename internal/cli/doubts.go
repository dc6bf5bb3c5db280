package cli

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/ballast-ops/ballast/controllers"
	"github.com/ballast-ops/ballast/internal/state"
)

// unlistable says why an empty list would not mean "none".
func unlistable(name, needs string, status state.Status) error {
	needed := []string{needs}
	if name == "redis" {
		needed = append(needed, state.SourceRedis)
	}
	for _, source := range status.Doubts(needed...) {
		switch {
		case source.NeverSynced() && status.Link.State == state.Offline:
			return state.Refuse("offline, and the mirror cannot list %s (%s): %s", name, source, status.Link.Reason)
		case source.NeverSynced(), source.State != state.Stale && source.Namespace != "":
			return fmt.Errorf("cannot list %s: %s; %s", name, source, state.Status{Sources: []state.Source{source}}.Unchecked()[0].Fix)
		}
	}
	return nil
}

func warnOfDoubts(status state.Status) {
	if asOf := status.AsOf(); !asOf.IsZero() && status.Link.State == state.Offline {
		fmt.Fprintf(os.Stderr, "warning: offline, so this is the mirror as of %s, %s ago: %s\n", clock(asOf), state.Span(time.Since(asOf)), status.Link.Reason)
	} else if !asOf.IsZero() {
		fmt.Fprintf(os.Stderr, "warning: some of this is as of %s, %s ago\n", clock(asOf), state.Span(time.Since(asOf)))
	}
	for _, source := range status.Notable() {
		fmt.Fprintln(os.Stderr, "warning:", source)
	}
	for _, ref := range status.Queued {
		fmt.Fprintf(os.Stderr, "warning: a recover of %s is queued, and will be sent by the next run that reaches the server and is not read-only\n", state.Clean(ref.Args()))
	}
}

func sendQueued(ctx context.Context, engine *controllers.Engine) {
	for _, outcome := range engine.SendQueued(ctx) {
		fmt.Fprintln(os.Stderr, state.Clean(outcome))
	}
}

// finishReading stops an engine, which writes its mirror, and says if that went wrong.
func finishReading(engine *controllers.Engine) {
	engine.Stop()
	if problem := engine.Store().Status().Mirror; problem != "" {
		fmt.Fprintln(os.Stderr, "warning:", problem)
	}
}

// narrateServing says each change of the link and of the mirror, and sends what waited for the link.
func narrateServing(ctx context.Context, engine *controllers.Engine) {
	bell, hangUp := engine.Store().Bell()
	defer hangUp()
	last := state.Status{Link: state.Link{State: state.Connecting}}
	for {
		status := engine.Store().Status()
		if link := status.Link; link.State != last.Link.State && link.State == state.Offline {
			fmt.Fprintln(os.Stderr, clock(link.Since), "offline:", link.Reason)
		} else if link.State != last.Link.State {
			fmt.Fprintln(os.Stderr, clock(link.Since), "live")
			sendQueued(ctx, engine)
		}
		if status.Mirror != last.Mirror && status.Mirror != "" {
			fmt.Fprintln(os.Stderr, "warning:", status.Mirror)
		}
		last = status
		select {
		case <-bell:
		case <-ctx.Done():
			return
		}
	}
}
