//go:build integration

package redis_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// replicas are headless processes, each behind a proxy that counts its writes.
type replicas struct {
	*operated
	mu     sync.Mutex
	writes map[string]int
	// strike, if set, hears of each write before its writer does.
	strike atomic.Pointer[func(writer *harness.Process, write string)]
}

func (r *replicas) add() *harness.Process {
	proxy := sandboxtest.NewProxy(r, sandboxtest.Shared(r).RESTConfig())
	process := harness.NewUser(r, proxy.Kubeconfig(), r.namespace).Start("--no-ui", "--log-format", "json", "--listen", "127.0.0.1:0")
	proxy.AfterWrite(func(n int, request sandboxtest.Request) {
		_, object, _ := strings.Cut(request.Path, r.namespace+"/")
		r.mu.Lock()
		r.writes[object]++
		r.mu.Unlock()
		if strike := r.strike.Load(); strike != nil && n > 0 {
			(*strike)(process, object)
		}
	})
	r.Cleanup(func() {
		if r.Failed() {
			r.Logf("a replica's log:\n%s", process.Output())
		}
	})
	process.WaitFor(`"msg":"ready"`)
	return process
}

func (r *replicas) wantWrites(most int, objects ...string) {
	r.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, object := range objects {
		if count := r.writes[object]; count == 0 || count > most {
			r.Errorf("%s was written %d times, want 1 to %d", object, count, most)
		}
	}
}

// A killed process on this machine is seen to be dead. A stopped one is like a lost node: its
// Leases have to run out, and it may come back.
func TestTheOtherReplicaFinishes(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(signal.String(), func(t *testing.T) {
			r := &replicas{operated: newOperated(t), writes: map[string]int{}}
			r.apply(clusterManifest, 0, "is running")
			r.fill()
			sandboxtest.StatefulSet(t, sandboxtest.Client(t), r.namespace, "db", sandboxtest.StatefulSetSpec{Replicas: 4})
			pair := []*harness.Process{r.add(), r.add()}
			console := r.user.Open(100, 30, "--view", "redis")
			console.See(`carts +ok +3`)

			first := r.loseHolderInAnExperiment(signal)
			pair[slices.Index(pair, first)] = r.add()
			second := r.loseHolderInAScaleOut(pair, signal)
			survivor := pair[1-slices.Index(pair, second)]
			console.See(`carts +ok +4`)
			if !strings.Contains(console.Output(), "scaling") {
				t.Error("the console never showed the replicas at work")
			}
			r.awaitExperiment(state.ChaosFinished)

			for _, process := range []*harness.Process{first, second, survivor} {
				process.Signal(syscall.SIGCONT)
				if signal == syscall.SIGSTOP || process == survivor {
					harness.Becomes(t, "200 ok\n", func() string { return process.Fetch("/readyz") })
				}
			}
			r.handOver(console)
			r.wantWrites(1, "statefulsets/carts-master", "statefulsets/carts-slave")
			// A dry run, paused, restored, and read back. The proxy may miss a write that was under way at the kill.
			r.wantWrites(4, "pods/db-0", "pods/db-1", "pods/db-2")
			r.checkKeys()
			r.user.Must("check")
			wantMetrics(t, survivor, `ballast_link_up 1`, `ballast_reconciles_total{queue="redis resources"} [1-9]`,
				`ballast_reconcile_errors_total{queue="chaos records"} \d`, `ballast_queue_depth{queue="role labels"} \d`, `ballast_finding{check="same-host",.*} 1`)
			wantCleanStop(t, survivor, "lease taken", "redis step", "stopping")
		})
	}
}

