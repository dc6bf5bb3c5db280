//go:build integration

package console

import (
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

const everySystem = "roles,chaos,volumes,redis"

// tenant has every right in one namespace and none outside it. The namespace has work waiting for
// any reconciler: an experiment, and a Redis Cluster that asks to be healed and has an open slot.
type tenant struct {
	*harness.User
	t     *testing.T
	carts sandboxtest.Redis
}

func newTenant(t *testing.T) tenant {
	user := withDatabase(t)
	carts := sandboxtest.RedisCluster(t, sandboxtest.Client(t), user.Namespace, "carts", sandboxtest.RedisSpec{
		Slots: []int{5561, 5462, 5361}, Replicas: 1, Keys: 1000,
		Mutate: func(set *appsv1.StatefulSet) { set.Annotations = map[string]string{"ballast.ops/heal": "true"} },
	})
	harness.OK(carts.Node(t, 1).Do(t.Context(), "cluster", "setslot", 0, "importing", carts.Node(t, 0).ClusterMyID(t.Context()).Val()).Result())(t)
	createExperiment(t, user, "waiting", "1h", nil)
	user.Kubeconfig = sandboxtest.ServiceAccountKubeconfig(t, user.Namespace, []rbacv1.PolicyRule{
		{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"*"}},
	})
	for i := range 6 {
		harness.OK(carts.Node(t, i).ConfigResetStat(t.Context()).Result())(t)
	}
	return tenant{user, t, carts}
}

var (
	redisCommand = regexp.MustCompile(`cmdstat_([^:]+):`)
	// The last three are the test's own, and its replicas'.
	redisReads = strings.Fields("auth hello ping info dbsize command|info config|get client|setinfo client|setname cluster|nodes cluster|info cluster|myid cluster|countkeysinslot config|resetstat replconf select")
)

// writes lists what the API server's audit log and the Redis servers have seen that is no read.
func (u tenant) writes() (kubernetes, redis []string) {
	for _, request := range sandboxtest.AuditOf(u.t, u.Namespace) {
		if request.Writes() {
			kubernetes = append(kubernetes, request.Verb+" "+request.RequestURI)
		}
	}
	for i := range 6 {
		for _, match := range redisCommand.FindAllStringSubmatch(harness.OK(u.carts.Node(u.t, i).Info(u.t.Context(), "commandstats").Result())(u.t), -1) {
			if !slices.Contains(redisReads, match[1]) {
				redis = append(redis, match[1])
			}
		}
	}
	return kubernetes, redis
}

func (u tenant) wroteNothing(how string) {
	u.t.Helper()
	if kubernetes, redis := u.writes(); len(kubernetes)+len(redis) > 0 {
		u.t.Fatalf("%s wrote %q to Kubernetes and %q to Redis", how, kubernetes, redis)
	}
}

func tour(screen *harness.Terminal) {
	screen.See("● live")
	for i, row := range []string{`carts +6/6`, `carts-0 +★ master`, `waiting`, `data-db-0`, `carts-0 +master +5561`, `Timeline\]`} {
		screen.Type(string(rune('1' + i)))
		screen.See(row)
	}
}

func (u tenant) looks() {
	screen := u.Open(100, 40)
	tour(screen)
	screen.Type("q")
	screen.Wait()
	u.Run("check")
	u.wroteNothing("looking")
}

func (u tenant) triesEverythingReadOnly() {
	headless := u.Headless("--readonly", "--manage", everySystem, "--adopt")
	u.Expect(2, "read-only", "rebalance", "redis://"+u.carts.Node(u.t, 0).Options().Addr, "--yes", "--readonly")

	u.Write(".config/ballast/config.yaml", "contexts: {ballast-demo: {readonly: true}}")
	defer remove(u.t, u.User, ".config/ballast/config.yaml")
	screen := u.Open(100, 40, "--manage", everySystem)
	tour(screen)
	screen.Type("5b")
	screen.See("Cannot rebalance: ballast is read-only")
	for _, command := range []string{
		"resize sts/db --size 2Gi", "rebalance sts/carts", "repair sts/carts", "scale sts/carts --shards 4", "switchover pod/carts-0",
		"drill sts/carts", "recover --all", "resume any", "cancel any", "install", "uninstall",
		"apply -f ../../../testdata/manifests/pod-failure.yaml",
	} {
		u.Expect(2, "read-only", append(strings.Fields(command), "--yes")...)
	}
	screen.Type("q")
	screen.Wait()
	headless.Signal(syscall.SIGTERM)
	headless.Wait()
	u.wroteNothing("--readonly")
}

func (u tenant) isToldWhatIsForbidden() {
	u.Expect(0, "carts-5", "get", "roles", "-A")
	u.Expect(1, "pods in default: forbidden (needs list and watch on pods)", "get", "roles", "-n", "default")
	for command, right := range map[string]string{
		"resize sts/db --size 2Gi -n default": `cannot get resource "statefulsets"`,
		"rebalance sts/carts -n default":      `forbidden: you may not list and watch pods in namespace default`,
		"drill sts/carts -n default":          `cannot get resource "statefulsets"`,
		"uninstall":                           `cannot get resource "customresourcedefinitions"`,
	} {
		u.Expect(2, right, append(strings.Fields(command), "--yes")...)
	}
	screen := u.Open(100, 24, "-A")
	screen.See(`carts +6/6`, `● live`, `forbidden \(needs list and watch on`)
	screen.Type(":ns default\r2")
	screen.See(`pods in default: forbidden \(needs list and watch on pods\)`)
	screen.Type("q")
	screen.Wait()
}

func (u tenant) works() {
	reconciler := u.Headless("--manage", everySystem)
	harness.Becomes(u.t, "db-0", pausedPods(u.t, u.User))
	u.Must("recover", "podchaos/waiting", "--yes")
	reconciler.Signal(syscall.SIGTERM)
	reconciler.Wait()
	u.Must("repair", "sts/carts", "--yes")
	u.Expect(0, "could not be listed stay on node-a: pods: forbidden", "switchover", "node/node-a", "-A", "--dry-run")
	u.Must("resize", "sts/db", "--size", "2Gi", "--yes")
	u.Expect(0, "every node agrees", "rebalance", "sts/carts", "--yes")
	// The same witnesses do see writes, so their silence meant something.
	if kubernetes, redis := u.writes(); len(kubernetes) == 0 || !slices.Contains(redis, "cluster|setslot") {
		u.t.Errorf("the writes seen are %q and %q", kubernetes, redis)
	}
	u.Expect(0, "took over from carts-0", "drill", "pod/carts-0", "--yes")
	if err := u.carts.CheckKeys(u.t.Context()); err != nil {
		u.t.Error(err)
	}
}

// The steps share one Redis Cluster, and the last is the control for the first two.
func TestAUserOfOneNamespaceWritesOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	user := newTenant(t)
	user.looks()
	user.triesEverythingReadOnly()
	user.isToldWhatIsForbidden()
	user.works()
}
