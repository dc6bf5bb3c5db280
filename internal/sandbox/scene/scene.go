// Package scene sets up the demo's databases and keeps them lively.
package scene

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/ballast-ops/ballast/internal/sandbox/loop"
	"github.com/ballast-ops/ballast/internal/sandbox/workload"
	"github.com/ballast-ops/ballast/internal/worker"
)

// Seed fills a namespace, and returns once all in it is ready. What keeps running does so in group.
func Seed(ctx context.Context, group *worker.Group, cluster *loop.Cluster, namespace string, withRedis bool) error {
	parts, ctx := errgroup.WithContext(ctx)
	start := func(part func() error) { parts.Go(func() error { return group.Guard("seeding", part) }) }
	if withRedis {
		start(func() error { return seedCarts(ctx, group, cluster.Client, namespace) })
		start(func() error { return seedSessions(ctx, cluster.Client, namespace) })
	}
	start(func() error { return seedOrders(ctx, group, cluster, namespace) })
	start(func() error { return seedLedger(ctx, cluster.Client, namespace) })
	start(func() error {
		_, err := workload.Create(ctx, cluster.Client, database(namespace, "archive", "clickhouse:25.8", 2, "50Gi", "fixed"))
		return err
	})
	return parts.Wait()
}

func database(namespace, name, image string, replicas int32, size, class string) *appsv1.StatefulSet {
	set := workload.StatefulSet(namespace, name, replicas, workload.Claim{Name: "data", Size: size, Class: class})
	container := &set.Spec.Template.Spec.Containers[0]
	container.Name, container.Image, container.Args = "db", image, nil
	return set
}

func seedOrders(ctx context.Context, group *worker.Group, cluster *loop.Cluster, namespace string) error {
	set := database(namespace, "orders-db", "mysql:8.4", 3, "10Gi", "standard")
	set.Annotations = map[string]string{"ballast.ops/roles": leader + "," + follower}
	if _, err := workload.Create(ctx, cluster.Client, set); err != nil {
		return err
	}
	return startMembers(ctx, group, cluster, set)
}

// seedLedger labels its pods as Zalando's Postgres operator does.
func seedLedger(ctx context.Context, client kubernetes.Interface, namespace string) error {
	set := database(namespace, "ledger", "postgres:17", 2, "20Gi", "fast")
	labels := set.Spec.Template.Labels
	labels["application"], labels["cluster-name"], labels["spilo-role"] = "spilo", set.Name, "replica"
	if _, err := workload.Create(ctx, client, set); err != nil {
		return err
	}
	_, err := client.CoreV1().Pods(namespace).Patch(ctx, "ledger-0", types.MergePatchType,
		[]byte(`{"metadata":{"labels":{"spilo-role":"master"}}}`), metav1.PatchOptions{})
	if err != nil {
		return fmt.Errorf("label ledger's primary: %w", err)
	}
	return nil
}

// seedSessions makes a Redis whose pods are all Ready, and which refuses every write.
func seedSessions(ctx context.Context, client kubernetes.Interface, namespace string) error {
	sessions, err := workload.ReplicatedRedis(ctx, client, namespace, "sessions", 2, "--maxmemory", "8mb")
	if err != nil {
		return err
	}
	return sessions.Fill(ctx)
}

func seedCarts(ctx context.Context, group *worker.Group, client kubernetes.Interface, namespace string) error {
	spec := workload.RedisSpec{Slots: []int{9000, 5000, 2384}, Replicas: 1, Keys: cartCount}
	carts, err := workload.CreateRedis(ctx, client, workload.RedisStatefulSet(namespace, "carts", spec), spec)
	if err == nil {
		group.Go("shoppers", func(ctx context.Context) { shop(ctx, carts) })
	}
	return err
}

const (
	cartCount       = 100_000
	sessionLifetime = 20 * time.Second
)

// shop reads carts and opens sessions that expire, so that key counts rise and
// fall. It never changes a cart.
func shop(ctx context.Context, carts *workload.RedisCluster) {
	for start := time.Now(); worker.Sleep(ctx, 500*time.Millisecond) == nil; {
		// Errors are expected while a master is failed; the next round looks the pods up again.
		_ = shopUntilError(ctx, carts, start)
	}
}

func shopUntilError(ctx context.Context, carts *workload.RedisCluster, start time.Time) error {
	client, err := carts.Dial(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	defer context.AfterFunc(ctx, func() { _ = client.Close() })() // Ends a read from a stuck server.
	for worker.Sleep(ctx, 200*time.Millisecond) == nil {
		batch := client.Pipeline()
		for range 40 + int(35*math.Sin(time.Since(start).Seconds()/10)) {
			batch.Set(ctx, "session:"+strconv.FormatUint(rand.Uint64(), 36), "open", sessionLifetime)
			batch.Exists(ctx, workload.Key(rand.IntN(cartCount)))
		}
		if _, err := batch.Exec(ctx); err != nil {
			return err
		}
	}
	return nil
}
