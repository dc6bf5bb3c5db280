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
)

// tryOneKey shows that a key would arrive, without storing it and before clients are redirected.
func (c *classic) tryOneKey(ctx context.Context, window []int) error {
	list, err := c.smallKey(ctx, window)
	if err != nil || list == nil {
		return err
	}
	batch := c.from.Pipeline()
	var sent *redis.Cmd
	var dump *redis.StringCmd
	inDatabase(ctx, batch, list.db, func() {
		sent, dump = batch.Do(ctx, c.migrate(*list, min(c.timeout(), minMigrateTimeout), "copy")...), batch.Dump(ctx, list.keys[0])
	})
	_, _ = batch.Exec(ctx) // Each reply carries its own error.
	switch err := sent.Err(); {
	case err == nil || dump.Val() == "": // The key has just gone.
		return nil
	case !strings.Contains(err.Error(), "MOVED"): // That is the answer of a target that is not importing yet.
		return fmt.Errorf("%s cannot send keys to port %d of %s: %w; check their tls-cluster, ports and network policy", c.source.Name, c.route.port, c.target.Name, err)
	}
	if c.source.Info.Server() != c.target.Info.Server() {
		if err := c.tryPayload(ctx, list.slot, dump.Val()); err != nil {
			return err
		}
	}
	c.route.reaches = true
	return nil
}

// tryPayload has the target decode a value whose time to live is over, which it then does not store.
func (c *classic) tryPayload(ctx context.Context, slot int, payload string) error {
	if err := c.setSlots(ctx, c.target, []int{slot}, "importing", c.source.ID); err != nil {
		return err
	}
	batch := c.to.Pipeline()
	batch.Do(ctx, "asking")
	batch.Do(ctx, "restore", "ballast:trial:"+topology.TagOf(slot), time.Second.Milliseconds(), payload, "absttl")
	_, err := batch.Exec(ctx)
	if unreadable(err) {
		err = cannotRead(c.source, c.target)
	}
	return cmp.Or(err, c.setSlots(ctx, c.target, []int{slot}, "stable"))
}

func unreadable(err error) bool {
	return err != nil && (strings.Contains(err.Error(), "DUMP payload version") || strings.Contains(err.Error(), "Bad data format"))
}

// smallKey returns the smallest of a few keys in some slots, or nil if they have none.
func (c *classic) smallKey(ctx context.Context, slots []int) (*keyList, error) {
	lists, err := listKeys(ctx, c.from, c.source, slots, 4)
	if err != nil || len(lists) == 0 {
		return nil, err
	}
	list := lists[0]
	sizes, err := sizesOf(ctx, c.from, list.db, list.keys)
	if err != nil || slices.Min(sizes) >= bigKeyBytes {
		return nil, err
	}
	list.keys = list.keys[slices.Index(sizes, slices.Min(sizes)):][:1]
	return &list, nil
}
