package redis

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/state"
)

// topologyOf is the one reading of a row, for the views and for the gate.
func topologyOf(row state.RedisCluster) workload.Topology {
	seen := workload.Topology{
		Name: row.Name, Target: row.Target, Source: "redis", Product: "Redis", Operator: row.Operator, Sharded: row.Mode == state.RedisClusterMode,
		Parts: lo.Map(row.Members, func(part state.Name, _ int) string { return part.Name }),
		// A server that is down beside a lone master is taken for its replica.
		Independent: row.Mode != state.RedisReplication && row.Mode != state.RedisClusterMode && row.Sentinels == nil && (row.Shards > 1 || len(row.Nodes) < 2),
	}
	if len(seen.Parts) == 0 {
		seen.Parts = []string{row.Name}
	}
	for _, node := range row.Nodes {
		if node.Pod != "" || node.Slots > 0 {
			seen.Members = append(seen.Members, memberOf(row, node))
		}
		if node.Unread {
			seen.Unchecked = cmp.Or(seen.Unchecked, fmt.Errorf("%s could not be asked: %s", node.Pod, node.Problem))
		}
		if node.Slots > 0 {
			seen.Election.Voters = append(seen.Election.Voters, state.Voter{Pod: node.Pod, Node: node.Host, Up: !node.Down})
		}
	}
	seen.PrimaryElsewhere = row.Mode == state.RedisReplication && row.Shards == 0 && !slices.ContainsFunc(row.Nodes, func(n state.RedisNode) bool { return !n.InSync })
	seen.Standby = seen.PrimaryElsewhere
	switch uncovered := state.CountSlots(row.Uncovered); {
	case seen.Sharded:
		seen.Election.Needed, seen.Election.ForWrites = len(seen.Election.Voters)/2+1, true
		if uncovered > 0 {
			seen.Unavailable = fmt.Errorf("no master answers for %s", state.Count(uncovered, "slot"))
		}
	case row.Sentinels != nil:
		addSentinels(&seen, row)
	default:
		seen.ManualFailover = true
	}
	return seen
}

func memberOf(row state.RedisCluster, node state.RedisNode) workload.Member {
	member := workload.Member{
		Name: cmp.Or(node.Pod, "node "+topology.ShortID(node.ID)), Role: node.Role, Primary: isPrimary(row, node), Share: state.Count(node.Slots, "slot"),
		Replica: node.Role == state.RedisReplica, Follows: node.Follows, RestartLoss: row.RestartWarning(node.Pod), Container: node.Container, State: "running",
		NeedsReplicas: node.NeedsReplicas,
	}
	switch {
	case node.Unread:
		member.Unread, member.State = errors.New(node.Problem), ""
	case node.Down:
		if member.Down, member.State = "NotRunning", ""; !strings.HasPrefix(node.Problem, podclient.ErrNotRunning.Error()) {
			member.Down, member.State, member.Reason = workload.NoAnswer, "no answer", whySilent(node.Problem)
		}
	case node.Role == "":
		member.State = "not joined"
	case member.Replica:
		member.Lag, member.LagKnown, member.State = node.LagBytes, node.InSync || node.LagBytes > 0, "streaming"
		if member.OutOfSync, member.CatchingUp, member.Reason = !node.InSync, node.CatchingUp, node.Problem; member.OutOfSync {
			member.State = lo.Ternary(node.CatchingUp, "catching up", "not streaming")
			member.Reason = cmp.Or(strings.TrimPrefix(node.Problem, notInSync), "is not in sync")
		}
		if node.NeverPromoted {
			member.Unfit = "has replica-priority 0"
		} else if why := whyWouldRefuse(row, node); why != "" {
			member.Unfit = "would refuse writes as a primary: it " + why
		}
	case member.Primary && node.Refuses != "":
		member.Refuses, member.State, member.Fix = node.Refuses, "refuses writes", refusalFix(row, node)
		member.Collateral = node.Refuses == refusesForCluster && len(row.Uncovered)+len(row.StaleAddresses) > 0
	}
	return member
}

// whyWouldRefuse is empty for a replica that would take writes once promoted.
func whyWouldRefuse(row state.RedisCluster, replica state.RedisNode) string {
	peers := lo.Filter(row.Nodes, func(n state.RedisNode, _ int) bool {
		return n.Pod != replica.Pod && (n.MasterID == replica.MasterID || n.ID == replica.MasterID)
	})
	if replica.NeedsReplicas > len(peers) && !slices.ContainsFunc(peers, func(n state.RedisNode) bool { return n.Refuses != "" }) {
		return fmt.Sprintf("has min-replicas-to-write %d, and would have %s", replica.NeedsReplicas, state.Count(len(peers), "replica"))
	}
	return replica.WouldRefuse
}

func isPrimary(row state.RedisCluster, node state.RedisNode) bool {
	return node.Role == state.RedisMaster && (row.Mode != state.RedisClusterMode || node.Slots > 0)
}

