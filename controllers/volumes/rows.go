package volumes

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/volumes/tidb"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// lister keeps one row for each PVC.
type lister struct {
	*Controller
	claims   *kube.Informer[*claim]
	sets     *kube.Informer[*appsv1.StatefulSet]
	clusters *kube.Informer[*unstructured.Unstructured]
	// The first two are keyed by stem, the third by PVC.
	claimsByStem *kube.Groups[state.Name, *claim]
	setsByStem   *kube.Groups[state.Name, *appsv1.StatefulSet]
	podsByClaim  *kube.Groups[state.Name, *corev1.Pod]

	rows         *worker.Queue[state.Name]
	classes      *classCache
	usage        *usage
	desiredState desiredState
}

func stemsOfSet(set *appsv1.StatefulSet) (stems []state.Name) {
	for _, template := range set.Spec.VolumeClaimTemplates {
		stems = append(stems, state.Name{Namespace: set.Namespace, Name: stemOf(template.Name, set.Name)})
	}
	return stems
}

func stemsOfClaim(c *claim) []state.Name {
	if stem, ordinal := kube.SplitOrdinal(c.Name); ordinal >= 0 {
		return []state.Name{{Namespace: c.Namespace, Name: stem}}
	}
	return nil
}

func claimsOfPod(pod *corev1.Pod) []state.Name {
	return lo.Map(claimNames(pod), func(name string, _ int) state.Name {
		return state.Name{Namespace: pod.Namespace, Name: name}
	})
}

func newLister(s *Controller) *lister {
	cache := s.Cache
	l := &lister{
		Controller: s, claims: cache.Claims(), sets: cache.StatefulSets(), clusters: cache.Custom(tidb.Resource, tidb.Trim),
		desiredState: desiredState{resizes: map[state.Name]resize{}, desired: map[state.Name]desired{}},
	}
	l.claimsByStem, l.setsByStem, l.podsByClaim = kube.GroupBy(l.claims, stemsOfClaim), kube.GroupBy(l.sets, stemsOfSet), kube.GroupBy(cache.Pods(), claimsOfPod)
	l.rows = worker.NewQueue(s.Workers, "volume rows", 1, l.publish)
	l.classes, l.usage = newClassCache(&s.Config, l.refreshAll), newUsage(s, l.rows.Add)
	return l
}

func (l *lister) start() {
	l.claims.OnChange(func(before, after *claim) { l.rows.Add(kube.NameOf(cmp.Or(after, before))) })
	l.sets.OnChange(func(before, after *appsv1.StatefulSet) {
		if before == nil || after == nil || managerName(before) != managerName(after) {
			l.refreshStems(stemsOfSet(cmp.Or(after, before))...)
		}
	})
	l.Cache.Pods().OnChange(func(before, after *corev1.Pod) {
		for _, name := range claimsOfPod(cmp.Or(after, before)) {
			l.rows.Add(name)
		}
	})
	l.clusters.OnChange(func(before, after *unstructured.Unstructured) {
		l.refreshStems(l.desiredState.noteCluster(before, after)...)
	})
	l.claims.OnState(l.refreshAll)
	l.sets.OnState(l.refreshAll)
	l.clusters.OnState(l.refreshAll)
	l.Cache.Pods().OnState(l.refreshAll)
	l.Runner.OnJournal(func(name state.Name, journal *runner.Journal) {
		p := l.desiredState.noteJournal(name, journal)
		if p.Claim != "" {
			l.rows.Add(state.Name{Namespace: name.Namespace, Name: p.Claim})
		}
		l.refreshStems(state.Name{Namespace: name.Namespace, Name: stemOf(p.Volume, p.Set)})
	})
}

func (l *lister) refreshAll() {
	for _, c := range l.claims.View().List("") {
		l.rows.Add(kube.NameOf(c))
	}
}

func (l *lister) refreshStems(stems ...state.Name) {
	for _, stem := range stems {
		for _, c := range l.claimsByStem.View().Get(stem) {
			l.rows.Add(kube.NameOf(c))
		}
	}
}

