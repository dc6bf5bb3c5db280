package redis

import (
	"slices"
	"strconv"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/state"
)

// imbalance is how far from its even share a master may be.
const imbalance = 0.10

func addFindings(a workload.Subject, c state.RedisCluster) {
	repair := workload.RunAction(state.Ballast("repair").On(c.Target))
	if c.Loss.Message != "" {
		a.Add(state.Problem, "data-lost", workload.Run(state.Kubectl("annotate --overwrite").On(c.Target).With(state.RedisLossAnnotation+"="+state.ShellWord(c.Loss.Time))),
			"%s; restore what you can, then acknowledge it", c.Loss.Message)
	}
	if c.Unfinished != "" {
		a.Add(state.Problem, "redis-unfinished", workload.Advise("if no ballast is at work on it, run the same command again, or %s", state.Ballast("--no-ui").In(c.Namespace).Hint()), "an edit is not finished (%s)", c.Unfinished)
	}
	switch c.State {
	case state.RedisRefused:
		a.Add(state.Problem, "redis-refused", workload.Run(state.Kubectl("edit").On(c.Target)), "%s", c.Reason)
		return
	case state.RedisUnformed:
		if !c.Busy && c.Target.Kind == state.KindStatefulSet && c.Operator == "" {
			a.Add(state.Problem, "uncovered-slots", workload.RunAction(state.Ballast("scale").On(c.Target).With("--shards", "3")), "%s", c.Reason)
			return
		}
	}
	if len(c.StaleAddresses) > 0 && !c.Busy {
		a.Add(state.Problem, "stale-addresses", repair, "the cluster is %s and still looks for %s at old addresses", c.State, state.JoinMax(c.StaleAddresses, 3))
	} else if uncovered := state.CountSlots(c.Uncovered); uncovered > 0 && (!c.Busy || c.State != state.RedisUnformed && uncovered < state.RedisSlots) {
		a.Add(state.Problem, "uncovered-slots", repair, "no master answers for %s", state.Count(uncovered, "slot"))
	}
	addServerFindings(a, c)
	if c.Mode != state.RedisClusterMode {
		return
	}
	addLayoutFindings(a, c)
	// The rest is to be expected while slots or nodes are being moved.
	if c.Busy {
		return
	}
	if len(c.Open) > 0 {
		a.Add(state.Problem, "open-slots", repair, "a move was left half done in %s, the first being %d", state.Count(state.CountSlots(c.Open), "slot"), c.Open[0][0])
	}
	if len(c.Disagreeing) > 0 {
		a.Add(state.Problem, "nodes-disagree", repair, "%s see other slot owners than the rest", state.JoinMax(c.Disagreeing, 3))
	}
	if len(c.NotJoined) > 0 {
		join := repair
		// A repair joins pods only as replicas. The two of a lost shard have to become a shard again.
		if c.Target.Kind == state.KindRedis && c.Unfinished == "" && len(c.WithoutReplica)+len(c.Uncovered)+len(c.DeadEntries) == 0 && len(c.NotJoined)%2 == 0 {
			join = workload.RunAction(state.Ballast("scale").On(c.Target).With("--shards", strconv.Itoa(c.Shards+len(c.NotJoined)/2)))
		}
		a.Add(state.Problem, "not-joined", join, "not part of the cluster: %s", state.JoinMax(c.NotJoined, 3))
	}
	if len(c.WithoutReplica) > 0 {
		if len(c.WithoutReplica) == len(c.Nodes) {
			a.Add(state.Warning, "no-replica", workload.Advise("add pods, and %s joins them as replicas", repair.Command.Hint()), "it was built with no replica, so a master that fails takes its slots down")
		} else {
			a.Add(state.Problem, "no-replica", repair, "no working replica for %s", state.JoinMax(c.WithoutReplica, 3))
		}
	}
	if len(c.DeadEntries) > 0 {
		a.Add(state.Warning, "dead-entries", repair, "the cluster lists %s that no pod accounts for", state.Count(len(c.DeadEntries), "failed node"))
	}
}

