package mover

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/worker"
)

const readBatch = 2048

// inDatabase queues commands for one database, and leaves the connection in database 0.
// Valkey has several in cluster mode, and its slot commands see only the selected one.
func inDatabase(ctx context.Context, batch redis.Pipeliner, db int, queue func()) {
	if db != 0 {
		batch.Do(ctx, "select", db)
		defer batch.Do(ctx, "select", 0)
	}
	queue()
}

// databasesOf always has database 0, which may have gained keys since the server was asked.
func databasesOf(info topology.Info) []int {
	return slices.Compact(append([]int{0}, info.Databases...))
}

// CountKeys returns the number of keys that a node holds in each of the slots, in their order.
func CountKeys(ctx context.Context, nodes *pool.Pool, m *topology.Member, slots topology.Slots) ([]int64, error) {
	var counts []int64
	for chunk := range slices.Chunk(slots.List(), readBatch) {
		batch := nodes.Client(m).Pipeline()
		read := QueueCounts(ctx, batch, m, chunk)
		if _, err := batch.Exec(ctx); err != nil {
			return nil, fmt.Errorf("count the keys on %s: %w", m.Name, err)
		}
		counts = append(counts, read()...)
	}
	return counts, nil
}

// QueueCounts is CountKeys as part of a batch. read gives the counts once the batch has run.
func QueueCounts(ctx context.Context, batch redis.Pipeliner, m *topology.Member, slots []int) (read func() []int64) {
	var replies []*redis.IntCmd
	for _, db := range databasesOf(m.Info) {
		inDatabase(ctx, batch, db, func() {
			for _, slot := range slots {
				replies = append(replies, batch.ClusterCountKeysInSlot(ctx, slot))
			}
		})
	}
	return func() []int64 {
		counts := make([]int64, len(slots))
		for i, reply := range replies {
			counts[i%len(slots)] += reply.Val()
		}
		return counts
	}
}

// keyList is some keys of one slot in one database.
type keyList struct {
	db, slot int
	keys     []string
}

// listKeys returns up to limit keys of each slot in each database. It fails on a node that has
// been failed over, whose empty list would mean nothing.
func listKeys(ctx context.Context, client *redis.Client, m *topology.Member, slots []int, limit int) ([]keyList, error) {
	var lists []keyList
	var listed []int
	for pending := databasesOf(m.Info); len(pending) > 0; {
		batch := client.Pipeline()
		var replies []*redis.StringSliceCmd
		for _, db := range pending {
			inDatabase(ctx, batch, db, func() {
				for _, slot := range slots {
					replies = append(replies, batch.ClusterGetKeysInSlot(ctx, slot, limit))
				}
			})
		}
		role, keyspace := batch.Info(ctx, "replication"), batch.Info(ctx, "keyspace")
		if _, err := batch.Exec(ctx); err != nil {
			return nil, fmt.Errorf("list keys on %s: %w", m.Name, err)
		}
		info := topology.ParseInfo(role.Val() + keyspace.Val())
		if info.Replica {
			return nil, fmt.Errorf("%s has become a replica", m.Name)
		}
		for i, reply := range replies {
			if keys := reply.Val(); len(keys) > 0 {
				lists = append(lists, keyList{pending[i/len(slots)], slots[i%len(slots)], keys})
			}
		}
		listed = append(listed, pending...)
		pending = slices.DeleteFunc(info.Databases, func(db int) bool { return slices.Contains(listed, db) })
	}
	return lists, nil
}

// HoldsStrays reports whether a master holds keys of some slots that it does not serve. On
// Redis 8 it reports those of any slot.
func HoldsStrays(ctx context.Context, nodes *pool.Pool, m *topology.Member, slots topology.Slots) (bool, error) {
	if m.Atomic != topology.RedisAtomic {
		counts, err := CountKeys(ctx, nodes, m, slots)
		return slices.ContainsFunc(counts, func(n int64) bool { return n > 0 }), err
	}
	// Redis 8 counts them in no slot, only in its total. Keys that it has just
	// given away look the same until it has trimmed them, so they get a moment.
	visible := m.Slots.Union(topology.SlotsOf(slices.Collect(maps.Keys(m.Importing))...)).List()
	for range 20 {
		batch := nodes.Client(m).TxPipeline()
		total, read := batch.Info(ctx, "keyspace"), QueueCounts(ctx, batch, m, visible)
		if _, err := batch.Exec(ctx); err != nil {
			return false, fmt.Errorf("count the keys on %s: %w", m.Name, err)
		}
		hidden := topology.ParseInfo(total.Val()).Keys
		for _, count := range read() {
			hidden -= count
		}
		if hidden == 0 {
			return false, nil
		}
		if err := worker.Sleep(ctx, 50*time.Millisecond); err != nil {
			return false, err
		}
	}
	return true, nil
}

// DropKeys deletes every key that a master holds of slots that it is importing.
func DropKeys(ctx context.Context, nodes *pool.Pool, m *topology.Member, slots []int) error {
	for {
		lists, err := listKeys(ctx, nodes.Client(m), m, slots, max(1, keysInHand/len(slots)))
		if err != nil || len(lists) == 0 {
			return err
		}
		if err := deleteImported(ctx, nodes.Client(m), lists); err != nil {
			return fmt.Errorf("delete keys on %s: %w", m.Name, err)
		}
	}
}

// deleteImported names one key in each command, as an open slot refuses a command on several if one is gone.
func deleteImported(ctx context.Context, client *redis.Client, lists []keyList) error {
	batch := client.Pipeline()
	eachKey(ctx, batch, lists, func(_ keyList, key string) {
		batch.Do(ctx, "asking")
		batch.Del(ctx, key)
	})
	_, err := batch.Exec(ctx)
	return err
}

// eachKey lets queue add the commands for each key, in that key's database.
func eachKey(ctx context.Context, batch redis.Pipeliner, lists []keyList, queue func(list keyList, key string)) {
	for _, list := range lists {
		inDatabase(ctx, batch, list.db, func() {
			for _, key := range list.keys {
				queue(list, key)
			}
		})
	}
}
