package mover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	rollBackTimeout = 10 * time.Second
	// keysPerHold bounds the keys that go back during one pause of the source, slots permitting.
	keysPerHold = 2048
	// oneRead is about as many bytes as a server runs without turning to another client.
	oneRead = 8 << 10
)

// rollBack closes the slots that a run which has failed left open, and adds the outcome to its error.
func (r *run) rollBack(ctx context.Context, failure error) error {
	var closed, open topology.Slots
	_, err := r.nodes.Await(ctx, rollBackTimeout, func(c *topology.Cluster) error {
		if open = c.Open().Intersect(SlotsOf(r.moves)); len(open) == 0 {
			return nil
		}
		if err := r.protect(ctx, c); err != nil && !worker.IsTerminal(err) {
			return err
		}
		if err := cmp.Or(c.MastersServing(), c.Agreed()); err != nil {
			return err
		}
		legs, err := remaining(c, r.moves)
		if worker.IsTerminal(err) { // The slots are someone else's.
			open = nil
			return nil
		}
		for _, l := range legs {
			l.slots = l.slots.Intersect(open)
			if err == nil {
				err = cmp.Or((&classic{run: r, leg: l}).closeHanded(ctx), r.closeAtSource(ctx, l))
				closed = closed.Union(l.slots)
			}
		}
		return cmp.Or(err, errors.New("a marker is left"))
	})
	switch {
	case err != nil && len(open) > 0:
		return fmt.Errorf("%w; %s could not be closed (%s), so run `ballast repair` once the cluster is well", failure, open.Brief(), err.Error())
	case err == nil && len(closed) > 0:
		return fmt.Errorf("%w; the source serves %s as before, and no slot is left open", failure, closed.Brief())
	}
	return failure
}

// closeAtSource undoes the move of open slots.
//
// A source that is migrating a slot refuses its keys, and one that has stopped would treat moved
// keys as absent. So the keys pass through ballast, while the source holds its clients' writes.
func (r *run) closeAtSource(ctx context.Context, l leg) error {
	if len(l.slots) == 0 {
		return nil
	}
	if err := r.fence(); err != nil {
		return err
	}
	// A target that failed just as it took the slots would otherwise win them when it is back.
	if err := r.nodes.Do(ctx, l.source, "cluster", "bumpepoch"); err != nil {
		return err
	}
	counts, err := CountKeys(ctx, r.nodes, l.target, l.slots)
	if err != nil {
		return err
	}
	for slots := l.slots.List(); len(slots) > 0; {
		size, keys := 1, counts[0]
		// Valkey's SETSLOT is a write that waits for the replicas, so it can close only one slot ahead of a pause.
		for ; size < len(slots) && keys+counts[size] <= keysPerHold && !l.source.Info.ReplicatesOpenSlots(); size++ {
			keys += counts[size]
		}
		if err := r.bringBack(ctx, l, slots[:size]); err != nil {
			// Clients must find the keys that are still on the target.
			_ = r.setSlots(ctx, l.source, slots[:size], "migrating", l.target.ID)
			return fmt.Errorf("bring the keys of %s back to %s: %w", topology.SlotsOf(slots[:size]...).Brief(), l.source.Name, err)
		}
		r.forgetSent(slots[:size])
		slots, counts = slots[size:], counts[size:]
	}
	return r.setSlots(ctx, l.target, l.slots.List(), "stable")
}

func (r *run) bringBack(ctx context.Context, l leg, slots []int) error {
	until := time.Now().Add(r.holdTimeout())
	held, err := r.closeAndHold(ctx, l.source, slots)
	if held {
		defer r.unpause(ctx, l.source)
	}
	if err != nil {
		return err
	}
	// Clients that were redirected just before get time to arrive.
	if err := worker.Sleep(ctx, 10*time.Millisecond); err != nil {
		return err
	}
	for {
		lists, err := listKeys(ctx, r.nodes.Client(l.target), l.target, slots, 2*keysPerHold)
		if err != nil || len(lists) == 0 {
			return err
		}
		renewed := time.Now().Add(r.holdTimeout())
		stillHeld, err := r.copyBack(ctx, l, lists, held)
		if err != nil {
			return err
		}
		if !held || time.Now().After(until) {
			if err := r.rememberExposed(ctx, slotsOfLists(lists)); err != nil {
				return err
			}
		}
		held, until = stillHeld, renewed
	}
}