func addLayoutFindings(a workload.Subject, c state.RedisCluster) {
	var slots []int
	for _, master := range c.Nodes {
		if master.Role != state.RedisMaster || master.Down && master.Slots == 0 {
			continue
		}
		slots = append(slots, master.Slots)
	}
	if len(slots) > 1 && len(c.Uncovered) == 0 && !c.Busy {
		even, least, most := float64(state.RedisSlots)/float64(len(slots)), slices.Min(slots), slices.Max(slots)
		if float64(most) > even*(1+imbalance) || float64(least) < even*(1-imbalance) {
			a.Add(state.Warning, "imbalance", workload.RunAction(state.Ballast("rebalance").On(c.Target)), "its masters hold from %d to %d slots", least, most)
		}
	}
}

const unreached = "is known to no Sentinel as a replica that it may promote"

func addServerFindings(a workload.Subject, c state.RedisCluster) {
	var volatile []state.RedisNode
	for _, node := range c.Nodes {
		if isPrimary(c, node) && node.Persistence == "none" && slices.ContainsFunc(c.Nodes, func(n state.RedisNode) bool { return n.Follows == node.Pod }) {
			volatile = append(volatile, node)
		}
	}
	if len(volatile) > 0 {
		first := volatile[0]
		a.Add(state.Warning, "no-persistence", workload.Advise("set appendonly yes in its configuration, with a volume that outlives the pod; until then, run %s",
			redisCLI(c.Namespace, first.Pod, first.Container, first.CLI, "config", "set", "appendonly", "yes").Command.Hint()),
			"%s keeps nothing on disk: if it restarts before a replica takes over, it comes back empty and wipes its replicas", first.Pod)
	}
	if node, found := lo.Find(c.Nodes, func(n state.RedisNode) bool { return n.NearlyFull && n.Refuses == "" }); found {
		a.Add(state.Warning, "nearly-full", memoryFix(c, node), "%s has used over %.0f%% of its maxmemory of %s, at which it stops taking writes", node.Pod, 100*nearlyFull, state.MemorySize(node.MemoryLimit))
	}
	if node, found := lo.Find(c.Nodes, func(n state.RedisNode) bool {
		return n.Role == state.RedisReplica && !n.NeverPromoted && whyWouldRefuse(c, n) != ""
	}); found && !c.Busy {
		fix := redisCLI(c.Namespace, node.Pod, node.Container, node.CLI, "config", "get", "min-replicas-to-write")
		if node.Refuses = node.WouldRefuse; node.Refuses != "" {
			fix = refusalFix(c, node)
		}
		a.Add(state.Warning, "replica-would-refuse", fix, "%s would refuse writes if a failover chose it: it %s", node.Pod, whyWouldRefuse(c, node))
	}
	all := c.Sentinels
	if all == nil {
		return
	}
	if all.Disagreement != "" && all.NoFailover == "" {
		a.Add(state.Problem, "sentinels-disagree", sentinelFix(c), "%s", all.Disagreement)
	}
	if all.DeadVoters > 0 && all.NoFailover == "" {
		a.Add(state.Warning, "dead-voters", sentinelFix(c), "its Sentinels count %d that no longer exist, so a failover needs %d votes", all.DeadVoters, all.Needed)
	}
	if s, found := lo.Find(all.Members, func(s state.RedisSentinel) bool { return s.Problem == "" }); found && len(all.Unreached) > 0 && all.NoFailover == "" && !all.FailingOver {
		fix := redisCLI(c.Namespace, s.Pod, s.Container, s.CLI, "sentinel", "replicas", state.ShellWord(all.Name))
		a.Add(state.Warning, "sentinels-miss-replica", fix, "%s %s; they need up to 20 s to find one that has restarted", all.Unreached[0], unreached)
	}
	// One that is down beside a server makes that pod not Ready, which has its own finding.
	idle, found := lo.Find(all.Members, func(s state.RedisSentinel) bool {
		return s.Problem != "" && !s.Unread && (!s.Down || !slices.ContainsFunc(c.Nodes, func(n state.RedisNode) bool { return n.Pod == s.Pod && n.Down }))
	})
	if found && all.NoFailover == "" {
		a.Add(state.Warning, "sentinel-idle", workload.ReadLog(c.Namespace, idle.Pod, idle.Container), "the Sentinel in %s would not vote: %s", idle.Pod, idle.Problem)
	}
}
