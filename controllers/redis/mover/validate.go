package mover

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// Validate returns what each of some planned moves would carry, or why they must not begin. It
// changes nothing, and a run checks the same again.
func (rules Rules) Validate(ctx context.Context, nodes *pool.Pool, cluster *topology.Cluster, moves []Move) ([]Load, error) {
	for _, move := range moves {
		if err := rules.checkCopies(cluster, cluster.Member(move.From[0]), cluster.Member(move.To[0])); err != nil {
			return nil, err
		}
	}
	// unwanted has, for each master, the slots of which it must hold no key.
	loads, unwanted := make([]Load, len(moves)), map[*topology.Member]topology.Slots{}
	var asking errgroup.Group
	asking.SetLimit(8)
	for i, move := range moves {
		source, target := cluster.Member(move.From[0]), cluster.Member(move.To[0])
		unwanted[target] = unwanted[target].Union(move.Slots)
		if len(source.Slots.Without(SlotsOf(moves))) == 0 { // With its last slot it may turn replica, and drop all that it holds.
			unwanted[source] = topology.AllSlots().Without(source.Slots)
		}
		asking.Go(func() (err error) {
			if err := checkCompatible(ctx, nodes, source, target); err != nil {
				return err
			}
			loads[i], err = EstimateLoad(ctx, nodes, source, move.Slots)
			return err
		})
	}
	if cluster.CheckNoMigration() == nil { // Otherwise keys on their way look like strays.
		for m, slots := range unwanted {
			asking.Go(func() error { return checkStrays(ctx, nodes, m, slots) })
		}
	}
	if err := asking.Wait(); err != nil {
		return nil, err
	}
	gains := Gains(moves, loads)
	for _, m := range cluster.Masters() {
		if err := rules.checkFit(cluster, m, gains[m.ID]); err != nil {
			return nil, err
		}
	}
	return loads, nil
}

// Gains returns the bytes that each target takes, by node id.
func Gains(moves []Move, loads []Load) map[string]int64 {
	gains := map[string]int64{}
	for i, move := range moves {
		gains[move.To[0]] += loads[i].Bytes
	}
	return gains
}

// checkFit returns a terminal error if a master, or one of its replicas, has no room for more bytes.
func (rules Rules) checkFit(c *topology.Cluster, target *topology.Member, bytes int64) error {
	if bytes == 0 || rules.mayEvict(target) {
		return nil
	}
	for _, m := range append([]*topology.Member{target}, c.ReplicasOf(target.ID)...) {
		if after := m.Info.UsedMemory + bytes; m.MemoryLimit > 0 && after > m.MemoryLimit {
			return noRoom(m, after)
		}
	}
	return nil
}

func (rules Rules) mayEvict(m *topology.Member) bool { return rules.AcceptEviction && m.Info.Evicts }

func noRoom(m *topology.Member, needed int64) error {
	limit, advice := "maxmemory", ""
	if m.Info.MaxMemory == 0 {
		limit = "memory limit"
	}
	if m.Info.Evicts {
		advice = ", or pass --accept-eviction to let it drop keys"
	}
	return worker.Terminalf("the keys do not fit: %s would need about %s, and its %s is %s; raise that%s",
		m.Name, state.MemorySize(needed), limit, state.MemorySize(m.MemoryLimit), advice)
}

// reserve refuses keys that no longer fit, as clients go on writing while slots move.
func (r *run) reserve(l leg, keys int64) (release func(), err error) {
	bytes := keys * r.routeOf(l).load.KeyBytes
	r.mu.Lock()
	defer r.mu.Unlock()
	if after := r.roundTarget.usedMemory + r.roundTarget.reserved + bytes; keys > 0 && l.target.MemoryLimit > 0 && after > l.target.MemoryLimit && !r.mayEvict(l.target) {
		return nil, noRoom(l.target, after)
	}
	r.roundTarget.reserved += bytes
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.roundTarget.reserved -= bytes
	}, nil
}

// noteMemory takes in a fresh reading of the target, and refuses to go on if it has evicted keys.
func (r *run) noteMemory(ctx context.Context, target *topology.Member, info topology.Info) error {
	r.mu.Lock()
	evicted := max(0, info.EvictedKeys-r.roundTarget.evicted)
	r.roundTarget.usedMemory, r.roundTarget.evicted = info.UsedMemory, r.roundTarget.evicted+evicted
	r.mu.Unlock()
	if evicted == 0 {
		return nil
	}
	if err := r.remember(ctx, func(record *Record) { record.Evicted += evicted }); err != nil || r.AcceptEviction {
		return err
	}
	return worker.Terminalf("%s has begun to evict keys; raise its maxmemory, or pass --accept-eviction", target.Name)
}
