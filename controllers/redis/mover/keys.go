package mover

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	// keysInHand bounds the key names held at once, and so the mover's memory.
	keysInHand = 32768
	// readsPerUnit is how many keys are measured for the cost of moving one.
	readsPerUnit = 3
	// minMigrateTimeout lets a healthy target fork or write its nodes.conf meanwhile.
	minMigrateTimeout = time.Second
)

// keyBatch is the keys of one MIGRATE command.
type keyBatch struct {
	keyList
	cost int
}

// drain returns once the source, still a master, has no key in the slots, and the target's
// replicas have them all.
func (c *classic) drain(ctx context.Context, slots []int) error {
	limit := max(1, min(keysInHand/len(slots), maxBurst))
	for replicated := false; ; {
		lists, err := listKeys(ctx, c.from, c.source, slots, limit)
		if err != nil {
			return err
		}
		if len(lists) == 0 && replicated {
			return c.stillMaster(ctx)
		}
		if err := c.sendAll(ctx, lists); err != nil {
			return err
		}
		if replicated = !slices.ContainsFunc(lists, func(l keyList) bool { return len(l.keys) == limit }); replicated {
			if err := c.awaitReplicas(ctx, c.leg); err != nil {
				return err
			}
		}
	}
}

// stillMaster waits out a planned failover of the source, whose replica would claim the window.
func (c *classic) stillMaster(ctx context.Context) error {
	batch := c.from.Pipeline()
	outlastPause(ctx, batch)
	role := batch.Info(ctx, "replication")
	if err := exec(ctx, batch); err != nil {
		return fmt.Errorf("INFO on %s: %w", c.source.Name, err)
	}
	if topology.ParseInfo(role.Val()).Replica {
		return fmt.Errorf("%s has become a replica", c.source.Name)
	}
	return nil
}

func (c *classic) sendAll(ctx context.Context, lists []keyList) error {
	pace := c.route.pace
	for len(lists) > 0 {
		// The keys are measured a few at a time, so that a long burst is heeded at once.
		count, keys := 0, 0
		for ; count < len(lists) && lists[count].db == lists[0].db && keys < pace.burst*readsPerUnit; count++ {
			keys += len(lists[count].keys)
		}
		sizes, err := c.measure(ctx, lists[:count])
		if err != nil {
			return err
		}
		for keyBatches := pack(lists[:count], sizes, pace.keyBatch()); len(keyBatches) > 0; {
			burst := nextBurst(keyBatches, pace.burst, c.commandsAtOnce())
			if err := c.send(ctx, burst); err != nil {
				return err
			}
			keyBatches = keyBatches[len(burst):]
		}
		lists = lists[count:]
	}
	return nil
}

// measure returns the size of each key, or takes all to be ordinary while nothing speaks against it.
func (c *classic) measure(ctx context.Context, lists []keyList) ([]int64, error) {
	var keys []string
	for _, list := range lists {
		keys = append(keys, list.keys...)
	}
	if !c.route.pace.measures(len(keys)) {
		return slices.Repeat([]int64{c.route.load.KeyBytes}, len(keys)), nil
	}
	sizes, err := sizesOf(ctx, c.from, lists[0].db, keys)
	if err != nil {
		return nil, fmt.Errorf("MEMORY USAGE on %s: %w", c.source.Name, err)
	}
	return sizes, nil
}

// pack cuts each slot's keys into batches of bounded cost. A key over the bound travels alone.
func pack(lists []keyList, sizes []int64, bound int) []keyBatch {
	var keyBatches []keyBatch
	for _, list := range lists {
		first, cost := 0, commandCost
		for i := range list.keys {
			if i > first && cost+keyCost(sizes[i]) > bound {
				keyBatches = append(keyBatches, keyBatch{keyList{list.db, list.slot, list.keys[first:i]}, cost})
				first, cost = i, commandCost
			}
			cost += keyCost(sizes[i])
		}
		keyBatches = append(keyBatches, keyBatch{keyList{list.db, list.slot, list.keys[first:]}, cost})
		sizes = sizes[len(list.keys):]
	}
	return keyBatches
}

// nextBurst returns the batches that are sent together, no two of one slot.
func nextBurst(keyBatches []keyBatch, bound, most int) []keyBatch {
	count, cost := 1, keyBatches[0].cost
	for ; count < min(len(keyBatches), most) && keyBatches[count].slot != keyBatches[count-1].slot; count++ {
		if cost += keyBatches[count].cost; cost > bound {
			break
		}
	}
	return keyBatches[:count]
}

