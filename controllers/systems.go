package controllers

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/chaos"
	"github.com/ballast-ops/ballast/controllers/driver/cnpg"
	"github.com/ballast-ops/ballast/controllers/driver/etcd"
	labeldriver "github.com/ballast-ops/ballast/controllers/driver/labels"
	"github.com/ballast-ops/ballast/controllers/driver/patroni"
	"github.com/ballast-ops/ballast/controllers/driver/podclient"
	redisdriver "github.com/ballast-ops/ballast/controllers/driver/redis"
	"github.com/ballast-ops/ballast/controllers/driver/redis/pods"
	"github.com/ballast-ops/ballast/controllers/findings"
	"github.com/ballast-ops/ballast/controllers/health"
	"github.com/ballast-ops/ballast/controllers/maintenance"
	"github.com/ballast-ops/ballast/controllers/redis"
	"github.com/ballast-ops/ballast/controllers/redis/operator"
	"github.com/ballast-ops/ballast/controllers/roles"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/timeline"
	"github.com/ballast-ops/ballast/controllers/volumes"
	"github.com/ballast-ops/ballast/controllers/volumes/modifier"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// systems is the one place that knows them all. Making a system registers its handlers and starts
// nothing.
type systems struct {
	labels      *labeldriver.Driver
	zones       *kube.Zones
	health      *health.Controller
	roles       *roles.Controller
	chaos       *chaos.Applier
	recoverer   *chaos.Recoverer
	maintenance *maintenance.Controller
	volumes     *volumes.Controller
	redis       *redis.Controller
	shared      *timeline.Shared
}

func (e *Engine) newSystems(ownDir string, modifiers modifier.ByProvisioner) systems {
	settings, all := e.settings, systems{labels: labeldriver.New(e.settings.RoleLabels)}
	dialer := &podclient.Dialer{Client: e.client, Cache: e.cache, Mode: settings.RedisDial, Timeout: cmp.Or(settings.DatabaseTimeout, 3*time.Second)}
	var finder *pods.Finder
	if e.client != nil {
		finder, all.zones = pods.NewFinder(dialer), kube.NewZones(e.client, e.workers)
	}
	groups := workload.GroupPods(e.cache, all.labels.GroupOf)
	all.roles = roles.New(roles.Config{
		Client: e.client, Cache: e.cache, Store: e.store, Workers: e.workers, Runner: e.runner, Policy: e.policy, Log: e.log, Labels: all.labels, Pods: groups, Zones: all.zones,
	})
	// The first driver that knows a workload's members reads it.
	asked, redisDriver := []workload.Driver{cnpg.New(dialer), patroni.New(dialer), etcd.New(dialer)}, &redisdriver.Driver{Client: dialer.Client, Finder: finder, Runner: e.runner}
	context.AfterFunc(e.workers.SupportContext(), redisDriver.Close)
	drivers := slices.Concat(asked, []workload.Driver{redisDriver, all.roles, all.labels})
	workloads := &workload.Reader{Client: e.client, Cache: e.cache, GroupOf: all.labels.GroupOf, Pods: groups, Drivers: drivers}
	workloads.IsMember = func(pod *corev1.Pod) bool {
		return all.labels.WorkloadOf(pod) != "" && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
	}
	workloads.Asks = func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(drivers[:len(asked)+1], func(d workload.Driver) bool { return d.Detect([]*corev1.Pod{pod}) })
	}
	all.health = health.New(health.Config{
		Client: e.client, Cache: e.cache, Store: e.store, Workers: e.workers, Workloads: workloads, Drivers: asked, ReadsSecrets: !dialer.Off(),
	})
	injector := fault.Injector{
		Client: e.client, PauseImage: settings.PauseImage, KubectlImage: settings.KubectlImage, HelperImage: settings.ChaosImage,
		AcceptStuckPause: settings.AcceptStuckPause, Unattended: settings.Process.Unattended, Uptimes: &fault.Uptimes{}, Allow: workloads.AllowFault,
	}
	all.maintenance = maintenance.New(maintenance.Config{
		Client: e.client, Cache: e.cache, Store: e.store, Labels: all.labels, Runner: e.runner, Workloads: workloads, Injector: injector,
	})
	all.chaos, all.recoverer = chaos.New(&chaos.Config{
		Client: e.client, Cache: e.cache, Store: e.store, Workers: e.workers, Runner: e.runner, Policy: e.policy, Confirmed: e.runner.Confirmed, Log: e.log,
		Process: settings.Process, Workloads: workloads, Injector: injector, WorkloadOf: all.labels.WorkloadOf,
		StateDir: ownDir, AllowCrossNamespace: settings.AllowCrossNamespace,
	})
	all.volumes = volumes.New(volumes.Config{
		Client: e.client, Cache: e.cache, Store: e.store, Workers: e.workers, Runner: e.runner, Policy: e.policy, Log: e.log,
		Process: settings.Process, WorkloadOf: all.labels.WorkloadOf, Fetch: e.mirror.Fetch, Modifiers: modifiers, DialDirect: settings.RedisDial == "direct",
	})
	all.redis = redis.New(redis.Config{
		Config: operator.Config{
			Client: e.client, Cache: e.cache, Store: e.store, Workers: e.workers, Runner: e.runner, Policy: e.policy, Confirmed: e.runner.Confirmed, Log: e.log,
			Finder: finder, Grow: all.volumes.Grow,
		},
		Process: settings.Process, Mirror: e.mirror, RedisLogin: settings.RedisLogin,
	})
	all.shared = timeline.NewShared(timeline.Config{Client: e.client, Cache: e.cache, Store: e.store, Workers: e.workers, Log: e.log, WorkloadOf: all.labels.WorkloadOf})
	return all
}

