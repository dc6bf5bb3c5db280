package cmd

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/views"
)

// metrics reads the engine at each scrape.
type metrics struct {
	engine    *controllers.Engine
	failovers prometheus.Histogram
}

func newMetrics(engine *controllers.Engine) metrics {
	m := metrics{engine, prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "ballast_failover_seconds", Help: "Time from losing a primary to seeing the next.",
		Buckets: []float64{1, 2, 5, 10, 20, 30, 60, 120, 300},
	})}
	onNewEvent(engine.Store(), func(event *state.Event) {
		if event.Failover > 0 {
			m.failovers.Observe(event.Failover.Seconds())
		}
	})
	return m
}

// Describe sends nothing, which makes this an unchecked collector.
func (m metrics) Describe(chan<- *prometheus.Desc) {}

func (m metrics) Collect(out chan<- prometheus.Metric) {
	emit := func(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("ballast_"+name, help, nil, labels), kind, value)
	}
	store := m.engine.Store()
	status, tally := store.Status(), store.Tally()
	emit(prometheus.GaugeValue, "link_up", "Whether the API server answers.", flag(status.Link.State == state.Online), nil)
	emit(prometheus.GaugeValue, "unchecked_sources", "Resources and databases that could not be read, so that findings may be missing.",
		float64(max(len(status.UnsyncedSources()), len(status.Unchecked()))+store.Findings.Count(string(state.Unchecked))+tally.Pending), nil)
	emit(prometheus.GaugeValue, "readiness_only_workloads", "Workloads that no driver asks.", float64(tally.ReadinessOnly), nil)
	emit(prometheus.GaugeValue, "problems", "Findings that would fail `ballast check`.", float64(store.Findings.Troubled()), nil)
	for _, queue := range m.engine.Queues() {
		labels := prometheus.Labels{"queue": queue.Name}
		emit(prometheus.CounterValue, "reconciles_total", "Reconciles run.", float64(queue.Reconciles), labels)
		emit(prometheus.CounterValue, "reconcile_errors_total", "Reconciles that failed.", float64(queue.Errors), labels)
		emit(prometheus.GaugeValue, "queue_depth", "Keys waiting or being reconciled.", float64(queue.Depth), labels)
	}
	for _, f := range lo.UniqBy(append(store.Findings.All(), status.Unchecked()...), func(f state.Finding) string { return f.Key().ID }) {
		emit(prometheus.GaugeValue, "finding", "One for each finding.", 1,
			prometheus.Labels{"check": f.Check, "severity": string(f.Severity), "namespace": f.Namespace, "object": f.Object})
	}
	for _, op := range store.Operations.All() {
		if !op.Finished() {
			emit(prometheus.GaugeValue, "operation_progress_ratio", "How far an unfinished operation has come.",
				float64(op.Progress.Done)/float64(max(op.Progress.Total, 1)),
				prometheus.Labels{"namespace": op.Namespace, "name": op.Name, "kind": op.Kind, "state": string(op.State)})
		}
	}
	// A Redis resource is scaled with no operation.
	for _, cluster := range store.Redis.All() {
		if cluster.Busy {
			emit(prometheus.GaugeValue, "redis_slots_to_move", "Slots that the move under way has yet to carry.",
				float64(state.CountSlots(cluster.Moving)), prometheus.Labels{"namespace": cluster.Namespace, "name": cluster.Target.String()})
		}
	}
	// What was last seen is not exported as if it were current.
	if len(status.UnsyncedSources("pods")) == 0 && status.Link.State == state.Online {
		collectDatabases(store, func(name, help string, value float64, labels prometheus.Labels) {
			emit(prometheus.GaugeValue, name, help, value, labels)
		})
	}
	m.failovers.Collect(out)
}

func flag(set bool) float64 { return lo.Ternary(set, 1.0, 0) }

// collectDatabases leaves out an answer that is not known.
func collectDatabases(store *state.Store, gauge func(name, help string, value float64, labels prometheus.Labels)) {
	for _, w := range store.Workloads.All() {
		labels := prometheus.Labels{"namespace": w.Namespace, "workload": w.Workloads()[0].Name}
		with := func(more prometheus.Labels) prometheus.Labels { return lo.Assign(labels, more) }
		known := func(v state.Verdict) bool { return v.Answer == state.Yes || v.Answer == state.No }
		if known(w.Writable) && !w.Standby && w.Desired > 0 {
			gauge("database_writable", "Whether the database takes writes, by its own word.", flag(w.Writable.Answer == state.Yes), with(prometheus.Labels{"driver": w.Driver}))
		}
		for _, loss := range views.Losses(w.Survives) {
			if known(loss.Verdict) {
				gauge("database_survives", "Whether it would take writes again by itself after that loss.", flag(loss.Answer == state.Yes), with(prometheus.Labels{"loss": loss.Name}))
			}
		}
		for _, role := range store.Roles.OfAll(w.Workloads()) {
			member := with(prometheus.Labels{"pod": role.Pod})
			if role.Role != "" {
				gauge("member_role", "One for each member's role.", 1, lo.Assign(member, prometheus.Labels{"role": role.Role, "primary": fmt.Sprint(role.Primary), "source": role.Source}))
			}
			if role.LagBytes != nil {
				gauge("member_lag_bytes", "How far a replica is behind its primary.", float64(*role.LagBytes), member)
			}
			if role.LagEntries != nil {
				gauge("member_lag_entries", "How many entries an etcd member has yet to apply.", float64(*role.LagEntries), member)
			}
		}
	}
}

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
