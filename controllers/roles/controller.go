// Package roles shows which pod is primary, and turns the role reports of KubeBlocks' probes, and of
// ours, into labels.
package roles

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	labeldriver "github.com/ballast-ops/ballast/controllers/driver/labels"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const roleLabel = labeldriver.KubeBlocksRole

// Config is what the controller works with.
type Config struct {
	Client  *kube.Client
	Cache   *kube.Cache
	Store   *state.Store
	Workers *worker.Group
	Runner  *runner.Runner
	Policy  *runner.Policy
	Log     *slog.Logger
	Labels  *labeldriver.Driver
	Zones   *kube.Zones
	// Pods are grouped by workload.
	Pods func() *kube.Groups[state.Name, *corev1.Pod]
}

// Controller publishes role rows and reconciles role labels.
type Controller struct {
	Config
	starting sync.Once
	started  time.Time

	pods    *kube.Informer[*corev1.Pod]
	members *kube.Groups[state.Name, *corev1.Pod]
	sets    *kube.Informer[*appsv1.StatefulSet]
	parents []*kube.Informer[*unstructured.Unstructured]

	// shown also finds parents in the mirror.
	live, shown parentFinder
	// Events are watched only once some workload declares roles.
	watchingEvents sync.Once
	eventSources   []*kube.Informer[*corev1.Event]
	eventsByPod    []*kube.Groups[state.Name, *corev1.Event]

	rows, labels *worker.Queue[state.Name]
	// histories belongs to the one worker of rows.
	histories map[state.Name]*roleHistory
	leases    *runner.NamespaceLeases
	operator  *kube.Detector
	// patched maps a pod's UID to the version that a write of ours has left behind.
	patched sync.Map
}

// New starts nothing.
func New(config Config) *Controller {
	return &Controller{Config: config, histories: map[state.Name]*roleHistory{}}
}

// start starts the informers and the queues.
func (s *Controller) start() {
	s.started = time.Now()
	s.operator = kube.NewDetector(s.Client, kube.Signs{
		Lease: "001c317f.kubeblocks.io", Deployment: "app.kubernetes.io/name=kubeblocks,app.kubernetes.io/component=apps",
	})
	s.leases = s.Runner.NamespaceLeases(state.SystemRoles, 20*time.Second)
	s.pods, s.sets = s.Cache.Pods(), s.Cache.StatefulSets()
	s.members, s.live.sets, s.shown.sets = s.Pods(), s.sets, s.sets.View()
	for _, resource := range parentResources {
		informer := kube.Watch(s.Cache, kube.Resource[*unstructured.Unstructured]{
			GroupVersionResource: resource, Name: resource.Resource + "." + resource.Version, Optional: true, Trim: trimParent,
			Client: kube.Reader(s.Client.Dynamic.Resource(resource).Namespace),
		})
		s.parents = append(s.parents, informer)
		s.live.custom, s.shown.custom = append(s.live.custom, informer), append(s.shown.custom, informer.View())
	}
	s.rows = worker.NewQueue(s.Workers, "role rows", 1, s.publish)
	s.labels = worker.NewQueue(s.Workers, "role labels", 4, s.reconcile)
}

// Watch starts the rows and the reconciler.
func (s *Controller) Watch() {
	s.starting.Do(s.start)

	s.pods.OnChange(func(before, after *corev1.Pod) {
		if before != nil {
			s.patched.CompareAndDelete(before.UID, before.ResourceVersion)
			s.queue(s.Labels.GroupOf(before))
		}
		if after != nil {
			s.queue(s.Labels.GroupOf(after))
		}
	})
	s.sets.OnChange(func(before, after *appsv1.StatefulSet) { s.queue(kube.NameOf(cmp.Or(after, before))) })
	for _, informer := range s.parents {
		informer.OnChange(func(before, after *unstructured.Unstructured) { s.queue(kube.NameOf(cmp.Or(after, before))) })
		informer.OnState(s.reconcileAll)
	}
	s.Store.Databases.OnChange(func(before, after *state.Database) {
		for _, workload := range slices.Concat(cmp.Or(before, after).Parts, cmp.Or(after, before).Parts) {
			s.rows.Add(workload)
		}
	})
	s.pods.OnState(s.reconcileAll)
	s.sets.OnState(s.reconcileAll)
	publishAll := func() {
		for _, workload := range s.members.Keys() {
			s.rows.Add(workload)
		}
	}
	s.pods.OnState(publishAll)
	s.Zones.OnChange(publishAll)
	s.Policy.OnChange(func() { s.setMode(""); s.reconcileAll() })
	s.setMode("")
}

