// Package system holds what the engine lends to each system, and what a system hands back.
package system

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strings"

	"github.com/ballast-ops/ballast/controllers/mirror"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/confirmed"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// Env is shared by all systems. Client, Cache, Locker, Mirror and Recovers are nil when the only
// target is a Redis given by address.
type Env struct {
	Settings   state.Settings
	Client     *kube.Client
	Cache      *kube.Cache
	Locker     *kube.Locker
	Store      *state.Store
	Operations *runner.Manager
	Confirmed  *confirmed.List
	Mirror     *mirror.Mirror
	Recovers   *mirror.Queue
	Workers    *worker.Group
	Log        *slog.Logger
	Policy     *Policy
}

// Proposal is a plan with the means to carry it out. Unless Plan.Nothing, exactly one of
// Operation and Do is set.
type Proposal struct {
	Plan      state.Plan
	Operation *runner.Spec
	// Do is work whose intent lives in a resource, so that it needs no journal.
	Do func(ctx context.Context, report func(state.Progress)) (state.Outcome, error)
}

// Nothing proposes to do nothing, because the target is already as asked.
func Nothing(title string) *Proposal { return &Proposal{Plan: state.Plan{Title: title, Nothing: true}} }

// Merge joins proposals that have a Do, to be carried out in order.
func Merge(title string, proposals ...*Proposal) *Proposal {
	proposals = slices.DeleteFunc(proposals, func(p *Proposal) bool { return p == nil })
	if len(proposals) == 1 {
		return proposals[0]
	}
	merged := &Proposal{Plan: state.Plan{Title: title, Nothing: true}}
	var names []string
	for _, p := range proposals {
		merged.Plan.Nothing = merged.Plan.Nothing && p.Plan.Nothing
		merged.Plan.Steps = slices.Concat(merged.Plan.Steps, []string{p.Plan.Title}, p.Plan.Steps)
		merged.Plan.Warnings = append(merged.Plan.Warnings, p.Plan.Warnings...)
		if len(p.Plan.Table) > 0 && len(merged.Plan.Table) > 0 {
			merged.Plan.Table = append(merged.Plan.Table, nil)
		}
		merged.Plan.Table = append(merged.Plan.Table, p.Plan.Table...)
		merged.Plan.NeedsPerson = cmp.Or(merged.Plan.NeedsPerson, p.Plan.NeedsPerson)
		if name := p.Plan.TypedName; name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	merged.Plan.TypedName = strings.Join(names, ",")
	merged.Do = func(ctx context.Context, report func(state.Progress)) (all state.Outcome, err error) {
		for _, p := range proposals {
			if p.Plan.Nothing {
				continue
			}
			outcome, err := p.Do(ctx, report)
			if err != nil {
				return all, err
			}
			if all.Message != "" {
				all.Message += "; "
			}
			all.Message += outcome.Message
		}
		return all, nil
	}
	return merged
}
