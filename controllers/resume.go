package controllers

import (
	"context"
	"fmt"
	"time"

	"github.com/ballast-ops/ballast/controllers/internal/operation"
	"github.com/ballast-ops/ballast/controllers/internal/system"
	"github.com/ballast-ops/ballast/internal/state"
)

func (e *Engine) proposeResume(ctx context.Context, request state.ResumeRequest) (*system.Proposal, error) {
	journal, err := e.env.Operations.Get(ctx, state.Name{Namespace: request.Operation.Namespace, Name: request.Operation.Name})
	if err != nil {
		return nil, err
	}
	if !request.Cancel && (journal.State == state.Failed || journal.State == state.Cancelled) {
		return nil, fmt.Errorf("%s is %s (%s), so it cannot be resumed; run `ballast %s` again", journal.Name.Name, journal.State, journal.Message, journal.Command)
	}
	if journal.State.Final() {
		return system.Nothing(fmt.Sprintf("%s is already %s: %s", journal.Name.Name, journal.State, journal.Message)), nil
	}
	proposal := e.proposeContinue(ctx, journal)
	if request.Cancel {
		proposal.Plan.Title = "Cancel " + journal.Name.Name + ": " + journal.Command
		proposal.Plan.Steps[len(proposal.Plan.Steps)-1] = "Stop at the next safe point. What is done stays done."
		if journal.Critical {
			proposal.Plan.Warnings = []string{"Its present step cannot be cancelled, and will be finished first."}
		}
		proposal.Do = func(ctx context.Context, report func(state.Progress)) (state.Outcome, error) {
			return e.env.Operations.Cancel(ctx, journal, report)
		}
	}
	return proposal, nil
}

func (e *Engine) proposeContinue(ctx context.Context, journal *operation.Journal) *system.Proposal {
	steps := []string{fmt.Sprintf("%s asked for it %s ago.", journal.AskedBy, state.Span(time.Since(journal.Started)))}
	if journal.Step != "" {
		steps = append(steps, "It has reached: "+journal.Step+".")
	}
	if journal.Message != "" {
		steps = append(steps, "It stopped with: "+journal.Message+".")
	}
	if holder := e.env.Operations.WorkedBy(ctx, journal); holder != "" {
		steps = append(steps, holder+" holds it: watch that, and take over only if it stops.")
	} else {
		steps = append(steps, "Go on from its journal and the live state.")
	}
	return &system.Proposal{
		Plan: state.Plan{Title: "Continue " + journal.Name.Name + ": " + journal.Command, Target: journal.Target, Steps: steps},
		Do: func(ctx context.Context, report func(state.Progress)) (state.Outcome, error) {
			return e.env.Operations.Continue(ctx, journal, report)
		},
	}
}
