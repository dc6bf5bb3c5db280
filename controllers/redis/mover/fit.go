package mover

import (
	"context"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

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
	if after := r.aim.usedMemory + r.aim.reserved + bytes; keys > 0 && l.target.MemoryLimit > 0 && after > l.target.MemoryLimit && !r.mayEvict(l.target) {
		return nil, noRoom(l.target, after)
	}
	r.aim.reserved += bytes
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.aim.reserved -= bytes
	}, nil
}

// noteMemory takes in a fresh reading of the target, and refuses to go on if it has evicted keys.
func (r *run) noteMemory(ctx context.Context, target *topology.Member, info topology.Info) error {
	r.mu.Lock()
	evicted := max(0, info.EvictedKeys-r.aim.evicted)
	r.aim.usedMemory, r.aim.evicted = info.UsedMemory, r.aim.evicted+evicted
	r.mu.Unlock()
	if evicted == 0 {
		return nil
	}
	if err := r.remember(ctx, func(record *Record) { record.Evicted += evicted }); err != nil || r.AcceptEviction {
		return err
	}
	return worker.Terminalf("%s has begun to evict keys; raise its maxmemory, or pass --accept-eviction", target.Name)
}
