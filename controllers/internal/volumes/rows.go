package volumes

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ballast-ops/ballast/controllers/internal/operation"
	"github.com/ballast-ops/ballast/controllers/internal/roles"
	"github.com/ballast-ops/ballast/controllers/internal/volumes/tidb"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// classEvery is how often a storage class is read again. They are cluster-wide, and a watch
// would mark every row as in doubt for someone with rights in one namespace.
const classEvery = time.Minute

// lister keeps one row for each claim.
type lister struct {
	*System
	claims   *kube.Informer[*claim]
	sets     *kube.Informer[*appsv1.StatefulSet]
	clusters *kube.Informer[*unstructured.Unstructured]
	// The first two are keyed by stem, the third by claim.
	claimsByStem *kube.Groups[state.Name, *claim]
	setsByStem   *kube.Groups[state.Name, *appsv1.StatefulSet]
	podsByClaim  *kube.Groups[state.Name, *corev1.Pod]

	rows       *worker.Queue[state.Name]
	classReads *worker.Queue[string]
	usage      *usage

	mu sync.Mutex
	// known is replaced, never changed.
	known      classes
	classAsked map[string]bool
	// resizes holds the unfinished operations, and desired the volumes of TidbClusters by stem.
	resizes map[state.Name]resize
	desired map[state.Name]desired
}

type resize struct {
	plan
	started time.Time
}

type desired struct {
	tidb.Volume
	cluster string
	paused  bool
}

func (d desired) goal() goal {
	return goal{Size: d.Size, Class: d.Class, AttributesClass: d.AttributesClass}
}

func stemsOfSet(set *appsv1.StatefulSet) (stems []state.Name) {
	for _, template := range set.Spec.VolumeClaimTemplates {
		stems = append(stems, state.Name{Namespace: set.Namespace, Name: stemOf(template.Name, set.Name)})
	}
	return stems
}

func stemsOfClaim(c *claim) []state.Name {
	if stem, _, ok := splitOrdinal(c.Name); ok {
		return []state.Name{{Namespace: c.Namespace, Name: stem}}
	}
	return nil
}

func claimsOfPod(pod *corev1.Pod) (claims []state.Name) {
	for _, name := range claimNames(pod) {
		claims = append(claims, state.Name{Namespace: pod.Namespace, Name: name})
	}
	return claims
}

func newLister(s *System) *lister {
	cache := s.env.Cache
	l := &lister{
		System: s, claims: cache.Claims(), sets: cache.StatefulSets(), clusters: cache.Custom(tidb.Resource, tidb.Trim),
		classAsked: map[string]bool{}, resizes: map[state.Name]resize{}, desired: map[state.Name]desired{},
	}
	l.claimsByStem, l.setsByStem, l.podsByClaim = kube.GroupBy(l.claims, stemsOfClaim), kube.GroupBy(l.sets, stemsOfSet), kube.GroupBy(cache.Pods(), claimsOfPod)
	l.rows = worker.NewQueue(s.env.Workers, "volume rows", 1, l.publish)
	l.classReads = worker.NewQueue(s.env.Workers, "storage classes", 1, l.readClass)
	l.usage = newUsage(s, l.rows.Add)
	return l
}

func (l *lister) start() {
	l.claims.OnChange(func(before, after *claim) { l.rows.Add(kube.NameOf(kube.Either(before, after))) })
	l.sets.OnChange(func(before, after *appsv1.StatefulSet) {
		if before == nil || after == nil {
			l.refreshStems(stemsOfSet(kube.Either(before, after))...)
		}
	})
	l.env.Cache.Pods().OnChange(func(before, after *corev1.Pod) {
		for _, name := range claimsOfPod(kube.Either(before, after)) {
			l.rows.Add(name)
		}
	})
	l.clusters.OnChange(l.noteCluster)
	l.claims.OnState(l.refreshAll)
	l.sets.OnState(l.refreshAll)
	l.clusters.OnState(l.refreshAll)
	l.env.Cache.Pods().OnState(l.refreshAll)
	l.env.Operations.OnJournal(l.noteJournal)
}

func (l *lister) refreshAll() {
	for _, c := range l.claims.List("") {
		l.rows.Add(kube.NameOf(c))
	}
}

func (l *lister) refreshStems(stems ...state.Name) {
	for _, stem := range stems {
		for _, c := range l.claimsByStem.Get(stem) {
			l.rows.Add(kube.NameOf(c))
		}
	}
}

func (l *lister) noteJournal(name state.Name, journal *operation.Journal) {
	p, isResize := planOf(journal)
	l.mu.Lock()
	if isResize && !journal.State.Final() {
		l.resizes[name] = resize{p, journal.Started}
	} else {
		p = l.resizes[name].plan
		delete(l.resizes, name)
	}
	l.mu.Unlock()
	if p.Claim != "" {
		l.rows.Add(state.Name{Namespace: name.Namespace, Name: p.Claim})
	}
	l.refreshStems(state.Name{Namespace: name.Namespace, Name: stemOf(p.Volume, p.Set)})
}

// desiredOf gives the volumes of a TidbCluster by stem.
func desiredOf(object *unstructured.Unstructured) map[state.Name]desired {
	if object == nil {
		return nil
	}
	cluster, err := tidb.Decode(object)
	if err != nil {
		return nil
	}
	volumes := map[state.Name]desired{}
	for _, member := range tidb.Members() {
		for _, v := range cluster.Volumes(member) {
			volumes[state.Name{Namespace: cluster.Namespace, Name: stemOf(v.Name, cluster.StatefulSet(member))}] = desired{v, cluster.Name, cluster.Spec.Paused}
		}
	}
	return volumes
}

