package mover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/controllers/internal/redis/pool"
	"github.com/ballast-ops/ballast/controllers/internal/redis/topology"
)

const (
	// keysInHand bounds the key names held at once, and so the mover's memory.
	keysInHand = 16384
	// readsPerUnit is how many keys are listed or measured for the cost of moving one.
	readsPerUnit = 3
)

// parcel is the keys of one MIGRATE command, which must share a slot.
type parcel struct {
	keys []string
	cost int
}

// drain moves keys until the source, as a master, reports none in any of the slots.
func (c *classic) drain(ctx context.Context, slots []int) error {
	for {
		lists, err := c.list(ctx, slots)
		if err != nil || len(lists) == 0 {
			return err
		}
		sizes, err := c.measure(ctx, slices.Concat(lists...))
		if err != nil {
			return err
		}
		for parcels := pack(lists, sizes, c.pace.burst); len(parcels) > 0; {
			count, cost := 1, parcels[0].cost
			for ; count < len(parcels) && cost+parcels[count].cost <= c.pace.burst; count++ {
				cost += parcels[count].cost
			}
			if err := c.send(ctx, parcels[:count], cost); err != nil {
				return err
			}
			parcels = parcels[count:]
		}
	}
}

// list returns some keys of each slot that has any.
func (c *classic) list(ctx context.Context, slots []int) ([][]string, error) {
	batch := c.from.Pipeline()
	replies := make([]*redis.StringSliceCmd, len(slots))
	for i, slot := range slots {
		replies[i] = batch.ClusterGetKeysInSlot(ctx, slot, max(1, min(keysInHand/len(slots), maxBurst)))
	}
	// An empty list means nothing from a node that has been failed over.
	outlastPause(ctx, batch)
	role := batch.Info(ctx, "replication")
	if err := exec(ctx, batch); err != nil {
		return nil, fmt.Errorf("list keys on %s: %w", c.source.Name, err)
	}
	if topology.ParseInfo(role.Val()).Replica {
		return nil, fmt.Errorf("%s has become a replica", c.source.Name)
	}
	var lists [][]string
	for _, reply := range replies {
		if keys := reply.Val(); len(keys) > 0 {
			lists = append(lists, keys)
		}
	}
	return lists, nil
}

func (c *classic) measure(ctx context.Context, keys []string) ([]int64, error) {
	var sizes []int64
	for chunk := range slices.Chunk(keys, c.pace.burst*readsPerUnit) {
		done := c.takeTurn()
		measured, err := sizesOf(ctx, c.from, chunk)
		done()
		if err != nil {
			return nil, fmt.Errorf("MEMORY USAGE on %s: %w", c.source.Name, err)
		}
		sizes = append(sizes, measured...)
	}
	return sizes, nil
}

// sizesOf returns the bytes that each key takes: 0 if it is gone, or if asking is forbidden.
func sizesOf(ctx context.Context, client *redis.Client, keys []string) ([]int64, error) {
	batch := client.Pipeline()
	replies := make([]*redis.IntCmd, len(keys))
	for i, key := range keys {
		replies[i] = batch.MemoryUsage(ctx, key)
	}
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

// pack cuts each slot's keys into parcels of bounded cost. A key over the bound travels alone.
func pack(lists [][]string, sizes []int64, bound int) []parcel {
	var parcels []parcel
	for _, keys := range lists {
		first, cost := 0, commandCost
		for i := range keys {
			if i > first && cost+keyCost(sizes[i]) > bound {
				parcels = append(parcels, parcel{keys[first:i], cost})
				first, cost = i, commandCost
			}
			cost += keyCost(sizes[i])
		}
		parcels = append(parcels, parcel{keys[first:], cost})
		sizes = sizes[len(keys):]
	}
	return parcels
}

func (c *classic) send(ctx context.Context, parcels []parcel, cost int) error {
	defer c.takeTurn()()
	if err := c.fence(); err != nil {
		return err
	}
	batch := c.from.Pipeline()
	began := batch.Time(ctx)
	var replies []*redis.Cmd
	for _, p := range parcels {
		replies = append(replies, batch.Do(ctx, c.migrate(p.keys)...))
	}
	ended, sent := batch.Time(ctx), time.Now()
	_, _ = batch.Exec(ctx) // Each reply carries its own error.
	waited, busy := time.Since(sent), ended.Val().Sub(began.Val())
	if ended.Err() != nil { // TIME may be forbidden.
		busy = waited / 2
	}
	c.pace.burstTook(cost, busy, waited)
	var keys int64
	var failure error
	for i, reply := range replies {
		err := reply.Err()
		if redis.HasErrorPrefix(err, "IOERR") {
			err = c.resend(ctx, parcels[i].keys)
		}
		switch {
		case err == nil:
			keys += int64(len(parcels[i].keys))
		case failure == nil:
			failure = c.explain(err, parcels[i].keys[0])
		}
	}
	c.moved(Classic, nil, keys)
	return failure
}

// migrate builds the command. The source dials the target, so the address is the one it knows.
func (c *classic) migrate(keys []string) []any {
	target, _ := c.source.View.Find(c.target.ID)
	// The source is deaf while it waits. It must give up before its peers give up on it.
	timeout := max(c.source.NodeTimeout*2/3, time.Second)
	args := append(make([]any, 0, len(keys)+11), "migrate", target.IP, target.Port, "", 0, timeout.Milliseconds())
	if !c.keepTarget {
		args = append(args, "replace") // While the source has a key, its copy is the one clients use.
	}
	switch login := c.nodes.Credentials(c.target); {
	case login.Password == "":
	case strings.HasPrefix(c.source.Info.Version, "5."):
		args = append(args, "auth", login.Password)
	default: // With a user named, a target that needs no password accepts any.
		args = append(args, "auth2", cmp.Or(login.User, "default"), login.Password)
	}
	args = append(args, "keys")
	for _, key := range keys {
		args = append(args, key)
	}
	return args
}

// resend follows a MIGRATE that timed out, after which a key can be on both nodes.
// If a client deleted it meanwhile, the target's copy would come back to life. That
// looks the same as a key that did move, so such keys are reported and kept.
func (c *classic) resend(ctx context.Context, keys []string) error {
	var unconfirmed []string
	defer func() {
		if len(unconfirmed) > 0 {
			c.note("a MIGRATE from %s timed out, and %d keys left it unconfirmed, among them %.200q: one that a client deleted at that moment may live on in %s",
				c.source.Name, len(unconfirmed), unconfirmed[:min(len(unconfirmed), 5)], c.target.Name)
		}
	}()
	for _, key := range keys {
		if err := c.fence(); err != nil {
			return err
		}
		reply, err := c.from.Do(ctx, c.migrate([]string{key})...).Text()
		if err != nil {
			return err
		}
		if reply == "NOKEY" {
			unconfirmed = append(unconfirmed, key)
		}
	}
	return nil
}

func (c *classic) explain(err error, key string) error {
	var fenced fenceError
	switch text := err.Error(); {
	case errors.As(err, &fenced):
		return err
	case strings.Contains(text, "BUSYKEY"):
		return refuse("%s and %s both hold keys of the slot of %.100q, and either copy may be the newer; compare them and delete one", c.source.Name, c.target.Name, key)
	case strings.Contains(text, "OOM"):
		return refuse("%s is out of memory; raise its maxmemory, then run `ballast repair` to finish the open slots", c.target.Name)
	}
	return fmt.Errorf("MIGRATE on %s: %w", c.source.Name, err)
}
