//go:build integration

package databases

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/sandbox/workload"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func plainRedis(t *testing.T, pods int, args ...string) (*harness.User, sandboxtest.Redis) {
	sandboxtest.NeedRedis(t)
	user := harness.InSandbox(t)
	return user, sandboxtest.Redis{RedisCluster: harness.OK(workload.ReplicatedRedis(t.Context(), sandboxtest.Client(t), user.Namespace, "kv", pods, args...))(t)}
}

func signalServer(t *testing.T, server *redis.Client) func(syscall.Signal) {
	pid := harness.OK(strconv.Atoi(harness.OK(server.InfoMap(t.Context(), "server").Result())(t)["Server"]["process_id"]))(t)
	t.Cleanup(func() { _ = syscall.Kill(pid, syscall.SIGCONT) })
	return func(signal syscall.Signal) { _ = syscall.Kill(pid, signal) }
}

func TestAFailedSaveRefusesWrites(t *testing.T) {
	t.Parallel()
	user, kv := plainRedis(t, 1, "--save", "1 1")
	awaitChecks(t, user, 0)
	primary := kv.Node(t, 0)
	snapshot := filepath.Join(harness.OK(primary.ConfigGet(t.Context(), "dir").Result())(t)["dir"], "dump.rdb")
	if err := os.Mkdir(snapshot, 0o700); err != nil {
		t.Fatal(err)
	}
	harness.Becomes(t, "true", func() string {
		return fmt.Sprint(redis.HasErrorPrefix(primary.Set(t.Context(), "k", 1, 0).Err(), "MISCONF"))
	})
	awaitChecks(t, user, 1, "writes-refused")
	user.Expect(0, "MISCONF", "get", "redis")
	harness.OK(primary.ConfigSet(t.Context(), "stop-writes-on-bgsave-error", "no").Result())(t)
	awaitChecks(t, user, 0)
}

func TestAFullRedisIsAProblemOnlyIfItCannotEvict(t *testing.T) {
	t.Parallel()
	user, kv := plainRedis(t, 1, "--maxmemory", "4mb")
	if err := kv.Fill(t.Context()); err != nil {
		t.Fatal(err)
	}
	awaitChecks(t, user, 1, "writes-refused")
	harness.OK(kv.Node(t, 0).ConfigSet(t.Context(), "maxmemory-policy", "volatile-lru").Result())(t)
	awaitChecks(t, user, 1, "writes-refused")
	harness.OK(kv.Node(t, 0).ConfigSet(t.Context(), "maxmemory-policy", "allkeys-lru").Result())(t)
	awaitChecks(t, user, 0)
}

func TestAPrimaryWithNoPersistenceWouldWipeItsReplica(t *testing.T) {
	t.Parallel()
	user, _ := plainRedis(t, 2, "--appendonly", "no")
	awaitChecks(t, user, 0, "no-persistence")
}

func TestAHungPrimaryIsAnOutageOnTheTimelineAndInTheMetrics(t *testing.T) {
	t.Parallel()
	user, kv := plainRedis(t, 2)
	headless := user.Headless("--listen", "127.0.0.1:0")
	metric := func(pattern string) {
		t.Helper()
		sandboxtest.Eventually(t, pattern, func() error {
			metrics := headless.Fetch("/metrics")
			return lo.Ternary(regexp.MustCompile(pattern).MatchString(metrics), nil, errors.New(metrics))
		})
	}
	metric(`ballast_database_writable{driver="redis",namespace="[^"]+",workload="kv"} 1`)
	metric(`ballast_member_role{namespace="[^"]+",pod="kv-0",primary="true",role="master",source="redis",workload="kv"} 1`)
	metric(`ballast_member_lag_bytes{namespace="[^"]+",pod="kv-1",workload="kv"} \d`)
	exported := headless.Fetch("/metrics")
	signal := signalServer(t, kv.Node(t, 0))
	signal(syscall.SIGSTOP)
	awaitChecks(t, user, 1, "member-down", "no-primary", "majority-not-ready")
	metric(`ballast_database_writable{[^}]*} 0`)
	metric(`ballast_finding{check="no-primary"`)
	// Each metric of the example rules must exist, or its alert could never fire.
	exported += headless.Fetch("/metrics")
	for _, name := range regexp.MustCompile(`\bballast_[a-z_]+`).FindAllString(string(harness.OK(os.ReadFile("../../../deploy/alerts.yaml"))(t)), -1) {
		if !strings.Contains(exported, "# TYPE "+name+" ") {
			t.Errorf("%s is not exported", name)
		}
	}
	signal(syscall.SIGCONT)
	metric(`ballast_database_writable{[^}]*} 1`)
	headless.Signal(syscall.SIGTERM)
	headless.Wait()
	var story []string
	for _, event := range harness.Get[state.Event](user, "timeline") {
		if event.Kind == state.EventOutage || event.Kind == state.EventWritable || event.Check == "no-primary" {
			story = append(story, string(event.Kind))
		}
	}
	if !lo.ElementsMatch(story, []string{"finding", "outage", "cleared", "writable"}) {
		t.Errorf("the timeline has %v:\n%s", story, user.Must("get", "timeline").Stdout)
	}
}

