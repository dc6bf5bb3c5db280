package mover

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/worker"
)

// route is what has been learnt about moving keys from one server to another.
type route struct {
	// port is where the source dials the target.
	port int
	load Load
	pace *pace
	// ready is set once the target has what the source's keys need, and reaches once a trial key has arrived.
	ready, reaches bool
}

func routeKey(l leg) string { return l.source.Info.RunID + l.target.Info.RunID }

func (r *run) routeOf(l leg) *route {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.prepared[routeKey(l)]
}

// findRoute asks once for each pair of servers.
func (r *run) findRoute(ctx context.Context, l leg) error {
	if r.routeOf(l) != nil {
		return nil
	}
	port, err := migratePort(ctx, r.nodes, l.source, l.target)
	if err != nil {
		return err
	}
	load, err := EstimateLoad(ctx, r.nodes, l.source, l.slots)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.prepared[routeKey(l)] = &route{port: port, load: load, pace: newPace(r.roundTrip, load)}
	return nil
}

// prepare makes sure, before a slot opens, that the keys of a round's legs can arrive and be used.
func (r *run) prepare(ctx context.Context, cluster *topology.Cluster, legs []leg) error {
	target, slots := legs[0].target, slotsOfLegs(legs)
	if r.justChecked = len(slots.Without(r.Record.Checked)) > 0; r.justChecked {
		if err := checkStrays(ctx, r.nodes, target, slots.Without(r.Record.Checked)); err != nil {
			return err
		}
	}
	unready := slices.DeleteFunc(slices.Clone(legs), func(l leg) bool { return r.routeOf(l) != nil && r.routeOf(l).ready })
	var finding errgroup.Group
	for _, l := range unready {
		finding.Go(func() error { return cmp.Or(r.findRoute(ctx, l), checkCompatible(ctx, r.nodes, l.source, l.target)) })
	}
	if err := finding.Wait(); err != nil {
		return err
	}
	bytes := lo.SumBy(unready, func(l leg) int64 { return r.routeOf(l).load.Bytes })
	if err := r.checkFit(cluster, target, bytes); err != nil {
		return err
	}
	if r.justChecked || !r.Record.Unsaved {
		if err := r.remember(ctx, func(record *Record) { record.Checked, record.Unsaved = record.Checked.Union(slots), true }); err != nil {
			return err
		}
	}
	for _, l := range unready {
		if err := r.copyFunctions(ctx, l); err != nil {
			return err
		}
		r.routeOf(l).ready = true
	}
	return nil
}

// checkStrays returns a terminal error if a master holds keys of slots that it is to take. The move
// would bring them to life, and they may have been deleted long ago.
func checkStrays(ctx context.Context, nodes *pool.Pool, m *topology.Member, slots topology.Slots) error {
	strays, err := HoldsStrays(ctx, nodes, m, slots)
	if strays {
		return worker.Terminalf("%s holds keys of slots that it does not serve, which a move would revive or destroy; `ballast repair` says what to do with them", m.Name)
	}
	return err
}

// checkCompatible returns a terminal error if the target could not store the source's keys. It changes nothing.
func checkCompatible(ctx context.Context, nodes *pool.Pool, source, target *topology.Member) error {
	if source.Info.Server() != target.Info.Server() && dumpVersion(ctx, nodes, source) > cmp.Or(dumpVersion(ctx, nodes, target), 1<<16) {
		return cannotRead(source, target)
	}
	if last := slices.Max(databasesOf(source.Info)); last > 0 {
		batch := nodes.Client(target).Pipeline()
		inDatabase(ctx, batch, last, func() {})
		if _, err := batch.Exec(ctx); pool.IsReply(err) {
			return worker.Terminalf("%s has keys in database %d, which %s does not have; give it the same cluster-databases", source.Name, last, target.Name)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func cannotRead(source, target *topology.Member) error {
	return worker.Terminalf("%s runs %s, which cannot read the keys of %s on %s; upgrade %[1]s first", target.Name, target.Info.Server(), source.Info.Server(), source.Name)
}

// dumpVersion returns the version of the format in which a server writes keys, or 0 if it does not say.
func dumpVersion(ctx context.Context, nodes *pool.Pool, m *topology.Member) int {
	const footer = 10 // the version, then a checksum
	payload := []byte(nodes.Client(m).FunctionDump(ctx).Val())
	if len(payload) < footer {
		return 0
	}
	return int(binary.LittleEndian.Uint16(payload[len(payload)-footer:]))
}

// migratePort follows the source's tls-cluster, as MIGRATE does. The port in CLUSTER NODES
// follows the connection that asks, which differs on a server with both a plain and a TLS port.
func migratePort(ctx context.Context, nodes *pool.Pool, source, target *topology.Member) (int, error) {
	line, _ := source.View.Find(target.ID)
	config, err := nodes.Client(source).ConfigGet(ctx, "tls-cluster").Result()
	if err != nil && !pool.IsReply(err) {
		return 0, fmt.Errorf("CONFIG GET on %s: %w", source.Name, err)
	}
	secure := config["tls-cluster"] == "yes"
	if err != nil || secure == (nodes.Credentials(source).TLS != nil) {
		return line.Port, nil
	}
	shards, err := nodes.Client(source).ClusterShards(ctx).Result()
	if err != nil && !pool.IsReply(err) {
		return 0, fmt.Errorf("CLUSTER SHARDS on %s: %w", source.Name, err)
	}
	for _, shard := range shards {
		for _, node := range shard.Nodes {
			if node.ID == target.ID && secure {
				return cmp.Or(int(node.TLSPort), line.Port), nil
			} else if node.ID == target.ID {
				return cmp.Or(int(node.Port), line.Port), nil
			}
		}
	}
	return line.Port, nil
}

// copyFunctions gives the target the libraries that it lacks. They belong to no slot, so no move carries them.
func (r *run) copyFunctions(ctx context.Context, l leg) error {
	if l.source.Info.Libraries == 0 {
		return nil
	}
	var lists [2][]redis.Library
	for i, m := range []*topology.Member{l.source, l.target} {
		var err error
		lists[i], err = r.nodes.Client(m).FunctionList(ctx, redis.FunctionListQuery{WithCode: true}).Result()
		switch {
		case pool.IsReply(err) && l.target.Info.Libraries >= l.source.Info.Libraries:
			return nil
		case pool.IsReply(err):
			return worker.Terminalf("%s lacks functions that %s has, and FUNCTION LIST on %s failed: %v; load them there, or allow FUNCTION", l.target.Name, l.source.Name, m.Name, err)
		case err != nil:
			return fmt.Errorf("FUNCTION LIST on %s: %w", m.Name, err)
		}
	}
	for _, library := range lists[0] {
		i := slices.IndexFunc(lists[1], func(other redis.Library) bool { return other.Name == library.Name })
		if i >= 0 {
			if lists[1][i].Code != library.Code {
				r.note("%s and %s have different code in the function library %q, and each keeps its own", l.source.Name, l.target.Name, library.Name)
			}
			continue
		}
		if err := r.fence(); err != nil {
			return err
		}
		if err := r.nodes.Do(ctx, l.target, "function", "load", library.Code); pool.IsReply(err) {
			return worker.Terminalf("cannot copy the function library %q from %s: %v; load it there yourself", library.Name, l.source.Name, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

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
