package redis

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"syscall"

	goredis "github.com/redis/go-redis/v9"
	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
	"github.com/ballast-ops/ballast/controllers/driver/redis/pods"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/driver/sentinel"
	"github.com/ballast-ops/ballast/internal/state"
)

// Unreached reports whether a server is silent although Kubernetes says that it runs.
func Unreached(m *topology.Member) bool {
	return m.Err != nil && !errors.Is(m.Err, podclient.ErrNotRunning)
}

// RangesOf gives slots as a row holds them.
func RangesOf(slots topology.Slots) []state.SlotRange {
	return lo.Map(slots, func(r topology.Range, _ int) state.SlotRange { return state.SlotRange{r.First, r.Last} })
}

// NamesOf lists the names of servers.
func NamesOf(members []*topology.Member) []string {
	return lo.Map(members, func(m *topology.Member, _ int) string { return state.Sanitize(m.Name) })
}

// Describe makes the row of one Redis from a survey of its servers.
func Describe(namespace string, family pods.Family, sentinels []sentinel.Sentinel, target state.Ref) state.RedisCluster {
	row := state.RedisCluster{
		ID: namespace + "/" + family.Workloads[0], Namespace: namespace, Name: state.Sanitize(family.Name),
		Target: target, Operator: family.Operator,
	}
	for _, workload := range family.Workloads {
		row.Members = append(row.Members, state.Name{Namespace: namespace, Name: workload})
	}
	cluster := topology.Assemble(family.Servers)
	if answered := slices.Concat(cluster.Members, cluster.Unjoined); len(answered) > 0 {
		row.Server = state.Sanitize(answered[0].Info.Server())
	}
	switch {
	case len(cluster.Members) > 0:
		describeCluster(&row, cluster)
	case len(cluster.Unjoined) > 0:
		describePlain(&row, cluster)
	default:
		row.State = state.RedisDown
		if slices.ContainsFunc(cluster.Unreachable, isUnread) {
			row.State = state.RedisUnreachable
		}
		for _, m := range cluster.Unreachable {
			row.Nodes = append(row.Nodes, nodeOf(m, nil))
		}
		row.Reason = cluster.Serving().Error()
	}
	if row.Mode != state.RedisClusterMode {
		row.Sentinels = sentinel.Judge(sentinels, family.Servers)
	}
	if why := whyNotOK(row); why != "" && row.State == state.RedisOK {
		row.State, row.Reason = state.RedisDegraded, why
	}
	if node, found := lo.Find(row.Nodes, func(n state.RedisNode) bool { return isPrimary(row, n) && n.Refuses != "" }); found && row.State != state.RedisDown && row.State != state.RedisUnformed {
		row.State, row.Reason = state.RedisDegraded, "writes are refused: "+node.Pod+" "+node.Refuses
	}
	for _, node := range row.Nodes {
		if node.Role == state.RedisMaster {
			row.Keys, row.MemoryBytes = row.Keys+node.Keys, row.MemoryBytes+node.MemoryBytes
		}
	}
	row.Reason, row.Troubled = state.Sanitize(row.Reason), row.State != state.RedisOK
	return row
}

func whyNotOK(row state.RedisCluster) string {
	if row.Sentinels == nil {
		return ""
	}
	return cmp.Or(row.Sentinels.NoFailover, row.Sentinels.Disagreement)
}

// isUnread reports whether a server may be well, although it gave ballast no account of itself.
func isUnread(m *topology.Member) bool {
	return m.Err != nil && !podclient.IsDown(m.Err) && !errors.Is(m.Err, syscall.ECONNREFUSED) && !goredis.HasErrorPrefix(m.Err, "BUSY") && !goredis.IsMaxClientsError(m.Err)
}

const notInSync = "not in sync: it "