func TestAPrimaryThatAnswersButIsNotReadyIsNoCertainOutage(t *testing.T) {
	t.Parallel()
	user, _ := plainRedis(t, 3)
	unready := []byte(`{"metadata":{"annotations":{"sandbox.ballast.ops/unready":"true"}}}`)
	harness.OK(sandboxtest.Client(t).CoreV1().Pods(user.Namespace).Patch(t.Context(), "kv-0", types.MergePatchType, unready, metav1.PatchOptions{}))(t)
	awaitChecks(t, user, 1, "no-primary", "member-down")
	user.Expect(1, "takes writes: unknown: kv-0 answers as the primary but is not Ready", "check", "kv")
}

func TestTheMastersOfARedisClusterHandOverAndAreGuarded(t *testing.T) {
	t.Parallel()
	user := harness.InSandbox(t)
	cluster := sandboxtest.RedisCluster(t, sandboxtest.Client(t), user.Namespace, "carts", sandboxtest.RedisSpec{Slots: []int{5461, 5461, 5462}, Replicas: 1})
	awaitChecks(t, user, 0)
	if plan := user.Must("restart", "sts/carts", "--dry-run").Output(); strings.Count(plan, "hands over, then restarts") != 3 {
		t.Error(plan)
	}
	for replica := 3; replica < 6; replica++ {
		harness.OK(cluster.Node(t, replica).ConfigSet(t.Context(), "masterauth", "wrong").Result())(t)
		harness.OK(cluster.Node(t, replica).ClientKillByFilter(t.Context(), "type", "master").Result())(t)
	}
	awaitChecks(t, user, 1, "replica-not-in-sync")
	user.Must("install", "--yes")
	fault := fmt.Sprintf("{apiVersion: chaos-mesh.org/v1alpha1, kind: PodChaos, metadata: {name: x}, spec: {action: pod-kill, mode: all, selector: {pods: {%s: [carts-0]}}}}", user.Namespace)
	user.Expect(2, "--accept-loss", "apply", "--yes", "-f", user.Write("x.yaml", fault))
}

func TestARejectedPasswordIsNoOutage(t *testing.T) {
	t.Parallel()
	user := harness.InSandbox(t)
	cluster := sandboxtest.RedisCluster(t, sandboxtest.Client(t), user.Namespace, "carts", sandboxtest.RedisSpec{Slots: []int{5461, 5461, 5462}, Replicas: 1})
	awaitChecks(t, user, 0)
	harness.OK(cluster.Node(t, 0).ConfigSet(t.Context(), "requirepass", "rotated").Result())(t)
	if found := awaitChecks(t, user, 3, "redis-unread"); !strings.Contains(found[0].Evidence, "carts-0: the password is missing or wrong") {
		t.Errorf("got %+v", found)
	}
	user.Expect(3, "takes writes: unknown", "check", "pod/carts-4")
	user.Expect(2, "not found", "check", "sts/cart")
}
