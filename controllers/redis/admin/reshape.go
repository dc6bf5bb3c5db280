package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/redis/mover"
	"github.com/ballast-ops/ballast/controllers/redis/planner"
	"github.com/ballast-ops/ballast/internal/state"
)

// Shape is what a cluster should become. Roles are never read from names: the
// names only say which pods will be removed, and break ties.
type Shape struct {
	Shards, Replicas int // Replicas is for each shard.
	// Leaving reports whether a pod is to be removed.
	Leaving func(pod string) bool
	// Even asks for equal shards, even where the right masters already serve slots.
	Even bool
	// WasFormed means that a cluster which has to be formed has lost its data.
	WasFormed bool
	Rules
}

// Reshape decides the next step toward a shape. When it is idle and has left
// nothing, the leaving pods are out of the cluster and can be removed.
func Reshape(cluster *topology.Cluster, shape Shape) Decision {
	r := reshaping{Shape: shape, cluster: cluster}
	// Slots that nobody serves are handed out only where there is no key to misplace.
	r.forming = len(unassigned(cluster)) > 0 && !slices.ContainsFunc(cluster.Servers(), (*topology.Member).HoldsKeys)
	if r.Decision = repairTopology(cluster, shape.Rules, r.forming); !r.Idle() {
		return r.Decision
	}
	if silent := topology.Filter(cluster.Unreachable, r.stays); len(silent) > 0 {
		return Decision{Wait: fmt.Errorf("%s: %w", silent[0].Name, silent[0].Err)}
	}
	if len(cluster.Unreachable) > 0 && len(r.Left) > 0 {
		return Decision{Wait: errors.New(r.Left[0])}
	}
	for _, stage := range []func(){r.admit, r.choose, r.form, r.removeDrained, r.replicate, r.handOver, r.move, r.removeLeaving} {
		if !r.Idle() || len(r.Left) > 0 {
			break
		}
		stage()
	}
	return r.Decision
}

type reshaping struct {
	Shape
	Decision
	cluster *topology.Cluster
	forming bool
	kept    []*topology.Member // the masters of the shards that there will be
}

func (r *reshaping) stays(m *topology.Member) bool { return r.Leaving == nil || !r.Leaving(m.Name) }

func (r *reshaping) leaves(m *topology.Member) bool { return !r.stays(m) }

func (r *reshaping) stayingReplicas(master *topology.Member) []*topology.Member {
	return topology.Filter(r.cluster.ReplicasOf(master.ID), r.stays)
}

func (r *reshaping) admit() {
	unjoined := topology.Filter(r.cluster.Unjoined, r.stays)
	for _, m := range unjoined {
		switch {
		case m.Info.Loading:
			r.Wait = fmt.Errorf("%s is loading its data", m.Name)
		case m.ID != "" && m.Info.Keys == 0 && len(m.Slots) == 0 && len(m.View) > 1:
			r.add(stepReset, gossipTime, func(ctx context.Context, s *Session) error { return s.do(ctx, m, "cluster", "reset", "hard") },
				"Reset %s, which is empty and remembers only nodes that are gone", m.Name)
		case !m.Blank():
			r.leave("%s is outside the cluster but %s, so it is not joined; if its data is not needed, empty it with FLUSHALL and CLUSTER RESET", m.Name, whyNotBlank(m))
		}
	}
	if r.Idle() && len(r.Left) == 0 && len(unjoined) > 0 {
		r.add(stepJoin, 0, func(ctx context.Context, s *Session) error { return s.join(ctx, r.cluster, unjoined) }, "Join %s", topology.Names(unjoined))
	}
}

// MoveRules returns the rules by which to judge, ahead of time, the moves that a shape calls for.
func (s Shape) MoveRules(cluster *topology.Cluster, risks state.MoveRisks) mover.Rules {
	// A master that lacks a replica gets one before it gets a slot, and the move itself checks that.
	if slices.ContainsFunc(cluster.Owners(), func(m *topology.Member) bool { return len(cluster.ReplicasOf(m.ID)) < s.Replicas }) {
		risks.AcceptFewerCopies = true
	}
	return mover.Rules{MoveRisks: risks, EnoughReplicas: s.Replicas}
}

