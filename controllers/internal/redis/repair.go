package redis

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ballast-ops/ballast/controllers/internal/operation"
	"github.com/ballast-ops/ballast/controllers/internal/redis/admin"
	"github.com/ballast-ops/ballast/controllers/internal/redis/mover"
	"github.com/ballast-ops/ballast/controllers/internal/redis/topology"
	"github.com/ballast-ops/ballast/controllers/internal/system"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

type repairPlan struct {
	Place      place `json:"place"`
	AcceptLoss bool  `json:"acceptLoss,omitempty"`
}

// stuckAfter is how long a user's repair watches open slots before it takes them for abandoned.
const stuckAfter = time.Second

func (p repairPlan) rules() admin.Rules {
	return admin.Rules{AllPods: len(p.Place.Workloads) > 0, AcceptLoss: p.AcceptLoss, OpenFor: stuckAfter}
}

func (s *System) proposeRepair(ctx context.Context, request state.RepairRequest) (*system.Proposal, error) {
	target, err := s.openCluster(ctx, request.Target)
	if err != nil {
		return nil, err
	}
	defer target.Close()
	if err := target.requireNoMover(ctx); err != nil {
		return nil, err
	}
	stored := repairPlan{target.place, request.AcceptLoss}
	decision := admin.Repair(target.Cluster, stored.rules())
	if len(decision.Steps) == 0 {
		strays, unsearched := target.strayKeys(ctx)
		if decision.Left = append(decision.Left, strays...); len(decision.Left) > 0 {
			return nil, fmt.Errorf("cannot repair %s safely: %s", target.Ref, strings.Join(decision.Left, ". Also, "))
		}
		if decision.Wait != nil {
			return nil, fmt.Errorf("cannot repair %s yet: %w; try again in a moment", target.Ref, decision.Wait)
		}
		if unsearched != nil {
			return nil, fmt.Errorf("cannot tell whether %s needs a repair: %w; try again", target.Ref, unsearched)
		}
		if silent := target.Cluster.Silent; len(silent) > 0 {
			return system.Nothing(fmt.Sprintf("%s needs no repair, but %s does not answer: %v", target.Name, silent[0].Name, silent[0].Err)), nil
		}
		return system.Nothing(target.Name + " needs no repair" + joinHint(target)), nil
	}
	plan := state.Plan{Title: "Repair " + target.Name}
	for _, step := range decision.Steps {
		plan.Steps = append(plan.Steps, step.Text+".")
	}
	plan.Steps = append(plan.Steps, "Read the cluster again after each step, and go on until every node agrees.")
	for _, left := range decision.Left {
		plan.Warnings = append(plan.Warnings, "Left as it is: "+left+".")
	}
	if request.AcceptLoss && len(target.Cluster.Uncovered()) > 0 {
		plan.TypedName = target.typedName()
		plan.Warnings = append(plan.Warnings, "Keys that only a failed master holds are given up for good, even if it comes back.")
	}
	spec := target.spec(kindRepair, request, stored)
	spec.Supersedes = []string{kindRebalance, kindScale, kindSwitchover, kindRepair}
	return &system.Proposal{Plan: plan, Operation: spec}, nil
}

// requireNoMover refuses while the open slots keep changing: another tool is moving them.
func (t *Target) requireNoMover(ctx context.Context) error {
	if t.Cluster.Still() == nil {
		return nil
	}
	if err := worker.Sleep(ctx, stuckAfter); err != nil {
		return err
	}
	before := t.Cluster.Open()
	cluster, err := t.Survey(ctx)
	if err != nil {
		return err
	}
	if t.Cluster = cluster; len(cluster.Open()) > 0 && !slices.Equal(before, cluster.Open()) {
		return fmt.Errorf("cannot repair %s: something else is moving its slots right now; let it finish or stop it", t.Ref)
	}
	return nil
}

// strayKeys reports keys that clients cannot see, which no marker accounts for.
func (t *Target) strayKeys(ctx context.Context) (found []string, failure error) {
	for _, m := range t.Cluster.Masters() {
		strays, err := mover.HoldsStrays(ctx, t.nodes, m, topology.AllSlots().Without(m.Slots).Without(t.Cluster.Open()))
		if failure = cmp.Or(failure, err); strays {
			found = append(found, m.Name+" holds keys of slots that it does not serve; they may be the only copy, or long deleted, so look at them before you MIGRATE or drop them")
		}
	}
	return found, failure
}

// repairPatience bounds the wait for a node to be marked failed or for gossip to spread.
const repairPatience = time.Minute

func (s *System) runRepair(ctx context.Context, run *operation.Run, plan repairPlan) (state.Outcome, error) {
	return s.operate(ctx, run, plan.Place, func(ctx context.Context, session *admin.Session) (string, error) {
		session.Patience = repairPatience
		decision, err := session.Converge(ctx, func(cluster *topology.Cluster) admin.Decision { return admin.Repair(cluster, plan.rules()) })
		if err != nil {
			return "", final(err)
		}
		if len(decision.Left) > 0 {
			return "", &mover.Refusal{Reason: "repaired what is safe to, but " + strings.Join(decision.Left, ". Also, ")}
		}
		return "repaired; every node agrees", nil
	})
}
