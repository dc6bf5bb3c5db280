// Package findings says what is wrong, and sums each workload up for the Overview. It works from
// the other systems' rows, and writes nothing to the cluster.
package findings

import (
	"context"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/chaos/fault"
	"github.com/ballast-ops/ballast/controllers/system"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// subject is one thing that findings are about.
type subject struct {
	kind string
	// name is a workload's or a pod's; id is a row's.
	name state.Name
	id   string
}

type watcher struct {
	store  *state.Store
	pods   *kube.Informer[*corev1.Pod]
	sets   *kube.Informer[*appsv1.StatefulSet]
	paused *kube.Groups[bool, *corev1.Pod]
	claims *kube.Informer[*corev1.PersistentVolumeClaim]
	// orphaned is keyed by the StatefulSet that the pods have lost.
	orphaned   *kube.Groups[state.Name, *corev1.Pod]
	workloadOf func(*corev1.Pod) string
	queue      *worker.Queue[subject]
}

// Watch keeps the findings and the Overview up to date. It must start ahead of the systems.
func Watch(env *system.Env, workloadOf func(*corev1.Pod) string) {
	w := &watcher{store: env.Store, pods: env.Cache.Pods(), sets: env.Cache.StatefulSets(), workloadOf: workloadOf}
	w.paused = kube.GroupBy(w.pods, func(pod *corev1.Pod) []bool {
		if isPaused(pod) {
			return []bool{true}
		}
		return nil
	})
	w.claims, w.orphaned = env.Cache.Claims(), kube.GroupBy(w.pods, missingSetOf)
	w.queue = worker.NewQueue(env.Workers, "findings", 1, w.examine)
	follow(w, w.store.Roles, "")
	follow(w, w.store.Volumes, "")
	follow(w, w.store.Findings, "")
	follow(w, w.store.Chaos, "experiment")
	follow(w, w.store.Redis, "redis")
	follow(w, w.store.Operations, "operation")
	w.store.Timeline.OnChange(func(_, after *state.Event) {
		if after != nil && after.NewPrimary {
			w.touch(after.Workloads())
		}
	})
	w.sets.OnChange(func(before, after *appsv1.StatefulSet) {
		w.touch([]state.Name{kube.NameOf(kube.Either(before, after))})
	})
	w.pods.OnChange(func(before, after *corev1.Pod) {
		w.touch(slices.Concat(missingSetOf(before), missingSetOf(after)))
		if isPaused(before) || isPaused(after) {
			w.queue.Add(subject{kind: "pod", name: kube.NameOf(kube.Either(before, after))})
		}
	})
	w.store.Chaos.OnChange(func(before, after *state.Experiment) {
		if before == nil || after == nil || before.InForce != after.InForce {
			w.recheckPaused()
		}
	})
	w.store.Operations.OnChange(func(before, after *state.Operation) {
		if before == nil || after == nil || before.State != after.State {
			w.recheckPaused()
		}
	})
	// Nothing is called missing until the list that would hold it is complete.
	w.pods.OnState(func() {
		for _, row := range w.store.Workloads.All() {
			w.touch(row.Workloads())
		}
	})
	recheckOrphans := func() {
		for _, pod := range w.pods.List("") {
			w.touch(missingSetOf(pod))
		}
	}
	w.sets.OnState(recheckOrphans)
	w.claims.OnState(recheckOrphans)
	w.store.OnSource(func(source state.Source) {
		if source.Resource == "podchaos" || source.Resource == "configmaps" || source.Resource == "leases" {
			w.recheckPaused()
		}
	})
}

func isPaused(pod *corev1.Pod) bool {
	if pod == nil {
		return false
	}
	_, paused := fault.PauseOf(pod)
	return paused
}

// recheckPaused looks again at every paused pod, since its owner may have come or gone.
func (w *watcher) recheckPaused() {
	for _, pod := range w.paused.Get(true) {
		w.queue.Add(subject{kind: "pod", name: kube.NameOf(pod)})
	}
}

// follow examines a row's workloads after each change, and the row itself if kind names it.
func follow[T state.Row](w *watcher, index *state.Index[T], kind string) {
	index.OnChange(func(before, after *T) {
		for _, row := range []*T{before, after} {
			if row == nil {
				continue
			}
			if kind != "" {
				w.queue.Add(subject{kind: kind, id: (*row).Key().ID})
			}
			w.touch((*row).Workloads())
		}
	})
}

func (w *watcher) touch(workloads []state.Name) {
	for _, workload := range workloads {
		w.queue.Add(subject{kind: "workload", name: workload})
	}
}

func (w *watcher) examine(_ context.Context, s subject) (time.Duration, error) {
	r := &report{now: time.Now()}
	switch s.kind {
	case "workload":
		return w.examineWorkload(r, s.name), nil
	case "experiment":
		if row, found := w.store.Chaos.Get(s.id); found {
			r.experiment(row)
		}
	case "operation":
		if row, found := w.store.Operations.Get(s.id); found {
			r.operation(row)
		}
	case "redis":
		if row, found := w.store.Redis.Get(s.id); found {
			r.redis(row)
			r.during(w.faultOn(row.Members...))
		}
	case "pod":
		if pod, found := w.pods.Get(s.name.Namespace, s.name.Name); found {
			if note, paused := fault.PauseOf(pod); paused {
				r.pausedPod(pod, w.workloadOf(pod), note, w.isOwned(pod, note))
			}
		}
	}
	w.store.Findings.Replace(s.kind+"/"+s.name.String()+s.id, r.findings...)
	return r.recheck, nil
}

// knowsPods is false until they have been listed, in this run or an earlier one.
func (w *watcher) knowsPods(namespace string) bool {
	source := w.pods.State(namespace)
	if source != state.Stale {
		return source != state.Syncing && source != state.Forbidden
	}
	for _, doubt := range w.store.Status().UnsyncedSources("pods") {
		if doubt.NeverSynced() && (doubt.Namespace == "" || doubt.Namespace == namespace) {
			return false
		}
	}
	return true
}

func (w *watcher) examineWorkload(r *report, workload state.Name) time.Duration {
	related := w.store.Related(workload)
	set, _ := w.sets.Get(workload.Namespace, workload.Name)
	row := summarise(workload, set, related)
	if w.knowsPods(workload.Namespace) {
		r.roles(row, related, w.store.Timeline.Of(workload))
	}
	r.during(w.faultOn(workload))
	// The Redis reconciler grows claims with no operation to show for it.
	judged := row
	judged.Resizing = row.Resizing || slices.ContainsFunc(related.Redis, func(c state.RedisCluster) bool { return c.Busy })
	r.volumes(judged, related.Volumes)
	if set == nil {
		w.orphans(r, workload, related)
	}
	w.store.Findings.Replace("workload/"+workload.String(), r.findings...)
	for _, cluster := range related.Redis {
		w.queue.Add(subject{kind: "redis", id: cluster.ID}) // the fault that its findings name may have changed
	}
	for _, finding := range w.store.Findings.Of(workload) {
		switch finding.Severity {
		case state.Problem:
			row.Problems++
		case state.Warning:
			row.Warnings++
		}
	}
	if set == nil && len(related.Roles)+len(related.Volumes)+len(related.Redis) == 0 {
		w.store.Workloads.Delete(workload.String())
	} else {
		w.store.Workloads.Put(row)
	}
	return r.recheck
}

// faultOn names a fault that is running on any of the workloads.
func (w *watcher) faultOn(workloads ...state.Name) cause {
	for _, workload := range workloads {
		for _, e := range w.store.Chaos.Of(workload) {
			if e.InForce {
				return cause{e.Ref().String(), fixWith("recover", "ballast recover %s", e.Ref().Args())}
			}
		}
		for _, op := range w.store.Operations.Of(workload) {
			if op.Kind == fault.OwnerDrill && !op.Finished() {
				return cause{"drill/" + op.Name, fixWith("operations", "ballast cancel %s -n %s", op.Name, op.Namespace)}
			}
		}
	}
	return cause{}
}

// isOwned reports whether a paused pod's experiment or drill still accounts for it. Where the
// owner cannot be seen, it is taken to.
func (w *watcher) isOwned(pod *corev1.Pod, note fault.Paused) bool {
	owner, status := note.Owner, w.store.Status()
	if owner.Kind == fault.OwnerDrill {
		op, found := w.store.Operations.Get(state.Name{Namespace: owner.Namespace, Name: owner.Name}.String())
		return found && op.State == state.Running || len(status.UnsyncedSources("configmaps", "leases")) > 0
	}
	if len(status.UnsyncedSources("podchaos")) > 0 || owner.UID != "" && !(kube.Scope{Namespaces: status.Namespaces}).Covers(owner.Namespace) {
		return true
	}
	if owner.UID != "" {
		e, found := w.store.Chaos.Get(string(owner.UID))
		return found && e.InForce
	}
	for _, e := range w.store.Chaos.First(w.store.Chaos.Troubled()) {
		for _, record := range e.Records {
			if record.ID == kube.NameOf(pod).String() {
				return true
			}
		}
	}
	return false
}
