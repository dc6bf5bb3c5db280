// Package redis shows every Redis in the watched pods, and plans and runs the
// operations that change a Redis Cluster: rebalance, repair, scale and switchover.
package redis

import (
	"context"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ballast-ops/ballast/controllers/redis/operator"
	"github.com/ballast-ops/ballast/controllers/redis/pods"
	"github.com/ballast-ops/ballast/controllers/redis/topology"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/system"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// The kinds of operation.
const (
	kindRebalance  = "rebalance"
	kindRepair     = "repair"
	kindScale      = "scale"
	kindSwitchover = "switchover"
)

// System is the engine's handle on Redis.
type System struct {
	env    *system.Env
	finder *pods.Finder // nil with no Kubernetes

	operator *operator.Operator // nil with no Kubernetes

	mu   sync.Mutex
	view state.View
	// rows is keyed by namespace, and nil until Watch.
	rows    *worker.Queue[string]
	watched map[string]*namespaceWatch
	// work is what this process is doing, by each workload that it is done to.
	work map[state.Name]activity
}

// New registers the runners, and starts nothing.
func New(env *system.Env) *System {
	s := &System{env: env, watched: map[string]*namespaceWatch{}, work: map[state.Name]activity{}}
	if env.Client != nil {
		s.finder = pods.NewFinder(env.Client, env.Cache, env.Settings.RedisDial)
		s.operator = operator.New(env, s.finder, func(namespace string, workloads []string, name string, moving topology.Slots) {
			s.setWork(namespace, workloads, activity{name, moving})
		})
	}
	runner.Register(env.Operations, kindRebalance, s.runRebalance)
	runner.Register(env.Operations, kindRepair, s.runRepair)
	runner.Register(env.Operations, kindScale, s.runScale)
	runner.Register(env.Operations, kindSwitchover, s.runSwitchover)
	return s
}

// APIVersion is that of the documents that ProposeApply takes.
const APIVersion = operator.APIVersion

// ProposeApply plans the creation or the edit of a Redis resource.
func (s *System) ProposeApply(ctx context.Context, document system.Document) (*system.Proposal, error) {
	return s.operator.ProposeApply(ctx, document)
}

// ProposeResize plans a larger storage request for a Redis resource.
func (s *System) ProposeResize(ctx context.Context, target state.Ref, size state.Size) (*system.Proposal, error) {
	resource, err := s.resource(ctx, target)
	if err != nil {
		return nil, err
	}
	return s.operator.ProposeStorage(ctx, resource, size)
}

func (s *System) resource(ctx context.Context, target state.Ref) (*unstructured.Unstructured, error) {
	resource, err := s.operator.Get(ctx, state.Name{Namespace: target.Namespace, Name: target.Name})
	if err != nil {
		return nil, kube.ReadError(err, target, "ballast get redis")
	}
	if resource == nil {
		return nil, fmt.Errorf("there is no Redis resource %q in namespace %q; `ballast get redis -o wide` shows the target of each Redis, such as sts/NAME", target.Name, target.Namespace)
	}
	return resource, nil
}
