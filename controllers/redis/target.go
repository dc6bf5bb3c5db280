package redis

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pods"
	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// location says, in a journal, where a cluster's nodes are.
type location struct {
	// Workloads are in the journal's namespace.
	Workloads []string `json:"workloads,omitempty"`
	// Addresses and Login are for a target given by address.
	Addresses []string         `json:"addresses,omitempty"`
	Login     state.RedisLogin `json:"login,omitzero"`
}

// Target is an open way to one Redis.
type Target struct {
	Ref state.Ref
	// Name is what the Redis view calls it.
	Name string
	// Cluster is the topology when the target was opened.
	Cluster *topology.Cluster

	installation pods.Installation
	location     location
	uid          types.UID
	nodes        *pool.Pool
}

// Close ends its connections.
func (t *Target) Close() { t.nodes.Close() }

// lockNames are the same by whichever name or address the cluster was reached.
func (t *Target) lockNames() []string {
	if t.Ref.Kind != state.KindAddress {
		return t.location.Workloads
	}
	return lo.Map(t.Cluster.Members, func(m *topology.Member, _ int) string { return m.ID })
}

// Open finds the Redis that a StatefulSet, pod, Redis resource or address is part of.
func (s *Controller) Open(ctx context.Context, ref state.Ref) (*Target, error) {
	if ref.Kind == state.KindAddress {
		return s.openAddress(ctx, ref)
	}
	all, err := s.Finder.Pods(ctx, ref.Namespace)
	if err != nil {
		return nil, err
	}
	workload, uid, err := s.workloadOf(ctx, ref, all)
	if err != nil {
		return nil, err
	}
	family, nodes, err := s.Finder.Family(ctx, ref.Namespace, workload)
	if errors.Is(err, pods.ErrNoRedis) {
		return nil, fmt.Errorf("%s %w; %s lists those that do", ref, err, listHint(ref))
	} else if err != nil {
		return nil, err
	}
	return &Target{
		Ref: ref, Name: family.Name, Cluster: topology.Assemble(family.Servers),
		installation: family.Installation, location: location{Workloads: family.Workloads}, uid: uid, nodes: nodes,
	}, nil
}

func (s *Controller) workloadOf(ctx context.Context, ref state.Ref, all []*corev1.Pod) (string, types.UID, error) {
	hint := state.Ballast("get redis")
	switch ref.Kind {
	case state.KindStatefulSet:
		set, err := s.Client.AppsV1().StatefulSets(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		if err != nil {
			return "", "", kube.ReadError(err, ref, hint)
		}
		return set.Name, set.UID, nil
	case state.KindPod:
		pod, err := s.Client.CoreV1().Pods(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		if err != nil {
			return "", "", kube.ReadError(err, ref, hint)
		}
		return pods.Workload(pod), pod.UID, nil
	}
	if workload := pods.WorkloadCalled(all, ref.Name); workload != "" {
		return workload, "", nil
	}
	return "", "", state.Refuse("%s has no pods in namespace %q: check the name and -n; %s lists what is there", ref, ref.Namespace, listHint(ref))
}

func (s *Controller) configOf(ref state.Ref, at location) (pool.Config, error) {
	if ref.Kind == state.KindAddress {
		return s.addressConfig(ref, at)
	}
	if s.Finder == nil || len(at.Workloads) == 0 {
		return pool.Config{}, fmt.Errorf("cannot reach %s: there is no Kubernetes context, or its journal names no workload", ref)
	}
	return s.Finder.Config(ref.Namespace, at.Workloads...), nil
}

// openCluster opens a target that is to be changed: a Redis Cluster that no other ballast holds.
func (s *Controller) openCluster(ctx context.Context, ref state.Ref) (*Target, error) {
	target, err := s.Open(ctx, ref)
	if err != nil {
		return nil, err
	}
	if len(target.Cluster.Members) == 0 {
		err = whyNoMembers(ref, target.Cluster)
	} else {
		err = target.nodes.Unlocked(ctx, target.Cluster)
	}
	if err != nil {
		target.Close()
		return nil, fmt.Errorf("cannot change %s: %w", ref, err)
	}
	return target, nil
}

func whyNoMembers(ref state.Ref, cluster *topology.Cluster) error {
	hint := ""
	switch silent := cluster.Unreachable; {
	case len(silent) == 0:
	case ref.Kind == state.KindAddress && errors.Is(silent[0].Err, pool.ErrAuth):
		hint = "; set REDISCLI_AUTH, and --redis-user for an ACL user"
	case ref.Kind == state.KindAddress && strings.HasPrefix(ref.Name, "rediss:"):
		hint = "; check the address, --cacert and --sni, and give --cert and --key if it wants a client certificate"
	case ref.Kind == state.KindAddress:
		hint = "; check the address, and write rediss:// if it uses TLS"
	case errors.Is(silent[0].Err, pool.ErrAuth):
		hint = "; name a Secret with the password in the pod annotation " + pods.LoginAnnotation
	}
	return fmt.Errorf("%w%s", cluster.Serving(), hint)
}

func listHint(near state.Ref) string {
	return state.Ballast("get redis -o wide").In(near.Namespace).Hint()
}
