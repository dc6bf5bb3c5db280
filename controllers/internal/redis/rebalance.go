package redis

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ballast-ops/ballast/controllers/internal/operation"
	"github.com/ballast-ops/ballast/controllers/internal/redis/admin"
	"github.com/ballast-ops/ballast/controllers/internal/redis/mover"
	"github.com/ballast-ops/ballast/controllers/internal/redis/planner"
	"github.com/ballast-ops/ballast/controllers/internal/redis/topology"
	"github.com/ballast-ops/ballast/controllers/internal/system"
	"github.com/ballast-ops/ballast/internal/state"
)

type rebalancePlan struct {
	Place  place        `json:"place"`
	Method mover.Method `json:"method"`
	Moves  []mover.Move `json:"moves"`
}

// gossipPatience is how long news may take to reach every node of a sound cluster.
const gossipPatience = 3 * time.Second

func (t *Target) spec(kind string, request state.Request, plan any) *operation.Spec {
	return &operation.Spec{Kind: kind, System: state.SystemRedis, Request: request, TargetUID: t.uid, Workloads: t.lockNames(), Plan: plan}
}

// awaitGossip gives nodes that merely lag behind a moment to agree.
func (t *Target) awaitGossip(ctx context.Context) {
	if t.Cluster.Serving() == nil && t.Cluster.Still() == nil && t.Cluster.Agreed() != nil {
		if cluster, _ := t.nodes.Await(ctx, gossipPatience, (*topology.Cluster).Settled); cluster != nil {
			t.Cluster = cluster
		}
	}
}

// requireSound refuses a cluster that is failing or that something else is resharding.
func (t *Target) requireSound(ctx context.Context, verb string) (err error) {
	t.awaitGossip(ctx)
	if err := t.Cluster.Still(); err != nil {
		return fmt.Errorf("cannot %s %s: %w, so something else may be resharding it; if nothing is, run `ballast repair %s`", verb, t.Ref, err, t.Ref.Args())
	}
	if err = t.Cluster.Settled(); err == nil && len(t.Cluster.Missing()) > 0 {
		err = fmt.Errorf("%s has failed", t.Cluster.Describe(t.Cluster.Missing()[0]))
	}
	if err != nil && len(t.Cluster.Misplaced()) > 0 {
		// Waiting does not help once every pod has moved.
		return fmt.Errorf("cannot %s %s: %w; run `ballast repair %s` first", verb, t.Ref, err, t.Ref.Args())
	}
	if err != nil {
		return fmt.Errorf("cannot %s %s: %w; wait for it to recover, or see what `ballast repair %s` offers", verb, t.Ref, err, t.Ref.Args())
	}
	return nil
}

func (s *System) proposeRebalance(ctx context.Context, request state.RebalanceRequest) (*system.Proposal, error) {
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
	if err := target.requireSound(ctx, "rebalance"); err != nil {
		return nil, err
	}
	moves, err := target.planMoves(ctx, request.Weights, by)
	if err != nil {
		return nil, fmt.Errorf("cannot rebalance %s: %w", target.Ref, err)
	}
	if len(moves) == 0 {
		return system.Nothing(fmt.Sprintf("%s is already balanced by %s: nothing to move%s", target.Name, by, joinHint(target))), nil
	}
	plan, err := target.describeMoves(ctx, moves, method)
	if err != nil {
		return nil, fmt.Errorf("cannot rebalance %s: %w", target.Ref, err)
	}
	plan.Title = fmt.Sprintf("Rebalance %s: move %s", target.Name, state.Count(mover.SlotsOf(moves).Count(), "slot"))
	plan.Steps = append(plan.Steps, "Afterwards: "+outcomeOf(target.Cluster, moves)+".", "Clients keep working. It can be cancelled, and resumed after any interruption.")
	if hint := joinHint(target); hint != "" {
		plan.Warnings = append(plan.Warnings, strings.TrimPrefix(hint, "; ")+".")
	}
	return &system.Proposal{Plan: plan, Operation: target.spec(kindRebalance, request, rebalancePlan{target.place, method, moves})}, nil
}

