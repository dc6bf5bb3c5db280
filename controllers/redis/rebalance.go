package redis

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pods"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/redis/admin"
	"github.com/ballast-ops/ballast/controllers/redis/mover"
	"github.com/ballast-ops/ballast/controllers/redis/planner"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/state"
)

type rebalancePlan struct {
	Location location     `json:"place"`
	Method   mover.Method `json:"method"`
	Moves    []mover.Move `json:"moves"`
	state.MoveRisks
	Takeover takeover `json:"takeover,omitzero"`
}

// ProposeRebalance plans a rebalance.
func (s *Controller) ProposeRebalance(ctx context.Context, request RebalanceRequest) (*runner.Proposal, error) {
	method, err := mover.ParseMethod(request.Method)
	if err != nil {
		return nil, err
	}
	by := cmp.Or(request.By, "slots")
	if by != "slots" && by != "keys" {
		return nil, fmt.Errorf("cannot balance by %q: use slots or keys", by)
	}
	target, err := s.openCluster(ctx, request.Target)
	if err != nil {
		return nil, err
	}
	defer target.Close()
	if target.installation.Operator == pods.ValkeyOperator {
		return nil, fmt.Errorf("cannot rebalance %s: valkey-operator runs it, evens out its slots by itself every 30 s, and would undo this; change its shards there", target.Ref)
	}
	earlier := s.interrupted(ctx, target)
	if err := target.requireHealthyAfter(ctx, earlier, kindRebalance); err != nil {
		return nil, err
	}
	left := target.takeOver(earlier)
	if foreign := target.Cluster.Open().Union(target.Cluster.InJobs()).Without(mover.SlotsOf(left.Moves)); len(foreign) > 0 {
		return nil, target.requireHealthy(ctx, kindRebalance)
	}
	target.Cluster = mover.After(target.Cluster, left.Moves)
	moves, err := target.planMoves(ctx, request.Weights, by)
	if err != nil {
		return nil, fmt.Errorf("cannot rebalance %s: %w", target.Ref, err)
	}
	hint := replicaHint(target.Cluster, request.Weights) + joinHint(target.Ref, target.Cluster)
	if len(moves) == 0 && earlier == nil {
		return runner.Nothing(fmt.Sprintf("%s is already balanced by %s: nothing to move%s", target.Name, by, hint)), nil
	}
	plan, err := target.describeMoves(ctx, moves, method, mover.Rules{MoveRisks: request.MoveRisks})
	if err != nil {
		return nil, fmt.Errorf("cannot rebalance %s: %w", target.Ref, err)
	}
	plan.Title = fmt.Sprintf("Rebalance %s: move %s", target.Name, state.Count(mover.SlotsOf(moves).Count(), "slot"))
	plan.Steps = append(plan.Steps, "Afterwards: "+outcomeOf(target.Cluster, moves)+".", "Clients keep working. Any stop finishes the open slots first, and it can be resumed.")
	target.describeSafeguards(&plan, request.MoveRisks)
	target.describeTakeover(&plan, earlier)
	if hint != "" {
		plan.Warnings = append(plan.Warnings, strings.TrimPrefix(hint, "; ")+".")
	}
	spec := target.spec(kindRebalance, request, rebalancePlan{target.location, method, moves, request.MoveRisks, left})
	if earlier != nil {
		spec.Supersedes = []string{kindRebalance}
	}
	return &runner.Proposal{Plan: plan, Task: spec}, nil
}

