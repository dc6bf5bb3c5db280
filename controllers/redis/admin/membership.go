package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
)

// meet introduces each of some nodes to every other. Gossip alone would take longer,
// and would leave a replica dialling its master's old address.
func (s *Session) meet(ctx context.Context, cluster *topology.Cluster, nodes []*topology.Member) error {
	everyone := slices.Concat(cluster.Members, topology.Filter(nodes, func(m *topology.Member) bool { return cluster.Member(m.ID) == nil }))
	for _, m := range everyone {
		if err := s.Nodes.Confirm(ctx, m); err != nil {
			return err
		}
	}
	for _, m := range everyone {
		if err := s.fence(); err != nil {
			return err
		}
		batch := s.Nodes.Client(m).Pipeline()
		for _, peer := range everyone {
			if peer != m && (slices.Contains(nodes, m) || slices.Contains(nodes, peer)) {
				ip, port, busPort := peer.MeetAddress()
				batch.Do(ctx, "cluster", "meet", ip, port, busPort)
			}
		}
		if _, err := batch.Exec(ctx); err != nil {
			return fmt.Errorf("CLUSTER MEET on %s: %w", m.Name, err)
		}
	}
	return s.await(ctx, func(now *topology.Cluster) error {
		apart := slices.Concat(notKnownToAll(now), now.WithStaleAddress())
		for _, m := range nodes {
			if now.Member(m.ID) == nil {
				apart = append(apart, m)
			}
		}
		if len(apart) > 0 {
			return fmt.Errorf("%s and the other nodes do not reach each other's cluster bus port", topology.Names(apart))
		}
		return nil
	})
}

// notKnownToAll returns the members that some other member has not heard of.
func notKnownToAll(cluster *topology.Cluster) []*topology.Member {
	return topology.Filter(cluster.Members, func(peer *topology.Member) bool {
		return slices.ContainsFunc(cluster.Members, func(m *topology.Member) bool {
			_, known := m.View.Find(peer.ID)
			return !known
		})
	})
}

// join brings blank nodes in as empty masters.
func (s *Session) join(ctx context.Context, cluster *topology.Cluster, blanks []*topology.Member) error {
	var epoch int64
	for _, m := range cluster.Members {
		epoch = max(epoch, m.Epoch)
	}
	for _, m := range blanks {
		// This only spares the nodes a clash of epochs, so it may be refused.
		epoch++
		if err := s.do(ctx, m, "cluster", "set-config-epoch", epoch); err != nil && !pool.IsReply(err) {
			return err
		}
	}
	return s.meet(ctx, cluster, blanks)
}

// pairing is a replica and the master that it is to follow.
type pairing struct{ replica, master *topology.Member }

func (s *Session) follow(ctx context.Context, pairs []pairing) error {
	for _, pair := range pairs {
		// Redis refuses this on a master that has slots or keys.
		if err := s.do(ctx, pair.replica, "cluster", "replicate", pair.master.ID); err != nil {
			return err
		}
	}
	return s.await(ctx, (*topology.Cluster).Agreed)
}

// pairUp gives each master, in order, one of the spares: on another host where that can be arranged.
func pairUp(masters, spares []*topology.Member) []pairing {
	var pairs []pairing
	spares = slices.Clone(spares)
	together := func(a, b *topology.Member) bool { return a.Host != "" && a.Host == b.Host }
	for _, master := range masters[:min(len(masters), len(spares))] {
		i := max(0, slices.IndexFunc(spares, func(spare *topology.Member) bool { return !together(spare, master) }))
		pairs = append(pairs, pairing{spares[i], master})
		spares = slices.Delete(spares, i, i+1)
	}
	for i := range pairs {
		for j := range pairs {
			a, b := &pairs[i], &pairs[j]
			if together(a.replica, a.master) && !together(a.replica, b.master) && !together(b.replica, a.master) {
				a.replica, b.replica = b.replica, a.replica
			}
		}
	}
	return pairs
}

