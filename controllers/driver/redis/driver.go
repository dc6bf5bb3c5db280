// Package redis is the driver for Redis and Valkey, plain or in cluster mode. It only reads.
package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pods"
	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// Driver implements workload.Driver and workload.FailoverWatcher.
type Driver struct {
	Finder *pods.Finder
	Runner *runner.Runner
}

// Detect implements workload.Driver.
func (Driver) Detect(all []*corev1.Pod) bool { return slices.ContainsFunc(all, isServer) }

func isServer(pod *corev1.Pod) bool { return pods.Server(pod) != nil }

// Observe implements workload.Driver.
func (d Driver) Observe(ctx context.Context, _ state.Name, all []*corev1.Pod) (seen workload.Topology, err error) {
	pod := all[slices.IndexFunc(all, isServer)]
	part := pods.Workload(pod)
	family, nodes, err := d.Finder.Family(ctx, pod.Namespace, part)
	switch {
	case errors.Is(err, pods.ErrNoRedis):
		return seen, nil
	case kube.IsTransient(err):
		return seen, err
	case err != nil:
		seen.Unchecked = err
	default:
		defer nodes.Close()
		seen = observe(ctx, family, nodes, state.Ref{Kind: state.KindPod, Namespace: pod.Namespace, Name: pod.Name})
	}
	// A move closes its slots for a moment between two windows.
	if seen.Sharded || len(seen.Members) == 0 {
		journals, err := d.Runner.List(ctx, pod.Namespace)
		seen.Unchecked = cmp.Or(seen.Unchecked, err)
		if j := runner.FindUnfinished(journals, state.SystemRedis, []string{part}); j != nil && (seen.Migrating == nil || errors.Is(seen.Migrating, errBusy)) {
			seen.Migrating = fmt.Errorf("%s is unfinished, and may open slots at any moment; finish it with %s", state.Sanitize(j.Command), j.Hint("resume"))
		}
	}
	if seen.Unchecked != nil {
		seen.Unchecked = fmt.Errorf("open Redis slots were not checked: %w", seen.Unchecked)
	}
	return seen, nil
}

var errBusy = errors.New("a failover could split the keys of a slot; let that work end")

func observe(ctx context.Context, family pods.Family, nodes *pool.Pool, target state.Ref) workload.Topology {
	cluster, row := topology.Assemble(family.Servers), Describe(target.Namespace, family, target)
	seen := topologyOf(row, cluster)
	seen.Parts = family.Workloads
	if silent := cluster.Unreachable; len(silent) > 0 && (seen.Sharded || row.Mode == "") {
		seen.Unchecked = fmt.Errorf("%s does not answer: %w", silent[0].Name, silent[0].Err)
	}
	if row.State == state.RedisUnreachable {
		seen.Members = nil
	}
	if open := cluster.Open().Union(cluster.InJobs()); len(open) > 0 {
		seen.Migrating = fmt.Errorf("%s has %s open, and a failover would split their keys; let the move end, or run %s", row.Name, open.Brief(), state.Ballast("repair").On(target).Hint())
	} else if err := nodes.Unlocked(ctx, cluster); errors.As(err, new(*pool.BusyError)) {
		seen.Migrating = fmt.Errorf("%s is being changed (%s), and %w", row.Name, err.Error(), errBusy)
	} else {
		seen.Unchecked = cmp.Or(seen.Unchecked, err)
	}
	return seen
}

// WorkloadOf gives the servers of a fresh survey that answer, for a caller that holds their lock.
func WorkloadOf(cluster *topology.Cluster) *workload.Workload {
	var row state.RedisCluster
	if len(cluster.Members) > 0 {
		describeCluster(&row, cluster)
	} else {
		describePlain(&row, cluster)
	}
	// Whether a silent node matters is for Serving to say. A pod outside the cluster holds no data of it.
	row.Nodes = slices.DeleteFunc(row.Nodes, func(node state.RedisNode) bool {
		return row.Mode == state.RedisClusterMode && (node.Down || node.Role == "")
	})
	return &workload.Workload{Topology: topologyOf(row, cluster)}
}

func topologyOf(row state.RedisCluster, cluster *topology.Cluster) workload.Topology {
	seen := workload.Topology{Name: row.Name, Sharded: row.Mode == state.RedisClusterMode}
	if seen.Sharded {
		seen.Unavailable, seen.Migrating, seen.Disagreement = cluster.Serving(), cluster.CheckNoMigration(), cluster.Agreed()
	}
	podOf := lo.SliceToMap(row.Nodes, func(node state.RedisNode) (string, string) { return node.ID, node.Pod })
	for _, node := range row.Nodes {
		if node.Pod == "" && node.Slots == 0 {
			continue
		}
		member := workload.Member{
			Name: cmp.Or(node.Pod, "node "+topology.ShortID(node.ID)), Role: node.Role, Primary: isPrimary(row, node), Share: state.Count(node.Slots, "slot"),
			Replica: node.Role == state.RedisReplica, LagBytes: node.LagBytes, RestartLoss: row.RestartWarning(node.Pod),
		}
		if member.Replica {
			member.Follows, member.OutOfSync = podOf[node.MasterID], !node.InSync
		}
		if node.Down {
			member.Down = "NoAnswer"
		}
		seen.Members = append(seen.Members, member)
	}
	return seen
}

func isPrimary(row state.RedisCluster, node state.RedisNode) bool {
	return node.Role == state.RedisMaster && (row.Mode != state.RedisClusterMode || node.Slots > 0)
}

// DatabaseOf gives what the other views and the findings show of a Redis.
func DatabaseOf(row state.RedisCluster) state.Database {
	database := state.Database{
		ID: row.ID, Namespace: row.Namespace, Driver: "redis", Product: "Redis", Parts: row.Members, Summary: string(row.State),
		Replicated: row.Mode == state.RedisReplication, Sharded: row.Mode == state.RedisClusterMode,
		Unreachable: row.State == state.RedisUnreachable, Mirrored: row.Mirrored, Busy: row.Busy,
	}
	if database.Sharded && (row.State == state.RedisOK || row.State == state.RedisDown) {
		database.Summary = fmt.Sprintf("%d %s", state.RedisSlots-state.CountSlots(row.Uncovered), row.State)
	}
	for _, node := range row.Nodes {
		if node.Role != "" {
			database.Members = append(database.Members, state.DatabaseMember{
				Pod: node.Pod, Role: node.Role, Writable: node.Role == state.RedisMaster, Primary: isPrimary(row, node), Down: node.Down,
				Volatile: row.RestartWarning(node.Pod) != "",
			})
		}
	}
	addFindings(workload.About(&database.Findings, row.Target, row.Members), row)
	return database
}
