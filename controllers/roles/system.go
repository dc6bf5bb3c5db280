package roles

import (
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/system"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// System publishes role rows and reconciles role labels.
type System struct {
	env         *system.Env
	conventions []convention
	started     time.Time

	pods    *kube.Informer[*corev1.Pod]
	members *kube.Groups[state.Name, *corev1.Pod]
	sets    *kube.Informer[*appsv1.StatefulSet]
	parents []*kube.Informer[*unstructured.Unstructured]

	// Events are watched only once some workload declares roles.
	watchingEvents sync.Once
	eventSources   []*kube.Informer[*corev1.Event]
	eventsByPod    []*kube.Groups[state.Name, *corev1.Event]

	rows, labels *worker.Queue[state.Name]
	// stories belongs to the one worker of rows.
	stories  map[state.Name]*story
	turns    *system.NamespaceLeases
	operator *kube.Detector
	// patched maps a pod's UID to the version that a write of ours has left behind.
	patched sync.Map
}

// New makes the system.
func New(env *system.Env) *System {
	return &System{env: env, conventions: conventions(env.Settings.RoleLabels), stories: map[state.Name]*story{}}
}

// WorkloadOf names the stateful workload that a pod belongs to, or is empty. It needs no Watch.
func (s *System) WorkloadOf(pod *corev1.Pod) string { return workloadOf(pod, s.conventions) }

// groupOf also groups bare pods by their names, by which a ReplicatedStateMachine may find them.
func (s *System) groupOf(pod *corev1.Pod) state.Name {
	name := s.WorkloadOf(pod)
	if owner := metav1.GetControllerOfNoCopy(pod); name == "" && owner == nil {
		name = stem(pod.Name)
	}
	return state.Name{Namespace: pod.Namespace, Name: name}
}

// Watch starts the rows and the reconciler.
func (s *System) Watch() {
	env := s.env
	s.started = time.Now()
	s.operator = kube.NewDetector(env.Client, kube.Signs{
		Lease: "001c317f.kubeblocks.io", Deployment: "app.kubernetes.io/name=kubeblocks,app.kubernetes.io/component=apps",
	})
	s.turns = system.NewNamespaceLeases(env, state.SystemRoles, 20*time.Second)
	s.pods, s.sets = env.Cache.Pods(), env.Cache.StatefulSets()
	s.members = kube.GroupBy(s.pods, func(pod *corev1.Pod) []state.Name {
		if group := s.groupOf(pod); group.Name != "" {
			return []state.Name{group}
		}
		return nil
	})
	for _, resource := range parentResources {
		s.parents = append(s.parents, kube.Watch(env.Cache, kube.Resource[*unstructured.Unstructured]{
			GroupVersionResource: resource, Name: resource.Resource + "." + resource.Version, Optional: true, Trim: trimParent,
			Client: func(namespace string) kube.ListWatcher {
				return kube.Reader(env.Client.Dynamic.Resource(resource).Namespace(namespace))
			},
		}))
	}
	s.rows = worker.NewQueue(env.Workers, "role rows", 1, s.publish)
	s.labels = worker.NewQueue(env.Workers, "role labels", 4, s.reconcile)

	s.pods.OnChange(func(before, after *corev1.Pod) {
		if before != nil {
			s.patched.CompareAndDelete(before.UID, before.ResourceVersion)
			s.queue(s.groupOf(before))
		}
		if after != nil {
			s.queue(s.groupOf(after))
		}
	})
	s.sets.OnChange(func(before, after *appsv1.StatefulSet) { s.queue(kube.NameOf(kube.Either(before, after))) })
	for _, informer := range s.parents {
		informer.OnChange(func(before, after *unstructured.Unstructured) { s.queue(kube.NameOf(kube.Either(before, after))) })
		informer.OnState(s.reconcileAll)
	}
	env.Store.Redis.OnChange(func(before, after *state.RedisCluster) {
		for _, cluster := range []*state.RedisCluster{before, after} {
			if cluster != nil {
				for _, workload := range cluster.Workloads() {
					s.rows.Add(workload)
				}
			}
		}
	})
	s.pods.OnState(s.reconcileAll)
	s.sets.OnState(s.reconcileAll)
	s.pods.OnState(func() {
		for _, workload := range s.members.Keys() {
			s.rows.Add(workload)
		}
	})
	env.Policy.OnChange(func() { s.setMode(""); s.reconcileAll() })
	s.setMode("")
}

func (s *System) queue(workload state.Name) {
	if workload.Name == "" {
		return
	}
	s.rows.Add(workload)
	if s.env.Policy.ReconcilesOptedIn(state.SystemRoles) {
		s.labels.Add(workload)
	}
}

func (s *System) reconcileAll() {
	if !s.env.Policy.ReconcilesOptedIn(state.SystemRoles) {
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

func (s *System) setMode(operator string) {
	s.env.Store.SetMode(state.Mode{System: state.SystemRoles, Reconciling: s.env.Policy.ReconcilesOptedIn(state.SystemRoles), Operator: operator})
}

func (s *System) parentOf(workload state.Name) *parent {
	for _, informer := range s.parents {
		if object, found := informer.Get(workload.Namespace, workload.Name); found {
			return customParent(object)
		}
	}
	if set, found := s.sets.Get(workload.Namespace, workload.Name); found {
		return statefulSetParent(set)
	}
	return nil
}

// eventsOf gives the role Events of some pods.
func (s *System) eventsOf(pods []*corev1.Pod) []*corev1.Event {
	s.watchingEvents.Do(s.watchEvents)
	var events []*corev1.Event
	for i, index := range s.eventsByPod {
		if s.eventSources[i].Mirrored() {
			continue // the mirror keeps no message
		}
		for _, pod := range pods {
			events = append(events, index.Get(kube.NameOf(pod))...)
		}
	}
	return events
}

// watchEvents asks for each reason apart, since a field selector has no "or".
func (s *System) watchEvents() {
	reporter := func(event *corev1.Event) state.Name {
		return state.Name{Namespace: event.Namespace, Name: event.InvolvedObject.Name}
	}
	queueReporter := func(event *corev1.Event) {
		if pod, found := s.pods.Get(event.Namespace, event.InvolvedObject.Name); found && isRoleEvent(event) {
			s.queue(s.groupOf(pod))
		}
	}
	for _, reason := range []string{reasonDirect, reasonAgent, reasonKubelet} {
		informer := kube.Watch(s.env.Cache, kube.Resource[*corev1.Event]{
			GroupVersionResource: corev1.SchemeGroupVersion.WithResource("events"), Name: reason + " events",
			FieldSelector: "involvedObject.kind=Pod,reason=" + reason,
			Client: func(namespace string) kube.ListWatcher {
				return kube.Reader(s.env.Client.CoreV1().Events(namespace))
			},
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
		informer.OnChange(func(before, after *corev1.Event) { queueReporter(kube.Either(before, after)) })
		informer.OnState(func() {
			s.reconcileAll()
			for _, event := range informer.List("") {
				queueReporter(event)
			}
		})
	}
}

func (s *System) awaitsOwnWrite(uid types.UID, version string) bool {
	behind, _ := s.patched.Load(uid)
	return behind == version
}
