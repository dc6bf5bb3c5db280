// Package redis shows every Redis in the watched pods, and plans and runs the
// operations that change a Redis Cluster: rebalance, repair and scale.
package redis

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/redis/operator"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/manifest"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// The kinds of operation.
const (
	kindRebalance = "rebalance"
	kindRepair    = "repair"
	kindScale     = "scale"
)

// Config is what the controller works with. Finder is nil with no Kubernetes.
type Config struct {
	operator.Config
	Process state.Process
	// Mirror keeps the rows for a later run.
	Mirror interface {
		KeepRedis(namespace string, rows []state.RedisCluster)
		Redis(ctx context.Context, namespace string) ([]state.RedisCluster, time.Time)
	}
	// RedisLogin is for a target given by address.
	RedisLogin state.RedisLogin
}

// Controller shows and changes Redis.
type Controller struct {
	Config
	operator *operator.Operator // nil with no Kubernetes

	mu   sync.Mutex
	view state.View
	// rows is keyed by namespace, and nil until Watch.
	rows    *worker.Queue[string]
	watched map[string]*namespaceWatch
	// work is what this process is doing, by each workload that it is done to.
	work map[state.Name]activity
}

// New registers the handlers, and starts nothing.
func New(config Config) *Controller {
	s := &Controller{Config: config, watched: map[string]*namespaceWatch{}, work: map[state.Name]activity{}}
	if config.Finder != nil {
		s.operator = operator.New(config.Config, func(namespace string, workloads []string, name string, moving topology.Slots) {
			s.setWork(namespace, workloads, activity{state.RedisState(name), moving})
		})
	}
	runner.Register(s.Runner, kindRebalance, s.runRebalance)
	runner.Register(s.Runner, kindRepair, s.runRepair)
	s.Runner.SetConsent(kindRepair, runner.Consent{Field: "acceptLoss", Flag: "--accept-loss"})
	runner.Register(s.Runner, kindScale, s.runScale)
	return s
}

// APIVersion is that of the documents that ProposeApply takes.
const APIVersion = operator.APIVersion

// ProposeApply plans the creation or the edit of a Redis resource.
func (s *Controller) ProposeApply(ctx context.Context, document manifest.Document) (*runner.Proposal, error) {
	return s.operator.ProposeApply(ctx, document)
}

// ProposeResize plans a larger storage request for a Redis resource.
func (s *Controller) ProposeResize(ctx context.Context, target state.Ref, size state.Size) (*runner.Proposal, error) {
	resource, err := s.resource(ctx, target)
	if err != nil {
		return nil, err
	}
	return s.operator.ProposeStorage(ctx, resource, size)
}

func (s *Controller) resource(ctx context.Context, target state.Ref) (*unstructured.Unstructured, error) {
	resource, err := s.operator.Get(ctx, state.Name{Namespace: target.Namespace, Name: target.Name})
	if err != nil {
		return nil, kube.ReadError(err, target, state.Ballast("get redis"))
	}
	if resource == nil {
		return nil, fmt.Errorf("there is no Redis resource %q in namespace %q; %s shows the target of each Redis, such as sts/NAME", target.Name, target.Namespace, listHint(target))
	}
	return resource, nil
}
