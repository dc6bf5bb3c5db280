package mover

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/worker"
)

// reclaim gives a promoted target the window that its master took just before it failed. Its
// replicas held the keys by then, but may not have heard that the slots were theirs.
func (r *run) reclaim(ctx context.Context, c *topology.Cluster, l leg) error {
	var slots topology.Slots
	for _, node := range c.Missing() {
		if slices.Contains(l.move.To, node.ID) && node.Failed() {
			slots = slots.Union(node.Slots)
		}
	}
	// One that hung may take the window as it wakes, and then leave it to nobody as it turns replica.
	if r.shardOf(l.move.To).failedOver && len(c.Missing()) == 0 && len(c.InJobs()) == 0 {
		slots = slots.Union(c.Uncovered())
	}
	for _, m := range c.Owners() {
		taken := m.Slots.Intersect(l.move.Slots).Without(l.target.Slots).Without(l.source.Slots)
		switch {
		case len(taken) == 0 || !slices.Contains(l.move.To, m.ID):
		case slices.Contains(r.shardOf(l.move.To).crashed, m.ID):
			slots = slots.Union(taken)
		default: // It has been serving them since, so its keys may be newer than the target's.
			return cmp.Or(r.rememberExposed(ctx, taken), worker.Terminalf("%s was failed over just as it took %s, and is back as a master of its own with them; run `ballast repair` and do as it says, then make it a replica again with `ballast rebalance --weight %[1]s=0 --accept-fewer-copies`",
				m.Name, taken.Brief()))
		}
	}
	if slots = slots.Intersect(l.move.Slots).Without(l.target.Slots).Without(l.source.Slots); len(slots) == 0 {
		return nil
	}
	counts, err := CountKeys(ctx, r.nodes, l.target, slots)
	if err != nil {
		return err
	}
	// If the one that woke won them for a moment, the target has deleted their keys.
	if slices.Max(counts) == 0 && l.source.Info.Keys > 0 {
		if err := r.remember(ctx, func(record *Record) { record.Unreplicated = record.Unreplicated.Union(slots) }); err != nil {
			return err
		}
	}
	if err := r.setSlots(ctx, l.target, slots.List(), "node", l.target.ID); err != nil {
		return err
	}
	if err := r.nodes.Do(ctx, l.target, "cluster", "bumpepoch"); err != nil {
		return err
	}
	return fmt.Errorf("%s has yet to announce %s", l.target.Name, slots.Brief())
}

// reopen restores the markers that a failover lost, and settles the keys that it left on both
// ends. Until then, moved keys read as absent and the target may refuse all its clients.
func (r *run) reopen(ctx context.Context, c *topology.Cluster, l leg) error {
	var open, unheard, lostAtSource, lostAtTarget []int
	known, _ := l.target.View.Find(l.source.ID)
	for slot := range l.move.Slots.Intersect(l.source.Slots).Without(l.target.Slots).Intersect(c.Open()).All() {
		from, to := l.target.Importing[slot], l.source.Migrating[slot]
		switch {
		case from == "" && to == "", to != "" && !slices.Contains(l.move.To, to) && c.MasterOf(to) != nil:
			continue // It is open toward a third master.
		case to == "" && from != l.source.ID:
			lostAtSource = append(lostAtSource, slot)
		case to != "" && (to != l.target.ID || from == ""):
			lostAtTarget = append(lostAtTarget, slot)
		}
		open = append(open, slot)
		if !known.Slots.Contains(slot) {
			unheard = append(unheard, slot)
		}
	}
	if len(open) > 0 && !known.Has("master") {
		return fmt.Errorf("%s has not heard that %s is a master", l.target.Name, l.source.Name)
	}
	s := r.shardOf(l.move.From)
	// Where SETSLOT is a write, a pause would hold that too.
	if !s.holds(l.source) || l.source.Info.ReplicatesOpenSlots() {
		if err := r.rememberExposed(ctx, topology.SlotsOf(lostAtSource...)); err != nil {
			return err
		}
	}
	lost := slices.Concat(lostAtSource, lostAtTarget)
	if err := r.setSlots(ctx, l.target, unheard, "node", l.source.ID); err != nil {
		return err
	}
	if err := r.setSlots(ctx, l.target, lost, "importing", l.source.ID); err != nil {
		return err
	}
	if len(lost) > 0 && l.source.Info.ReplicatesOpenSlots() {
		r.release(ctx, s)
	}
	if err := r.setSlots(ctx, l.source, lost, "migrating", l.target.ID); err != nil {
		return err
	}
	if err := r.checkSent(ctx, l, open); err != nil {
		return err
	}
	return r.settleDuplicates(ctx, l, topology.SlotsOf(open...))
}

