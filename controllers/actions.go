package controllers

import (
	"context"
	"fmt"

	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/controllers/chaos"
	"github.com/ballast-ops/ballast/controllers/crds"
	"github.com/ballast-ops/ballast/controllers/maintenance"
	"github.com/ballast-ops/ballast/controllers/redis"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/volumes"
	"github.com/ballast-ops/ballast/internal/state"
)

// actions is the one table of actions, each with the method that plans its type of request. The
// order is that of the keys on the help screen.
func (e *Engine) actions() []binding {
	s := e.systems
	return []binding{
		bind(e.proposeApply, applyAction),
		bind(s.chaos.ProposeFault, chaos.FaultAction),
		bind(s.recoverer.ProposeRecover, chaos.RecoverAction, chaos.RecoverAllAction),
		bind(e.proposeResize, volumes.ResizeAction),
		bind(s.redis.ProposeRebalance, redis.RebalanceAction),
		bind(s.redis.ProposeScale, redis.ScaleAction),
		bind(s.maintenance.ProposeSwitchover, maintenance.SwitchoverAction),
		bind(s.maintenance.ProposeRestart, maintenance.RestartAction),
		bind(s.maintenance.ProposeDrain, maintenance.DrainAction),
		bind(s.redis.ProposeRepair, redis.RepairAction),
		bind(s.maintenance.ProposeDrill, maintenance.DrillAction),
		bind(e.proposeResume, resumeAction, cancelAction, operationsAction),
		bind(e.proposeInstall, crds.InstallAction, crds.UninstallAction),
	}
}

// Actions lists the declarations that the subcommands and keys are built from.
func Actions() (all []action.Action) {
	for _, b := range new(Engine).actions() { // no method of this engine is called
		all = append(all, b.actions...)
	}
	return all
}

// binding joins actions to the planner of their requests.
type binding struct {
	actions []action.Action
	handles func(state.Request) bool
	propose func(context.Context, state.Request) (*runner.Proposal, error)
}

func bind[R state.Request](propose func(context.Context, R) (*runner.Proposal, error), actions ...action.Action) binding {
	return binding{
		actions: actions,
		handles: func(request state.Request) bool {
			_, ok := request.(R)
			return ok
		},
		propose: func(ctx context.Context, request state.Request) (*runner.Proposal, error) {
			return propose(ctx, request.(R))
		},
	}
}

func (e *Engine) propose(ctx context.Context, request state.Request) (*runner.Proposal, error) {
	for _, b := range e.actions() {
		if b.handles(request) {
			return b.propose(ctx, request)
		}
	}
	return nil, fmt.Errorf("no system handles %q", request.Command())
}

func (e *Engine) proposeResize(ctx context.Context, request volumes.ResizeRequest) (*runner.Proposal, error) {
	if request.Target.Kind != state.KindRedis {
		return e.systems.volumes.Propose(ctx, request)
	}
	if err := request.Validate(); err != nil {
		return nil, err
	}
	return e.systems.redis.ProposeResize(ctx, request.Target, request.Size)
}