// closeAndHold ends the redirections of some slots, with no write let in before the pause begins.
func (r *run) closeAndHold(ctx context.Context, source *topology.Member, slots []int) (held bool, err error) {
	if err := r.fence(); err != nil {
		return false, err
	}
	defer r.dropHungReplicas(ctx, source)()
	batch := r.nodes.Client(source).Pipeline()
	pause := redis.NewCmd(ctx, "client", "pause", r.holdTimeout().Milliseconds(), "write")
	if !source.Info.ReplicatesOpenSlots() {
		_ = batch.Process(ctx, pause) // It only queues.
	}
	var closings []*redis.Cmd
	for _, slot := range slots {
		closings = append(closings, batch.Do(ctx, "cluster", "setslot", slot, "stable"))
	}
	if source.Info.ReplicatesOpenSlots() {
		_ = batch.Process(ctx, pause)
	}
	_, _ = batch.Exec(ctx) // Each reply carries its own error.
	for _, closing := range closings {
		err = cmp.Or(err, closing.Err())
	}
	return pause.Err() == nil, err
}

// copyBack stores the target's keys on the source, ahead of the writes that the source holds, and
// then deletes them from the target. Where more keys may follow, the source goes on holding.
func (r *run) copyBack(ctx context.Context, l leg, lists []keyList, held bool) (stillHeld bool, err error) {
	from, to := r.nodes.Client(l.target), r.nodes.Client(l.source)
	start := time.Now()
	values, err := readValues(ctx, from, lists, false)
	if err != nil {
		return false, err
	}
	bytes := 0
	for _, v := range values {
		bytes += len(v.key) + len(v.payload) + 50
	}
	batch := to.Pipeline()
	if held && bytes > oneRead {
		// While this waits for replicas that do not exist, the rest of the batch arrives, and so runs in one go.
		batch.Do(ctx, "wait", topology.SlotCount, 20+2*time.Since(start).Milliseconds())
	}
	if held {
		batch.Do(ctx, "client", "unpause")
	}
	restores := make([]*redis.StatusCmd, len(values))
	for i, v := range values {
		if v.payload != "" {
			inDatabase(ctx, batch, v.db, func() { restores[i] = batch.Restore(ctx, v.key, v.ttl, v.payload) })
		}
	}
	if stillHeld = held && len(values) >= 2*keysPerHold; stillHeld {
		batch.Do(ctx, "client", "pause", r.holdTimeout().Milliseconds(), "write")
	}
	if _, err := batch.Exec(ctx); err != nil && !pool.IsReply(err) {
		return false, err
	}
	setAside := func(second []value) error {
		if stillHeld && len(second) > 0 { // The pause would hold this too.
			r.unpause(ctx, l.source)
			stillHeld = false
		}
		return r.setAside(ctx, l.source, second)
	}
	var second []value
	for i, restore := range restores {
		if restore != nil && redis.HasErrorPrefix(restore.Err(), "BUSYKEY") {
			second = append(second, values[i])
		} else if restore != nil && restore.Err() != nil {
			return false, restore.Err()
		}
	}
	if err := setAside(second); err != nil {
		return false, err
	}
	last, err := readValues(ctx, from, lists, true)
	second = nil
	for i, v := range last { // A client that was redirected long ago may have changed one.
		if v.payload != "" && v.payload != values[i].payload {
			second = append(second, v)
		}
	}
	err = cmp.Or(err, setAside(second))
	return stillHeld, err
}
