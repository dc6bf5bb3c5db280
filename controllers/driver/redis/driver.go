// Package redis is the driver for Redis and Valkey: plain, under Sentinel or in cluster mode.
package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
	"github.com/ballast-ops/ballast/controllers/driver/redis/pods"
	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/driver/sentinel"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// Driver implements workload.Driver, workload.MemberReader and workload.Writer.
type Driver struct {
	Client *kube.Client
	Finder *pods.Finder
	Runner *runner.Runner

	// members holds a pool for each namespace, for ReadMember.
	members sync.Map
}

// Detect implements workload.Driver.
func (*Driver) Detect(all []*corev1.Pod) bool { return slices.ContainsFunc(all, isServer) }

func isServer(pod *corev1.Pod) bool { return pods.Server(pod) != nil }

// survey is one Redis as it was just read, with the connections that read it.
type survey struct {
	pods.Family
	sentinels            []sentinel.Sentinel
	nodes, sentinelNodes *pool.Pool
}

func (s survey) close() {
	s.nodes.Close()
	s.sentinelNodes.Close()
}

func (d *Driver) survey(ctx context.Context, namespace, part string) (s survey, err error) {
	if s.Family, s.nodes, err = d.Finder.FamilyThrough(ctx, d.Finder.HealthConfig, namespace, part); err != nil {
		return s, err
	}
	s.sentinelNodes = pool.New(d.Finder.SentinelConfig(namespace))
	if len(topology.Assemble(s.Servers).Members) > 0 {
		return s, nil
	}
	servers, err := d.Finder.Pods(ctx, namespace)
	if err == nil {
		s.sentinels, err = sentinel.AskAll(ctx, d.Finder, s.sentinelNodes, namespace)
	}
	if err != nil {
		s.close()
		return s, err
	}
	s.sentinels = sentinel.Assign(s.sentinels, []pods.Family{s.Family}, servers)[0]
	return s, nil
}

// Observe implements workload.Driver.
func (d *Driver) Observe(ctx context.Context, _ state.Name, all []*corev1.Pod) (seen workload.Topology, err error) {
	pod := all[slices.IndexFunc(all, isServer)]
	part := pods.Workload(pod)
	s, err := d.survey(ctx, pod.Namespace, part)
	switch {
	case errors.Is(err, pods.ErrNoRedis):
		return seen, nil
	case kube.IsTransient(err):
		return seen, err
	case err != nil:
		seen.Unchecked = err
	default:
		defer s.close()
		seen = s.observe(ctx, state.Ref{Kind: state.KindPod, Namespace: pod.Namespace, Name: pod.Name})
	}
	if !seen.Sharded && len(seen.Members) > 0 && !seen.NothingRead() {
		return seen, nil
	}
	// A move closes its slots for a moment between two windows.
	journals, err := d.Runner.List(ctx, pod.Namespace)
	if j := runner.FindUnfinished(journals, state.SystemRedis, []string{part}); j != nil && j.Kind != state.OperationSwitchover && (seen.Migrating == nil || errors.Is(seen.Migrating, errBusy)) {
		seen.Migrating = fmt.Errorf("%s is unfinished, and may open slots at any moment; finish it with %s", state.Sanitize(j.Command), j.Hint("resume"))
	}
	if err = cmp.Or(seen.Unchecked, err); err != nil {
		seen.Unchecked = fmt.Errorf("open Redis slots were not checked: %w", err)
	}
	return seen, nil
}

var errBusy = errors.New("a failover could split the keys of a slot; let that work end")

func (s survey) observe(ctx context.Context, target state.Ref) workload.Topology {
	cluster, row := topology.Assemble(s.Servers), Describe(target.Namespace, s.Family, s.sentinels, target)
	seen := liveTopology(row, cluster)
	if seen.Target = (state.Ref{}); s.Resource {
		seen.Target = state.Ref{Kind: state.KindRedis, Namespace: target.Namespace, Name: s.Name}
	}
	if silent := cluster.Unreachable; len(silent) > 0 && (seen.Sharded || row.Mode == "") {
		seen.Unchecked = cmp.Or(seen.Unchecked, fmt.Errorf("%s does not answer: %w", silent[0].Name, silent[0].Err))
	}
	if !seen.Sharded {
		markUnreached(seen.Members, row.Sentinels)
		return seen
	}
	if open := cluster.Open().Union(cluster.InJobs()); len(open) > 0 {
		seen.Migrating = fmt.Errorf("%s has %s open, and a failover would split their keys; let the move end, or run %s", row.Name, open.Brief(), state.Ballast("repair").On(target).Hint())
	} else if err := s.nodes.Unlocked(ctx, cluster); errors.As(err, new(*pool.BusyError)) {
		seen.Migrating = fmt.Errorf("%s is being changed (%s), and %w", row.Name, err.Error(), errBusy)
	} else {
		seen.Unchecked = cmp.Or(seen.Unchecked, err)
	}
	return seen
}

// markUnreached keeps work waiting for a replica that has restarted, which Sentinels take seconds to find again.
func markUnreached(members []workload.Member, sentinels *state.RedisSentinels) {
	for i := range members {
		if m := &members[i]; sentinels != nil && m.WhyNoSuccessor() == "" && slices.Contains(sentinels.Unreached, m.Name) {
			m.OutOfSync, m.CatchingUp, m.Reason = true, true, unreached
		}
	}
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
		return row.Mode == state.RedisClusterMode && (node.Down || node.Unread || node.Role == "")
	})
	return &workload.Workload{Topology: liveTopology(row, cluster)}
}

// liveTopology adds what only a fresh survey can tell.
func liveTopology(row state.RedisCluster, cluster *topology.Cluster) workload.Topology {
	seen := topologyOf(row)
	if seen.Sharded {
		seen.Unavailable, seen.Migrating, seen.Disagreement = cluster.Serving(), cluster.CheckNoMigration(), cluster.Agreed()
	}
	return seen
}

func (d *Driver) poolOf(namespace string) *pool.Pool {
	nodes, found := d.members.Load(namespace)
	if !found {
		nodes, _ = d.members.LoadOrStore(namespace, pool.New(d.Finder.HealthConfig(namespace)))
	}
	return nodes.(*pool.Pool)
}

// Close ends the connections that ReadMember has left open.
func (d *Driver) Close() {
	for _, nodes := range d.members.Range {
		nodes.(*pool.Pool).Close()
	}
}

// ReadMember implements workload.MemberReader.
func (d *Driver) ReadMember(ctx context.Context, pod *corev1.Pod) workload.Member {
	member, endpoint := workload.Member{Name: pod.Name, Pod: pod}, d.Finder.Endpoint(ctx, pod)
	if endpoint.Name == "" {
		endpoint.Err = podclient.ErrNotRunning // a pause has taken its image
	}
	m := d.poolOf(pod.Namespace).Ask(ctx, endpoint)
	if m.Err != nil {
		podclient.Blame(&member, "Redis", m.Err)
		return member
	}
	info := m.Info
	member.Replica, member.Role = info.Replica, lo.Ternary(info.Replica, state.RedisReplica, state.RedisMaster)
	if member.Primary = !info.Replica && (!info.ClusterEnabled || len(m.Slots) > 0); member.Primary {
		member.Refuses = whyRefuses(m)
	}
	// A master's offset also moves with its pings and with Sentinel's messages.
	member.Progress = workload.Progress{
		History: info.ReplicationID, Position: info.Offset, Changes: info.Changes + 1, ForkedFrom: info.FormerReplicationID, ForkedAt: info.ForkedAt,
	}
	return member
}