func nodeOf(m, master *topology.Member) state.RedisNode {
	node := state.RedisNode{ID: state.Sanitize(m.ID), Pod: m.Name, Address: m.Address, Host: m.Host, Container: m.Container, CLI: m.CLI, ContainerLimit: m.ContainerLimit}
	if m.Err != nil {
		node.Down, node.Unread, node.Problem = !isUnread(m), isUnread(m), state.Sanitize(m.Err.Error())
		return node
	}
	node.Role, node.Slots, node.Ranges = state.RedisMaster, m.Slots.Count(), RangesOf(m.Slots)
	node.Keys, node.MemoryBytes, node.MemoryLimit = m.Info.Keys, m.Info.UsedMemory, m.MemoryLimit
	node.Persistence, node.NeedsReplicas = m.Persistence(), m.MinReplicas
	if m.IsMaster() {
		node.Refuses, node.NearlyFull = state.Sanitize(whyRefuses(m)), m.Info.Fullness() >= nearlyFull
		return node
	}
	why, catchingUp := whyNotInSync(m, master)
	node.Role, node.MasterID, node.InSync, node.CatchingUp = state.RedisReplica, state.Sanitize(m.MasterID), why == "", catchingUp
	node.NeverPromoted = m.Info.Priority == 0 && !m.Info.ClusterEnabled
	if why != "" {
		node.Problem = notInSync + why
	}
	// A master that refuses writes itself is the cause to name.
	if master == nil || whyRefuses(master) == "" {
		node.WouldRefuse = state.Sanitize(whyCannotStore(m))
	}
	if master != nil {
		node.Follows = master.Name
		if master.Info.ReplicationID == m.Info.ReplicationID {
			node.LagBytes = max(0, master.Info.Offset-m.Info.Offset)
		}
	}
	return node
}

// describePlain fills in a lone server, or primaries with their replicas.
func describePlain(row *state.RedisCluster, cluster *topology.Cluster) {
	row.Mode, row.State = state.RedisStandalone, state.RedisOK
	rest := slices.Clone(cluster.Unjoined)
	for _, master := range topology.Filter(cluster.Unjoined, (*topology.Member).IsMaster) {
		row.Shards++
		row.Nodes = append(row.Nodes, nodeOf(master, nil))
		rest = slices.DeleteFunc(rest, func(m *topology.Member) bool {
			follows := m.Info.Replica && m.Info.ReplicationID == master.Info.ReplicationID
			if follows {
				row.Nodes = append(row.Nodes, nodeOf(m, master))
			}
			return follows || m == master
		})
	}
	for _, m := range slices.Concat(rest, cluster.Unreachable) {
		row.Nodes = append(row.Nodes, nodeOf(m, nil))
	}
	for _, node := range row.Nodes {
		if node.Role == state.RedisReplica {
			row.Mode = state.RedisReplication
		}
		if node.Problem != "" && row.Reason == "" {
			row.State, row.Reason = state.RedisDegraded, node.Pod+": "+node.Problem
		}
	}
	if row.Shards == 0 && !slices.ContainsFunc(row.Nodes, func(n state.RedisNode) bool { return n.InSync || n.Unread }) {
		row.State, row.Reason = state.RedisDown, "no primary answers"
	}
}

func describeCluster(row *state.RedisCluster, cluster *topology.Cluster) {
	row.Mode, row.Nodes = state.RedisClusterMode, clusterNodes(cluster)
	row.Open, row.Moving = RangesOf(cluster.Open()), RangesOf(cluster.InJobs())
	row.Disagreeing, row.StaleAddresses = NamesOf(cluster.Disagreeing()), NamesOf(cluster.WithStaleAddress())
	row.NotJoined = NamesOf(cluster.Unjoined)
	uncovered := cluster.Uncovered()
	for _, line := range cluster.Missing() {
		if slices.ContainsFunc(row.Nodes, func(n state.RedisNode) bool { return n.ID == line.ID && n.Unread }) {
			uncovered = uncovered.Without(line.Slots)
		}
	}
	row.Uncovered = RangesOf(uncovered)
	for _, node := range row.Nodes {
		if node.Slots > 0 {
			row.Shards++
		}
		if node.Pod == "" {
			row.DeadEntries = append(row.DeadEntries, node.ID)
		}
	}
	row.WithoutReplica = NamesOf(topology.Filter(cluster.Owners(), func(m *topology.Member) bool {
		return !slices.ContainsFunc(row.Nodes, func(n state.RedisNode) bool { return n.MasterID == m.ID && !n.Down })
	}))
	row.State, row.Reason = stateOf(row, cluster)
}