// timeout is how long a whole burst may wait for the target. The source is deaf meanwhile, and
// must hear again before its peers give up on it, or need its vote to replace that target.
func (c *classic) timeout() time.Duration { return c.source.NodeTimeout * 2 / 3 }

func (c *classic) commandsAtOnce() int {
	if c.route.pace.timedOut {
		return 1
	}
	return max(1, int(c.timeout()/minMigrateTimeout))
}

func (c *classic) send(ctx context.Context, keyBatches []keyBatch) error {
	defer c.acquireSend(keyBatches)()
	if err := cmp.Or(c.fence(), c.targetTrouble()); err != nil {
		return err
	}
	batch := c.from.Pipeline()
	began := batch.Time(ctx)
	replies, left := make([]*redis.Cmd, len(keyBatches)), make([]*redis.StringSliceCmd, len(keyBatches))
	cost := 0
	inDatabase(ctx, batch, keyBatches[0].db, func() {
		for i, p := range keyBatches {
			replies[i] = batch.Do(ctx, c.migrate(p.keyList, c.timeout()/time.Duration(len(keyBatches)))...)
			// No client gets in between, so after a failure these are the keys that did not leave.
			left[i] = batch.ClusterGetKeysInSlot(ctx, p.slot, len(p.keys))
			cost += p.cost
		}
	})
	ended, sent := batch.Time(ctx), time.Now()
	_, _ = batch.Exec(ctx) // Each reply carries its own error.
	waited, busy := time.Since(sent), ended.Val().Sub(began.Val())
	if ended.Err() != nil { // TIME may be forbidden.
		busy = waited / 2
	}
	c.route.pace.burstTook(cost, busy, waited)
	var keys int64
	var failure error
	for i, reply := range replies {
		if err := reply.Err(); err != nil {
			failure = cmp.Or(failure, c.failed(ctx, err, keyBatches[i].keyList, left[i].Val()))
		} else {
			keys += int64(len(keyBatches[i].keys))
			c.noteSent(c.target, keyBatches[i].keyList)
		}
	}
	c.moved(Classic, nil, keys)
	return failure
}

// migrate builds the command. The source dials the target, so the address is the one it knows.
// It has no REPLACE: a key that the target holds already may be the only copy of its value.
func (c *classic) migrate(list keyList, timeout time.Duration, options ...any) []any {
	target, _ := c.source.View.Find(c.target.ID)
	args := append(make([]any, 0, len(list.keys)+11), "migrate", target.IP, c.route.port, "", list.db, timeout.Milliseconds())
	args = append(args, options...)
	switch login := c.nodes.Credentials(c.target); {
	case login.Password == "":
	case strings.HasPrefix(c.source.Info.Version, "5."):
		args = append(args, "auth", login.Password)
	default: // With a user named, a target that needs no password accepts any.
		args = append(args, "auth2", cmp.Or(login.User, "default"), login.Password)
	}
	args = append(args, "keys")
	for i := range list.keys {
		args = append(args, &list.keys[i]) // A pointer spares an allocation for each key.
	}
	return args
}

// failed deals with a MIGRATE that left some keys on the source.
func (c *classic) failed(ctx context.Context, err error, sent keyList, left []string) error {
	sent.keys = slices.DeleteFunc(left, func(key string) bool { return !slices.Contains(sent.keys, key) })
	switch text := err.Error(); {
	case redis.HasErrorPrefix(err, "IOERR"):
		// The target may still store them. It is asked nothing more until it answers a survey.
		c.route.pace.timeOut()
		c.mu.Lock()
		c.unconfirmed = append(c.unconfirmed, sent)
		c.roundTarget.trouble = fmt.Errorf("%s does not answer %s", c.target.Name, c.source.Name)
		c.mu.Unlock()
		if err := c.remember(ctx, func(record *Record) { record.Unconfirmed = record.Unconfirmed.Union(topology.SlotsOf(sent.slot)) }); err != nil {
			return err
		}
	case strings.Contains(text, "BUSYKEY"):
		return c.settle(ctx, c.leg, []keyList{sent}, false)
	case strings.Contains(text, "OOM"):
		return worker.Terminalf("%s is out of memory; raise its maxmemory", c.target.Name)
	case unreadable(err):
		return worker.Terminalf("%s (%s) cannot read a key of slot %d that %s (%s) sent; give both the same version and modules",
			c.target.Name, c.target.Info.Server(), sent.slot, c.source.Name, c.source.Info.Server())
	}
	return fmt.Errorf("MIGRATE on %s: %w", c.source.Name, err)
}