func (l *lister) noteCluster(before, after *unstructured.Unstructured) {
	was, is := desiredOf(before), desiredOf(after)
	l.mu.Lock()
	for stem := range was {
		delete(l.desired, stem)
	}
	maps.Copy(l.desired, is)
	l.mu.Unlock()
	l.refreshStems(slices.AppendSeq(slices.Collect(maps.Keys(was)), maps.Keys(is))...)
}

// classesFor gives the classes read so far, and has those that are named read.
func (l *lister) classesFor(names ...string) classes {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range names {
		if name != "" && !l.classAsked[name] {
			l.classAsked[name] = true
			l.classReads.Add(name)
		}
	}
	return l.known
}

// fetchClass is for rows alone, since it may answer from the mirror. It leaves out a forbidden class.
func (l *lister) fetchClass(ctx context.Context, name string) (classes, error) {
	object, _, err := l.env.Mirror.Fetch(ctx, l.env.Client, storagev1.SchemeGroupVersion.WithResource("storageclasses"), state.Name{Name: name})
	switch {
	case apierrors.IsNotFound(err):
		return classes{name: nil}, nil
	case apierrors.IsForbidden(err):
		return classes{}, nil
	case err != nil:
		return nil, fmt.Errorf("cannot read storage class %s: %w", name, err)
	}
	class := &storagev1.StorageClass{}
	return classes{name: class}, runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, class)
}

func (l *lister) readClass(ctx context.Context, name string) (time.Duration, error) {
	read, err := l.fetchClass(ctx, name)
	if err != nil && l.env.Client.Link.State().State == state.Offline {
		return 5 * time.Second, nil
	} else if err != nil {
		return 0, err
	}
	class, readable := read[name]
	l.mu.Lock()
	last, known := l.known[name]
	changed := readable && (!known || (last == nil) != (class == nil) || class != nil && class.ResourceVersion != last.ResourceVersion)
	if changed {
		maps.Copy(read, l.known)
		read[name], l.known = class, read
	}
	l.mu.Unlock()
	if changed {
		l.refreshAll()
	}
	return classEvery, nil
}

func (l *lister) publish(_ context.Context, name state.Name) (again time.Duration, err error) {
	volumes := l.env.Store.Volumes
	mirrored := l.claims.Mirrored()
	c, found := l.claims.Get(name.Namespace, name.Name)
	if !found {
		volumes.Replace(name.String())
		return 0, nil
	}
	// Shown any sooner, a claim would seem to belong to nothing, and a key would resize it alone.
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
			l.env.Store.Record(state.Event{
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
		Class: state.Clean(effectiveClass(c)), AttributesClass: state.Clean(attributesOf(c)),
	}
	if !capacityOf(c).IsZero() {
		row.Capacity = capacityOf(c).String()
	}
	for _, pod := range l.podsByClaim.Get(kube.NameOf(c)) {
		if mounts(pod, c.Name) && row.Pod == "" {
			row.Pod = pod.Name
			row.UsedBytes, row.TotalBytes = l.usage.of(pod.Spec.NodeName, kube.NameOf(c))
		}
		if row.Workload == "" {
			row.Workload = roles.WorkloadOf(pod)
		}
	}
	w, invalid := l.place(c, &row)
	names := []string{namedClass(c), effectiveClass(c)}
	if w != nil {
		names = append(names, w.goal.Class)
	}
	known := l.classesFor(names...)
	mounter := row.Pod
	if pods := l.env.Cache.Pods().State(c.Namespace); mounter == "" && (pods == state.Forbidden || pods == state.Syncing) {
		mounter = "its pod"
	}
	s := assess(c, w, known, mounter, now)
	if invalid != nil {
		s = cannot("%v", invalid)
	}
	if w != nil && w.goal.changesRequest(c) {
		row.Desired = w.goal.Size.String()
	}
	if row.Fixed = state.Clean(known.whyFixed(c)); row.Fixed != "" && s.phase == state.VolumeModified {
		s.reason = "cannot grow: " + row.Fixed
	}
	row.Phase, row.Reason, row.Since, row.Failed = s.phase, state.Clean(s.reason), s.since, s.failed()
	return row, s.changesAt
}

// place fills in the claim's StatefulSet and TidbCluster, and finds what is wished of the claim.
func (l *lister) place(c *claim, row *state.Volume) (w *wish, invalid error) {
	var stem state.Name
	if stems := stemsOfClaim(c); len(stems) > 0 {
		stem = stems[0]
	}
	if sets := l.setsByStem.Get(stem); len(sets) > 0 {
		template := templateWithStem(sets[0], stem.Name)
		row.Workload, row.Template, row.TemplateSize = sets[0].Name, template.Name, requestOf(template).String()
		row.Redis = state.Clean(redisOf(sets[0]))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if d, ok := l.desired[stem]; ok {
		row.TidbCluster, row.Member, invalid = d.cluster, d.Member, d.Invalid
		w = &wish{goal: d.goal(), reason: fmt.Sprintf("tc/%s asks for %s", d.cluster, d.goal()), paced: true}
		if d.paused {
			w.reason += ", but is paused"
		}
	}
	for name, r := range l.resizes {
		if name.Namespace != c.Namespace || !r.covers(c.Name) {
			continue
		}
		if r.Set != "" { // it may be between its delete and its create
			row.Workload, row.Template = state.Clean(r.Set), state.Clean(r.Volume)
		}
		if w, invalid = nil, nil; r.Goal.unasked(c) {
			w = &wish{goal: r.Goal, reason: fmt.Sprintf("queued for %s, %s", r.Goal, r.pace()), since: r.started}
		}
	}
	return w, invalid
}