// Survivors returns the masters of the shards that a cluster keeps when it shrinks to a shape.
// The order holds while the others drain, so every slot moves once.
func Survivors(cluster *topology.Cluster, shape Shape) []*topology.Member {
	r := reshaping{Shape: shape, cluster: cluster}
	rank := func(m *topology.Member) int {
		if r.stays(m) {
			return 2 + min(len(r.stayingReplicas(m)), 1)
		}
		return min(len(r.stayingReplicas(m)), 1)
	}
	owners := slices.SortedStableFunc(slices.Values(cluster.Owners()), func(a, b *topology.Member) int {
		return cmp.Or(rank(b)-rank(a), b.Slots.Count()-a.Slots.Count())
	})
	return owners[:min(len(owners), shape.Shards)]
}

func (r *reshaping) choose() {
	if r.Wait = r.cluster.Agreed(); r.Wait == nil && !r.forming {
		r.Wait = r.cluster.Settled()
	}
	if r.Wait != nil {
		return
	}
	empty := topology.Filter(r.cluster.Masters(), func(m *topology.Member) bool { return len(m.Slots) == 0 && r.stays(m) })
	slices.SortStableFunc(empty, func(a, b *topology.Member) int { return len(r.stayingReplicas(b)) - len(r.stayingReplicas(a)) })
	kept := append(Survivors(r.cluster, r.Shape), empty...)
	kept = kept[:min(len(kept), r.Shards)]
	r.kept = topology.Filter(r.cluster.Members, func(m *topology.Member) bool { return slices.Contains(kept, m) })
	if len(r.kept) == r.Shards {
		return
	}
	spares := r.spares()
	if len(spares) == 0 {
		r.leave("%d shards need %d pods, and the cluster has %d", r.Shards, r.Shards*(1+r.Replicas), len(topology.Filter(r.cluster.Members, r.stays)))
		return
	}
	r.add(stepDetach, 0, func(ctx context.Context, s *Session) error { return s.retire(ctx, r.cluster, spares[:1]) },
		"Detach the surplus replica %s, to make a master of it", spares[0].Name)
}

func (r *reshaping) form() {
	if !r.forming {
		return
	}
	r.add(stepForm, 0, func(ctx context.Context, s *Session) error {
		free := unassigned(r.cluster).List()
		for i, m := range r.kept {
			share := (i+1)*topology.SlotCount/r.Shards - i*topology.SlotCount/r.Shards - m.Slots.Count()
			share = max(0, min(share, len(free)))
			if err := s.addSlots(ctx, m, free[:share]); err != nil {
				return err
			}
			free = free[share:]
		}
		return s.await(ctx, (*topology.Cluster).Settled)
	}, "Share the slots among %s", topology.Names(r.kept))
	if r.WasFormed {
		r.givingUp(unassigned(r.cluster))
	}
}

// drained reports whether a node is in a shard that serves nothing and is not kept.
func (r *reshaping) drained(m *topology.Member) bool {
	master := r.cluster.MasterOf(m.ID)
	return master != nil && len(master.Slots) == 0 && !slices.Contains(r.kept, master)
}

// removable returns those of the nodes that nothing depends on any longer.
func (r *reshaping) removable(nodes []*topology.Member) []*topology.Member {
	return topology.Filter(nodes, func(m *topology.Member) bool {
		return !m.IsMaster() && m.Redundant() || m.Empty() && len(r.cluster.ReplicasOf(m.ID)) == 0
	})
}

func (r *reshaping) addRetirement(nodes []*topology.Member) {
	if len(nodes) > 0 {
		r.add(stepRetire, 0, func(ctx context.Context, s *Session) error {
			s.awaitClients(ctx, nodes)
			return s.retire(ctx, r.cluster, nodes)
		}, "Take %s out of the cluster", topology.Names(nodes))
	}
}

func (r *reshaping) removeDrained() {
	r.addRetirement(r.removable(topology.Filter(r.cluster.Members, func(m *topology.Member) bool { return r.leaves(m) && r.drained(m) })))
}

// wanted is how many staying replicas a kept master needs: one more if one is to replace it.
func (r *reshaping) wanted(master *topology.Member) int {
	if r.leaves(master) {
		return r.Replicas + 1
	}
	return r.Replicas
}

// spares are the staying nodes that no shard needs. A draining master keeps its replicas to the end.
func (r *reshaping) spares() []*topology.Member {
	spares := r.removable(topology.Filter(r.cluster.Members, func(m *topology.Member) bool { return r.stays(m) && r.drained(m) }))
	for _, master := range r.kept {
		spares = append(spares, surplus(r.stayingReplicas(master), r.wanted(master))...)
	}
	return spares
}

