package mover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	// conflictPrefix begins the name under which a key's second value is kept.
	conflictPrefix = "ballast:conflict:"
	// keysPerSettlement bounds the values held at once, and the time for which the source takes no write.
	keysPerSettlement = 256
)

func (r *run) markUncertain(slots topology.Slots) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.uncertain = r.uncertain.Union(slots)
}

// settleDuplicates leaves each key of some open slots on one master. While both hold it, a
// client's delete removes the source's copy, and the target's then takes its place.
func (r *run) settleDuplicates(ctx context.Context, l leg, open topology.Slots) error {
	inMove := func(list keyList) bool { return l.move.Slots.Contains(list.slot) }
	if slices.ContainsFunc(r.unconfirmed, inMove) {
		stale := slices.DeleteFunc(slices.Clone(r.unconfirmed), func(list keyList) bool { return !inMove(list) || !open.Contains(list.slot) })
		if err := r.settle(ctx, l, stale, true); err != nil {
			return err
		}
		r.unconfirmed = slices.DeleteFunc(r.unconfirmed, inMove)
		if err := r.remember(ctx, func(record *Record) { record.Unconfirmed = record.Unconfirmed.Without(l.move.Slots) }); err != nil {
			return err
		}
	}
	both, err := r.onBothEnds(ctx, l, open.Intersect(r.uncertain))
	if err == nil {
		err = r.settle(ctx, l, both, false)
	}
	if err == nil {
		r.uncertain = r.uncertain.Without(l.move.Slots)
	}
	return err
}

// onBothEnds finds the keys that both masters hold. In a slot with too many keys to list, MIGRATE meets the rest.
func (r *run) onBothEnds(ctx context.Context, l leg, open topology.Slots) ([]keyList, error) {
	slots := open.List()
	for _, m := range []*topology.Member{l.target, l.source} {
		if len(slots) == 0 {
			return nil, nil
		}
		lists, err := listKeys(ctx, r.nodes.Client(m), m, slots, 1)
		if err != nil {
			return nil, err
		}
		slots = slotsOfLists(lists).List()
	}
	var both []keyList
	for some := range slices.Chunk(slots, 16) {
		theirs, err := listKeys(ctx, r.nodes.Client(l.target), l.target, some, 2*keysInHand/len(some))
		if err != nil {
			return nil, err
		}
		ours, err := listKeys(ctx, r.nodes.Client(l.source), l.source, some, 2*keysInHand/len(some))
		if err != nil {
			return nil, err
		}
		held := map[dbKey]bool{}
		for _, list := range theirs {
			for _, key := range list.keys {
				held[dbKey{list.db, key}] = true
			}
		}
		for _, list := range ours {
			list.keys = slices.DeleteFunc(list.keys, func(key string) bool { return !held[dbKey{list.db, key}] })
			both = append(both, list)
		}
	}
	return both, nil
}

type dbKey struct {
	db  int
	key string
}

func slotsOfLists(lists []keyList) topology.Slots {
	slots := lo.Map(lists, func(list keyList, _ int) int { return list.slot })
	return topology.SlotsOf(slots...)
}

// batches regroups lists so that each group has at most so many keys.
func batches(lists []keyList, most int) (groups [][]keyList) {
	room := 0
	for _, list := range lists {
		for keys := range slices.Chunk(list.keys, most) {
			if len(keys) > room {
				groups, room = append(groups, nil), most
			}
			last := len(groups) - 1
			groups[last], room = append(groups[last], keyList{list.db, list.slot, keys}), room-len(keys)
		}
	}
	return groups
}

// value is one key as a master holds it. Its payload is empty if the key is not there.
type value struct {
	dbKey
	slot    int
	payload string
	ttl     time.Duration // 0 for none
}

