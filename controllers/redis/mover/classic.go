package mover

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/worker"
)

// classic moves the slots of one leg with SETSLOT and MIGRATE, a window at a time.
// Every reply of a step is read before the next step is sent.
type classic struct {
	*run
	leg
	from, to *redis.Client
	route    *route
}

const lookUpEvery = 2 * time.Second

// moveClassic moves a leg. With finish set it ignores a request to stop, as the slots are open already.
func (r *run) moveClassic(ctx context.Context, l leg, finish bool) error {
	c := &classic{run: r, leg: l, from: r.nodes.Client(l.source), to: r.nodes.Client(l.target), route: r.routeOf(l)}
	if err := c.closeHanded(ctx); err != nil {
		return err
	}
	// Returning now and then lets the run see what else has happened to the cluster.
	until := time.Now().Add(lookUpEvery + 100*c.route.pace.roundTrip)
	for slots := l.slots.List(); len(slots) > 0; {
		window := slots[:min(c.route.pace.window, len(slots))]
		if !finish && len(l.target.Slots) == 0 {
			// Until it has a slot, Redis would not fail the target over, so one slot goes ahead.
			window, until = window[:1], time.Time{}
		}
		slots = slots[len(window):]
		start := time.Now()
		if err := c.moveWindow(ctx, window, finish); err != nil {
			return fmt.Errorf("move %s from %s to %s: %w", topology.SlotsOf(window...).Brief(), l.source.Name, l.target.Name, err)
		}
		c.route.pace.windowTook(len(window), time.Since(start))
		if !finish && (r.stopping() || r.interrupted.Load() || time.Now().After(until)) {
			break
		}
	}
	return nil
}

func (c *classic) moveWindow(ctx context.Context, window []int, open bool) error {
	if !open {
		release, err := c.admit(ctx, window)
		if err != nil {
			return err
		}
		defer release()
	}
	if err := c.setSlots(ctx, c.target, window, "importing", c.source.ID); err != nil {
		return err
	}
	if err := c.setSlots(ctx, c.source, window, "migrating", c.target.ID); err != nil {
		return err
	}
	if err := c.drain(ctx, window); err != nil {
		return err
	}
	// The target takes a slot on trust, and the source then deletes what it still has of it.
	if err := c.handOver(ctx, window); err != nil {
		return err
	}
	// Not sooner: a Valkey replica that is promoted in the middle of a hand-over may delete the window.
	c.forgetSent(window)
	c.moved(Classic, topology.SlotsOf(window...), 0)
	return c.clearSource(ctx, window)
}

// admit refuses to open a window whose keys would not arrive, or not fit.
func (c *classic) admit(ctx context.Context, window []int) (release func(), err error) {
	if err := c.targetTrouble(); err != nil {
		return nil, err
	}
	if !c.route.reaches {
		if err := c.tryOneKey(ctx, window); err != nil {
			return nil, err
		}
	}
	var keys int64
	if c.target.MemoryLimit > 0 {
		counts, err := CountKeys(ctx, c.nodes, c.source, topology.SlotsOf(window...))
		if err != nil {
			return nil, err
		}
		keys += lo.Sum(counts)
	}
	return c.reserve(c.leg, keys)
}

// closeHanded clears the markers of slots that the target serves already. The source had no key
// of them when it handed them over, so any that it has now came from an old file, and stay there.
func (c *classic) closeHanded(ctx context.Context) error {
	slots := c.handed.List()
	if c.source != c.target { // They are one shard once a drained master follows the target.
		if slices.ContainsFunc(slots, func(slot int) bool { return c.source.Importing[slot] != "" }) {
			c.note("%s restarted with old copies of keys that had moved; clients do not see them, and `ballast repair` says how to drop them", c.source.Name)
		}
		if err := c.setSlots(ctx, c.source, slots, "stable"); err != nil {
			return err
		}
	}
	return c.setSlots(ctx, c.target, slots, "stable")
}

// clearSource tells the source of the hand-over.
func (c *classic) clearSource(ctx context.Context, window []int) error {
	err := c.setSlots(ctx, c.source, window, "node", c.target.ID)
	if pool.IsReply(err) {
		// A master that loses its last slot turns replica and refuses the rest.
		if info, infoErr := c.from.Info(ctx, "replication").Result(); infoErr == nil && topology.ParseInfo(info).Replica && window[len(window)-1] == c.lastSlot() {
			return nil
		}
	}
	return err
}

