package sandboxtest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/ballast-ops/ballast/internal/sandbox/workload"
	"github.com/ballast-ops/ballast/internal/state"
)

// Claim is a claim template, mounted at /Name. An empty Class means the default.
type Claim = workload.Claim

// StatefulSetSpec describes idle BusyBox pods, labelled app=NAME, whose
// container "main" has a readiness probe.
type StatefulSetSpec struct {
	Replicas int32
	Claims   []Claim
	Mutate   func(*appsv1.StatefulSet) // Runs before the creation.
}

// StatefulSet creates one on any cluster, and returns it once all its pods are ready.
func StatefulSet(t testing.TB, client kubernetes.Interface, namespace, name string, spec StatefulSetSpec) *appsv1.StatefulSet {
	t.Helper()
	set := workload.StatefulSet(namespace, name, spec.Replicas, spec.Claims...)
	if spec.Mutate != nil {
		spec.Mutate(set)
	}
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	set, err := workload.Create(ctx, client, set)
	must(t, err)
	return set
}

// RedisSpec describes a Redis Cluster.
type RedisSpec struct {
	Slots       []int         // For each master; they add up to 16384, and 0 makes an empty master.
	Replicas    int           // For each master.
	Keys        int           // Keys 0 to Keys-1 are written.
	Image       string        // redis:7.0 by default.
	NodeTimeout time.Duration // 3 s by default.
	Mutate      func(*appsv1.StatefulSet)
}

// Redis is a formed Redis Cluster, with fields Namespace, Name and Password.
// Its first pods are the masters; with m of them, pod i replicates pod (i+1)%m.
type Redis struct {
	*workload.RedisCluster
	keys int
}

// RedisCluster creates a plain StatefulSet in the sandbox, with a password and
// claims, and forms it into a cluster whose replicas are in sync.
func RedisCluster(t testing.TB, client kubernetes.Interface, namespace, name string, spec RedisSpec) Redis {
	t.Helper()
	NeedRedis(t)
	ctx, cancel := context.WithTimeout(t.Context(), 2*timeout)
	defer cancel()
	total := 0
	for _, count := range spec.Slots {
		total += count
	}
	if total != state.RedisSlots {
		t.Fatalf("the slots of %s add up to %d, not %d", name, total, state.RedisSlots)
	}
	shape := workload.RedisSpec{Slots: spec.Slots, Replicas: spec.Replicas, Keys: spec.Keys}
	set := workload.RedisStatefulSet(namespace, name, shape)
	server := &set.Spec.Template.Spec.Containers[0]
	server.Image = cmp.Or(spec.Image, server.Image)
	if spec.NodeTimeout > 0 {
		server.Args[slices.Index(server.Args, "--cluster-node-timeout")+1] = fmt.Sprint(spec.NodeTimeout.Milliseconds())
	}
	if spec.Mutate != nil {
		spec.Mutate(set)
	}
	cluster, err := workload.CreateRedis(ctx, client, set, shape)
	must(t, err)
	return Redis{cluster, spec.Keys}
}

// Node connects to one pod, at its present address, until the test ends.
func (r Redis) Node(t testing.TB, ordinal int) *redis.Client {
	t.Helper()
	client, err := r.DialNode(t.Context(), ordinal)
	must(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// Client connects to the whole cluster until the test ends.
func (r Redis) Client(t testing.TB) *redis.ClusterClient {
	t.Helper()
	client, err := r.Dial(t.Context())
	must(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// CheckKeys reads back every key that the cluster was created with.
func (r Redis) CheckKeys(ctx context.Context) error {
	client, err := r.Dial(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	const batchSize = 5000
	for first := 0; first < r.keys; first += batchSize {
		batch := client.Pipeline()
		var replies []*redis.StringCmd
		for i := first; i < min(first+batchSize, r.keys); i++ {
			replies = append(replies, batch.Get(ctx, workload.Key(i)))
		}
		_, _ = batch.Exec(ctx) // Each reply carries its own error.
		for i, reply := range replies {
			if value, err := reply.Result(); value != workload.Value(first+i) {
				return fmt.Errorf("key %s reads %q, with error %w", workload.Key(first+i), value, err)
			}
		}
	}
	return nil
}