// readValues reads keys of open slots from either end. With remove set it also deletes them.
func readValues(ctx context.Context, client *redis.Client, lists []keyList, remove bool) ([]value, error) {
	batch := client.Pipeline()
	var values []value
	var dumps []*redis.StringCmd
	var ttls []*redis.DurationCmd
	eachKey(ctx, batch, lists, func(list keyList, key string) {
		values = append(values, value{dbKey: dbKey{list.db, key}, slot: list.slot})
		batch.Do(ctx, "asking")
		ttls = append(ttls, batch.PTTL(ctx, key))
		batch.Do(ctx, "asking")
		dumps = append(dumps, batch.Dump(ctx, key))
		if remove {
			batch.Do(ctx, "asking")
			batch.Del(ctx, key)
		}
	})
	replies, _ := batch.Exec(ctx)
	for _, reply := range replies {
		// A source answers ASK for a key that it lacks.
		if err := reply.Err(); err != nil && !errors.Is(err, redis.Nil) && !strings.HasPrefix(err.Error(), "ASK ") {
			return nil, err
		}
	}
	for i := range values {
		values[i].payload = dumps[i].Val()
		if ttls[i].Val() >= 0 {
			values[i].ttl = max(ttls[i].Val(), time.Millisecond)
		}
	}
	return values, nil
}

// settle removes the target's copy of keys, and keeps its value under another name unless that
// is known to be worthless. stale means that the source had the keys after the copies were made.
func (r *run) settle(ctx context.Context, l leg, lists []keyList, stale bool) error {
	from, to := r.nodes.Client(l.source), r.nodes.Client(l.target)
	for _, group := range batches(lists, keysPerSettlement) {
		if err := r.fence(); err != nil {
			return err
		}
		theirs, err := readValues(ctx, to, group, false)
		if err != nil {
			return fmt.Errorf("read keys on %s: %w", l.target.Name, err)
		}
		if !slices.ContainsFunc(theirs, func(v value) bool { return v.payload != "" }) {
			continue
		}
		err = r.whileHeld(ctx, l, func() error {
			ours, err := readValues(ctx, from, group, false)
			if err != nil {
				return fmt.Errorf("read keys on %s: %w", l.source.Name, err)
			}
			var unwanted []keyList
			var kept []value
			for i, v := range theirs {
				if v.payload == "" || ours[i].payload == "" && !stale {
					continue
				}
				// A stale key that the source lacks has been deleted, but a client may have made it anew.
				if ours[i].payload == "" || !stale && ours[i].payload != v.payload {
					kept = append(kept, v)
				}
				unwanted = append(unwanted, keyList{v.db, v.slot, []string{v.key}})
			}
			if err := r.setAside(ctx, l.target, kept); err != nil {
				return err
			}
			return deleteImported(ctx, to, unwanted)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// whileHeld keeps clients from changing the source's keys during work, where the server allows that.
func (r *run) whileHeld(ctx context.Context, l leg, work func() error) error {
	if !r.shardOf(l.move.From).holds(l.source) && r.nodes.Do(ctx, l.source, "client", "pause", r.holdTimeout().Milliseconds(), "write") == nil {
		defer r.unpause(ctx, l.source)
	}
	return work()
}

// setAside stores values on a master under names of their own, in the same slot.
func (r *run) setAside(ctx context.Context, m *topology.Member, values []value) error {
	if len(values) == 0 {
		return nil
	}
	batch := r.nodes.Client(m).Pipeline()
	var conflicts []Conflict
	tags := map[int]string{}
	for _, v := range values {
		if tags[v.slot] == "" {
			tags[v.slot] = topology.TagOf(v.slot)
		}
		name := conflictPrefix + tags[v.slot] + ":" + strconv.FormatInt(time.Now().UnixMilli(), 10) + ":" + v.key
		inDatabase(ctx, batch, v.db, func() {
			batch.Do(ctx, "asking")
			batch.Restore(ctx, name, v.ttl, v.payload)
		})
		conflicts = append(conflicts, Conflict{Key: fmt.Sprintf("%.200q", v.key), Copy: fmt.Sprintf("%.240q", name), DB: v.db})
	}
	if _, err := batch.Exec(ctx); redis.IsOOMError(err) {
		return worker.Terminalf("%s is out of memory; raise its maxmemory", m.Name)
	} else if err != nil {
		return fmt.Errorf("keep the second value of a key on %s: %w", m.Name, err)
	}
	return r.remember(ctx, func(record *Record) {
		record.ConflictCount += len(conflicts)
		record.Conflicts = append(record.Conflicts, conflicts[:min(len(conflicts), namedConflicts-len(record.Conflicts))]...)
	})
}