// Watch starts the informers, rows and reconcilers behind the named lists, or behind all of them
// if none is named. The names are those of `get`.
func (e *Engine) Watch(lists ...string) {
	starters := []struct {
		name  string
		start func()
	}{
		{"history", e.watchHistory},
		{"findings", e.watchFindings},
		{"timeline", e.loadTimeline},
		{"roles", e.systems.roles.Watch},
		{"chaos", e.systems.chaos.Watch},
		{"operations", e.watchOperations},
		{"volumes", e.systems.volumes.Watch},
		{"redis", e.systems.redis.Watch},
		{"databases", e.systems.health.WatchDatabases},
	}
	switch {
	case slices.Contains(lists, "roles"):
		lists = append(lists, "redis", "databases") // for the live roles
	case slices.Contains(lists, "timeline"):
		lists = []string{"timeline", "roles", "chaos", "operations", "volumes"}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, starter := range starters {
		if (len(lists) == 0 || slices.Contains(lists, starter.name)) && !e.started[starter.name] {
			e.started[starter.name] = true
			starter.start()
		}
	}
}

func (e *Engine) watchFindings() {
	findings.Watch(findings.Config{
		Cache: e.cache, Store: e.store, Workers: e.workers, Zones: e.systems.zones, Process: e.settings.Process, WorkloadOf: e.systems.labels.WorkloadOf,
	})
	e.systems.health.WatchDownPods()
}

// Focus says which workloads someone is looking at.
func (e *Engine) Focus(workloads []state.Name) { e.systems.health.Focus(workloads) }

func (e *Engine) watchOperations() {
	settings, resumes := e.settings, runner.ResumeNone
	switch {
	case settings.ReadOnly || !settings.Process.StaysUp:
	case !settings.Process.Unattended:
		resumes = runner.ResumeOwnDrills
	case settings.Adopt:
		resumes = runner.ResumeAll
	default:
		resumes = runner.ResumeOwn
	}
	e.runner.Watch(resumes)
}

// SetActiveView says which view someone has open, for systems that poll only as often as is needed.
func (e *Engine) SetActiveView(view state.View) {
	e.systems.redis.SetActiveView(view)
	e.systems.volumes.SetActiveView(view)
}

// Probe reports the role of the pod that this process runs in, until ctx ends.
func (e *Engine) Probe(ctx context.Context, pod state.Name, every time.Duration, readRole func(context.Context) (string, error)) error {
	return roles.Probe(ctx, e.client, e.log, pod, every, readRole)
}