func (r *reshaping) replicate() {
	var lacking []*topology.Member
	for have := 0; have <= r.Replicas; have++ {
		for _, master := range r.kept {
			if len(r.stayingReplicas(master)) <= have && have < r.wanted(master) {
				lacking = append(lacking, master)
			}
		}
	}
	spares := r.spares()
	if len(lacking) == 0 { // What is left of a drained shard must still follow someone.
		lacking, spares = r.kept, topology.Filter(spares, r.drained)
	}
	if pairs := pairUp(lacking, spares); len(pairs) > 0 {
		r.add(stepAddReplicas, 0, func(ctx context.Context, s *Session) error { return s.follow(ctx, pairs) }, "Set up replicas: %s", describePairs(pairs))
		return
	}
	for _, master := range r.kept {
		for _, replica := range r.stayingReplicas(master) {
			if !replica.InSync() {
				r.Wait = fmt.Errorf("%s is copying the data of %s", replica.Name, master.Name)
			}
		}
	}
}

func (r *reshaping) handOver() {
	for _, master := range topology.Filter(r.kept, r.leaves) {
		if step, err := HandOver(r.cluster, master, r.stays); err != nil {
			r.leave("%v, and its pod is to be removed", err)
		} else {
			r.Steps = append(r.Steps, step)
		}
	}
}

func (r *reshaping) move() {
	if !r.Even && slices.Equal(r.kept, r.cluster.Owners()) {
		return
	}
	if moves := MovesTo(r.cluster, r.kept); len(moves) > 0 {
		r.add(stepMoveSlots, 0, func(ctx context.Context, s *Session) error {
			options := s.Options
			options.EnoughReplicas, options.CallerReplacesReplicas = r.Replicas, true
			return mover.Run(ctx, s.Nodes, moves, options)
		}, "Move %d slots", mover.SlotsOf(moves).Count())
	}
}

// MovesTo returns the moves that share all slots evenly among some masters.
func MovesTo(cluster *topology.Cluster, masters []*topology.Member) []mover.Move {
	weights := map[string]float64{}
	for _, m := range masters {
		weights[m.ID] = 1
	}
	moves, _ := PlanMoves(cluster, weights, planner.BySlots) // It fails only with no master to move to.
	return moves
}

func (r *reshaping) removeLeaving() {
	leaving := topology.Filter(r.cluster.Members, r.leaves)
	r.addRetirement(r.removable(leaving))
	if len(r.Steps) > 0 {
		return
	}
	// Keys that were moved atomically are deleted from their source a moment later.
	if holding := topology.Filter(r.cluster.Masters(), r.drained); len(holding) > 0 {
		r.Wait = fmt.Errorf("%s serves no slot but still holds %d keys, so it is not reset", holding[0].Name, holding[0].Info.Keys)
	} else if len(leaving) > 0 {
		r.Wait = fmt.Errorf("%s holds %d keys and is not in sync with its master, so it is not reset", leaving[0].Name, leaving[0].Info.Keys)
	}
}

const (
	// MinShards is the fewest masters that can outvote one that has failed.
	MinShards = 3
	// maxShards is the most that Redis's makers advise.
	maxShards = 1000
	// largeGrowthFactor is the growth beyond which a typing error is likely.
	largeGrowthFactor = 4
)

// CheckShards refuses a number of shards that no cluster should have.
func CheckShards(shards int) error {
	switch {
	case shards < MinShards:
		return fmt.Errorf("a Redis Cluster needs at least %d shards, so that its masters can outvote a failed one", MinShards)
	case shards > maxShards:
		return fmt.Errorf("a Redis Cluster may have at most %d shards; check the number", maxShards)
	}
	return nil
}

// ConfirmLargeGrowth makes a plan ask for the cluster's name if it adds suspiciously many shards.
// A cluster that is yet to be formed has 0 now.
func ConfirmLargeGrowth(plan *state.Plan, name string, shardsNow, shardsThen int) {
	if shardsThen <= largeGrowthFactor*max(shardsNow, MinShards) {
		return
	}
	base := fmt.Sprintf("the present %d", shardsNow)
	if shardsNow == 0 {
		base = fmt.Sprintf("the smallest cluster, of %d", MinShards)
	}
	plan.TypedName = name
	plan.Warnings = append(plan.Warnings, fmt.Sprintf("%d shards is more than %d times %s.", shardsThen, largeGrowthFactor, base))
}
