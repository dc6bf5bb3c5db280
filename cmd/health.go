package cmd

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ballast-ops/ballast/controllers"
	"github.com/ballast-ops/ballast/internal/state"
)

// notReady says why the process is not working on live data, or is empty.
func notReady(status state.Status) string {
	if status.Link.State != state.Online {
		return strings.TrimSuffix(fmt.Sprintf("link %s: %s", status.Link.State, status.Link.Reason), ": ")
	}
	for _, source := range status.UnsyncedSources() {
		// Without pods nothing can be done; any other permission may be withheld on purpose.
		if source.State == state.Syncing || source.State == state.Stale || source.Resource == "pods" && source.Namespace != "" {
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
		engine.Queues() // A deadlock in these makes the probe time out.
		engine.Store().Status()
		if err := context.Cause(engine.Context()); err != nil {
			return err.Error()
		}
		return ""
	}))
	return mux
}
