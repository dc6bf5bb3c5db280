package admin

import (
	"context"
	"fmt"
	"slices"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
)

// gone reports whether the nodes that have failed are known never to come back.
func (r Rules) gone(cluster *topology.Cluster) bool {
	return r.AllPods && len(cluster.Unreachable) == 0
}

// unplacedKeys explains a server whose keys no master accounts for, or returns "". They may be
// the last copy of any slot, so no slot is served empty meanwhile.
func unplacedKeys(cluster *topology.Cluster) string {
	for _, m := range topology.Filter(cluster.Unjoined, (*topology.Member).HoldsKeys) {
		return fmt.Sprintf("%s is outside the cluster and holds %d keys; give it back its nodes.conf or, if they are not needed, empty it with FLUSHALL and CLUSTER RESET", m.Name, m.Info.Keys)
	}
	for _, m := range cluster.Members {
		if !m.IsMaster() && !m.Redundant() {
			return fmt.Sprintf("the replica %s holds %d keys and is not in sync with a master; wait for that, or promote it with CLUSTER FAILOVER TAKEOVER", m.Name, m.Info.Keys)
		}
	}
	return ""
}

// movingTo returns the slots that some master marks as migrating to a node.
func movingTo(cluster *topology.Cluster, id string) topology.Slots {
	var slots []int
	for _, m := range cluster.Masters() {
		for slot, peer := range m.Migrating {
			if peer == id {
				slots = append(slots, slot)
			}
		}
	}
	return topology.SlotsOf(slots...)
}

// accountForMissing deals with each node that does not answer, and returns those that can be forgotten.
func (d *Decision) accountForMissing(cluster *topology.Cluster, rules Rules) (dead []string) {
	for _, node := range cluster.Missing() {
		name, replicas := cluster.Describe(node), cluster.ReplicasOf(node.ID)
		switch {
		case !node.Failed() && !node.Has("fail?"):
			d.Wait = fmt.Errorf("%s does not answer ballast, and the other nodes have not marked it failed", name)
		case rules.AllPods && !rules.gone(cluster):
			d.leave("%s has failed, and %s may come back as it; repair again once every pod runs", name, topology.Names(cluster.Unreachable))
		case len(node.Slots) > 0:
			d.replaceOwner(cluster, rules, node, replicas)
		case slices.ContainsFunc(replicas, (*topology.Member).HoldsKeys):
			d.keepOrphans(cluster, rules, node, topology.Filter(replicas, (*topology.Member).HoldsKeys))
		case len(movingTo(cluster, node.ID)) > 0: // closeSlots finds out where those keys are.
		case len(replicas) == 0:
			dead = append(dead, node.ID)
		default:
			d.adoptOrphans(pairUp(byFewestReplicas(cluster), replicas))
		}
	}
	return dead
}

// replaceOwner deals with a master that has failed and still has slots.
func (d *Decision) replaceOwner(cluster *topology.Cluster, rules Rules, node topology.Node, replicas []*topology.Member) {
	name := cluster.Describe(node)
	// One that never finished its first copy has nothing to offer.
	copies := topology.Filter(replicas, func(m *topology.Member) bool { return m.HoldsKeys() || m.Info.LinkDownFor >= 0 })
	switch {
	case len(copies) > 0 && (rules.gone(cluster) || rules.AcceptLoss):
		d.promote(cluster, node, topology.Freshest(copies))
	case len(copies) > 0:
		d.leave("%s serves %s and has failed, and its replica has not taken over; start it again, or use --accept-loss to promote %s, which may lack its last writes",
			name, node.Slots.Brief(), copies[0].Name)
	case unplacedKeys(cluster) != "":
		d.leave("%s served %s and has failed, and %s", name, node.Slots.Brief(), unplacedKeys(cluster))
	case !rules.AcceptLoss:
		d.leave("%s served %s and has failed with no replica that holds its keys; bring it back with its data, or use --accept-loss to serve those slots empty", name, node.Slots.Brief())
	case len(replicas) > 0:
		d.promote(cluster, node, replicas[0])
		d.Steps[len(d.Steps)-1].Text = fmt.Sprintf("Give up the keys of %s, which %s served, and have its empty replica %s serve them", node.Slots.Brief(), name, replicas[0].Name)
		d.givingUp(node.Slots)
	default:
		d.add(stepGiveUp, gossipTime, func(ctx context.Context, s *Session) error { return s.forget(ctx, cluster.Members, []string{node.ID}) },
			"Give up the keys of %s, which %s served, and serve them empty", node.Slots.Brief(), name)
		d.givingUp(node.Slots)
	}
}

