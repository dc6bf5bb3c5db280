package cmd

import (
	"fmt"
	"log/slog"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/ballast-ops/ballast/controllers"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// served gives an engine with no cluster, whose store the test fills, and a way to ask its routes.
func served(t *testing.T) (*controllers.Engine, func(path string) string) {
	engine, err := controllers.New(nil, kube.Scope{}, state.Settings{StateDir: t.TempDir()}, nil, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(engine.Stop)
	handler := routes(engine)
	return engine, func(path string) string {
		answer := httptest.NewRecorder()
		handler.ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), "GET", path, nil))
		return fmt.Sprint(answer.Code, " ", strings.TrimSpace(answer.Body.String()))
	}
}

func TestReadinessSaysWhatIsMissing(t *testing.T) {
	engine, fetch := served(t)
	store := engine.Store()
	source := func(resource string, now state.SourceState) func() {
		return func() { store.SetSource(state.Source{Resource: resource, Namespace: "shop", State: now}) }
	}
	for _, step := range []struct {
		change func()
		want   string
	}{
		{source("pods", state.Syncing), "503 link connecting"},
		{func() { store.SetLink(state.Link{State: state.Online}) }, "503 pods in shop: syncing"},
		{source("pods", state.Forbidden), "503 pods in shop: forbidden"},
		{source("pods", state.NoNamespace), "503 pods in shop: no such namespace"},
		{source("pods", state.Live), "200 ok"},
		{source("podchaos", state.Forbidden), "200 ok"},
		{source("podchaos", state.Stale), "503 podchaos in shop: never synced"},
		{func() { store.SetLink(state.Link{State: state.Offline, Reason: "refused"}) }, "503 link offline: refused"},
	} {
		step.change()
		if fetch("/readyz") != step.want || fetch("/healthz") != "200 ok" {
			t.Errorf("/readyz says %q, want %q; /healthz says %q", fetch("/readyz"), step.want, fetch("/healthz"))
		}
	}
	engine.Stop()
	if !strings.HasPrefix(fetch("/healthz"), "503") {
		t.Error("an engine that has stopped is healthy")
	}
}

func TestMetricsFollowTheRows(t *testing.T) {
	engine, fetch := served(t)
	store := engine.Store()
	store.Record(state.Event{ID: "past", Time: time.Now().Add(-time.Hour), Failover: time.Minute})
	store.Record(state.Event{ID: "now", Time: time.Now(), Failover: 3 * time.Second})
	store.Findings.Put(state.Finding{Severity: state.Problem, Check: "no-primary", Namespace: "shop", Object: "sts/db"})
	store.Operations.Put(state.Operation{Namespace: "shop", Name: "r", Kind: "resize", State: state.Running, Progress: state.Progress{Done: 1, Total: 4}})
	store.Redis.Put(state.RedisCluster{ID: "x", Namespace: "shop", Target: state.Ref{Kind: "redis", Name: "carts"}, Busy: true, Moving: []state.SlotRange{{10, 19}}})
	metrics := fetch("/metrics")
	for _, line := range []string{
		"ballast_link_up 0", "ballast_problems 1", "ballast_failover_seconds_sum 3", "ballast_failover_seconds_count 1",
		`ballast_finding{check="no-primary",namespace="shop",object="sts/db",severity="problem"} 1`,
		`ballast_operation_progress_ratio{kind="resize",name="r",namespace="shop",state="running"} 0.25`,
		`ballast_redis_slots_to_move{name="redis/carts",namespace="shop"} 10`,
	} {
		if !strings.Contains(metrics, "\n"+line+"\n") {
			t.Errorf("no %s in:\n%s", line, metrics)
		}
	}
}