func joinHint(target *Target) string {
	if len(target.Cluster.Outsiders) == 0 {
		return ""
	}
	return fmt.Sprintf("; not in the cluster, and so left out: %s (`ballast scale` joins pods)", state.Some(namesOf(target.Cluster.Outsiders), 4))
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
		matches := topology.Filter(cluster.Members, func(m *topology.Member) bool {
			return m.Name == name || m.Address == name || m.Node.Address() == name || len(name) >= 4 && strings.HasPrefix(m.ID, name)
		})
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

// describeMoves gives the table of moves, and warns of what could hurt.
func (t *Target) describeMoves(ctx context.Context, moves []mover.Move, method mover.Method) (state.Plan, error) {
	loads := make([]mover.Load, len(moves))
	var weighing errgroup.Group
	weighing.SetLimit(8)
	for i, move := range moves {
		weighing.Go(func() (err error) {
			loads[i], err = mover.Weigh(ctx, t.nodes, t.Cluster.Member(move.From[0]), move.Slots)
			return err
		})
	}
	if err := weighing.Wait(); err != nil {
		return state.Plan{}, err
	}
	plan := state.Plan{Table: [][]string{{"FROM", "TO", "SLOTS", "KEYS", "SIZE", "METHOD"}}}
	gains := map[string]int64{}
	for i, move := range moves {
		source, target, load := t.Cluster.Member(move.From[0]), t.Cluster.Member(move.To[0]), loads[i]
		used := mover.Classic
		if method != mover.Classic && mover.CanBeAtomic(source, target) {
			used = mover.Atomic
		} else if method == mover.Atomic {
			return plan, fmt.Errorf("atomic migration needs Redis 8.4 or Valkey 9 at both ends, but %s runs %s and %s runs %s; use --method auto",
				source.Name, source.Info.Server(), target.Name, target.Info.Server())
		}
		plan.Table = append(plan.Table, []string{source.Name, target.Name, strconv.Itoa(move.Slots.Count()), strconv.FormatInt(load.Keys, 10), state.MemorySize(load.Bytes), string(used)})
		plan.Warnings = append(plan.Warnings, bigKeyWarnings(source, load)...)
		gains[target.ID] += load.Bytes
	}
	for _, m := range t.Cluster.Masters() {
		if after := m.Info.UsedMemory + gains[m.ID]; gains[m.ID] > 0 && m.MemoryLimit > 0 && after > m.MemoryLimit*9/10 {
			plan.Warnings = append(plan.Warnings, fmt.Sprintf("%s is short of memory: it would use about %s of its %s, and may evict keys or refuse them.", m.Name, state.MemorySize(after), state.MemorySize(m.MemoryLimit)))
		}
	}
	return plan, nil
}

func bigKeyWarnings(source *topology.Member, load mover.Load) []string {
	var warnings []string
	for _, key := range load.Big {
		warnings = append(warnings, fmt.Sprintf("Big key %.60q (%s) on %s: clients may stall while it moves.", key.Name, state.MemorySize(key.Bytes), source.Name))
	}
	if load.Unsearched {
		warnings = append(warnings, fmt.Sprintf("%s may hold big keys: it uses more memory than a sample explains, and has too many keys to search.", source.Name))
	}
	return warnings
}

func outcomeOf(cluster *topology.Cluster, moves []mover.Move) string {
	change := map[string]int{}
	for _, move := range moves {
		change[move.From[0]] -= move.Slots.Count()
		change[move.To[0]] += move.Slots.Count()
	}
	var shares []string
	for _, m := range cluster.Masters() {
		shares = append(shares, fmt.Sprintf("%s %d", m.Name, m.Slots.Count()+change[m.ID]))
	}
	return state.Some(shares, 8)
}

func (s *System) runRebalance(ctx context.Context, run *operation.Run, plan rebalancePlan) (state.Outcome, error) {
	return s.operate(ctx, run, plan.Place, func(ctx context.Context, session *admin.Session) (string, error) {
		session.Method = plan.Method
		if err := session.Move(ctx, plan.Moves); err != nil {
			return "", err
		}
		return fmt.Sprintf("moved %s; every node agrees", state.Count(mover.SlotsOf(plan.Moves).Count(), "slot")), nil
	})
}
