package redis

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/ballast-ops/ballast/controllers/redis/mover"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/state"
)

// takeover is what an operation inherits from the interrupted one that it replaces. It is stored in plans.
type takeover struct {
	// Moves are done or under way.
	Moves  []mover.Move  `json:"moves,omitempty"`
	Record *mover.Record `json:"record,omitempty"`
}

// interrupted returns the unfinished operation on a target, or nil. Any open slots are that one's.
func (s *Controller) interrupted(ctx context.Context, t *Target) *runner.Journal {
	// If journals cannot be listed, the check that every operation passes says so.
	journals, _ := s.Runner.List(ctx, t.Ref.Namespace)
	return runner.FindUnfinished(journals, state.SystemRedis, t.lockNames())
}

// takeOver reads what an interrupted operation has left. A damaged journal leaves nothing to inherit.
func (t *Target) takeOver(earlier *runner.Journal) (left takeover) {
	if earlier == nil {
		return left
	}
	var plan struct {
		Moves    []mover.Move `json:"moves"`
		Takeover takeover     `json:"takeover"`
	}
	var stored checkpoint
	_ = json.Unmarshal(earlier.Plan, &plan)
	if json.Unmarshal(earlier.Checkpoint, &stored) == nil {
		left.Record = &stored.Record
	}
	if !stored.TookOver && len(plan.Takeover.Moves) > 0 {
		plan.Moves = plan.Takeover.Moves
	}
	moves := slices.DeleteFunc(plan.Moves, func(m mover.Move) bool { return len(m.From) == 0 || len(m.To) == 0 })
	left.Moves = mover.Begun(t.Cluster, stored.Current(moves))
	stored.Regroupings = nil
	stored.Checked = stored.Checked.Intersect(mover.SlotsOf(left.Moves))
	return left
}

// requireHealthyAfter is requireHealthy for an operation that may replace an interrupted one of its own kind.
func (t *Target) requireHealthyAfter(ctx context.Context, earlier *runner.Journal, kind string) error {
	if earlier == nil {
		return t.requireHealthy(ctx, kind)
	}
	t.awaitGossip(ctx)
	if earlier.Kind == kind && t.Cluster.Serving() == nil && t.Cluster.Agreed() == nil && len(t.Cluster.Missing()) == 0 {
		return nil
	}
	return fmt.Errorf("cannot %s %s: %s (%s), asked by %s, is unfinished; finish it with %s, drop it with %s, or see what %s offers",
		kind, t.Ref, earlier.Name.Name, earlier.Command, earlier.AskedBy, earlier.Hint("resume"), earlier.Hint("cancel"), repairHint(t.Ref))
}

func (t *Target) describeTakeover(plan *state.Plan, earlier *runner.Journal) {
	if earlier == nil {
		return
	}
	step := fmt.Sprintf("Take over from the interrupted %s (%s)", earlier.Name.Name, earlier.Command)
	if open := t.Cluster.Open().Union(t.Cluster.InJobs()); len(open) > 0 {
		step += ", which left " + open.Brief() + " open"
	}
	plan.Steps = slices.Insert(plan.Steps, 0, step+".")
}
