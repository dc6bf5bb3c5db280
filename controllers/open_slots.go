package controllers

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/chaos"
	"github.com/ballast-ops/ballast/controllers/redis"
	"github.com/ballast-ops/ballast/controllers/redis/pods"
	"github.com/ballast-ops/ballast/controllers/system"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// refuseOpenSlots keeps faults off a Redis Cluster's masters while slots move. Replicas do not know
// of open slots, so a failover would split their keys between two shards.
func refuseOpenSlots(env *system.Env, servers *redis.System) chaos.TargetCheck {
	return func(ctx context.Context, pod *corev1.Pod) (unchecked, refusal error) {
		if pods.Server(pod) == nil {
			return nil, nil
		}
		ref, workload := state.Ref{Kind: state.KindPod, Namespace: pod.Namespace, Name: pod.Name}, pods.Workload(pod)
		target, err := servers.Open(ctx, ref)
		if kube.IsTransient(err) {
			return nil, err
		} else if err != nil {
			unchecked = err
		} else {
			defer target.Close()
			member := target.Cluster.Named(pod.Name)
			if member != nil && member.Err == nil && (!member.Info.ClusterEnabled || member.Info.Replica) {
				return nil, nil
			}
			if open := target.Cluster.Open().Union(target.Cluster.InJobs()); open.Count() > 0 {
				return nil, fmt.Errorf("%s has %s open, and a failover of %s would split their keys; let the move end, or run `ballast repair %s`", target.Name, open.Brief(), pod.Name, ref.Args())
			}
			if silent := target.Cluster.Unreachable; len(silent) > 0 {
				unchecked = fmt.Errorf("%s does not answer: %w", silent[0].Name, silent[0].Err)
			}
		}
		// A move closes its slots for a moment between two windows.
		journals, err := env.Operations.List(ctx, pod.Namespace)
		for _, journal := range journals {
			if journal.System == state.SystemRedis && !journal.State.Final() && slices.Contains(journal.Workloads, workload) {
				return nil, fmt.Errorf("%s is unfinished, and may open slots of %s at any moment; finish it with %s", state.Sanitize(journal.Command), pod.Name, journal.Hint("resume"))
			}
		}
		for _, row := range env.Store.Redis.Of(state.Name{Namespace: pod.Namespace, Name: workload}) {
			if row.Busy && len(row.Open)+len(row.Moving) > 0 {
				return nil, fmt.Errorf("%s is moving slots, and a failover of %s would split their keys; let the move end", row.Name, pod.Name)
			}
		}
		if unchecked == nil {
			unchecked = err
		}
		if unchecked != nil {
			unchecked = fmt.Errorf("open Redis slots were not checked: %w", unchecked)
		}
		return unchecked, nil
	}
}
