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
	case state.RedisUnreachable:
		a.Add(state.Unchecked, "redis-unread", workload.Run(state.Ballast("get redis -o wide").In(c.Namespace)), "Redis could not be asked: %s", c.Reason)
		return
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
	if unlinked := unlinkedReplicas(c); len(unlinked) > 0 && !c.Busy {
		a.Add(state.Problem, "replica-not-in-sync", workload.Run(state.Kubectl("logs --tail=50").With(unlinked[0]).In(c.Namespace)),
			"not in sync, and no other replica could take over: %s", state.JoinMax(unlinked, 3))
	}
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
		a.Add(state.Problem, "no-replica", repair, "no working replica for %s", state.JoinMax(c.WithoutReplica, 3))
	}
	if len(c.DeadEntries) > 0 {
		a.Add(state.Warning, "dead-entries", repair, "the cluster lists %s that no pod accounts for", state.Count(len(c.DeadEntries), "failed node"))
	}
}

func addLayoutFindings(a workload.Subject, c state.RedisCluster) {
	var slots []int
	var together []string
	for _, master := range c.Nodes {
		if master.Role != state.RedisMaster || master.Down && master.Slots == 0 {
			continue
		}
		slots = append(slots, master.Slots)
		replicas := slices.DeleteFunc(slices.Clone(c.Nodes), func(n state.RedisNode) bool { return n.MasterID != master.ID })
		if len(replicas) > 0 && master.Host != "" && !slices.ContainsFunc(replicas, func(n state.RedisNode) bool { return n.Host != master.Host }) {
			together = append(together, master.Pod+" on "+master.Host)
		}
	}
	if len(slots) > 1 && len(c.Uncovered) == 0 && !c.Busy {
		even, least, most := float64(state.RedisSlots)/float64(len(slots)), slices.Min(slots), slices.Max(slots)
		if float64(most) > even*(1+imbalance) || float64(least) < even*(1-imbalance) {
			a.Add(state.Warning, "imbalance", workload.RunAction(state.Ballast("rebalance").On(c.Target)), "its masters hold from %d to %d slots", least, most)
		}
	}
	if len(together) > 0 {
		a.Add(state.Warning, "same-host", workload.Advise("give its pods anti-affinity; %s shows where they run", state.Kubectl("get pods -o wide").In(c.Namespace).Hint()),
			"a master shares its host with its replica: %s", state.JoinMax(together, 3))
	}
}

// unlinkedReplicas names the replicas of each master that answers and has none in sync.
func unlinkedReplicas(c state.RedisCluster) []string {
	return lo.FilterMap(c.Nodes, func(replica state.RedisNode, _ int) (string, bool) {
		leads := func(n state.RedisNode) bool { return isPrimary(c, n) && !n.Down && n.ID == replica.MasterID }
		follows := func(n state.RedisNode) bool { return n.InSync && n.MasterID == replica.MasterID }
		return replica.Pod, replica.Role == state.RedisReplica && !replica.Down && slices.ContainsFunc(c.Nodes, leads) && !slices.ContainsFunc(c.Nodes, follows)
	})
}
