// Package smoke runs each main command once, on one sandbox, and reads the result from the cluster itself.
// It is the only package without a build tag that starts servers.
package smoke

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// withDatabase gives a user whose namespace holds the StatefulSet "db": a leader and two followers, with 1Gi each.
func withDatabase(t *testing.T) *harness.User {
	user, client := harness.InSandbox(t), sandboxtest.Client(t)
	sandboxtest.StatefulSet(t, client, user.Namespace, "db", sandboxtest.StatefulSetSpec{
		Replicas: 3, Claims: []sandboxtest.Claim{{Name: "data", Size: "1Gi"}},
	})
	for pod, role := range map[string]string{"db-0": "follower", "db-1": "leader", "db-2": "follower"} {
		label := fmt.Appendf(nil, `{"metadata":{"labels":{"kubeblocks.io/role":%q}}}`, role)
		harness.OK(client.CoreV1().Pods(user.Namespace).Patch(t.Context(), pod, types.MergePatchType, label, metav1.PatchOptions{}))(t)
	}
	return user
}

func want(t *testing.T, what, got, wanted string) {
	t.Helper()
	if got != wanted {
		t.Fatalf("%s: got %q, want %q", what, got, wanted)
	}
}

func TestGet(t *testing.T) {
	t.Parallel()
	user := withDatabase(t)

	var roles, volumes []string
	for _, row := range harness.Get[state.Role](user, "roles") {
		roles = append(roles, fmt.Sprint(row.Pod, " ", row.Role, " ", row.Primary))
	}
	slices.Sort(roles)
	want(t, "roles", strings.Join(roles, ", "), "db-0 follower false, db-1 leader true, db-2 follower false")

	for _, row := range harness.Get[state.Volume](user, "volumes") {
		volumes = append(volumes, row.Claim+" "+row.Capacity)
	}
	want(t, "volumes", strings.Join(volumes, ", "), "data-db-0 1Gi, data-db-1 1Gi, data-db-2 1Gi")
}

func TestResize(t *testing.T) {
	t.Parallel()
	user, client := withDatabase(t), sandboxtest.Client(t)
	podUIDs := func() (uids string) {
		for _, pod := range harness.OK(client.CoreV1().Pods(user.Namespace).List(t.Context(), metav1.ListOptions{}))(t).Items {
			uids += string(pod.UID) + " "
		}
		return uids
	}
	before := podUIDs()

	user.Must("resize", "sts/db", "--size", "2Gi", "--yes")

	var capacities []string
	for _, claim := range harness.OK(client.CoreV1().PersistentVolumeClaims(user.Namespace).List(t.Context(), metav1.ListOptions{}))(t).Items {
		capacities = append(capacities, claim.Status.Capacity.Storage().String())
	}
	want(t, "capacities", strings.Join(capacities, " "), "2Gi 2Gi 2Gi")
	set := harness.OK(client.AppsV1().StatefulSets(user.Namespace).Get(t.Context(), "db", metav1.GetOptions{}))(t)
	want(t, "the template", set.Spec.VolumeClaimTemplates[0].Spec.Resources.Requests.Storage().String(), "2Gi")
	want(t, "the pods", podUIDs(), before)
}

func TestRebalance(t *testing.T) {
	t.Parallel()
	user := harness.InSandbox(t)
	cluster := sandboxtest.RedisCluster(t, sandboxtest.Client(t), user.Namespace, "carts", sandboxtest.RedisSpec{
		Slots: []int{6000, 5384, 5000}, Keys: 5000,
	})

	user.Must("rebalance", "sts/carts", "--yes")

	for ordinal := range 3 {
		slotsByShard := map[int]int64{}
		for i, shard := range harness.OK(cluster.Node(t, ordinal).ClusterShards(t.Context()).Result())(t) {
			for _, span := range shard.Slots {
				slotsByShard[i] += span.End - span.Start + 1
			}
		}
		want(t, fmt.Sprint("the slots as carts-", ordinal, " sees them"), fmt.Sprint(slices.Sorted(maps.Values(slotsByShard))), "[5461 5461 5462]")
	}
	if err := cluster.CheckKeys(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func TestFault(t *testing.T) {
	t.Parallel()
	user, client := withDatabase(t), sandboxtest.Client(t)
	user.Must("install", "--yes")
	manifest := user.Write("fault.yaml", `
apiVersion: chaos-mesh.org/v1alpha1
kind: PodChaos
metadata: {name: fail-leader}
spec:
  action: pod-failure
  mode: all
  duration: 10m
  selector:
    labelSelectors: {kubeblocks.io/role: leader}
`)

	user.Must("apply", "-f", manifest, "--detach", "--yes")
	want(t, "paused pods", sandboxtest.PausedPods(t, client, user.Namespace), "db-1")

	user.Must("recover", "podchaos/fail-leader", "--yes")
	want(t, "paused pods", sandboxtest.PausedPods(t, client, user.Namespace), "")
	harness.Becomes(t, "busybox:1.36 ready=true", func() string {
		status := harness.OK(client.CoreV1().Pods(user.Namespace).Get(t.Context(), "db-1", metav1.GetOptions{}))(t).Status.ContainerStatuses[0]
		return fmt.Sprint(status.Image, " ready=", status.Ready)
	})
}
