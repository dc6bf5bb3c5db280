package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/redis/mover"
	"github.com/ballast-ops/ballast/internal/worker"
)

// unassigned returns the slots that no node serves, whether or not it answers.
func unassigned(cluster *topology.Cluster) topology.Slots {
	slots := cluster.Uncovered()
	for _, node := range cluster.Missing() {
		slots = slots.Without(node.Slots)
	}
	return slots
}

// cover gives each slot that nobody serves to the master that holds its keys.
func (d *Decision) cover(cluster *topology.Cluster) {
	slots := unassigned(cluster)
	switch {
	case len(slots) == 0:
		return
	case len(cluster.Owners()) == 0:
		d.leave("no node serves a slot, so there is no cluster to repair; `ballast scale` forms one from empty pods")
		return
	case len(cluster.Unreachable) > 0:
		d.leave("no master serves %s, and %s, which does not answer, may hold its keys", slots.Brief(), cluster.Unreachable[0].Name)
		return
	case unplacedKeys(cluster) != "":
		d.leave("no master serves %s, and %s", slots.Brief(), unplacedKeys(cluster))
		return
	}
	d.add(stepCoverSlots, gossipTime, func(ctx context.Context, s *Session) error {
		holders, err := s.holders(ctx, cluster, slots)
		if err != nil {
			return err
		}
		lightest := slices.MinFunc(cluster.Owners(), func(a, b *topology.Member) int { return a.Slots.Count() - b.Slots.Count() })
		shares := map[*topology.Member][]int{}
		for slot := range slots.All() {
			if len(holders[slot]) > 1 {
				return worker.Terminalf("no master serves slot %d and %s each hold keys of it; give it to one with CLUSTER SETSLOT, and MIGRATE the others' keys", slot, topology.Names(holders[slot]))
			}
			successor := append(holders[slot], lightest)[0]
			shares[successor] = append(shares[successor], slot)
		}
		for successor, share := range shares {
			if err := s.claim(ctx, successor, topology.SlotsOf(share...)); err != nil {
				return err
			}
		}
		return nil
	}, "Give %s, which no master serves, to the master that holds the keys, or else the lightest", slots.Brief())
}

// claim has a master take slots that nobody serves, with an epoch that the others will accept.
func (s *Session) claim(ctx context.Context, m *topology.Member, slots topology.Slots) error {
	free := slots
	for _, line := range m.View {
		free = free.Without(line.Slots)
	}
	if err := s.setSlots(ctx, m, slots.Without(free).List(), "node", m.ID); err != nil {
		return err
	}
	if err := s.addSlots(ctx, m, free.List()); err != nil {
		return err
	}
	return s.do(ctx, m, "cluster", "bumpepoch")
}

func (s *Session) addSlots(ctx context.Context, m *topology.Member, slots []int) error {
	if len(slots) == 0 {
		return nil
	}
	args := []any{"cluster", "addslots"}
	for _, slot := range slots {
		args = append(args, slot)
	}
	return s.do(ctx, m, args...)
}

func (s *Session) setSlots(ctx context.Context, m *topology.Member, slots []int, state ...any) error {
	if err := s.fence(); err != nil {
		return err
	}
	batch := s.Nodes.Client(m).Pipeline()
	for _, slot := range slots {
		batch.Do(ctx, append([]any{"cluster", "setslot", slot}, state...)...)
	}
	if _, err := batch.Exec(ctx); err != nil {
		return fmt.Errorf("CLUSTER SETSLOT on %s: %w", m.Name, err)
	}
	return nil
}

// holders returns, for each slot, the masters that hold keys of it in any database, other than its owner.
func (s *Session) holders(ctx context.Context, cluster *topology.Cluster, slots topology.Slots) (map[int][]*topology.Member, error) {
	holders := map[int][]*topology.Member{}
	masters := cluster.Masters()
	for i, m := range masters {
		if err := s.fence(); err != nil {
			return nil, err
		}
		// Redis 8 counts such keys only while the slot is marked as importing.
		reveal := m.Atomic == topology.RedisAtomic && len(masters) > 1
		other := masters[(i+1)%len(masters)]
		batch := s.Nodes.Client(m).TxPipeline()
		hidden := slices.DeleteFunc(slots.Without(m.Slots).List(), func(slot int) bool { return !reveal || m.Importing[slot] != "" })
		for _, slot := range hidden {
			batch.Do(ctx, "cluster", "setslot", slot, "importing", other.ID)
		}
		read := mover.QueueCounts(ctx, batch, m, slots.List())
		for _, slot := range hidden {
			batch.Do(ctx, "cluster", "setslot", slot, "stable")
		}
		if _, err := batch.Exec(ctx); err != nil {
			return nil, fmt.Errorf("count the keys on %s: %w", m.Name, err)
		}
		counts := read()
		for i, slot := range slots.List() {
			if counts[i] > 0 && !m.Slots.Contains(slot) {
				holders[slot] = append(holders[slot], m)
			}
		}
	}
	return holders, nil
}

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
