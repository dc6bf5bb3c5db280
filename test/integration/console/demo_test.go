//go:build integration

package console

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// newcomer has no kubeconfig and a temporary folder of their own. They share only the cached programs.
func newcomer(t *testing.T) (user *harness.User, temp string) {
	sandboxtest.NeedRedis(t)
	// A short path, since the sandbox puts a socket below it.
	temp = harness.OK(os.MkdirTemp("", "demo"))(t)
	t.Cleanup(func() { _ = os.RemoveAll(temp) })
	user = harness.NewUser(t, "", "")
	user.Env = []string{"TMPDIR=" + temp, "XDG_CACHE_HOME=" + harness.OK(os.UserCacheDir())(t)}
	return user, temp
}

// processesUnder counts the processes whose arguments or working folder are below dir.
func processesUnder(dir string) string {
	count := 0
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		arguments, _ := os.ReadFile(process + "/cmdline")
		folder, _ := os.Readlink(process + "/cwd")
		if strings.Contains(string(arguments)+folder, dir) {
			count++
		}
	}
	return fmt.Sprint(count)
}

func TestTheDemoByKeys(t *testing.T) {
	user, temp := newcomer(t)
	screen := user.Open(80, 24, "demo")
	screen.See(`> carts +6/6 +3 primaries`, `orders-db +3/3 +orders-db-0`, `ledger +2/2 +ledger-0`, `sessions +2/2 +sessions-0 +no .*1 problem`, `Try it`)
	kubeconfigs, _ := filepath.Glob(filepath.Join(temp, "*", "kubeconfig*"))
	api, ctx := kubernetes.NewForConfigOrDie(sandboxtest.ConfigFrom(t, kubeconfigs[0])), t.Context()
	image := func() string {
		return harness.OK(api.CoreV1().Pods("shop").Get(ctx, "carts-0", metav1.GetOptions{}))(t).Spec.Containers[0].Image
	}
	password := ""
	for _, value := range harness.OK(api.CoreV1().Secrets("shop").List(ctx, metav1.ListOptions{}))(t).Items[0].Data {
		password = string(value)
	}
	address := func(pod string) string {
		return harness.OK(api.CoreV1().Pods("shop").Get(ctx, pod, metav1.GetOptions{}))(t).Status.PodIP + ":6379"
	}
	replica := redis.NewClient(&redis.Options{Addr: address("carts-5"), Password: password})
	defer func() { _ = replica.Close() }()
	screen.Type("3")
	screen.See(`archive-rehearsal .*finished`)

	screen.Type("1a")
	screen.See(`Pod +< carts-0 > +master`)
	screen.Type("\r")
	screen.Confirm()
	screen.See(`pod-failure carts-0 Injected`, `no working replica for carts-5`)
	if info := replica.Info(ctx, "replication").Val(); !strings.Contains(image(), "pause") || !strings.Contains(info, "role:master") {
		t.Fatalf("carts-0 runs %s, and carts-5 says %s", image(), info)
	}
	screen.Type("r")
	screen.Confirm()
	screen.See(`carts-0 +replica +Running`, `carts +6/6`)
	if strings.Contains(image(), "pause") {
		t.Fatal("carts-0 is still paused")
	}

	screen.Type("T")
	screen.See("Restart 6 pods of carts", "hands over, then restarts")
	screen.Confirm()
	screen.See(`restarted carts-`)
	replica = redis.NewClient(&redis.Options{Addr: address("carts-5"), Password: password})

	screen.Type("4/orders\r")
	screen.See(`/orders \(esc`, `data-orders-db-0 .*Modified`)
	screen.Type("z")
	screen.See("Grow volumes")
	screen.Type("15Gi\r")
	screen.Confirm()
	screen.See(`Preparing`)
	screen.See(`Modifying`)
	screen.See(`(?s)(15Gi +15Gi [^\n]*Modified.*){3}`)
	harness.Becomes(t, "15Gi", func() string {
		set, err := api.AppsV1().StatefulSets("shop").Get(ctx, "orders-db", metav1.GetOptions{})
		if err != nil {
			return err.Error()
		}
		return set.Spec.VolumeClaimTemplates[0].Spec.Resources.Requests.Storage().String()
	})

	screen.Type("5/carts\r")
	screen.See(`> carts`)
	screen.Type("b")
	screen.See("Rebalance carts")
	screen.Type("\r")
	screen.Confirm()
	screen.See(`(?s)(master +546[12] .*){3}`, `carts +ok`)
	slots := map[string]int{}
	for _, run := range harness.OK(replica.ClusterSlots(ctx).Result())(t) { //nolint:staticcheck // it is what cluster clients route by
		slots[run.Nodes[0].ID] += run.End - run.Start + 1
	}
	for id, count := range slots {
		if len(slots) != 3 || count != 5461 && count != 5462 {
			t.Errorf("%s has %d slots", id, count)
		}
	}
	cluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{address("carts-5")}, Password: password})
	defer func() { _ = cluster.Close() }()
	carts := harness.OK(cluster.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for i := range 100_000 {
			pipe.Exists(ctx, fmt.Sprint("cart:", i))
		}
		return nil
	}))(t)
	for _, cart := range carts {
		if cart.(*redis.IntCmd).Val() != 1 {
			t.Fatalf("lost %v", cart.Args())
		}
	}

	screen.SeeNo(`rebalance sts/carts`)
	screen.Type("qq") // the first clears the filter
	if result := screen.Wait(); result.Code != 0 || strings.Contains(result.Stdout, password) {
		t.Fatalf("exit code %d:\n%s", result.Code, screen.Screen())
	}
	if count := processesUnder(temp); count != "0" {
		t.Errorf("%s processes are left", count)
	}
	for _, dir := range []string{temp, user.Home} {
		_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
			if path != dir {
				t.Errorf("%s is left", path)
			}
			return nil
		})
	}
}

func TestTheHeadlessDemoServesSubcommandsAndDiesWhole(t *testing.T) {
	user, temp := newcomer(t)
	demo := user.Start("demo", "--no-ui")
	demo.WaitFor("The sandbox is up")
	visitor := harness.NewUser(t, regexp.MustCompile(`export KUBECONFIG=(\S+)`).FindStringSubmatch(demo.Output())[1], "")
	harness.Becomes(t, "imbalance sts/carts, writes-refused sts/sessions", func() string { return harness.Checks(visitor) })
	visitor.Expect(0, "orders-db-1 took over from orders-db-0", "drill", "sts/orders-db", "--yes")
	visitor.Expect(2, "expan", "resize", "sts/archive", "--size", "60Gi", "--yes")
	if rows := harness.Get[state.Operation](visitor, "operations"); len(rows) != 1 || rows[0].State != state.Done || processesUnder(temp) == "0" {
		t.Errorf("got %+v", rows)
	}
	demo.Signal(syscall.SIGKILL)
	harness.Becomes(t, "0", func() string { return processesUnder(temp) })
}