// demoteFormerTarget makes a target that was replaced in its first slot a replica of its successor.
// Redis does that only for a master that had a slot to lose.
func (r *run) demoteFormerTarget(ctx context.Context, c *topology.Cluster, s *shard) error {
	successor := masterOfShard(c, s.ids)
	for _, m := range c.Masters() {
		if len(s.takes) == 0 || m == successor || len(m.Slots) > 0 || !slices.Contains(s.ids, m.ID) {
			continue
		}
		open := topology.SlotsOf(slices.Collect(maps.Keys(m.Importing))...).Intersect(s.takes)
		// Only the run that saw it crash has checked that the successor got every key. One that hung may have taken writes since.
		if m.Info.Keys > 0 && len(open) > 0 && (!slices.Contains(s.crashed, m.ID) || len(open.Intersect(r.Record.Unreplicated)) > 0) {
			return worker.Terminalf("%s was replaced in mid-move, and is back with keys of %s that %s may lack; they are untouched, and `ballast repair` gives the next step", m.Name, open.Brief(), successor.Name)
		}
		waiting := fmt.Errorf("%s has yet to become a replica of %s", m.Name, successor.Name)
		switch {
		case len(open) > 0 && m.Info.Keys > 0:
			return cmp.Or(DropKeys(ctx, r.nodes, m, open.List()), waiting)
		case len(open) > 0, s.failedOver && m.Info.Keys == 0:
			return cmp.Or(r.setSlots(ctx, m, open.List(), "stable"), r.nodes.Do(ctx, m, "cluster", "replicate", successor.ID), waiting)
		}
	}
	return nil
}

// sentKey is a key that the server with a run id has taken.
type sentKey struct {
	dbKey
	run string
}

// noteSent keeps only the last key of a slot: a replica that has it has all before it.
func (r *run) noteSent(target *topology.Member, sent keyList) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lastSent[sent.slot] = sentKey{dbKey{sent.db, sent.keys[len(sent.keys)-1]}, target.Info.RunID}
}

func (r *run) forgetSent(slots []int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, slot := range slots {
		delete(r.lastSent, slot)
	}
}

// checkSent looks on a target's successor for what the target took last. The source deletes a key
// once the target has answered, which can be a moment before the target's replica has it.
func (r *run) checkSent(ctx context.Context, l leg, open []int) error {
	var lists []keyList
	for _, slot := range open {
		if sent, known := r.lastSent[slot]; known && sent.run != l.target.Info.RunID {
			lists = append(lists, keyList{sent.db, slot, []string{sent.key}})
		}
	}
	values, err := readValues(ctx, r.nodes.Client(l.target), lists, false)
	if err != nil {
		return fmt.Errorf("read keys on %s: %w", l.target.Name, err)
	}
	var missing []int
	for _, v := range values {
		if v.payload == "" {
			missing = append(missing, v.slot)
		}
	}
	r.forgetSent(slotsOfLists(lists).List())
	if len(missing) == 0 {
		return nil
	}
	return r.remember(ctx, func(record *Record) { record.Unreplicated = record.Unreplicated.Union(topology.SlotsOf(missing...)) })
}
