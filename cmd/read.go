package cmd

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/ballast-ops/ballast/controllers"
	"github.com/ballast-ops/ballast/internal/state"
)

const readTimeout = 2 * time.Minute

// notRead wraps the reason why a cluster gave no answer.
type notRead struct{ error }

func (n notRead) Unwrap() error { return n.error }

// read starts an engine that only looks, and waits until it has read the lists.
func (a *app) read(ctx context.Context, p clusterConfig, process state.Process, lists ...string) (*controllers.Engine, error) {
	engine, err := a.engine(p, process)
	if err != nil {
		return nil, err
	}
	sendQueued(ctx, engine)
	engine.Watch(lists...)
	ctx, cancel := context.WithTimeoutCause(ctx, readTimeout, fmt.Errorf("the cluster was not read within %s; narrow it with -n", readTimeout))
	defer cancel()
	err = engine.Connected(ctx)
	if err == nil || engine.ReadsMirror() {
		err = engine.Settle(ctx)
	}
	if err != nil {
		engine.Stop()
		return nil, notRead{err}
	}
	return engine, nil
}

func sendQueued(ctx context.Context, engine *controllers.Engine) {
	for _, outcome := range engine.SendQueued(ctx) {
		fmt.Fprintln(os.Stderr, state.Sanitize(outcome))
	}
}

// finishReading stops an engine, which writes its mirror, and says if that went wrong.
func finishReading(engine *controllers.Engine) {
	engine.Stop()
	if problem := engine.Store().Status().Mirror; problem != "" {
		fmt.Fprintln(os.Stderr, "warning:", problem)
	}
}

// unlistable says why an empty list would not mean "none".
func unlistable(name string, status state.Status, needed ...string) error {
	for _, source := range status.UnsyncedSources(needed...) {
		switch {
		case source.NeverSynced() && status.Link.State == state.Offline:
			return state.Refuse("offline, and the mirror cannot list %s (%s): %s", name, source, status.Link.Reason)
		case source.NeverSynced(), source.State != state.Stale && source.Namespace != "":
			return fmt.Errorf("cannot list %s: %s; %s", name, source, state.Status{Sources: []state.Source{source}}.Unchecked()[0].Fix)
		}
	}
	return nil
}

// warn names the context, if it is one of several.
func warn(context string, warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintln(os.Stderr, "warning:", strings.TrimPrefix(context+": "+warning, ": "))
	}
}

func warningsOf(status state.Status) (warnings []string) {
	add := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	if asOf := status.AsOf(); !status.Past.At.IsZero() {
		add("this is the past, as of %s", state.Timestamp(status.Past.At))
	} else if !asOf.IsZero() && status.Link.State == state.Offline {
		add("offline, so this is the mirror as of %s, %s ago: %s", state.Timestamp(asOf), state.FormatDuration(time.Since(asOf)), status.Link.Reason)
	} else if !asOf.IsZero() {
		add("some of this is as of %s, %s ago", state.Timestamp(asOf), state.FormatDuration(time.Since(asOf)))
	}
	for _, source := range status.Notable() {
		add("%s", source)
	}
	for _, ref := range status.Queued {
		add("a recover of %s is queued, and will be sent by the next run that reaches the server and is not read-only", state.Sanitize(ref.Args()))
	}
	return warnings
}