func (l *lister) publish(_ context.Context, name state.Name) (again time.Duration, err error) {
	volumes := l.Store.Volumes
	mirrored := l.claims.View().Mirrored()
	c, found := l.claims.View().Get(name.Namespace, name.Name)
	if !found {
		volumes.Replace(name.String())
		return 0, nil
	}
	// Shown any sooner, a PVC would seem to belong to nothing, and a key would resize it alone.
	if l.sets.State(name.Namespace) == state.Syncing || l.clusters.State(name.Namespace) == state.Syncing {
		return 0, nil
	}
	now := time.Now()
	row, changesAt := l.rowOf(c, now)
	row.Mirrored = mirrored
	// What changed since an earlier run did not change just now.
	if last, shown := volumes.Get(row.UID); shown && !last.Mirrored {
		if row.Since.IsZero() && last.Phase == row.Phase {
			row.Since = last.Since
		} else if row.Since.IsZero() && (last.Capacity != row.Capacity || row.Phase != state.VolumeModified) {
			row.Since = now
		}
		if last.Capacity != "" && last.Capacity != row.Capacity {
			l.Store.Record(state.Event{
				ID: row.UID + "/grew/" + row.Capacity, Time: now, Namespace: row.Namespace, Workload: row.Workload, System: state.SystemVolumes,
				Object: "pvc/" + row.Claim, Text: fmt.Sprintf("grew from %s to %s", last.Capacity, row.Capacity),
			})
		}
	}
	volumes.Replace(name.String(), row)
	if changesAt.After(now) {
		again = changesAt.Sub(now) + time.Millisecond
	}
	return again, nil
}

func (l *lister) rowOf(c *claim, now time.Time) (row state.Volume, changesAt time.Time) {
	row = state.Volume{
		UID: string(c.UID), Namespace: c.Namespace, Claim: c.Name, Requested: requestOf(c).String(),
		Class: state.Sanitize(effectiveClass(c)), AttributesClass: state.Sanitize(attributesOf(c)),
	}
	if !capacityOf(c).IsZero() {
		row.Capacity = capacityOf(c).String()
	}
	for _, pod := range l.podsByClaim.View().Get(kube.NameOf(c)) {
		if mounts(pod, c.Name) && row.Pod == "" {
			row.Pod = pod.Name
			row.UsedBytes, row.TotalBytes = l.usage.of(pod.Spec.NodeName, kube.NameOf(c))
		}
		if row.Workload == "" {
			row.Workload = l.WorkloadOf(pod)
		}
	}
	w, invalid := l.addOwners(c, &row)
	names := []string{namedClass(c), effectiveClass(c)}
	if w != nil {
		names = append(names, w.goal.Class)
	}
	known := l.classes.get(names...)
	mounter := row.Pod
	if pods := l.Cache.Pods().State(c.Namespace); mounter == "" && (pods == state.Forbidden || pods == state.Syncing) {
		mounter = "its pod"
	}
	s := assess(c, w, known, l.Modifiers, mounter, now)
	if invalid != nil {
		s = cannot("%v", invalid)
	}
	if w != nil && w.goal.changesRequest(c) {
		row.Desired = w.goal.Size.String()
	}
	if row.Fixed = state.Sanitize(known.whyFixed(c)); row.Fixed != "" && s.phase == state.VolumeModified {
		s.reason = "cannot grow: " + row.Fixed
	}
	row.Phase, row.Reason, row.Since, row.Failed = s.phase, state.Sanitize(s.reason), s.since, s.failed()
	return row, s.changesAt
}

// addOwners fills in the PVC's StatefulSet and TidbCluster, and finds what change is desired.
func (l *lister) addOwners(c *claim, row *state.Volume) (w *desiredChange, invalid error) {
	var stem state.Name
	if stems := stemsOfClaim(c); len(stems) > 0 {
		stem = stems[0]
	}
	if sets := l.setsByStem.View().Get(stem); len(sets) > 0 {
		template := templateWithStem(sets[0], stem.Name)
		row.Workload, row.Template, row.TemplateSize = sets[0].Name, template.Name, requestOf(template).String()
		row.Redis, row.ManagedBy = state.Sanitize(redisOf(sets[0])), state.Sanitize(managerName(sets[0]))
	}
	if cluster, volume := cnpgVolumeOf(c); cluster != "" {
		row.Workload, row.Cluster, row.Template = state.Sanitize(cluster), state.Sanitize(cluster), volume
	}
	return l.desiredState.of(c, stem, row)
}
