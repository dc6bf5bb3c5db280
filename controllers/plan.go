package controllers

import (
	"context"
	"fmt"

	"github.com/ballast-ops/ballast/controllers/chaos"
	"github.com/ballast-ops/ballast/controllers/crds"
	"github.com/ballast-ops/ballast/controllers/mirror"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// Plan reads live state and says what a request would do. It writes nothing, and every error is a
// refusal.
func (e *Engine) Plan(ctx context.Context, request state.Request) (*state.Proposal, error) {
	wasQueued := e.routeOf(request) == mirror.Queued
	proposal, err := e.plan(ctx, request)
	if err != nil && !wasQueued && e.routeOf(request) == mirror.Queued {
		// The link went down while the plan was being made.
		proposal, err = e.plan(ctx, request)
	}
	if err != nil {
		return nil, state.Refuse("%w", err)
	}
	plan := proposal.Plan
	if plan.Target == (state.Ref{}) {
		plan.Target = request.Command().Target
	}
	if plan.Target.Kind == state.KindNode {
		plan.Target.Namespace = "" // that is only where its journal is kept
	}
	if plan.Target.Kind != state.KindAddress {
		plan.Context = e.store.Status().Context
	}
	return &state.Proposal{
		Plan: plan.Sanitized(),
		Execute: func(ctx context.Context, report func(state.Progress)) (state.Outcome, error) {
			return e.execute(ctx, request, proposal, report)
		},
	}, nil
}

func kindOf(request state.Request) mirror.Kind {
	if _, recovers := request.(chaos.RecoverRequest); recovers {
		return mirror.Recover
	}
	return mirror.Write
}

func (e *Engine) routeOf(request state.Request) mirror.Route {
	if e.client == nil {
		return mirror.ServerOnly
	}
	return mirror.RouteOf(kindOf(request), e.client.Link.State())
}

func (e *Engine) plan(ctx context.Context, request state.Request) (proposal *runner.Proposal, err error) {
	if e.settings.ReadOnly {
		return nil, kube.ErrReadOnly
	}
	if e.client != nil {
		if err := e.Connected(ctx); e.routeOf(request) == mirror.Queued {
			return e.proposeQueuedRecover(ctx, request.(chaos.RecoverRequest))
		} else if err != nil {
			return nil, fmt.Errorf("%w; nothing was changed", err)
		}
		var cancel context.CancelFunc
		ctx, cancel = e.client.Link.WhileOnline(ctx)
		defer cancel()
	}
	err = e.workers.Guard("planning", func() (err error) {
		// A recover reads all that it needs live, and waits for nothing.
		if kindOf(request) != mirror.Recover {
			if err := e.awaitLiveObjects(ctx); err != nil {
				return err
			}
		}
		proposal, err = e.continueOrPropose(ctx, request)
		if _, installs := request.(crds.InstallRequest); err == nil && proposal.Plan.Nothing && !installs {
			err = e.CheckNamespaces(ctx)
		}
		return err
	})
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return proposal, err
}

// continueOrPropose looks for the journal first, since an interrupted operation's target may be gone.
func (e *Engine) continueOrPropose(ctx context.Context, request state.Request) (*runner.Proposal, error) {
	if target := request.Command().Target; target.Name != "" || target.Kind == state.KindNode {
		// If journals cannot be listed, Check below says so for the requests that need one.
		if journal, _ := e.runner.Find(ctx, request); journal != nil {
			return e.proposeContinue(ctx, journal)
		}
	}
	proposal, err := e.propose(ctx, request)
	if err != nil {
		return nil, err
	}
	return proposal, e.runner.Check(ctx, proposal.Task)
}

func (e *Engine) execute(ctx context.Context, request state.Request, proposal *runner.Proposal, report func(state.Progress)) (outcome state.Outcome, err error) {
	if proposal.Plan.Nothing {
		return state.Outcome{Message: proposal.Plan.Title}, nil
	}
	if err := e.Connected(ctx); err != nil && e.routeOf(request) != mirror.Queued {
		return outcome, err
	}
	outcome, err = e.runner.Run(ctx, request.Command().String(), proposal.Task, report)
	outcome.Message = state.Sanitize(outcome.Message)
	return outcome, err
}
