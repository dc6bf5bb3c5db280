//go:build integration

package redis_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/redistest"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func (o *operated) node(pod corev1.Pod) *redis.Client {
	node := redis.NewClient(&redis.Options{Addr: pod.Status.PodIP + ":6379", Password: o.password, Protocol: 2})
	o.Cleanup(func() { _ = node.Close() })
	return node
}

func TestTurningTheAOFOnKeepsTheData(t *testing.T) {
	o := newOperated(t)
	manifest := func(config string) string {
		return "apiVersion: operators.cloud.tencent.com/v1alpha1\nkind: Redis\nmetadata: {name: oauth2-proxy}\nspec:\n  mode: standalone\n" +
			"  global:\n    image: redis:7.0\n  redisConfig: {" + config + "}\n" + withStorage
	}
	o.password = ""
	if plan := o.apply(manifest(`appendonly: "no", save: ""`), 0, "is running"); !strings.Contains(plan, "no password") || !strings.Contains(plan, "no persistence") {
		t.Errorf("the plan is:\n%s", plan)
	}
	before := o.pods()[0]
	o.must(o.node(before).Set(t.Context(), "cart", "full", 0).Err())
	o.apply(manifest(`appendfilename: other.aof`), 2, "appendfilename cannot change")
	o.apply(manifest(""), 0, "Turn the AOF on")
	if after := o.pods()[0]; after.UID == before.UID || o.node(after).Get(t.Context(), "cart").Val() != "full" {
		t.Fatal("the server did not restart with its key")
	}
}

func TestASecondPasswordDuringTheFirstWins(t *testing.T) {
	o := newOperated(t)
	o.apply(clusterManifest, 0, "is running")
	o.fill()
	o.user.Stdin = strings.Replace(clusterManifest, firstPassword, "second", 1)
	first := o.user.Start("apply", "-f", "-", "--yes")
	o.status("carts", "Restart carts-")
	first.Kill()
	sandboxtest.Eventually(t, "check names the unfinished edit", func() error {
		if found := harness.Checks(o.user); !strings.Contains(found, "redis-unfinished redis/carts") {
			return errors.New(found)
		}
		return nil
	})
	o.user.Stdin = strings.Replace(clusterManifest, firstPassword, "third", 1)
	o.user.Must("apply", "-f", "-", "--yes", "--timeout", "3m")
	o.password = "third"
	o.checkKeys()
	for _, pod := range o.pods() {
		if node := o.node(pod); node.Ping(t.Context()).Err() != nil || node.Do(t.Context(), "auth", "second").Err() == nil {
			t.Errorf("%s does not take the last password alone", pod.Name)
		}
	}
}

// probe runs a pod's readiness probe, which the sandbox's node does not, with the real redis-cli.
func (o *operated) probe(pod corev1.Pod) error {
	cli := strings.Replace(redistest.Redis.Program(o), "-server", "-cli", 1)
	folder := o.TempDir()
	o.must(os.WriteFile(filepath.Join(folder, "redis-cli"), fmt.Appendf(nil, "#!/bin/sh\nexec '%s' -h %s \"$@\"\n", cli, pod.Status.PodIP), 0o700))
	words := pod.Spec.Containers[0].ReadinessProbe.Exec.Command
	command := exec.Command(words[0], words[1:]...)
	command.Env = []string{"PATH=" + folder + ":" + os.Getenv("PATH"), "REDISCLI_AUTH=" + o.password}
	return command.Run()
}