func stateOf(row *state.RedisCluster, cluster *topology.Cluster) (word state.RedisState, reason string) {
	serving := cluster.Serving()
	stateFails := slices.ContainsFunc(cluster.Owners(), func(m *topology.Member) bool { return !m.StateOK })
	switch {
	case row.Shards == 0:
		return state.RedisUnformed, "no node has a slot: the pods have not been joined into a cluster"
	case len(row.Uncovered) > 0 || stateFails:
		return state.RedisDown, serving.Error()
	}
	if unread, found := lo.Find(row.Nodes, func(n state.RedisNode) bool { return n.Unread }); found {
		return state.RedisUnreachable, unread.Pod + ": " + unread.Problem
	}
	if err := cluster.Settled(); err != nil {
		return state.RedisDegraded, err.Error()
	}
	for _, node := range row.Nodes {
		if node.Problem != "" {
			return state.RedisDegraded, cmp.Or(node.Pod, "node "+topology.ShortID(node.ID)) + ": " + node.Problem
		}
	}
	// A cluster with no replica at all was built that way.
	if lacking := len(row.WithoutReplica); lacking > 0 && lacking < row.Shards {
		return state.RedisDegraded, fmt.Sprintf("no replica follows %s", state.JoinMax(row.WithoutReplica, 3))
	}
	return state.RedisOK, ""
}

// clusterNodes lists each master followed by its replicas, and then the pods that have not joined.
func clusterNodes(cluster *topology.Cluster) []state.RedisNode {
	nodes := lo.Map(cluster.Members, func(m *topology.Member, _ int) state.RedisNode {
		return nodeOf(m, cluster.Member(m.MasterID))
	})
	silent := slices.Clone(cluster.Unreachable)
	missing := cluster.Missing()
	for _, line := range missing {
		node := state.RedisNode{Address: state.Sanitize(line.Address()), Down: true, Problem: "no pod has this id"}
		i := slices.IndexFunc(silent, func(m *topology.Member) bool { return m.Address == line.Address() })
		if i < 0 && len(missing) == 1 && len(silent) == 1 {
			i = 0
		}
		if i >= 0 {
			node = nodeOf(silent[i], nil)
			silent = slices.Delete(silent, i, i+1)
		}
		// The other nodes are the better judges of one that ballast could not ask.
		if node.Unread && !cluster.Vouches(line) {
			node.Down, node.Unread = true, false
		}
		if master := cluster.Member(line.MasterID); master != nil {
			node.Follows = master.Name
		}
		node.ID, node.MasterID = state.Sanitize(line.ID), state.Sanitize(line.MasterID)
		node.Slots, node.Ranges = line.Slots.Count(), RangesOf(line.Slots)
		// A failed master that has lost its slots will return as a replica.
		if node.Slots > 0 {
			node.Role = state.RedisMaster
		} else if line.MasterID != "" {
			node.Role = state.RedisReplica
		}
		nodes = append(nodes, node)
	}
	leader := func(node state.RedisNode) state.RedisNode {
		if i := slices.IndexFunc(nodes, func(n state.RedisNode) bool { return n.ID == node.MasterID }); i >= 0 {
			return nodes[i]
		}
		return node
	}
	ordered := slices.SortedStableFunc(slices.Values(nodes), func(a, b state.RedisNode) int {
		first, second := leader(a), leader(b)
		return cmp.Or(cmp.Compare(roleless(first), roleless(second)), state.CompareNames(first.Pod, second.Pod), cmp.Compare(first.ID, second.ID), len(a.MasterID)-len(b.MasterID))
	})
	for _, m := range cluster.Unjoined {
		node := nodeOf(m, nil)
		node.Role, node.Slots, node.Ranges, node.Problem = "", 0, nil, "not joined to the cluster"
		ordered = append(ordered, node)
	}
	for _, m := range silent {
		ordered = append(ordered, nodeOf(m, nil))
	}
	return ordered
}

// roleless puts nodes with no role last, and leaves the others in order of name.
func roleless(node state.RedisNode) int { return lo.Ternary(node.Role == "", 1, 0) }
