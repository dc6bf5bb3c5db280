package mover

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
)

// absentImporter returns a Valkey target that failed in a classic move and is not back. Its
// nodes.conf has slots as importing. If their source has given them up by the time that it
// restarts, it raises its epoch, and wins all its old slots from its successor.
func (r *run) absentImporter(c *topology.Cluster, l leg) (topology.Node, bool) {
	if !r.Record.Opened || !l.target.Info.ReplicatesOpenSlots() {
		return topology.Node{}, false
	}
	for _, node := range c.Missing() {
		// A repair plans from the markers, which name only the successor.
		if node.Has("master") && (r.onlyOpen || slices.Contains(l.move.To, node.ID)) {
			return node, true
		}
	}
	return topology.Node{}, false
}

// rejectStaleMaster deals with a master that crashed, was replaced, and has won its slots back on
// restart with old data or none.
func (r *run) rejectStaleMaster(ctx context.Context, c *topology.Cluster, s *shard, master *topology.Member) error {
	stream := s.master.Info.ReplicationID
	if !slices.Contains(s.crashed, master.ID) || master.Info.FormerReplicationID == stream {
		return nil
	}
	successor := c.Member(s.master.ID)
	if successor == nil {
		return fmt.Errorf("%s and %s have yet to settle which is the master", master.Name, s.master.Name)
	}
	counts, err := CountKeys(ctx, r.nodes, successor, s.inherited)
	switch {
	case err != nil:
		return err
	case len(counts) > 0 && slices.Max(counts) == 0: // It has deleted the keys of the slots that it lost.
	case successor.IsMaster():
		return fmt.Errorf("%s and %s have yet to settle which is the master", master.Name, successor.Name)
	case successor.Info.ReplicationID == stream && !successor.Info.MasterLinkUp: // It has not yet copied the old data.
		return cmp.Or(r.nodes.Do(ctx, successor, "cluster", "failover", "takeover"), fmt.Errorf("%s has yet to take over again", successor.Name))
	}
	return r.rememberReloaded(ctx, c, s, master)
}

// checkHistory notices a successor that lost its slots, copied a stale master's data, and was promoted
// again, all between two surveys.
func (r *run) checkHistory(ctx context.Context, c *topology.Cluster, s *shard, master *topology.Member) error {
	if !s.failedOver || s.master == nil || s.master.ID != master.ID || s.master.Info.RunID != master.Info.RunID {
		return nil
	}
	if stream := s.master.Info.ReplicationID; master.Info.ReplicationID == stream || master.Info.FormerReplicationID == stream {
		return nil
	}
	return r.rememberReloaded(ctx, c, s, master)
}

// rememberReloaded names all that a shard serves, as the slots that it had before the move fared no better.
func (r *run) rememberReloaded(ctx context.Context, c *topology.Cluster, s *shard, master *topology.Member) error {
	if len(s.takes) == 0 {
		return nil
	}
	return r.remember(ctx, func(record *Record) {
		record.Reloaded = record.Reloaded.Union(master.Slots).Union(s.master.Slots).Union(s.takes.Intersect(c.Open()))
	})
}
