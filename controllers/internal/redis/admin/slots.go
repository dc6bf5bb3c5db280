package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/controllers/internal/redis/mover"
	"github.com/ballast-ops/ballast/controllers/internal/redis/topology"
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
	case len(cluster.Silent) > 0:
		d.leave("no master serves %s, and %s, which does not answer, may hold its keys", slots.Brief(), cluster.Silent[0].Name)
		return
	}
	d.add(gossipTime, func(ctx context.Context, s *Session) error {
		holders, err := s.holders(ctx, cluster, nil, slots)
		if err != nil {
			return err
		}
		lightest := slices.MinFunc(cluster.Owners(), func(a, b *topology.Member) int { return a.Slots.Count() - b.Slots.Count() })
		shares := map[*topology.Member][]int{}
		for slot := range slots.All() {
			if len(holders[slot]) > 1 {
				return &mover.Refusal{Reason: fmt.Sprintf("no master serves slot %d and %s each hold keys of it; give it to one with CLUSTER SETSLOT, and MIGRATE the others' keys", slot, topology.Names(holders[slot]))}
			}
			heir := append(holders[slot], lightest)[0]
			shares[heir] = append(shares[heir], slot)
		}
		for heir, share := range shares {
			if err := s.claim(ctx, heir, topology.SlotsOf(share...)); err != nil {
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

// holders returns, for each slot, the masters that hold keys of it, other than its owner, which may be nil.
func (s *Session) holders(ctx context.Context, cluster *topology.Cluster, owner *topology.Member, slots topology.Slots) (map[int][]*topology.Member, error) {
	holders := map[int][]*topology.Member{}
	masters := cluster.Masters()
	for i, m := range masters {
		if m == owner {
			continue
		}
		if err := s.fence(); err != nil {
			return nil, err
		}
		// Redis 8 counts such keys only while the slot is marked as importing.
		reveal := m.Atomic == topology.RedisAtomic && len(masters) > 1
		other := masters[(i+1)%len(masters)]
		batch := s.Nodes.Client(m).TxPipeline()
		counts := map[int]*redis.IntCmd{}
		for slot := range slots.All() {
			hidden := reveal && m.Importing[slot] == ""
			if hidden {
				batch.Do(ctx, "cluster", "setslot", slot, "importing", other.ID)
			}
			counts[slot] = batch.ClusterCountKeysInSlot(ctx, slot)
			if hidden {
				batch.Do(ctx, "cluster", "setslot", slot, "stable")
			}
		}
		if _, err := batch.Exec(ctx); err != nil {
			return nil, fmt.Errorf("count the keys on %s: %w", m.Name, err)
		}
		for slot, count := range counts {
			if count.Val() > 0 {
				holders[slot] = append(holders[slot], m)
			}
		}
	}
	return holders, nil
}

// tellImporters names the new owner of open slots whose source has failed over.
func (d *Decision) tellImporters(cluster *topology.Cluster) {
	unheard := cluster.Unheard()
	if len(unheard) == 0 {
		return
	}
	d.add(gossipTime, func(ctx context.Context, s *Session) error {
		for _, u := range unheard {
			if err := s.do(ctx, u.Importer, "cluster", "setslot", u.Slot, "node", u.Owner.ID); err != nil {
				return err
			}
		}
		return s.await(ctx, func(now *topology.Cluster) error {
			if m := now.Member(unheard[0].Importer.ID); m != nil && !m.StateOK && len(now.Uncovered()) == 0 {
				return fmt.Errorf("cluster_state is still fail on %s", m.Name)
			}
			return nil
		})
	}, "Tell %s that %s now serves the slots that it was importing, and finish their move", unheard[0].Importer.Name, unheard[0].Owner.Name)
}

// ends are the two masters of an open slot. A nil target is a node that is gone.
type ends struct{ source, target *topology.Member }

// endsOf reads the markers of one slot. It reports false if they point several ways.
func endsOf(cluster *topology.Cluster, owner *topology.Member, slot int) (ends, bool) {
	var found []ends
	for _, m := range cluster.Masters() {
		if peer, open := m.Migrating[slot]; open && m == owner {
			found = append(found, ends{m, cluster.MasterOf(peer)})
		} else if open {
			found = append(found, ends{m, owner})
		}
		if peer, open := m.Importing[slot]; open && m == owner {
			found = append(found, ends{cmp.Or(cluster.MasterOf(peer), m), m})
		} else if open {
			found = append(found, ends{owner, m})
		}
	}
	found = slices.Compact(found)
	return found[0], len(found) == 1
}

// closeSlots rolls abandoned moves forward. Rolling back would hide the keys that have moved.
func (d *Decision) closeSlots(cluster *topology.Cluster, rules Rules) {
	if cluster.Still() == nil {
		return
	}
	if err := cluster.Serving(); err != nil && len(cluster.Uncovered()) == 0 && len(cluster.Silent) == 0 {
		d.Wait = err
		return
	} else if err != nil {
		d.leave("%v, which cannot be finished while %v", cluster.Still(), err)
		return
	}
	var order []ends
	slots := map[ends]topology.Slots{}
	add := func(e ends, more topology.Slots) {
		if slots[e] == nil {
			order = append(order, e)
		}
		slots[e] = slots[e].Union(more)
	}
	for slot := range cluster.Open().All() {
		e, clear := endsOf(cluster, cluster.Claimants(slot)[0], slot)
		if !clear {
			d.leave("slot %d is open toward several masters, so its keys may be on any of them; MIGRATE them to one, then run CLUSTER SETSLOT %[1]d STABLE on the others", slot)
			return
		}
		add(e, topology.SlotsOf(slot))
	}
	for _, m := range cluster.Masters() {
		for _, job := range m.Jobs {
			if e := (ends{cluster.MasterOf(job.Source), cluster.MasterOf(job.Target)}); e.source != nil && e.target != nil {
				add(e, job.Slots)
			}
		}
	}
	var moves []mover.Move
	for _, e := range order {
		if e.target == nil {
			d.add(rules.OpenFor, func(ctx context.Context, s *Session) error { return s.redirect(ctx, cluster, e.source, slots[e]) },
				"Find where the keys of %s went, as %s was moving them to a node that is gone", slots[e].Brief(), e.source.Name)
			return
		}
		moves = append(moves, mover.NewMove(cluster, e.source.ID, e.target.ID, slots[e]))
	}
	if len(moves) > 0 {
		d.add(rules.OpenFor, func(ctx context.Context, s *Session) error { return s.Move(ctx, moves) },
			"Finish the interrupted move of %s to %s", mover.SlotsOf(moves).Brief(), order[0].target.Name)
	}
}

// redirect points open slots at the master that inherited their moved keys, and closes those of which none had moved.
func (s *Session) redirect(ctx context.Context, cluster *topology.Cluster, source *topology.Member, slots topology.Slots) error {
	holders, err := s.holders(ctx, cluster, source, slots)
	if err != nil {
		return err
	}
	for slot := range slots.All() {
		switch heirs := holders[slot]; len(heirs) {
		case 0:
			err = s.setSlots(ctx, source, []int{slot}, "stable")
		case 1:
			if err = s.setSlots(ctx, heirs[0], []int{slot}, "importing", source.ID); err == nil {
				err = s.setSlots(ctx, source, []int{slot}, "migrating", heirs[0].ID)
			}
		default:
			err = &mover.Refusal{Reason: fmt.Sprintf("%s each hold keys of slot %d, which %s serves; MIGRATE the right ones back to it", topology.Names(heirs), slot, source.Name)}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
