// Package redis shows every Redis in the watched pods, and plans and runs the
// operations that change a Redis Cluster: rebalance, repair, scale and switchover.
package redis

import (
	"context"
	"fmt"
	"sync"

	"github.com/ballast-ops/ballast/controllers/internal/operation"
	"github.com/ballast-ops/ballast/controllers/internal/redis/pods"
	"github.com/ballast-ops/ballast/controllers/internal/redis/topology"
	"github.com/ballast-ops/ballast/controllers/internal/system"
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

	mu   sync.Mutex
	view state.View
	// rows is keyed by namespace, and nil until Watch.
	rows    *worker.Queue[string]
	watched map[string]*namespaceWatch
	// work is what this process is doing, by each workload that it is done to.
	work map[state.Name]activity
}

type activity struct {
	name   string
	moving topology.Slots
}

// New registers the runners, and starts nothing.
func New(env *system.Env) *System {
	s := &System{env: env, watched: map[string]*namespaceWatch{}, work: map[state.Name]activity{}}
	if env.Client != nil {
		s.finder = pods.NewFinder(env.Client, env.Cache, env.Settings.RedisDial == "direct")
	}
	operation.Register(env.Operations, kindRebalance, s.runRebalance)
	operation.Register(env.Operations, kindRepair, s.runRepair)
	operation.Register(env.Operations, kindScale, s.runScale)
	operation.Register(env.Operations, kindSwitchover, s.runSwitchover)
	return s
}

// Propose plans a rebalance, repair, scale or switchover.
func (s *System) Propose(ctx context.Context, request state.Request) (*system.Proposal, error) {
	switch request := request.(type) {
	case state.RebalanceRequest:
		return s.proposeRebalance(ctx, request)
	case state.RepairRequest:
		return s.proposeRepair(ctx, request)
	case state.ScaleRequest:
		return s.proposeScale(ctx, request)
	case state.SwitchoverRequest:
		return s.proposeSwitchover(ctx, request)
	}
	return nil, fmt.Errorf("%q is not a Redis request", request.Command())
}
