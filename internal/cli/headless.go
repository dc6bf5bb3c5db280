package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ballast-ops/ballast/controllers"
	"github.com/ballast-ops/ballast/internal/state"
)

// runHeadless reconciles until a signal. It calls ready once everything has been read.
func (a *app) runHeadless(ctx context.Context, p place, ready func()) error {
	engine, err := a.engine(p, state.Headless)
	if err != nil {
		return err
	}
	defer engine.Stop()
	if p.options.Listen != "" {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", p.options.Listen)
		if err != nil {
			return state.Refuse("cannot listen on %s: %w; give --listen a free HOST:PORT", p.options.Listen, errors.Unwrap(err))
		}
		server := &http.Server{Handler: routes(engine), ReadHeaderTimeout: 5 * time.Second}
		go func() { _ = server.Serve(listener) }()
		defer func() { _ = server.Close() }()
		a.log.Info("listening", "address", listener.Addr().String())
	}
	if err := engine.Connected(ctx); err != nil {
		return err
	}
	store := engine.Store()
	a.logChanges(store)
	bell, hangUp := store.Bell()
	defer hangUp()
	engine.Look(state.ViewNone)
	engine.Watch()
	a.log.Info("started", "version", version(), "context", p.target.Context, "namespaces", p.scope.Namespaces, "manage", p.options.Manage)
	for last, announced := (state.Status{}), false; ; {
		status := store.Status()
		a.logStatus(last, status)
		if last = status; !announced && notReady(status) == "" {
			announced = true
			a.log.Info("ready")
			ready()
		}
		select {
		case <-bell:
		case <-ctx.Done():
			a.log.Info("stopping", "reason", context.Cause(ctx))
			return nil
		case <-engine.Context().Done():
			return context.Cause(engine.Context())
		}
	}
}

func (a *app) logChanges(store *state.Store) {
	started := time.Now()
	store.Timeline.OnChange(func(before, after *state.Event) {
		if before == nil && after != nil && after.Time.After(started.Add(-time.Second)) {
			a.log.Info(after.Text, "system", after.System, "namespace", after.Namespace, "object", after.Object)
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
	if status.Link.State != last.Link.State {
		a.log.Info("link "+string(status.Link.State), "reason", status.Link.Reason)
	}
	for i, source := range status.Sources {
		if source.State == state.Forbidden && (i >= len(last.Sources) || last.Sources[i].State != state.Forbidden) {
			a.log.Warn(source.String())
		}
	}
}

// notReady says why the process is not working on live data, or is empty.
func notReady(status state.Status) string {
	if status.Link.State != state.Online {
		return fmt.Sprintf("link %s %s", status.Link.State, status.Link.Reason)
	}
	for _, source := range status.Doubts() {
		// Without pods nothing can be done; any other right may be withheld on purpose.
		if source.State == state.Syncing || source.State == state.Stale || source.State == state.Forbidden && source.Resource == "pods" && source.Namespace != "" {
			return source.String()
		}
	}
	return ""
}

func routes(engine *controllers.Engine) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(newMetrics(engine), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	answer := func(problem func() string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			if reason := problem(); reason != "" {
				http.Error(w, reason, http.StatusServiceUnavailable)
			} else {
				_, _ = fmt.Fprintln(w, "ok")
			}
		}
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("GET /readyz", answer(func() string { return notReady(engine.Store().Status()) }))
	// A lost link is no reason for a restart, so it fails only readiness.
	mux.Handle("GET /healthz", answer(func() string {
		if err := context.Cause(engine.Context()); err != nil {
			return err.Error()
		}
		return ""
	}))
	return mux
}