func addSentinels(seen *workload.Topology, row state.RedisCluster) {
	all := row.Sentinels
	seen.Source, seen.Election.Needed = "sentinel", all.Needed
	for _, s := range all.Members {
		seen.Election.Voters = append(seen.Election.Voters, state.Voter{Pod: s.Pod, Node: s.Host, Up: s.Problem == "" && s.Voters >= min(all.Needed, len(all.Members)) || s.Unread})
		if s.Unread {
			seen.Unchecked = cmp.Or(seen.Unchecked, fmt.Errorf("the Sentinel in %s could not be asked: %s", s.Pod, s.Problem))
		}
	}
	if all.FailingOver {
		seen.Disagreement = errors.New("its Sentinels are in the middle of a failover")
	} else if all.Disagreement != "" {
		seen.Disagreement = errors.New(all.Disagreement)
	}
	if all.NoFailover != "" {
		seen.NoFailover, seen.FailoverFix = errors.New(all.NoFailover), sentinelFix(row)
	}
}

// DatabaseOf gives what the other views and the findings show of a Redis.
func DatabaseOf(row state.RedisCluster) state.Database {
	w := workload.Workload{Topology: topologyOf(row), Namespace: row.Namespace}
	if row.State == state.RedisUnreachable {
		w.Unchecked = errors.New(row.Reason)
	}
	if w.Unchecked != nil {
		w.Conditions = append(w.Conditions, workload.Condition{
			Severity: state.Unchecked, Check: "redis-unread", Evidence: "Redis could not be asked: " + strings.Replace(w.Unchecked.Error(), " could not be asked", "", 1),
			Fix: workload.Run(state.Ballast("get redis -o wide").In(row.Namespace)),
		})
	}
	if row.Busy {
		w.Planned = "ballast: " + cmp.Or(row.Work, string(row.State))
	}
	database := w.Describe()
	database.ID, database.Mirrored, database.Busy = row.ID, row.Mirrored, row.Busy
	for _, s := range lo.FromPtr(row.Sentinels).Members {
		if part := (state.Name{Namespace: row.Namespace, Name: s.Workload}); !s.Shared && !slices.Contains(database.Parts, part) {
			database.Parts = append(database.Parts, part)
		}
	}
	if database.Sharded && !database.Unreachable {
		database.Slots = fmt.Sprintf("%d/%d", state.RedisSlots-state.CountSlots(row.Uncovered), state.RedisSlots)
	}
	addFindings(workload.About(&database.Findings, row.Target, database.Parts), row)
	return database
}

// redisCLI is a command in a server's or a Sentinel's own container. cli is empty for a row from the mirror.
func redisCLI(namespace, pod, container, cli string, args ...string) workload.Fix {
	if cli == "" {
		return workload.ReadLog(namespace, pod, container)
	}
	exec := state.Kubectl("exec").With(pod, "-c", container).WithIf(strings.Contains(cli, "--askpass"), "-it").In(namespace)
	return workload.Run(exec.Then(append([]string{cli}, args...)...))
}

func refusalFix(row state.RedisCluster, node state.RedisNode) workload.Fix {
	switch {
	case strings.HasPrefix(node.Refuses, refusesForMemory):
		return memoryFix(row, node)
	case node.Refuses == refusesForCluster:
		return workload.RunAction(state.Ballast("repair").On(row.Target))
	case strings.HasPrefix(node.Refuses, refusesForReplicas):
		if replica, found := lo.Find(row.Nodes, func(n state.RedisNode) bool { return n.Problem != "" && n.Pod != "" }); found {
			return workload.ReadLog(row.Namespace, replica.Pod, replica.Container)
		}
		return redisCLI(row.Namespace, node.Pod, node.Container, node.CLI, "info", "replication")
	}
	return workload.ReadLog(row.Namespace, node.Pod, node.Container)
}

// memoryFix raises maxmemory only where the container has the room.
func memoryFix(row state.RedisCluster, node state.RedisNode) workload.Fix {
	megabytes := max(node.MemoryBytes, node.MemoryLimit)*5/4>>20 + 1
	if node.ContainerLimit > 0 && float64(megabytes<<20) > nearlyFull*float64(node.ContainerLimit) {
		return redisCLI(row.Namespace, node.Pod, node.Container, node.CLI, "--bigkeys")
	}
	return redisCLI(row.Namespace, node.Pod, node.Container, node.CLI, "config", "set", "maxmemory", fmt.Sprint(megabytes, "mb"))
}

// sentinelFix makes the Sentinels forget dead voters, or else shows the log of one that is at fault.
func sentinelFix(row state.RedisCluster) (fix workload.Fix) {
	all := row.Sentinels
	// A Sentinel that is reset forgets the replicas too, and learns of them only from the primary.
	mayReset := all.DeadVoters > 0 && slices.ContainsFunc(row.Nodes, func(n state.RedisNode) bool { return isPrimary(row, n) && !n.Down })
	for _, s := range all.Members {
		if reset := redisCLI(row.Namespace, s.Pod, s.Container, s.CLI, "sentinel", "reset", state.ShellWord(all.Name)); mayReset && s.Problem == "" {
			fix.Then = append(fix.Then, reset.Command)
		}
	}
	if len(fix.Then) > 0 {
		return workload.Fix{Command: fix.Then[0], Then: fix.Then[1:]}
	}
	s := lo.FindOrElse(all.Members, all.Members[0], func(s state.RedisSentinel) bool { return s.Problem != "" })
	return workload.ReadLog(row.Namespace, s.Pod, s.Container)
}

func whySilent(problem string) string {
	for _, known := range []error{podclient.ErrRefused, podclient.ErrNoAnswer} {
		if strings.Contains(problem, known.Error()) {
			return "Redis " + known.Error()
		}
	}
	return "Redis does not serve: " + problem
}
