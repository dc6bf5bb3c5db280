package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/worker"
)

// Rules say how far a repair may go.
type Rules struct {
	// AllPods means that the survey covers every pod that could be a node. Once they
	// all answer, a failed node that is none of them is known to be gone for good.
	AllPods bool
	// AcceptLoss gives up the keys of a shard that is gone, so that its slots are served again.
	AcceptLoss bool
	// OnlyAddresses leaves all else to an operation that is unfinished.
	OnlyAddresses bool
	// OpenFor is how long the same slots must stay open before they count as abandoned.
	OpenFor time.Duration
}

// gossipTime is how long news is given to spread by itself.
const gossipTime = 1500 * time.Millisecond

// Repair decides how to repair a cluster.
func Repair(cluster *topology.Cluster, rules Rules) Decision {
	d := repairTopology(cluster, rules, false)
	if len(cluster.Members) == 0 || rules.OnlyAddresses || len(cluster.Contested()) > 0 {
		return d
	}
	if len(cluster.Uncovered()) > 0 {
		if d.Idle() && len(d.Left) == 0 {
			d.Wait = cluster.Serving()
		}
		return d
	}
	d.restoreReplicas(cluster)
	for _, m := range cluster.Unjoined {
		if !m.Blank() {
			d.leave("%s is outside the cluster but %s; if its data is not needed, empty it with FLUSHALL and CLUSTER RESET", m.Name, whyNotBlank(m))
		}
	}
	if d.Idle() && len(d.Left) == 0 {
		d.Wait = cluster.Settled()
	}
	return d
}

func whyNotBlank(m *topology.Member) string {
	switch {
	case m.ID == "":
		return "does not run in cluster mode"
	case m.Info.Keys > 0:
		return fmt.Sprintf("holds %d keys", m.Info.Keys)
	case len(m.Slots) > 0:
		return "claims slots"
	}
	return "belongs to another"
}

// repairTopology covers all but who replicates whom. With forming set, slots that nobody serves are the caller's.
func repairTopology(cluster *topology.Cluster, rules Rules, forming bool) (d Decision) {
	if len(cluster.Members) == 0 {
		d.Wait = cluster.Serving()
		return d
	}
	d.rescueReplicas(cluster)
	d.restoreAddresses(cluster)
	if rules.OnlyAddresses {
		return d
	}
	d.tellImporters(cluster)
	dead := d.accountForMissing(cluster, rules)
	if contested := cluster.Contested(); len(contested) > 0 {
		// Every failover looks like this for a moment, so it is a fault only if it lasts.
		claimants := topology.Names(cluster.Claimants(contested[0].First))
		d.add(stepAwaitOwner, 6*gossipTime, func(context.Context, *Session) error {
			return worker.Terminalf("%s each claim %s, and the one that gives way deletes its keys of them; save those keys, then run CLUSTER BUMPEPOCH on the one that should win", claimants, contested.Brief())
		}, "Wait for %s to settle which of them serves %s, and stop if they do not", claimants, contested.Brief())
		return d
	}
	if !forming {
		d.cover(cluster)
	}
	d.announce(cluster)
	d.closeSlots(cluster, rules)
	if len(dead) > 0 {
		d.add(stepForget, gossipTime, func(ctx context.Context, s *Session) error { return s.forget(ctx, cluster.Members, dead) },
			"Forget the failed %s", describeIDs(dead))
	}
	return d
}

func describeIDs(ids []string) string {
	names := lo.Map(ids, func(id string, _ int) string { return "node " + topology.ShortID(id) })
	return strings.Join(names, ", ")
}

func (d *Decision) restoreAddresses(cluster *topology.Cluster) {
	stale, unknown := cluster.WithStaleAddress(), notKnownToAll(cluster)
	apart := topology.Filter(cluster.Members, func(m *topology.Member) bool { return slices.Contains(stale, m) || slices.Contains(unknown, m) })
	if len(apart) > 0 {
		d.add(stepMeet, gossipTime, func(ctx context.Context, s *Session) error { return s.meet(ctx, cluster, apart) },
			"Tell every node the present address of %s", topology.Names(apart))
		return
	}
	var pairs []pairing
	for _, m := range cluster.Members {
		master := cluster.Member(m.MasterID)
		if line, _ := m.View.Find(m.MasterID); master != nil && master.IsMaster() && m.Info.Replica && !m.Info.MasterLinkUp && m.Info.MasterAddress != line.Address() {
			pairs = append(pairs, pairing{m, master})
		}
	}
	if len(pairs) > 0 {
		d.add(stepRepoint, 0, func(ctx context.Context, s *Session) error { return s.follow(ctx, pairs) },
			"Point replicas at their master's present address: %s", describePairs(pairs))
	}
}

