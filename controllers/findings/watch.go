// Package findings says what is wrong, and sums each workload up for the Overview. It works from
// the other systems' rows, and writes nothing to the cluster.
package findings

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

type subjectKind int

const (
	aboutWorkload subjectKind = iota
	aboutExperiment
	aboutOperation
	aboutPod
)

// subject is one thing that findings are about.
type subject struct {
	kind subjectKind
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
	orphaned *kube.Groups[state.Name, *corev1.Pod]
	// setsOf has the StatefulSets of each workload. Crunchy has one for each member.
	setsOf     *kube.Groups[state.Name, *appsv1.StatefulSet]
	workloadOf func(*corev1.Pod) string
	zones      *kube.Zones
	queue      *worker.Queue[subject]
	// recorder is nil in a process that looks only once.
	recorder *recorder
}

// Config is what the findings are made from.
type Config struct {
	Cache      *kube.Cache
	Store      *state.Store
	Workers    *worker.Group
	Zones      *kube.Zones
	Process    state.Process
	WorkloadOf func(*corev1.Pod) string
}

// Watch keeps the findings and the Overview up to date. It must start ahead of the systems.
func Watch(config Config) {
	cache := config.Cache
	w := &watcher{store: config.Store, pods: cache.Pods(), sets: cache.StatefulSets(), zones: config.Zones, workloadOf: config.WorkloadOf}
	if config.Process.Records {
		w.recorder = newRecorder(w.store, func(at time.Time) bool { return config.Workers.SleptSince(at) || w.store.CutSince(at) })
	}
	w.paused = kube.GroupBy(w.pods, func(pod *corev1.Pod) []bool {
		if isPaused(pod) {
			return []bool{true}
		}
		return nil
	})
	w.claims, w.orphaned = cache.Claims(), kube.GroupBy(w.pods, missingSetOf)
	w.setsOf = kube.GroupBy(w.sets, w.workloadOfSet)
	w.queue = worker.NewQueue(config.Workers, "findings", 1, w.examine)
	follow(w, w.store.Roles, aboutWorkload)
	follow(w, w.store.Volumes, aboutWorkload)
	follow(w, w.store.Findings, aboutWorkload)
	follow(w, w.store.Chaos, aboutExperiment)
	follow(w, w.store.Databases, aboutWorkload)
	follow(w, w.store.Diagnoses, aboutWorkload)
	follow(w, w.store.Operations, aboutOperation)
	w.store.Timeline.OnChange(func(_, after *state.Event) {
		if after != nil && after.NewPrimary {
			w.touch(after.Workloads())
		}
	})
	w.sets.OnChange(func(before, after *appsv1.StatefulSet) {
		w.touch(w.workloadOfSet(cmp.Or(after, before)))
	})
	w.pods.OnChange(func(before, after *corev1.Pod) {
		w.touch(slices.Concat(missingSetOf(before), missingSetOf(after)))
		if isPaused(before) || isPaused(after) {
			w.queue.Add(subject{kind: aboutPod, name: kube.NameOf(cmp.Or(after, before))})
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
	touchAll := func() {
		for _, row := range w.store.Workloads.All() {
			w.touch(row.Workloads())
		}
	}
	w.pods.OnState(touchAll)
	w.sets.OnState(touchAll)
	recheckOrphans := func() {
		for _, pod := range w.pods.View().List("") {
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

func (w *watcher) workloadOfSet(set *appsv1.StatefulSet) []state.Name {
	owner := metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("StatefulSet"))
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: set.Spec.Template.Labels, OwnerReferences: []metav1.OwnerReference{*owner}}}
	return []state.Name{{Namespace: set.Namespace, Name: w.workloadOf(pod)}}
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
	for _, pod := range w.paused.View().Get(true) {
		w.queue.Add(subject{kind: aboutPod, name: kube.NameOf(pod)})
	}
}

// follow examines a row's workloads after each change, and also the row itself where it is a subject.
func follow[T state.Row](w *watcher, index *state.Index[T], kind subjectKind) {
	index.OnChange(func(before, after *T) {
		for _, row := range []*T{before, after} {
			if row == nil {
				continue
			}
			if kind != aboutWorkload {
				w.queue.Add(subject{kind: kind, id: (*row).Key().ID})
			}
			w.touch((*row).Workloads())
		}
	})
}

func (w *watcher) touch(workloads []state.Name) {
	for _, name := range workloads {
		w.queue.Add(subject{kind: aboutWorkload, name: name})
	}
}

func (w *watcher) examine(_ context.Context, s subject) (time.Duration, error) {
	r := &report{now: time.Now()}
	switch s.kind {
	case aboutWorkload:
		return w.examineWorkload(r, s.name), nil
	case aboutExperiment:
		if row, found := w.store.Chaos.Get(s.id); found {
			r.experiment(row)
		}
	case aboutOperation:
		if row, found := w.store.Operations.Get(s.id); found {
			r.operation(row)
		}
	case aboutPod:
		if pod, found := w.pods.View().Get(s.name.Namespace, s.name.Name); found {
			if note, paused := fault.PauseOf(pod); paused {
				r.pausedPod(pod, w.workloadOf(pod), note, w.isOwned(pod, note))
			}
		}
	}
	w.publish(fmt.Sprint(s.kind, "/", s.name, s.id), state.Workload{}, r)
	return r.recheck, nil
}

func (w *watcher) publish(set string, about state.Workload, r *report) {
	w.store.Findings.Replace(set, r.findings...)
	if w.observing() {
		w.recorder.findings(set, about, r.findings, r.now)
	}
}

// observing is false while rows may be old, since their changes are then not happening now.
func (w *watcher) observing() bool { return w.recorder != nil && w.store.Status().Observing() }

// knowsPods is false until they have been listed, in this run or an earlier one.
func (w *watcher) knowsPods(namespace string) bool {
	source := w.pods.State(namespace)
	if source != state.Stale {
		return source != state.Syncing && source != state.Forbidden
	}
	return !slices.ContainsFunc(w.store.Status().UnsyncedSources("pods"), func(source state.Source) bool {
		return source.NeverSynced() && (source.Namespace == "" || source.Namespace == namespace)
	})
}

// examineWorkload judges the whole database that a workload is part of, under the name of its first part.
func (w *watcher) examineWorkload(r *report, name state.Name) time.Duration {
	parts := w.store.PartsOf(name)
	if parts[0] != name {
		w.publish("workload/"+name.String(), state.Workload{}, r)
		w.store.Workloads.Delete(name.String())
		w.touch(parts[:1])
		return 0
	}
	related, p := w.store.Related(name), placement{w.zones.Of, w.zones.Count()}
	sets := lo.FlatMap(parts, func(part state.Name, _ int) []*appsv1.StatefulSet { return w.setsOf.View().Get(part) })
	row := summarise(parts, sets, related, p)
	row.Planned = r.plannedWork(related, sets)
	if w.knowsPods(name.Namespace) {
		r.roles(row, related, unplannedChanges(w.store.Timeline.OfAll(parts), related.Operations, w.store.Witnessed))
		r.members(row, related, sets)
	}
	for _, database := range related.Databases {
		r.findings = append(r.findings, database.Findings...)
		r.placement(row, database, p)
	}
	r.amid(row, related.Roles)
	r.during(w.faultOn(parts...))
	// A database's reconciler may grow PVCs with no operation to show for it.
	judged := row
	judged.Resizing = row.Resizing || slices.ContainsFunc(related.Databases, func(d state.Database) bool { return d.Busy })
	r.volumes(judged, related.Volumes)
	for _, part := range parts {
		if _, exists := w.sets.View().Get(part.Namespace, part.Name); !exists {
			w.orphans(r, part, related)
		}
	}
	w.publish("workload/"+name.String(), row, r)
	if w.observing() {
		w.recorder.writes(related.Workload, row, related.Databases, r.now)
	} else if w.recorder != nil {
		w.recorder.blind(name)
	}
	counts := lo.CountValuesBy(w.store.Findings.OfAll(parts), func(f state.Finding) state.Severity { return f.Severity })
	row.Problems, row.Warnings, row.Unchecked = counts[state.Problem], counts[state.Warning], counts[state.Unchecked]
	if len(sets)+len(related.Roles)+len(related.Volumes)+len(related.Databases) == 0 {
		w.store.Workloads.Delete(name.String())
	} else {
		w.store.Workloads.Put(row)
	}
	return r.recheck
}

// faultOn names a fault that is running on any of the workloads.
func (w *watcher) faultOn(workloads ...state.Name) cause {
	for _, name := range workloads {
		for _, e := range w.store.Chaos.Of(name) {
			if e.InForce {
				return cause{e.Ref().String(), workload.RunAction(state.Ballast("recover").On(e.Ref()))}
			}
		}
		for _, op := range w.store.Operations.Of(name) {
			if op.Kind == state.OperationDrill && !op.Finished() {
				return cause{"drill/" + op.Name, finish(op)}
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
	return slices.ContainsFunc(w.store.Chaos.First(w.store.Chaos.Troubled()), func(e state.Experiment) bool {
		return slices.ContainsFunc(e.Records, func(record state.Record) bool { return record.ID == kube.NameOf(pod).String() })
	})
}
