package mover

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
)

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