func (s *Controller) queue(workload state.Name) {
	if workload.Name == "" {
		return
	}
	s.rows.Add(workload)
	if s.Policy.ReconcilesOptedIn(state.SystemRoles) {
		s.labels.Add(workload)
	}
}

func (s *Controller) reconcileAll() {
	if !s.Policy.ReconcilesOptedIn(state.SystemRoles) {
		return
	}
	for _, set := range s.sets.List("") {
		s.labels.Add(kube.NameOf(set))
	}
	for _, informer := range s.parents {
		for _, object := range informer.List("") {
			s.labels.Add(kube.NameOf(object))
		}
	}
}

func (s *Controller) setMode(operator string) {
	s.Store.SetMode(state.Mode{System: state.SystemRoles, Reconciling: s.Policy.ReconcilesOptedIn(state.SystemRoles), Operator: operator})
}

// eventsOf gives the live role Events of some pods. The mirror keeps no message.
func (s *Controller) eventsOf(pods []*corev1.Pod) []*corev1.Event {
	s.watchingEvents.Do(s.watchEvents)
	var events []*corev1.Event
	for _, index := range s.eventsByPod {
		for _, pod := range pods {
			events = append(events, index.Get(kube.NameOf(pod))...)
		}
	}
	return events
}

// watchEvents asks for each reason apart, since a field selector has no "or".
func (s *Controller) watchEvents() {
	reporter := func(event *corev1.Event) state.Name {
		return state.Name{Namespace: event.Namespace, Name: event.InvolvedObject.Name}
	}
	queueReporter := func(event *corev1.Event) {
		if pod, found := s.pods.Get(event.Namespace, event.InvolvedObject.Name); found && isRoleEvent(event) {
			s.queue(s.Labels.GroupOf(pod))
		}
	}
	for _, reason := range []string{reasonDirect, reasonAgent, reasonKubelet} {
		informer := kube.Watch(s.Cache, kube.Resource[*corev1.Event]{
			GroupVersionResource: corev1.SchemeGroupVersion.WithResource("events"), Name: reason + " events",
			FieldSelector: "involvedObject.kind=Pod,reason=" + reason,
			Client:        kube.Reader(s.Client.CoreV1().Events),
			Trim: func(event *corev1.Event) *corev1.Event {
				if !isRoleEvent(event) {
					event.Message = ""
				}
				return event
			},
		})
		s.eventSources = append(s.eventSources, informer)
		s.eventsByPod = append(s.eventsByPod, kube.GroupBy(informer, func(event *corev1.Event) []state.Name {
			if !isRoleEvent(event) {
				return nil
			}
			return []state.Name{reporter(event)}
		}))
		informer.OnChange(func(before, after *corev1.Event) { queueReporter(cmp.Or(after, before)) })
		informer.OnState(func() {
			s.reconcileAll()
			for _, event := range informer.List("") {
				queueReporter(event)
			}
		})
	}
}

func (s *Controller) awaitsOwnWrite(uid types.UID, version string) bool {
	behind, _ := s.patched.Load(uid)
	return behind == version
}

// Detect implements workload.Driver, for the workloads that declare their roles and report them.
func (s *Controller) Detect(pods []*corev1.Pod) bool { return s.Labels.GroupOf(pods[0]).Name != "" }

// Observe implements workload.Driver.
func (s *Controller) Observe(ctx context.Context, name state.Name, pods []*corev1.Pod) (topology workload.Topology, err error) {
	s.starting.Do(s.start)
	for _, informer := range s.parents {
		err = cmp.Or(err, informer.WaitSynced(ctx))
	}
	p := s.live.parentOf(name)
	if p == nil {
		return topology, err
	}
	s.watchingEvents.Do(s.watchEvents)
	for _, informer := range s.eventSources {
		err = cmp.Or(err, informer.WaitSynced(ctx))
	}
	topology.Elects = slices.ContainsFunc(p.roles, func(r role) bool { return r.primary })
	for _, m := range decide(p, pods, s.eventsOf(pods), false, time.Now()).members {
		// Where nobody writes the label, the probe's word stands.
		label := m.pod.Labels[roleLabel]
		declared, _ := p.find(cmp.Or(label, m.role))
		topology.Members = append(topology.Members, workload.Member{Name: m.pod.Name, Role: cmp.Or(label, declared.label), Primary: declared.primary})
	}
	return topology, err
}
