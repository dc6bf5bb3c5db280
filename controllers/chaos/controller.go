package chaos

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/confirmed"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const attemptsAtOnce = 32

// Config is what the parts of the controller work with.
type Config struct {
	Client    *kube.Client
	Cache     *kube.Cache
	Store     *state.Store
	Workers   *worker.Group
	Runner    *runner.Runner
	Policy    *runner.Policy
	Confirmed *confirmed.List
	Log       *slog.Logger
	Process   state.Process
	Workloads *workload.Reader
	Injector  fault.Injector
	// WorkloadOf names a pod's workload.
	WorkloadOf func(*corev1.Pod) string
	// StateDir holds the recover queue.
	StateDir            string
	AllowCrossNamespace bool
}

type informers struct {
	byKind map[string]*kube.Informer[*unstructured.Unstructured]
	pods   *kube.Informer[*corev1.Pod]
}

// New makes the parts that begin and end experiments. It starts nothing.
func New(config *Config) (*Applier, *Recoverer) {
	api, selector := &resources{config}, &podSelector{config, net.DefaultResolver.LookupNetIP}
	mesh := &mesh{config, kube.NewDetector(config.Client, kube.Signs{
		Lease: "chaos-mesh", Deployment: "app.kubernetes.io/name=chaos-mesh,app.kubernetes.io/component=controller-manager", ConfinedTo: meshNamespace,
	})}
	recoverer := &Recoverer{Config: config, api: api, mesh: mesh, queue: openRecoverQueue(config.StateDir), slots: make(chan struct{}, attemptsAtOnce)}
	start := sync.OnceValue(func() *reconciler {
		c := &reconciler{Config: config, api: api, mesh: mesh, selector: selector, recoverer: recoverer}
		c.start()
		return c
	})
	return &Applier{config, api, mesh, selector, recoverer, start}, recoverer
}

// Watch starts the rows and the reconcilers. It may be called again.
func (c *Applier) Watch() { c.reconciler() }

func (c *reconciler) start() {
	c.informers = informers{map[string]*kube.Informer[*unstructured.Unstructured]{}, c.Cache.Pods()}
	for _, kind := range state.ChaosKinds() {
		c.byKind[kind] = c.Cache.Custom(resourceOf(kind), nil)
	}
	c.leases = c.Runner.NamespaceLeases(state.SystemChaos, 1500*time.Millisecond)
	c.work = worker.NewQueue(c.Workers, "chaos records", 4, c.reconcile)
	(&lister{c.Config, c.informers}).start()
	if c.Policy.Writes() {
		c.Policy.OnChange(c.notify(c.work))
	}
	c.Policy.OnChange(func() { c.mesh.setMode("") })
	c.mesh.setMode("")
	if c.Process.Unattended && c.Policy.Writes() {
		(&watchdog{c.Config, c.informers}).endOverdueFaults()
	}
	if !c.Process.StaysUp {
		return
	}
	c.Workers.Go("queued recovers", c.recoverer.keepSending)
	c.Workers.Go("looking for Chaos Mesh", func(ctx context.Context) {
		// The header names it even while there is no work, where its CRDs are there.
		if c.byKind["podchaos"].WaitSynced(ctx) == nil && c.Store.Status().Installed("podchaos") {
			_, _ = c.mesh.defersToOperator(ctx, c.Cache.Scope.Home) // an error shows when there is work
		}
	})
}

// notify adds each object that changes to a queue, and gives a function that adds them all.
func (i informers) notify(queue *worker.Queue[state.Ref]) (addAll func()) {
	addKind := func(kind string) {
		for _, stored := range i.byKind[kind].View().List("") {
			queue.Add(state.Ref{Kind: kind, Namespace: stored.GetNamespace(), Name: stored.GetName()})
		}
	}
	for kind, informer := range i.byKind {
		informer.OnChange(func(before, after *unstructured.Unstructured) {
			changed := cmp.Or(after, before)
			queue.Add(state.Ref{Kind: kind, Namespace: changed.GetNamespace(), Name: changed.GetName()})
			if owner := metav1.GetControllerOf(changed); owner != nil && owner.Kind == spec.KindSchedule {
				queue.Add(state.Ref{Kind: "schedule", Namespace: changed.GetNamespace(), Name: owner.Name})
			}
		})
		informer.OnState(func() { addKind(kind) })
	}
	addAll = func() {
		for kind := range i.byKind {
			addKind(kind)
		}
	}
	i.pods.OnState(addAll)
	return addAll
}
