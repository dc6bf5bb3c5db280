package mover

import (
	"context"
	"fmt"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
)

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