// loseHolderInAnExperiment strikes when one pod is paused, and its record does not say so yet.
func (r *replicas) loseHolderInAnExperiment(signal syscall.Signal) *harness.Process {
	struck := make(chan *harness.Process, 1)
	var once sync.Once
	r.strike.Store(new(func(writer *harness.Process, object string) {
		if strings.HasPrefix(object, "pods/db-") {
			once.Do(func() { writer.Signal(signal); struck <- writer })
		}
	}))
	experiment := &unstructured.Unstructured{}
	r.must(experiment.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion": "chaos-mesh.org/v1alpha1", "kind": "PodChaos", "metadata": {"name": "down"},
		"spec": {"action": "pod-failure", "mode": "all", "duration": "40s", "selector": {"pods": {%q: ["db-0", "db-1", "db-2"]}}}}`, r.namespace)))
	harness.OK(r.experiments().Create(r.Context(), experiment, metav1.CreateOptions{}))(r)
	r.awaitExperiment(state.ChaosActive)
	return <-struck
}

func (r *replicas) awaitExperiment(want state.ChaosState) {
	r.Helper()
	harness.Becomes(r, string(want), func() string { return string(harness.Get[state.Experiment](r.user, "chaos")[0].State) })
}

// loseHolderInAScaleOut strikes when the first keys have reached the new shard.
func (r *replicas) loseHolderInAScaleOut(pair []*harness.Process, signal syscall.Signal) *harness.Process {
	r.patch("carts", `{"spec":{"size":4}}`)
	var target *redis.Client
	sandboxtest.Eventually(r, "the new master has an address", func() error {
		pod, err := sandboxtest.Client(r).CoreV1().Pods(r.namespace).Get(r.Context(), "carts-master-3", metav1.GetOptions{})
		if err != nil || pod.Status.PodIP == "" {
			return errors.New("it has none")
		}
		target = redis.NewClient(&redis.Options{Addr: pod.Status.PodIP + ":6379", Password: r.password})
		return nil
	})
	defer func() { _ = target.Close() }()
	restores := regexp.MustCompile(`cmdstat_restore-asking:calls=(\d+)|$`)
	received := func() int {
		calls, _ := strconv.Atoi(restores.FindStringSubmatch(target.Info(r.Context(), "commandstats").Val())[1])
		return calls
	}
	// The whole move can take less than a second.
	for deadline := time.Now().Add(2 * time.Minute); received() == 0; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("no key moves:\n%s\n%s", pair[0].Output(), pair[1].Output())
		}
	}
	holder := pair[0]
	if !strings.Contains(holder.Output(), `"detail":"Move `) {
		holder = pair[1]
	}
	holder.Signal(signal)
	before := received()
	r.status("carts", "clusterSize:4", "phase:Running", ready)
	if keys := int(target.DBSize(r.Context()).Val()); before >= keys || received() != keys {
		r.Errorf("the new master holds %d keys; it was sent %d, of which %d by the first holder", keys, received(), before)
	}
	return holder
}

// handOver has the console start a fault and leave, so that only a replica can end it.
func (r *replicas) handOver(console *harness.Terminal) {
	console.Type("2/db-3\r")
	console.SeeNo("db-2")
	console.Type("a")
	console.See(`Pod .*db-3`)
	console.Type("\r")
	console.Confirm()
	console.See("1/1 injected")
	console.Type("qq") // The first drops the filter.
	console.See("Leave faults and quit")
	console.Type("\t\t")
	console.See(`> \[ Leave faults`)
	console.Type("\r")
	console.Wait()
	rows := harness.Get[state.Experiment](r.user, "chaos")
	left := slices.IndexFunc(rows, func(row state.Experiment) bool { return row.State == state.ChaosActive })
	if left < 0 {
		r.Fatalf("the fault ended with the console: %+v", rows)
	}
	stop := []byte(`{"metadata":{"annotations":{"experiment.chaos-mesh.org/pause":"true"}}}`)
	harness.OK(r.experiments().Patch(r.Context(), rows[left].Name, types.MergePatchType, stop, metav1.PatchOptions{}))(r)
	harness.Becomes(r, "busybox:1.36", func() string { pods := r.pods(); return pods[len(pods)-1].Spec.Containers[0].Image })
}

func (r *replicas) experiments() dynamic.ResourceInterface {
	return sandboxtest.Dynamic(r).Resource(schema.GroupVersionResource{Group: "chaos-mesh.org", Version: "v1alpha1", Resource: "podchaos"}).Namespace(r.namespace)
}

func wantMetrics(t *testing.T, process *harness.Process, patterns ...string) {
	t.Helper()
	sandboxtest.Eventually(t, "the metrics", func() error {
		metrics := process.Fetch("/metrics")
		for _, pattern := range patterns {
			if !regexp.MustCompile("(?m)^" + pattern).MatchString(metrics) {
				return fmt.Errorf("no %s in:\n%s", pattern, metrics)
			}
		}
		return nil
	})
}

// wantCleanStop wants exit code 0 on SIGTERM, and a log of JSON lines that has the messages.
func wantCleanStop(t *testing.T, process *harness.Process, messages ...string) {
	t.Helper()
	process.Signal(syscall.SIGTERM)
	result := process.Wait()
	for line := range strings.Lines(result.Output()) {
		var entry struct{ Time, Level, Msg string }
		if err := json.Unmarshal([]byte(line), &entry); err != nil || entry.Time == "" || entry.Level == "" {
			t.Errorf("not a log line: %s", line)
		}
		messages = slices.DeleteFunc(messages, func(message string) bool { return message == entry.Msg })
	}
	if result.Code != 0 || len(messages) > 0 {
		t.Errorf("exit code %d, and no %q in:\n%s", result.Code, messages, result.Output())
	}
}