func TestALostShardStaysOnRecord(t *testing.T) {
	o := newOperated(t)
	client := sandboxtest.Client(t)
	o.apply(clusterManifest, 0, "is running")
	o.fill()
	budget := harness.OK(client.PolicyV1().PodDisruptionBudgets(o.namespace).Get(t.Context(), "carts-redis", metav1.GetOptions{}))(t)
	selected := harness.OK(client.CoreV1().Pods(o.namespace).List(t.Context(), metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(budget.Spec.Selector)}))(t)
	if budget.Spec.MaxUnavailable.IntValue() != 1 || len(selected.Items) != 6 {
		t.Errorf("the budget is %+v, over %d pods", budget.Spec, len(selected.Items))
	}
	for _, pod := range o.pods() {
		if err := o.probe(pod); err != nil {
			t.Errorf("%s is not ready: %v", pod.Name, err)
		}
	}

	row := o.row(o.viewer(), "carts", "is shown", even(3))
	shard := []string{row.Nodes[0].Pod, row.Nodes[1].Pod}
	o.replacePods(shard...)
	for _, pod := range slices.DeleteFunc(o.pods(), func(pod corev1.Pod) bool { return !slices.Contains(shard, pod.Name) }) {
		sandboxtest.Eventually(t, "the new server answers", func() error { return o.node(pod).Ping(t.Context()).Err() })
		if o.probe(pod) == nil {
			t.Errorf("%s is ready before it has joined", pod.Name)
		}
	}
	sandboxtest.Eventually(t, "a repair gives the shard up", func() error {
		if output := o.user.Run("repair", "redis/carts", "--accept-loss", "--yes").Output(); !strings.Contains(output, "were given up") {
			return errors.New(output)
		}
		return nil
	})
	o.user.Expect(1, "--shards 3", "check")
	o.user.Expect(0, "were lost with their shard", "scale", "redis/carts", "--shards", "3", "--yes")
	o.status("carts", ready, "reason:ShardLost status:True type:DataLost")
	events := harness.OK(client.CoreV1().Events(o.namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "reason=ShardLost"}))(t)
	if len(events.Items) != 1 || events.Items[0].Type != corev1.EventTypeWarning {
		t.Errorf("the Events are %v", events.Items)
	}
	fix := regexp.MustCompile(`(ballast.ops/loss-acknowledged)=(\S+)`).FindStringSubmatch(o.user.Expect(1, "were lost with their shard", "check").Output())
	if fix == nil {
		t.Fatal("check does not say how to acknowledge it")
	}
	o.patch("carts", fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, fix[1], fix[2]))
	o.user.Must("check")
	o.status("carts", "status:True type:DataLost")

	// With every pod gone, the reconciler forms a new cluster.
	o.replacePods()
	o.apply(clusterManifest, 0, "the keys of slots 0-16383 were lost")
	o.user.Expect(1, "were lost with their shard", "check")
}

func TestAResourcesPlanShowsWhatWouldBeLost(t *testing.T) {
	o := newOperated(t)
	o.apply(strings.Replace(clusterManifest, "size: 3", "size: 4", 1), 0, "is running")
	o.fill()
	for _, pod := range o.pods() {
		used := regexp.MustCompile(`used_memory:(\d+)`).FindStringSubmatch(o.node(pod).Info(t.Context(), "memory").Val())
		limit := harness.OK(strconv.Atoi(used[1]))(t) + 10_000
		o.must(o.node(pod).Do(t.Context(), "config", "set", "maxmemory", limit, "maxmemory-policy", "volatile-lru").Err())
	}
	o.user.Expect(2, "the keys do not fit", "scale", "redis/carts", "--shards", "3", "--yes")
	o.user.Expect(0, "a shard that is full drops keys", "scale", "redis/carts", "--shards", "3", "--accept-eviction", "--dry-run")

	edit := `{"spec":{"template":{"metadata":{"annotations":{"team":"shop"}},"spec":{"tolerations":[{"operator":"Exists"}],"containers":[{"name":"carts-slave","env":[{"name":"TZ","value":"UTC"}]}]}}}}`
	harness.OK(sandboxtest.Client(t).AppsV1().StatefulSets(o.namespace).Patch(t.Context(), "carts-slave", types.StrategicMergePatchType, []byte(edit), metav1.PatchOptions{FieldManager: "kubectl-edit"}))(t)
	const dropped = `sts/carts-slave are dropped, and its pods restart without them: spec.containers[name="carts-slave"].env[name="TZ"], spec.tolerations.`
	if plan := o.user.Expect(0, dropped, "scale", "redis/carts", "--shards", "5", "--dry-run").Output(); strings.Contains(plan, "sts/carts-master are") {
		t.Errorf("the plan is:\n%s", plan)
	}
}

// The original operator's StatefulSets start their pods in order.
func TestAStatefulSetThatStartsInOrderIsReplacedAroundItsPods(t *testing.T) {
	o := newOperated(t)
	sets := sandboxtest.Client(t).AppsV1().StatefulSets(o.namespace)
	uids := func() (all []types.UID) {
		for _, pod := range o.pods() {
			all = append(all, pod.UID)
		}
		return all
	}
	o.apply(clusterManifest, 0, "is running")
	o.fill()
	before := uids()
	set := harness.OK(sets.Get(t.Context(), "carts-master", metav1.GetOptions{}))(t)
	o.must(sets.Delete(t.Context(), set.Name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
	set.ResourceVersion, set.UID, set.Spec.PodManagementPolicy = "", "", appsv1.OrderedReadyPodManagement
	sandboxtest.Eventually(t, "the ordered StatefulSet is made", func() error {
		_, err := sets.Create(t.Context(), set, metav1.CreateOptions{})
		return err
	})

	o.apply(clusterManifest, 0, "is running")
	if set = harness.OK(sets.Get(t.Context(), set.Name, metav1.GetOptions{}))(t); set.Spec.PodManagementPolicy != appsv1.ParallelPodManagement {
		t.Errorf("its policy is %s", set.Spec.PodManagementPolicy)
	}
	if after := uids(); !slices.Equal(before, after) {
		t.Errorf("the pods were %v, and are %v", before, after)
	}
	o.checkKeys()
}
