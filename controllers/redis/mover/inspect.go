package mover

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
)

const (
	// bigKeyBytes is the size from which moving one key stalls clients noticeably.
	bigKeyBytes = 8 << 20

	sampledSlots, sampledKeysPerSlot = 64, 4
	searchBudget                     = 3 * time.Second
)

// BigKey is a key of at least bigKeyBytes.
type BigKey struct {
	Name  string
	Bytes int64
}

// Load is what some slots hold.
type Load struct {
	Keys  int64
	Bytes int64    // an estimate
	Big   []BigKey // the biggest few
	// KeyBytes is the size of an ordinary key.
	KeyBytes int64
	// Uneven is set when the master uses more memory than ordinary keys explain.
	Uneven bool
	// Unsearched is set when big keys are likely and the search for them ran out of time.
	Unsearched bool
}

// EstimateLoad estimates what moving slots off a master would carry. It measures a
// sample of the keys, and searches the rest only when the master uses more memory
// than keys of that size explain.
func EstimateLoad(ctx context.Context, nodes *pool.Pool, source *topology.Member, slots topology.Slots) (Load, error) {
	var load Load
	counts, err := CountKeys(ctx, nodes, source, slots)
	if err != nil {
		return load, err
	}
	var filled []int
	for i, slot := range slots.List() {
		load.Keys += counts[i]
		if counts[i] > 0 {
			filled = append(filled, slot)
		}
	}
	var sample []int
	for i := 0; i < len(filled); i += 1 + len(filled)/sampledSlots {
		sample = append(sample, filled[i])
	}
	var sampled tally
	if err := sampled.add(ctx, nodes.Client(source), sample, sampledKeysPerSlot); err != nil {
		return load, fmt.Errorf("measure keys on %s: %w", source.Name, err)
	}
	found := sampled
	load.Uneven = len(sampled.big) > 0 || source.Info.DatasetMemory-sampled.average()*source.Info.Keys >= bigKeyBytes
	if len(filled) > 0 && load.Uneven {
		found = tally{}
		deadline := time.Now().Add(searchBudget)
		for chunk := range slices.Chunk(filled, int(max(1, readBatch*int64(len(filled))/load.Keys))) {
			if time.Now().After(deadline) {
				break
			}
			if err := found.add(ctx, nodes.Client(source), chunk, readBatch*2); err != nil {
				return load, fmt.Errorf("measure keys on %s: %w", source.Name, err)
			}
		}
		load.Unsearched = found.keys < load.Keys*9/10
	}
	load.Big, load.KeyBytes = found.big, found.average()
	if load.KeyBytes == 0 { // MEMORY USAGE is denied, or database 0 is empty.
		load.KeyBytes = source.Info.UsedMemory / max(source.Info.Keys, 1)
	}
	load.Bytes = found.bigBytes + load.KeyBytes*load.Keys
	if load.Unsearched { // The slots get their share of what was not found.
		load.Bytes = max(load.Bytes, source.Info.DatasetMemory*load.Keys/max(source.Info.Keys, 1))
	}
	return load, nil
}

type tally struct {
	keys, bytes int64 // of the keys that are not big
	bigBytes    int64
	big         []BigKey
}

func (t *tally) average() int64 { return t.bytes / max(t.keys, 1) }

func (t *tally) add(ctx context.Context, client *redis.Client, slots []int, perSlot int) error {
	batch := client.Pipeline()
	replies := make([]*redis.StringSliceCmd, len(slots))
	for i, slot := range slots {
		replies[i] = batch.ClusterGetKeysInSlot(ctx, slot, perSlot)
	}
	if _, err := batch.Exec(ctx); err != nil {
		return err
	}
	var keys []string
	for _, reply := range replies {
		keys = append(keys, reply.Val()...)
	}
	sizes, err := sizesOf(ctx, client, 0, keys)
	for i, size := range sizes {
		if size < bigKeyBytes {
			t.keys, t.bytes = t.keys+1, t.bytes+size
		} else {
			t.big, t.bigBytes = append(t.big, BigKey{keys[i], size}), t.bigBytes+size
		}
	}
	slices.SortFunc(t.big, func(a, b BigKey) int { return cmp.Compare(b.Bytes, a.Bytes) })
	t.big = t.big[:min(len(t.big), 3)]
	return err
}

// sizesOf returns the bytes that each key takes: 0 if it is gone, or if asking is forbidden.
func sizesOf(ctx context.Context, client *redis.Client, db int, keys []string) ([]int64, error) {
	batch := client.Pipeline()
	replies := make([]*redis.IntCmd, len(keys))
	inDatabase(ctx, batch, db, func() {
		for i, key := range keys {
			replies[i] = batch.MemoryUsage(ctx, key)
		}
	})
	_, _ = batch.Exec(ctx) // Each reply carries its own error.
	sizes := make([]int64, len(keys))
	for i, reply := range replies {
		if err := reply.Err(); err != nil && !pool.IsReply(err) {
			return nil, err
		}
		sizes[i] = reply.Val()
	}
	return sizes, nil
}