func describePairs(pairs []pairing) string {
	words := lo.Map(pairs, func(pair pairing, _ int) string { return pair.replica.Name + " follows " + pair.master.Name })
	return strings.Join(words, ", ")
}

// announce ends a disagreement in favour of what each master says of itself.
func (d *Decision) announce(cluster *topology.Cluster) {
	disagreeing := cluster.Disagreeing()
	unheard := topology.Filter(cluster.Owners(), func(owner *topology.Member) bool {
		return slices.ContainsFunc(disagreeing, func(m *topology.Member) bool {
			line, known := m.View.Find(owner.ID)
			return known && len(owner.Slots.Without(line.Slots)) > 0
		})
	})
	if len(unheard) == 0 {
		return
	}
	d.add(stepAnnounce, 2*gossipTime, func(ctx context.Context, s *Session) error {
		if err := s.do(ctx, unheard[0], "cluster", "bumpepoch"); err != nil {
			return err
		}
		// A handshake carries the claim at once, where a ping may be seconds away.
		return s.meet(ctx, cluster, unheard[:1])
	}, "Have %s announce its slots to %s, which disagree", unheard[0].Name, topology.Names(disagreeing))
}

func byFewestReplicas(cluster *topology.Cluster) []*topology.Member {
	return slices.SortedStableFunc(slices.Values(cluster.Owners()), func(a, b *topology.Member) int {
		return len(cluster.ReplicasOf(a.ID)) - len(cluster.ReplicasOf(b.ID))
	})
}

// restoreReplicas gives a replica to masters that have fewer than the others.
func (d *Decision) restoreReplicas(cluster *topology.Cluster) {
	owners := byFewestReplicas(cluster)
	count := func(m *topology.Member) int { return len(cluster.ReplicasOf(m.ID)) }
	mostReplicated := owners[len(owners)-1]
	lacking := topology.Filter(owners, func(m *topology.Member) bool { return count(m) < max(1, count(mostReplicated)) })
	if len(lacking) == 0 {
		return
	}
	if blanks := topology.Filter(cluster.Unjoined, (*topology.Member).Blank); len(blanks) > 0 {
		pairs := pairUp(lacking, blanks)
		d.add(stepRejoin, gossipTime, func(ctx context.Context, s *Session) error {
			joining := lo.Map(pairs, func(pair pairing, _ int) *topology.Member { return pair.replica })
			if err := s.join(ctx, cluster, joining); err != nil {
				return err
			}
			return s.follow(ctx, pairs)
		}, "Join empty pods as replicas: %s", describePairs(pairs))
		return
	}
	if count(mostReplicated) == 0 {
		return // It was built without replicas, and an empty master is waiting for slots.
	}
	spares := topology.Filter(cluster.Masters(), func(m *topology.Member) bool { return m.Empty() && count(m) == 0 })
	if count(mostReplicated)-count(lacking[0]) > 1 {
		spares = append(spares, surplus(cluster.ReplicasOf(mostReplicated.ID), count(mostReplicated)-1)...)
	}
	if pairs := pairUp(lacking, spares); len(pairs) > 0 {
		d.add(stepAddReplicas, gossipTime, func(ctx context.Context, s *Session) error { return s.follow(ctx, pairs) }, "Give masters a replica: %s", describePairs(pairs))
	} else if count(lacking[0]) == 0 && len(cluster.Missing()) == 0 {
		d.leave("%s has no replica, and there is no spare node to make one of; add a pod, then repair again", lacking[0].Name)
	}
}

// surplus returns the replicas beyond a number that can be emptied with no key lost. Those in sync are kept first.
func surplus(replicas []*topology.Member, kept int) []*topology.Member {
	inSync := topology.Filter(replicas, (*topology.Member).InSync)
	replicas = append(inSync, topology.Filter(replicas, func(m *topology.Member) bool { return !m.InSync() })...)
	return topology.Filter(replicas[min(len(replicas), kept):], (*topology.Member).Redundant)
}