func (c *classic) lastSlot() int {
	all := c.slots.Union(c.handed)
	return all[len(all)-1].Last
}

// outlastPause holds the rest of a batch back while a planned failover has the node
// paused. A script counts as a write, and this one changes nothing.
func outlastPause(ctx context.Context, batch redis.Pipeliner) { batch.Eval(ctx, "return 1", nil) }

// exec sends a batch and returns its first error. Scripts may be forbidden, which is none.
func exec(ctx context.Context, batch redis.Pipeliner) error {
	replies, _ := batch.Exec(ctx)
	for _, reply := range replies {
		if err := reply.Err(); err != nil && (reply.Name() != "eval" || !pool.IsReply(err)) {
			return err
		}
	}
	return nil
}

// handOver makes the target the owner of a drained window.
func (c *classic) handOver(ctx context.Context, window []int) error {
	if err := c.fence(); err != nil {
		return err
	}
	batch := c.to.Pipeline()
	outlastPause(ctx, batch)
	if c.target.Info.Valkey {
		if err := exec(ctx, batch); err != nil {
			return fmt.Errorf("%s takes no writes: %w", c.target.Name, err)
		}
		// A target that crashed in two hand-overs could claim back only one of them on restart. Its
		// successor would then stay a master, and delete the keys of all other slots.
		c.handingOver.Lock()
		defer c.handingOver.Unlock()
		return c.setSlots(ctx, c.target, window, "node", c.target.ID)
	}
	// Redis tells every node, and each rewrites its nodes.conf, whenever it takes a
	// slot marked as importing. Dropping the mark from all but the last slot makes
	// that once a window. The transaction hides the state between from clients.
	batch.Do(ctx, "multi")
	for i, slot := range window {
		if i < len(window)-1 {
			batch.Do(ctx, "cluster", "setslot", slot, "stable")
		}
		batch.Do(ctx, "cluster", "setslot", slot, "node", c.target.ID)
	}
	outcome := batch.Do(ctx, "exec")
	err := exec(ctx, batch)
	replies, _ := outcome.Slice()
	for _, reply := range replies {
		if failure, failed := reply.(error); failed && err == nil {
			err = failure
		}
	}
	if err != nil {
		return fmt.Errorf("SETSLOT NODE on %s: %w", c.target.Name, err)
	}
	return nil
}

// valkeyLanes is how many connections share a step on Valkey, where each SETSLOT
// waits for the replicas and so a pipeline runs one command at a time.
const valkeyLanes = 16

func (r *run) setSlots(ctx context.Context, m *topology.Member, slots []int, state ...any) error {
	if len(slots) == 0 {
		return nil
	}
	if err := r.fence(); err != nil {
		return err
	}
	defer r.dropHungReplicas(ctx, m)()
	lanes := 1
	if m.Info.Valkey && m.Info.Replicas > 0 {
		lanes = valkeyLanes
	}
	var group errgroup.Group
	for lane := range slices.Chunk(slots, (len(slots)+lanes-1)/lanes) {
		group.Go(func() error {
			batch := r.nodes.Client(m).Pipeline()
			for _, slot := range lane {
				batch.Do(ctx, append([]any{"cluster", "setslot", slot}, state...)...)
			}
			_, err := batch.Exec(ctx)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("SETSLOT %s on %s: %w", state[0], m.Name, err)
	}
	return nil
}

// dropHungReplicas disconnects, until stop is called, the replicas that a Valkey master's SETSLOT
// waits for in vain. No slot could close before their link timed out. They resume where they were.
func (r *run) dropHungReplicas(ctx context.Context, m *topology.Member) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	if !m.Info.ReplicatesOpenSlots() || m.Info.Replicas == 0 {
		return stop
	}
	go func() {
		for worker.Sleep(ctx, time.Second) == nil {
			list, _ := r.nodes.Client(m).Do(ctx, "client", "list", "type", "replica").Text() // A failure shows as a SETSLOT that fails.
			for _, client := range idleClient.FindAllStringSubmatch(list, -1) {
				// A replica acknowledges once a second.
				if idle, _ := strconv.Atoi(client[2]); idle >= 2 && r.fence() == nil {
					_ = r.nodes.Do(ctx, m, "client", "kill", "id", client[1])
				}
			}
		}
	}()
	return stop
}

var idleClient = regexp.MustCompile(`(?m)^id=(\d+) .* idle=(\d+) `)
