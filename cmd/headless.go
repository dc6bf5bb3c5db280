package cmd

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ballast-ops/ballast/controllers"
	"github.com/ballast-ops/ballast/internal/state"
)

// runHeadless reconciles until a signal. It calls ready once everything has been read.
func (a *app) runHeadless(ctx context.Context, p clusterConfig, ready func()) error {
	engine, err := a.engine(p, state.HeadlessProcess)
	if err != nil {
		return err
	}
	defer engine.Stop()
	var listener net.Listener
	if p.options.Listen != "" {
		listener, err = new(net.ListenConfig).Listen(ctx, "tcp", p.options.Listen)
		if err != nil {
			return state.Refuse("cannot listen on %s: %w; give --listen a free HOST:PORT", p.options.Listen, errors.Unwrap(err))
		}
		a.log.Info("listening", "address", listener.Addr().String())
	}
	if err := engine.Connected(ctx); err != nil {
		return err
	}
	a.log.Info("started", "version", version(), "context", p.target.Context,
		"namespaces", cmp.Or(strings.Join(p.scope.Namespaces, ","), "all"), "manage", strings.Join(p.options.Manage, ","))
	a.logChanges(engine.Store())
	engine.SetActiveView(state.ViewNone)
	engine.Watch()
	// Only now is every source listed, so that /readyz cannot pass for want of any.
	if listener != nil {
		server := &http.Server{Handler: routes(engine), ReadHeaderTimeout: 5 * time.Second, IdleTimeout: 5 * time.Minute}
		go func() { _ = server.Serve(listener) }()
		defer func() { _ = server.Close() }()
	}
	return a.followStatus(ctx, engine, sync.OnceFunc(ready))
}

func (a *app) followStatus(ctx context.Context, engine *controllers.Engine, ready func()) error {
	changes, unsubscribe := engine.Store().Subscribe()
	defer unsubscribe()
	for last := (state.Status{}); ; {
		status := engine.Store().Status()
		a.logStatus(last, status)
		if notReady(status) == "" {
			ready()
		}
		last = status
		select {
		case <-changes:
		case <-ctx.Done():
			a.log.Info("stopping", "reason", context.Cause(ctx))
			return nil
		case <-engine.Context().Done():
			a.log.Error("stopping", "reason", context.Cause(engine.Context()))
			return errReported
		}
	}
}

// onNewEvent calls handle for each timeline entry from now on, and not for those read back from the past.
func onNewEvent(store *state.Store, handle func(*state.Event)) {
	since := time.Now().Add(-time.Second) // Kubernetes stores whole seconds
	store.Timeline.OnChange(func(before, after *state.Event) {
		if before == nil && after != nil && after.Time.After(since) {
			handle(after)
		}
	})
}

// logChanges logs what any replica observes. Decisions are logged where they are made.
func (a *app) logChanges(store *state.Store) {
	onNewEvent(store, func(event *state.Event) {
		if !event.Logged {
			a.log.Info("seen", "system", event.System, "namespace", event.Namespace, "object", event.Object, "detail", event.Text)
		}
	})
	store.Findings.OnChange(func(before, after *state.Finding) {
		if before == nil {
			a.log.Warn("finding", "check", after.Check, "severity", after.Severity, "namespace", after.Namespace, "object", after.Object, "evidence", after.Evidence)
		} else if after == nil {
			a.log.Info("finding cleared", "check", before.Check, "namespace", before.Namespace, "object", before.Object)
		}
	})
}

func (a *app) logStatus(last, status state.Status) {
	switch link := status.Link; link.State {
	case last.Link.State:
	case state.Offline:
		a.log.Warn("link offline", "reason", link.Reason)
	case state.Online:
		a.log.Info("link live")
	}
	for _, source := range status.Sources {
		if (source.State == state.Forbidden || source.State == state.NoNamespace) && !slices.Contains(last.Sources, source) {
			a.log.Warn("unchecked", "reason", source.String())
		}
	}
	for _, mode := range status.Modes {
		if mode.Operator != "" && !slices.Contains(last.Modes, mode) {
			a.log.Warn("standing back", "system", mode.System, "operator", mode.Operator)
		}
	}
	if was, is := notReady(last), notReady(status); was != "" && is == "" {
		a.log.Info("ready")
	} else if was == "" && is != "" {
		a.log.Warn("not ready", "reason", is)
	}
}