// forget tells every member, as one that is missed teaches the id back to the others.
func (s *Session) forget(ctx context.Context, members []*topology.Member, ids []string) error {
	for _, m := range members {
		for _, id := range ids {
			if err := s.do(ctx, m, "cluster", "forget", id); err != nil && !redis.HasErrorPrefix(err, "Unknown node") {
				return err
			}
		}
	}
	return s.await(ctx, func(now *topology.Cluster) error {
		for _, node := range now.Missing() {
			if slices.Contains(ids, node.ID) {
				return fmt.Errorf("node %s is still listed", topology.ShortID(node.ID))
			}
		}
		return nil
	})
}

// retire takes nodes out of the cluster and leaves them blank. Each is an empty
// master or a replica with no key of its own, so no key is lost.
func (s *Session) retire(ctx context.Context, cluster *topology.Cluster, nodes []*topology.Member) error {
	var ids []string
	for _, m := range nodes {
		// Redis would reset a master with slots but no keys, so look again at the last moment.
		now, err := s.Nodes.Survey(ctx)
		if err != nil {
			return err
		}
		if live := now.Member(m.ID); live == nil || !live.Empty() && (live.IsMaster() || !live.Redundant()) {
			return fmt.Errorf("%s has changed its role, and is not reset", m.Name)
		}
		if err := s.do(ctx, m, "cluster", "reset", "hard"); err != nil {
			return err
		}
		ids = append(ids, m.ID)
	}
	return s.forget(ctx, topology.Filter(cluster.Members, func(m *topology.Member) bool { return !slices.Contains(nodes, m) }), ids)
}

// awaitClients gives clients time to learn that some nodes serve nothing. Until its reset a node
// redirects them, and afterwards it would tell them that the cluster is down.
func (s *Session) awaitClients(ctx context.Context, nodes []*topology.Member) {
	const quiet, longest = time.Second, 15 * time.Second
	last, since := int64(-1), time.Now()
	_, _ = s.Nodes.Await(ctx, longest, func(now *topology.Cluster) error { // A client that never learns must not hold this up.
		var redirections int64
		for _, m := range nodes {
			if live := now.Member(m.ID); live != nil {
				redirections += live.Info.Redirections
			}
		}
		if redirections != last {
			last, since = redirections, time.Now()
		}
		if time.Since(since) < quiet {
			return errors.New("clients still ask")
		}
		return nil
	})
}

// Empty takes a replica out of the cluster, and leaves it and its files blank.
func (s *Session) Empty(ctx context.Context, cluster *topology.Cluster, replica *topology.Member) error {
	if err := s.retire(ctx, cluster, []*topology.Member{replica}); err != nil {
		return err
	}
	now, err := s.Nodes.Survey(ctx)
	if err != nil {
		return err
	}
	return s.SaveEmpty(ctx, topology.Filter(now.Unjoined, func(m *topology.Member) bool { return m.Name == replica.Name }))
}

// SaveEmpty makes the files of blank nodes as empty as the nodes are. A reset does not
// reach the disk, and a pod that later starts on that volume would claim the slots
// of the keys it finds there.
func (s *Session) SaveEmpty(ctx context.Context, nodes []*topology.Member) error {
	idle := func(now *topology.Cluster) error {
		for _, m := range nodes {
			if live := now.Named(m.Name); live != nil && live.Info.Saving {
				return fmt.Errorf("%s is still writing its files", m.Name)
			}
		}
		return nil
	}
	if err := s.await(ctx, idle); err != nil {
		return err
	}
	for _, m := range topology.Filter(nodes, (*topology.Member).Blank) {
		err := s.do(ctx, m, "save")
		if err == nil && m.Info.AOF {
			err = s.do(ctx, m, "bgrewriteaof")
		}
		if err != nil && !redis.HasErrorPrefix(err, "unknown command") {
			return err
		}
	}
	return s.await(ctx, idle)
}
