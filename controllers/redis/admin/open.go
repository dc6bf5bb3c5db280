package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/redis/mover"
	"github.com/ballast-ops/ballast/internal/worker"
)

// tellImporters names the new owner of open slots whose source has failed over.
func (d *Decision) tellImporters(cluster *topology.Cluster) {
	unheard := cluster.Unheard()
	if len(unheard) == 0 {
		return
	}
	d.add(stepSyncImporter, gossipTime, func(ctx context.Context, s *Session) error {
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

// closeSlots ends abandoned moves, at their target where that is safe.
func (d *Decision) closeSlots(cluster *topology.Cluster, rules Rules) {
	if cluster.CheckNoMigration() == nil {
		return
	}
	if err := cluster.Serving(); err != nil && len(cluster.Uncovered()) == 0 && len(cluster.Unreachable) == 0 {
		d.Wait = err
		return
	} else if err != nil {
		d.leave("%v, which cannot be finished while %v", cluster.CheckNoMigration(), err)
		return
	}
	for _, m := range cluster.Masters() {
		if slots := unexplainedImports(cluster, m); len(slots) > 0 {
			d.add(stepCloseSlots, rules.OpenFor, func(ctx context.Context, s *Session) error { return s.setSlots(ctx, m, slots.List(), "stable") },
				"Close %s on %s, which no master was moving there; any key that it has of them stays, unseen by clients", slots.Brief(), m.Name)
			return
		}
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
			d.add(stepFindKeys, rules.OpenFor, func(ctx context.Context, s *Session) error {
				return s.redirect(ctx, cluster, rules, e.source, slots[e])
			},
				"Find where the keys of %s went, as %s was moving them to a node that is gone", slots[e].Brief(), e.source.Name)
			return
		}
		moves = append(moves, mover.NewMove(cluster, e.source.ID, e.target.ID, slots[e]))
	}
	if len(moves) > 0 {
		d.add(stepFinishMove, rules.OpenFor, func(ctx context.Context, s *Session) error { return mover.Close(ctx, s.Nodes, moves, s.Options) },
			"Finish the interrupted move of %s to %s", mover.SlotsOf(moves).Brief(), order[0].target.Name)
	}
}

// unexplainedImports returns the slots that a master marks as importing though nothing was
// moving them to it. Redis sets that marker on start, for any key in its files whose slot it
// has given away. To finish such a "move" would take the slot back, and revive deleted keys.
func unexplainedImports(cluster *topology.Cluster, m *topology.Member) topology.Slots {
	var slots []int
	for slot, peer := range m.Importing {
		owners, named := cluster.Claimants(slot), cluster.Member(peer)
		if len(owners) != 1 || owners[0] == m {
			continue
		}
		to := owners[0].Migrating[slot]
		sent := to != "" && cmp.Or(cluster.MasterOf(to), m) == m
		failedOver := named == nil || !named.IsMaster() && cluster.MasterOf(peer) == owners[0]
		if !sent && !failedOver && (!m.Info.StartedEmpty || named != owners[0]) {
			slots = append(slots, slot)
		}
	}
	return topology.SlotsOf(slots...)
}

// redirect points open slots at the master that inherited their moved keys, and closes those of which none had moved.
func (s *Session) redirect(ctx context.Context, cluster *topology.Cluster, rules Rules, source *topology.Member, slots topology.Slots) error {
	holders, err := s.holders(ctx, cluster, slots)
	if err != nil {
		return err
	}
	// With a successor, the target was failed over, and what the successor lacks did not move.
	if len(holders) == 0 {
		if err := s.doWithoutTarget(ctx, cluster, rules, source.Migrating[slots[0].First], slots); err != nil {
			return err
		}
	}
	for slot := range slots.All() {
		switch successors := holders[slot]; len(successors) {
		case 0:
			err = s.setSlots(ctx, source, []int{slot}, "stable")
		case 1:
			if err = s.setSlots(ctx, successors[0], []int{slot}, "importing", source.ID); err == nil {
				err = s.setSlots(ctx, source, []int{slot}, "migrating", successors[0].ID)
			}
		default:
			err = worker.Terminalf("%s each hold keys of slot %d, which %s serves; MIGRATE the right ones back to it", topology.Names(successors), slot, source.Name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// doWithoutTarget refuses to close slots while the target that failed may have the only copy of their moved keys.
func (s *Session) doWithoutTarget(ctx context.Context, cluster *topology.Cluster, rules Rules, target string, slots topology.Slots) error {
	if why := unplacedKeys(cluster); why != "" {
		return worker.Terminalf("no master has the keys that had left %s, and %s", slots.Brief(), why)
	}
	if slices.ContainsFunc(cluster.ReplicasOf(target), func(m *topology.Member) bool { return m.FollowedUntil(cluster.SilentFor(target)) }) {
		return nil // Its replica shows that no key had arrived.
	}
	if !rules.AcceptLoss {
		return worker.Terminalf("%s failed while it was taking %s, and may have the only copy of keys that had moved; bring it back with its data, or use --accept-loss to do without them",
			cluster.NameOf(target), slots.Brief())
	}
	return s.giveUp(ctx, slots)
}
