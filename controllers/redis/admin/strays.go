package admin

import (
	"cmp"
	"context"
	"slices"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/redis/mover"
)

// straySlots are those that a master has no business with: another serves them, and they are not open.
func straySlots(cluster *topology.Cluster, m *topology.Member) topology.Slots {
	return topology.AllSlots().Without(m.Slots).Without(cluster.Open()).Without(cluster.Uncovered())
}

// StrayHolders returns the masters with keys that clients cannot see and no marker accounts for.
func StrayHolders(ctx context.Context, nodes *pool.Pool, cluster *topology.Cluster) (holders []*topology.Member, failure error) {
	for _, m := range cluster.Masters() {
		strays, err := mover.HoldsStrays(ctx, nodes, m, straySlots(cluster, m))
		if strays {
			holders = append(holders, m)
		}
		failure = cmp.Or(failure, err)
	}
	return holders, failure
}

// DropStrays deletes a master's keys of slots that another serves.
func (s *Session) DropStrays(ctx context.Context, cluster *topology.Cluster, m *topology.Member) error {
	for _, owner := range cluster.Owners() {
		slots := straySlots(cluster, m).Intersect(owner.Slots)
		if len(slots) == 0 {
			continue
		}
		holders, err := s.holders(ctx, cluster, slots)
		if err != nil {
			return err
		}
		var filled []int
		for slot := range slots.All() {
			if slices.Contains(holders[slot], m) {
				filled = append(filled, slot)
			}
		}
		// A server lets in commands for another's slot only while it is importing it.
		for some := range slices.Chunk(filled, 256) {
			if err := s.setSlots(ctx, m, some, "importing", owner.ID); err != nil {
				return err
			}
			if err := cmp.Or(mover.DropKeys(ctx, s.Nodes, m, some), s.setSlots(ctx, m, some, "stable")); err != nil {
				return err
			}
		}
	}
	return nil
}
