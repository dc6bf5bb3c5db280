package chaos

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ballast-ops/ballast/controllers/chaos/fault"
	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/system"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const attemptsAtOnce = 32

// System shows experiments and Schedules, plans them, and reconciles those that it may.
type System struct {
	env         *system.Env
	workloadOf  func(*corev1.Pod) string
	checkTarget TargetCheck
	resolve     func(ctx context.Context, network, host string) ([]netip.Addr, error)
	operator    *kube.Detector

	watching  sync.Once
	informers map[string]*kube.Informer[*unstructured.Unstructured]
	pods      *kube.Informer[*corev1.Pod]
	rows      *worker.Queue[state.Ref]
	work      *worker.Queue[state.Ref]
	turns     *system.NamespaceLeases
	// slots bounds the attempts under way.
	slots   chan struct{}
	uptimes fault.Uptimes

	// sending holds the queued recovers that are under way here.
	sending sync.Map

	mu      sync.Mutex
	tracked map[state.Ref]*tracker
	ownCRDs map[string]crdAnswer
}

type crdAnswer struct {
	ours  bool
	asked time.Time
}

// New makes the system. workloadOf names a pod's workload.
func New(env *system.Env, workloadOf func(*corev1.Pod) string, checkTarget TargetCheck) *System {
	return &System{
		env: env, workloadOf: workloadOf, checkTarget: checkTarget, resolve: net.DefaultResolver.LookupNetIP,
		operator: kube.NewDetector(env.Client, kube.Signs{
			Lease: "chaos-mesh", Deployment: "app.kubernetes.io/name=chaos-mesh,app.kubernetes.io/component=controller-manager",
			ConfinedTo: meshNamespace,
		}),
		slots: make(chan struct{}, attemptsAtOnce), tracked: map[state.Ref]*tracker{}, ownCRDs: map[string]crdAnswer{},
	}
}

// Watch starts the rows and the reconcilers. It may be called again.
func (s *System) Watch() { s.watching.Do(s.watch) }

func (s *System) watch() {
	env := s.env
	s.pods, s.turns = env.Cache.Pods(), system.NewNamespaceLeases(env, state.SystemChaos, 1500*time.Millisecond)
	s.informers = map[string]*kube.Informer[*unstructured.Unstructured]{}
	for _, kind := range state.ChaosKinds() {
		s.informers[kind] = env.Cache.Custom(resourceOf(kind), nil)
	}
	s.rows = worker.NewQueue(env.Workers, "chaos rows", 1, s.publish)
	s.work = worker.NewQueue(env.Workers, "chaos records", 4, s.reconcile)
	for kind, informer := range s.informers {
		informer.OnChange(func(before, after *unstructured.Unstructured) {
			changed := kube.Either(before, after)
			s.queue(state.Ref{Kind: kind, Namespace: changed.GetNamespace(), Name: changed.GetName()})
			if owner := metav1.GetControllerOf(changed); owner != nil && owner.Kind == spec.KindSchedule {
				s.queue(state.Ref{Kind: "schedule", Namespace: changed.GetNamespace(), Name: owner.Name})
			}
		})
		informer.OnState(func() { s.queueKind(kind) })
	}
	s.pods.OnState(s.queueAll)
	s.pods.OnChange(func(before, after *corev1.Pod) {
		// A row notes a target that is gone, replaced, still Ready while paused, or slow to start again.
		if before != nil && (after == nil || len(faultsOn(before)) > 0) || before == nil && s.pods.Live(after.Namespace) {
			pod := kube.Either(before, after)
			for _, row := range env.Store.Chaos.Of(s.groupOf(pod)) {
				s.rows.AddAfter(row.Ref(), 200*time.Millisecond)
			}
		}
	})
	env.Policy.OnChange(func() { s.setMode(""); s.queueAll() })
	s.setMode("")
	if env.Settings.Process >= state.Console {
		env.Workers.Go("queued recovers", s.keepSending)
	}
	if env.Settings.Process == state.Headless && env.Policy.Writes() {
		s.endOverdueFaults()
	}
	env.Workers.Go("looking for Chaos Mesh", func(ctx context.Context) {
		// The header names it even while there is no work, where its CRDs are there.
		if informer := s.informers["podchaos"]; env.Settings.Process >= state.Console && informer.WaitSynced(ctx) == nil && env.Store.Status().Installed("podchaos") {
			_, _ = s.defersToOperator(ctx, env.Cache.Scope.Home) // an error shows when there is work
		}
	})
}

// groupOf gives a pod outside any workload a group of its own, which has no Overview line.
func (s *System) groupOf(pod *corev1.Pod) state.Name {
	if workload := s.workloadOf(pod); workload != "" {
		return state.Name{Namespace: pod.Namespace, Name: workload}
	}
	return state.Name{Namespace: pod.Namespace, Name: "pod/" + pod.Name}
}

func (s *System) queue(ref state.Ref) {
	s.rows.Add(ref)
	if s.env.Policy.Writes() {
		s.work.Add(ref)
	}
}

func (s *System) queueKind(kind string) {
	for _, stored := range s.informers[kind].List("") {
		s.queue(state.Ref{Kind: kind, Namespace: stored.GetNamespace(), Name: stored.GetName()})
	}
}

func (s *System) queueAll() {
	for kind := range s.informers {
		s.queueKind(kind)
	}
}

func (s *System) setMode(operator string) {
	s.env.Store.SetMode(state.Mode{System: state.SystemChaos, Reconciling: s.env.Policy.ReconcilesOptedIn(state.SystemChaos), Operator: operator})
}

// defersToOperator names Chaos Mesh if it is to do the work in a namespace, and is empty otherwise.
func (s *System) defersToOperator(ctx context.Context, namespace string) (string, error) {
	presence, err := s.operator.PresenceIn(ctx, namespace)
	if err != nil {
		return "", err
	}
	operator := ""
	if s.env.Policy.DefersToOperator(state.SystemChaos, presence) {
		operator = presence.Describe("Chaos Mesh")
	}
	s.setMode(operator)
	return operator, nil
}

// meshNamespace is the one namespace that a Chaos Mesh controller is confined to, if it is.
func meshNamespace(controller *appsv1.Deployment) string {
	settings := map[string]string{}
	for _, container := range controller.Spec.Template.Spec.Containers {
		for _, variable := range container.Env {
			settings[variable.Name] = variable.Value
		}
	}
	if settings["CLUSTER_SCOPED"] != "false" {
		return ""
	}
	return settings["TARGET_NAMESPACE"]
}

// handed reports whether this process reconciles an object whoever made it.
func (s *System) handed(ctx context.Context, o *object) (bool, error) {
	if policy := s.env.Policy; policy.Manages(state.SystemChaos) || !policy.ReconcilesOptedIn(state.SystemChaos) {
		return policy.Manages(state.SystemChaos), nil
	}
	return s.ownsCRD(ctx, o.Kind)
}

func (s *System) ownsCRD(ctx context.Context, kind string) (bool, error) {
	s.mu.Lock()
	answer := s.ownCRDs[kind]
	s.mu.Unlock()
	if time.Since(answer.asked) > 30*time.Second {
		ours, err := s.env.Client.OwnsCRD(ctx, resourceOf(kind).GroupResource())
		if err != nil {
			return false, err
		}
		answer = crdAnswer{ours, time.Now()}
		s.mu.Lock()
		s.ownCRDs[kind] = answer
		s.mu.Unlock()
	}
	return answer.ours, nil
}