func (t *Target) planMoves(ctx context.Context, named map[string]float64, by string) ([]mover.Move, error) {
	weights, err := weightsByID(t.Cluster, named)
	if err != nil {
		return nil, err
	}
	if by == "slots" {
		return admin.PlanMoves(t.Cluster, weights, planner.BySlots)
	}
	keys := make([]int64, topology.SlotCount)
	var counting errgroup.Group
	for _, m := range t.Cluster.Owners() {
		counting.Go(func() error {
			counts, err := mover.CountKeys(ctx, t.nodes, m, m.Slots)
			for i, slot := range m.Slots.List()[:len(counts)] {
				keys[slot] = counts[i]
			}
			return err
		})
	}
	if err := counting.Wait(); err != nil {
		return nil, err
	}
	return admin.PlanMoves(t.Cluster, weights, func(shards []planner.Shard) ([]planner.Move, error) { return planner.ByKeys(shards, keys) })
}

// weightsByID gives every master a weight: the one that the user named it with, or 1.
func weightsByID(cluster *topology.Cluster, named map[string]float64) (map[string]float64, error) {
	weights := map[string]float64{}
	for _, name := range slices.Sorted(maps.Keys(named)) {
		matches := membersNamed(cluster, name)
		if len(matches) != 1 {
			return nil, fmt.Errorf("--weight %s matches %s; name one of the masters: %s", name, state.Count(len(matches), "node"), topology.Names(cluster.Masters()))
		}
		m := matches[0]
		// A drained master may have turned replica by itself, and is then as asked.
		if !m.IsMaster() && named[name] != 0 {
			return nil, fmt.Errorf("--weight %s names a replica; its master is %s", name, cluster.NameOf(m.MasterID))
		}
		if _, twice := weights[m.ID]; twice {
			return nil, fmt.Errorf("--weight names %s twice", m.Name)
		}
		weights[m.ID] = named[name]
	}
	for _, m := range cluster.Masters() {
		if _, given := weights[m.ID]; !given {
			weights[m.ID] = 1
		}
	}
	return weights, nil
}

func outcomeOf(cluster *topology.Cluster, moves []mover.Move) string {
	change := map[string]int{}
	for _, move := range moves {
		change[move.From[0]] -= move.Slots.Count()
		change[move.To[0]] += move.Slots.Count()
	}
	shares := lo.Map(cluster.Masters(), func(m *topology.Member, _ int) string {
		return fmt.Sprintf("%s %d", m.Name, m.Slots.Count()+change[m.ID])
	})
	return state.JoinMax(shares, 8)
}

func (s *Controller) runRebalance(ctx context.Context, run *runner.Run, plan rebalancePlan) (state.Outcome, error) {
	return s.operate(ctx, run, plan.Location, plan.Takeover.Record, func(ctx context.Context, j *job) (string, error) {
		j.Method, j.MoveRisks = plan.Method, plan.MoveRisks
		if len(plan.Takeover.Moves) > 0 && !j.checkpoint.TookOver {
			if err := mover.Run(ctx, j.Nodes, plan.Takeover.Moves, j.Options); err != nil {
				return "", err
			}
			j.checkpoint.TookOver, j.checkpoint.Checked = true, nil
			if err := j.save(ctx); err != nil {
				return "", err
			}
		}
		if err := mover.Run(ctx, j.Nodes, plan.Moves, j.Options); err != nil {
			return "", err
		}
		return fmt.Sprintf("moved %s; every node agrees", state.Count(mover.SlotsOf(plan.Moves).Count(), "slot")), nil
	})
}

func membersNamed(cluster *topology.Cluster, name string) []*topology.Member {
	return topology.Filter(cluster.Members, func(m *topology.Member) bool {
		return m.Name == name || m.Address == name || m.Node.Address() == name || len(name) >= 4 && strings.HasPrefix(m.ID, name)
	})
}

// replicaHint keeps a weight of 0 on a replica from passing for the drain of its shard.
func replicaHint(cluster *topology.Cluster, named map[string]float64) (hint string) {
	for _, name := range slices.Sorted(maps.Keys(named)) {
		if m := membersNamed(cluster, name)[0]; !m.IsMaster() {
			hint += fmt.Sprintf("; %s is a replica and has no slot to give up: to drain its shard, name its master %s", m.Name, cluster.NameOf(m.MasterID))
		}
	}
	return hint
}
