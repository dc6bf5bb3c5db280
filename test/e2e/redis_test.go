//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/redistest"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

const redisManifest = `
apiVersion: operators.cloud.tencent.com/v1alpha1
kind: Redis
metadata: {name: carts}
spec:
  mode: cluster
  size: 3
  global: {image: "%s", password: "` + redistest.Password + `"}
  redisConfig: {repl-diskless-sync-delay: 0}
  storage: {volumeClaimTemplate: {spec: {resources: {requests: {storage: 1Gi}}}}}
`

const redisKeys = 20000

// forwarded is a Redis that the test, like ballast, reaches only by port-forward.
type forwarded struct {
	*testing.T
	user    *harness.User
	cluster kubernetes.Interface
	tunnels *kube.Client
}

func onRedis(t *testing.T) forwarded {
	user, client := onCluster(t)
	tunnels, err := kube.Connect(&kube.Target{Config: sandboxtest.ConfigFrom(t, os.Getenv("BALLAST_E2E_KUBECONFIG"))}, false, slog.Default())
	f := forwarded{t, user, client, tunnels}
	f.must(err)
	return f
}

func (f forwarded) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f forwarded) pods() []corev1.Pod {
	list, err := f.cluster.CoreV1().Pods(f.user.Namespace).List(f.Context(), metav1.ListOptions{})
	f.must(err)
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil || pod.Status.PodIP == "" })
}

// client reaches the pods that are there now.
func (f forwarded) client() *redis.ClusterClient {
	names := map[string]string{}
	options := &redis.ClusterOptions{Password: redistest.Password, Protocol: 2, Dialer: f.dialer(names)}
	for _, pod := range f.pods() {
		options.Addrs, names[pod.Status.PodIP+":6379"] = append(options.Addrs, pod.Status.PodIP+":6379"), pod.Name
	}
	return redis.NewClusterClient(options)
}

// eachKey sends one command for each key, and fails unless all succeed.
func (f forwarded) eachKey(add func(batch redis.Pipeliner, i int)) []redis.Cmder {
	f.Helper()
	client := f.client()
	defer func() { _ = client.Close() }()
	batch := client.Pipeline()
	for i := range redisKeys {
		add(batch, i)
	}
	replies, err := batch.Exec(f.Context())
	f.must(err)
	return replies
}

func (f forwarded) dialer(pods map[string]string) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, _, address string) (net.Conn, error) {
		return f.tunnels.DialPod(ctx, f.user.Namespace, pods[address], 6379)
	}
}

func (f forwarded) create(image string) {
	install(f, f.user)
	f.user.Stdin = fmt.Sprintf(redisManifest, image)
	f.user.Must("apply", "-f", "-", "--yes", "--timeout", "3m")
	f.fill()
}

func (f forwarded) fill() {
	f.eachKey(func(batch redis.Pipeliner, i int) { batch.Set(f.Context(), redistest.Key(i), redistest.Value(i), 0) })
}

// whole waits for a sound cluster of so many shards, and reads every key back.
func (f forwarded) whole(shards int) {
	f.Helper()
	sandboxtest.Eventually(f, fmt.Sprint(shards, " sound shards"), func() error {
		rows := harness.Get[state.RedisCluster](f.user, "redis")
		if len(rows) != 1 || rows[0].State != state.RedisOK || rows[0].Shards != shards || len(rows[0].Nodes) != 2*shards || rows[0].Keys != redisKeys {
			return fmt.Errorf("the rows are %+v", rows)
		}
		return nil
	})
	f.checkKeys()
}

func (f forwarded) checkKeys() {
	f.Helper()
	for i, reply := range f.eachKey(func(batch redis.Pipeliner, i int) { batch.Get(f.Context(), redistest.Key(i)) }) {
		if value := reply.(*redis.StringCmd).Val(); value != redistest.Value(i) {
			f.Fatalf("%s = %q", redistest.Key(i), value)
		}
	}
}

func TestRedisLifeCycle(t *testing.T) {
	f := onRedis(t)
	f.create("redis:7.0")
	f.user.Must("switchover", "pod/carts-master-0", "--yes")
	for _, shards := range []int{5, 3, 4} {
		f.user.Must("scale", "redis/carts", "--shards", fmt.Sprint(shards), "--yes", "--timeout", "3m")
		f.whole(shards)
		if shards == 5 { // A master now sits in a slave's pod that is about to go.
			f.user.Must("switchover", "pod/carts-master-4", "--yes")
		}
	}

	old := f.pods()
	f.must(f.cluster.CoreV1().Pods(f.user.Namespace).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	sandboxtest.Eventually(t, "every pod is replaced", func() error {
		fresh := slices.DeleteFunc(f.pods(), func(pod corev1.Pod) bool {
			return slices.ContainsFunc(old, func(other corev1.Pod) bool { return other.UID == pod.UID })
		})
		if len(fresh) < len(old) {
			return fmt.Errorf("%d are", len(fresh))
		}
		return nil
	})
	reconciler := f.user.Start("--no-ui")
	f.whole(4)
	if log := reconciler.Output(); strings.Contains(log, redistest.Password) {
		t.Errorf("the password is in the log:\n%s", log)
	}
}

func TestRedisAtomicMovesThroughPortForward(t *testing.T) {
	f := onRedis(t)
	f.create("valkey/valkey:9.1")
	f.user.Expect(0, "atomic", "rebalance", "redis/carts", "--weight", "carts-master-0=2", "--yes")
	f.user.Expect(0, "classic", "rebalance", "sts/carts-slave", "--weight", "carts-master-0=1.9", "--method", "classic", "--yes")
	f.whole(3)

	conn, err := f.tunnels.DialPod(t.Context(), f.user.Namespace, "carts-master-0", 1)
	if err == nil {
		_, err = conn.Read(make([]byte, 1))
		_ = conn.Close()
	}
	if err == nil || !strings.Contains(err.Error(), "refused") {
		t.Errorf("a closed port gives %v", err)
	}
}
