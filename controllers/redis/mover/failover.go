package mover

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/worker"
)

// protect does what cannot wait for the cluster to agree after a master has failed. It returns
// what is still to be waited for.
func (r *run) protect(ctx context.Context, c *topology.Cluster) error {
	var waiting error
	var followed []*topology.Member
	for _, s := range r.shards {
		r.holdIfSilent(ctx, c, s)
		master := masterOfShard(c, s.ids)
		if master != nil && slices.Contains(followed, master) {
			s.master = nil
			continue
		}
		followed = append(followed, master)
		if err := r.follow(ctx, c, s, master); err != nil {
			waiting = err
		}
	}
	if waiting != nil {
		return waiting
	}
	if err := r.bumpSourceEpochs(ctx, c); err != nil {
		return err
	}
	for _, move := range r.moves {
		l := leg{move: move, source: masterOfShard(c, move.From), target: masterOfShard(c, move.To)}
		if l.source == nil || l.target == nil {
			continue
		}
		if err := r.reclaim(ctx, c, l); err != nil {
			return err
		}
		if err := r.reopen(ctx, c, l); err != nil {
			return err
		}
	}
	for _, s := range r.shards {
		if masterOfShard(c, s.ids) != nil {
			r.release(ctx, s)
		}
	}
	for _, s := range r.shards {
		if err := r.demoteFormerTarget(ctx, c, s); err != nil {
			return err
		}
	}
	return nil
}

// follow notes who leads a shard, and replaces a master that has crashed.
func (r *run) follow(ctx context.Context, c *topology.Cluster, s *shard, master *topology.Member) error {
	if old := s.master; old != nil && (master == nil || master.ID == old.ID && master.Info.RunID != old.Info.RunID) {
		if promoting, err := r.promote(ctx, c, s); promoting {
			return err
		}
	}
	if master == nil {
		return nil
	}
	if err := r.checkHistory(ctx, c, s, master); err != nil {
		return err
	}
	if s.master != nil && s.master.ID != master.ID {
		if err := r.rejectStaleMaster(ctx, c, s, master); err != nil {
			return err
		}
		if !s.promoted.IsZero() {
			r.note("%s failed during the move, so its replica %s was promoted", s.master.Name, master.Name)
		}
		s.promoted, s.replaced, s.failedOver = time.Time{}, true, true
		s.inherited = nil
		if s.master.Info.Keys > 0 {
			s.inherited = s.master.Slots.Without(s.gives)
		}
	}
	s.master, s.heard = master, time.Now()
	if c.Agreed() == nil {
		if err := r.regroup(ctx, c, s); err != nil {
			return err
		}
	}
	if r.Record.Runs[master.ID] == master.Info.RunID {
		return nil
	}
	r.markUncertain(s.gives.Union(s.takes))
	if !r.Record.Unsaved { // No key has moved, so this can wait for the write that comes before the first.
		r.Record.noteMaster(c, s, master)
		return nil
	}
	return r.remember(ctx, func(record *Record) { record.noteMaster(c, s, master) })
}

// NoteMasters records what has become of the masters of some moves since a run last saw them.
func (r *Record) NoteMasters(c *topology.Cluster, moves []Move) {
	for _, s := range shardsOf(moves) {
		if master := masterOfShard(c, s.ids); master != nil && slices.Contains(s.ids, master.ID) {
			r.noteMaster(c, s, master)
		}
	}
}

func (r *Record) noteMaster(c *topology.Cluster, s *shard, master *topology.Member) {
	// With the same id and another run, it has restarted and loaded whatever its files held.
	if run, known := r.Runs[master.ID]; known && run != master.Info.RunID && !master.Info.AOF && r.Unsaved {
		r.Reloaded = r.Reloaded.Union(s.takes.Intersect(master.Slots.Union(c.Open())))
		r.Exposed = r.Exposed.Union(s.gives.Intersect(master.Slots).Intersect(c.Open()))
	}
	maps.DeleteFunc(r.Runs, func(id, _ string) bool { return slices.Contains(s.ids, id) })
	if r.Runs == nil {
		r.Runs = map[string]string{}
	}
	r.Runs[master.ID] = master.Info.RunID
}

var errReloaded = worker.Terminalf("a target restarted in the middle of the move; the sources have not been asked to save, so their snapshots may still hold its keys")

const (
	// failoverAttempt is how long Redis works at a failover that it was asked for.
	failoverAttempt = 5 * time.Second
	// writableAfter is how long a master that has restarted refuses writes, in whole seconds.
	writableAfter = 2 * time.Second
)

// promote fails a crashed master over at once. Left alone, it could be back before the cluster
// has noticed, with an old snapshot or none, and overwrite the replica that has the moved keys.
func (r *run) promote(ctx context.Context, c *topology.Cluster, s *shard) (promoting bool, err error) {
	old := s.master
	back, silent := c.Member(old.ID), c.Named(old.Name)
	crashed := c.RefusesConnections(old.ID) || back != nil && back.Info.Uptime <= writableAfter || silent != nil && redis.IsLoadingError(silent.Err)
	if crashed && !slices.Contains(s.crashed, old.ID) {
		s.crashed = append(s.crashed, old.ID)
	}
	successors := topology.Filter(c.ReplicasOf(old.ID), func(m *topology.Member) bool {
		return m.Info.ReplicationID == old.Info.ReplicationID && m.FollowedUntil(time.Since(s.heard)) && !m.Has("nofailover")
	})
	if len(successors) == 0 {
		return false, nil
	}
	successor := topology.Freshest(successors)
	line, _ := successor.View.Find(old.ID)
	// Redis never elects the replica of a master with no slots, which a new master is in its first window.
	how, stranded := "force", len(line.Slots) == 0 && successor.Info.Keys > 0
	if stranded {
		how = "takeover"
	}
	waiting := fmt.Errorf("%s has failed, and %s has not yet taken over", old.Name, successor.Name)
	switch {
	case time.Since(s.promoted) < failoverAttempt:
		return true, waiting
	case len(line.Slots) == 0 && !stranded, !crashed && (!stranded || !line.Failed()):
		return false, nil
	case crashed && successor.Info.MasterLinkUp, !knowsOwners(c, successor):
		// It has more of the stream to apply, or would claim slots that its master has given away.
		return true, waiting
	}
	r.hold(ctx, c, s)
	s.promoted = time.Now()
	if err := r.nodes.Do(ctx, successor, "cluster", "failover", how); err != nil {
		return true, err
	}
	return true, waiting
}