// keepOrphans deals with replicas that hold keys of a failed master with no slots. Such a master
// may have died in its first move, and Redis never elects its replica.
func (d *Decision) keepOrphans(cluster *topology.Cluster, rules Rules, node topology.Node, orphans []*topology.Member) {
	best := topology.Freshest(orphans)
	for _, m := range cluster.Masters() {
		if m.Info.FormerReplicationID == best.Info.ReplicationID { // A sibling has taken over, with the same keys.
			d.adoptOrphans([]pairing{{best, m}})
			return
		}
	}
	if slots := movingTo(cluster, node.ID); len(slots) > 0 && !best.FollowedUntil(cluster.SilentFor(node.ID)) && !rules.gone(cluster) && !rules.AcceptLoss {
		d.leave("%s has failed while it was taking %s, and its replica had lost it before; start it again, or use --accept-loss to promote %s, which may lack keys that had moved",
			cluster.Describe(node), slots.Brief(), best.Name)
		return
	}
	d.add(stepPromote, gossipTime, func(ctx context.Context, s *Session) error { return s.takeOver(ctx, best, "takeover") },
		"Promote %s, which holds %d keys of its failed master, node %s", best.Name, best.Info.Keys, topology.ShortID(node.ID))
}

func (d *Decision) adoptOrphans(pairs []pairing) {
	if len(pairs) > 0 {
		d.add(stepReplaceMaster, gossipTime, func(ctx context.Context, s *Session) error { return s.follow(ctx, pairs) }, "Replace a master that is gone: %s", describePairs(pairs))
	}
}

func (d *Decision) promote(cluster *topology.Cluster, master topology.Node, replica *topology.Member) {
	lost := len(slices.DeleteFunc(cluster.Missing(), func(n topology.Node) bool { return len(n.Slots) == 0 }))
	how := "force"
	if len(cluster.Owners()) <= lost { // Too few masters are left to vote.
		how = "takeover"
	}
	d.add(stepPromote, gossipTime, func(ctx context.Context, s *Session) error { return s.takeOver(ctx, replica, how) },
		"Promote %s, whose master, node %s, is gone", replica.Name, topology.ShortID(master.ID))
}

// rescueReplicas promotes a replica whose master has restarted empty. As soon as the two find
// each other, the replica would copy that.
func (d *Decision) rescueReplicas(cluster *topology.Cluster) {
	for _, master := range cluster.Owners() {
		replicas := cluster.ReplicasOf(master.ID)
		ahead := topology.Filter(replicas, func(m *topology.Member) bool {
			return m.Info.Keys > 0 && !m.Info.MasterLinkUp && m.Info.ReplicationID != master.Info.ReplicationID && m.Info.ReplicationID != master.Info.FormerReplicationID
		})
		if len(ahead) > 0 && !master.HoldsKeys() {
			best := topology.Freshest(ahead)
			d.add(stepPromote, 0, func(ctx context.Context, s *Session) error { return s.takeOver(ctx, best, "takeover") },
				"Promote %s, which holds %d keys, as its master %s has restarted with none", best.Name, best.Info.Keys, master.Name)
		}
	}
}

func (s *Session) takeOver(ctx context.Context, replica *topology.Member, how string) error {
	if err := s.do(ctx, replica, "cluster", "failover", how); err != nil {
		return err
	}
	return s.awaitPromotion(ctx, replica, fmt.Errorf("%s has not taken over", replica.Name))
}