// bumpSourceEpochs raises the epoch of each source whose target has been replaced. The old target may
// still run a hand-over when it wakes, and must not win those slots.
func (r *run) bumpSourceEpochs(ctx context.Context, c *topology.Cluster) error {
	if len(c.Contested()) > 0 { // A source could win back what it has given.
		return nil
	}
	for _, move := range r.moves {
		source := masterOfShard(c, move.From)
		if r.shardOf(move.To).replaced && source != nil && len(move.Slots.Intersect(source.Slots).Intersect(c.Open())) > 0 {
			if err := r.nodes.Do(ctx, source, "cluster", "bumpepoch"); err != nil {
				return err
			}
		}
	}
	for _, s := range r.shards {
		s.replaced = false
	}
	return nil
}

func knowsOwners(c *topology.Cluster, m *topology.Member) bool {
	return !slices.ContainsFunc(c.Owners(), func(owner *topology.Member) bool {
		line, _ := m.View.Find(owner.ID)
		return len(owner.Slots.Without(line.Slots)) > 0
	})
}

// hungMaster returns a source that was replaced without dying. When it wakes it runs the
// MIGRATE that it had in hand, which would revive any of those keys that has been deleted since.
func (r *run) hungMaster(c *topology.Cluster, move Move) (topology.Node, bool) {
	if len(c.Unreachable) == 0 {
		return topology.Node{}, false
	}
	s := r.shardOf(move.From)
	for _, node := range c.Missing() {
		if slices.Contains(s.ids, node.ID) && node.Has("master") && !slices.Contains(s.crashed, node.ID) && !c.RefusesConnections(node.ID) {
			return node, true
		}
	}
	return topology.Node{}, false
}

// holdTimeout outlasts a few surveys. A pause ends by itself then, should ballast die.
func (r *run) holdTimeout() time.Duration { return 3*time.Second + 3*r.silence }

// holdIfSilent prepares for the failover of a source that neither ballast nor its peers hear.
func (r *run) holdIfSilent(ctx context.Context, c *topology.Cluster, s *shard) {
	if masterOfShard(c, s.ids) != nil {
		return
	}
	for _, m := range s.replicas(c) {
		// A pause also stops the replica from applying its master's stream, so that must have ended.
		drained := !m.Info.MasterLinkUp || !c.RefusesConnections(m.MasterID)
		if c.AwaitsPong(m.MasterID) && drained {
			r.hold(ctx, c, s)
			return
		}
	}
}

// hold pauses writes on the replicas of a source with open slots. The one that is promoted does
// not know which keys have moved, and would apply a write to such a key as if it were new.
func (r *run) hold(ctx context.Context, c *topology.Cluster, s *shard) {
	if len(c.Open().Intersect(s.gives)) == 0 {
		return
	}
	for _, m := range s.replicas(c) {
		asking, cancel := context.WithTimeout(ctx, r.silence)
		until := time.Now().Add(r.holdTimeout())
		batch := r.nodes.Client(m).Pipeline()
		batch.Do(asking, "client", "pause", r.holdTimeout().Milliseconds(), "write")
		role := batch.Info(asking, "replication")
		_, err := batch.Exec(asking)
		cancel()
		if err != nil {
			continue // The slots then count as exposed.
		}
		if !topology.ParseInfo(role.Val()).Replica && !s.holds(m) {
			until = time.Time{} // It came too late, and is only to be released.
		}
		maps.DeleteFunc(s.held, func(old *topology.Member, _ time.Time) bool { return old.ID == m.ID })
		s.held[m] = until
	}
}

func (s *shard) replicas(c *topology.Cluster) []*topology.Member {
	return topology.Filter(c.Members, func(m *topology.Member) bool { return slices.Contains(s.ids, m.MasterID) })
}

// holds reports whether a node has taken no write since before it was promoted.
func (s *shard) holds(m *topology.Member) bool {
	for held, until := range s.held {
		if held.ID == m.ID && time.Now().Before(until) {
			return true
		}
	}
	return false
}

func (r *run) release(ctx context.Context, s *shard) {
	for m := range s.held {
		r.unpause(ctx, m)
	}
	clear(s.held)
}

// releaseAll leaves the replicas of a silent source paused, as that only shortens the harm.
func (r *run) releaseAll(ctx context.Context) {
	for _, s := range r.shards {
		if s.master != nil && time.Since(s.heard) < r.silence {
			r.release(ctx, s)
		}
	}
}

func (r *run) unpause(ctx context.Context, m *topology.Member) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), r.silence)
	defer cancel()
	_ = r.nodes.Do(ctx, m, "client", "unpause") // The pause also ends by itself.
}
