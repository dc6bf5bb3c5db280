//go:build e2e

package e2e

import (
	"fmt"
	"math"
	"regexp"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// withPlainCluster adds an uneven Redis Cluster of keys in a plain StatefulSet, formed by redis-cli.
func (r *rig) withPlainCluster() *rig {
	sandboxtest.StatefulSet(r.t, r.client, r.Namespace, "carts", sandboxtest.StatefulSetSpec{
		Replicas: 6, Claims: []sandboxtest.Claim{{Name: "data", Size: "1Gi"}},
		Mutate: func(set *appsv1.StatefulSet) {
			container := &set.Spec.Template.Spec.Containers[0]
			container.Image, container.Command = "redis:7.0", nil
			container.Args = strings.Fields("--cluster-enabled yes --cluster-node-timeout 5000 --protected-mode no --appendonly yes --dir /data --repl-diskless-sync-delay 0")
			container.ReadinessProbe = &corev1.Probe{PeriodSeconds: 1, ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt(6379)}}}
		},
	})
	create := strings.Fields("redis-cli --cluster-yes --cluster-replicas 1 --cluster create")
	for i := range 6 {
		create = append(create, r.pod(fmt.Sprint("carts-", i)).Status.PodIP+":6379")
	}
	r.run("carts-0", create...)
	r.awaitRedis("ok 0")
	r.run("carts-0", "sh", "-c", `seq 3000 | sed 's/.*/set key:& &/' | redis-cli -c >/dev/null`)
	r.awaitRedis("ok 3000")
	return r
}

func (r *rig) redis() state.RedisCluster { return harness.Get[state.RedisCluster](r.User, "redis")[0] }

func (r *rig) awaitRedis(want string) {
	r.t.Helper()
	harness.Becomes(r.t, want, func() string { row := r.redis(); return fmt.Sprint(row.State, " ", row.Keys) })
}

func TestTheFourSubcommandsAndADrill(t *testing.T) {
	r := newRig(t).withPlainCluster()
	r.Must("install", "--yes")
	masters := func() (pods string) {
		for _, node := range r.redis().Nodes {
			if node.Slots > 0 && !node.Down {
				pods += fmt.Sprint(node.Slots/100, " ")
			}
		}
		return pods
	}

	r.inject("PodChaos", "down", "action: pod-failure, "+r.only("carts-0"))
	if record := harness.Get[state.Experiment](r.User, "chaos")[0].Records[0]; record.Phase != state.Injected {
		t.Fatalf("got %+v", record)
	}
	harness.Becomes(t, "54 54 54 ", masters)
	r.Must("recover", "podchaos/down", "--yes")
	r.awaitRedis("ok 3000")
	if info := r.run("carts-0", "redis-cli", "role"); !strings.HasPrefix(info, "slave") {
		t.Errorf("carts-0 came back as %s", info)
	}

	needExpansion(t, r.client)
	r.Must("resize", "sts/carts", "--size", "2Gi", "--yes")
	wantVolumes(t, r.User, 6, "2Gi")

	r.Must("rebalance", "sts/carts", "--weight", "carts-1=2", "--yes")
	harness.Becomes(t, "81 40 40 ", masters)
	r.Must("rebalance", "sts/carts", "--yes")
	harness.Becomes(t, "54 54 54 ", masters)
	r.awaitRedis("ok 3000")

	for _, fault := range []string{"pause", "partition"} {
		harness.Becomes(t, "0", func() string { return fmt.Sprint(r.Run("drill", "pod/carts-1", "--dry-run").Code) })
		report := r.drill(map[string]int{"partition": 1}[fault], "pod/carts-1", "--writes", "--fault", fault)
		log := harness.OK(r.client.CoreV1().Pods(r.Namespace).GetLogs(report.NewPrimary, &corev1.PodLogOptions{Container: "main"}).DoRaw(t.Context()))(t)
		wins := regexp.MustCompile(`(\d\d \w+ \d{4} [\d:.]+) . Failover election won`).FindAllSubmatch(log, -1)
		won := harness.OK(time.Parse("02 Jan 2006 15:04:05.000", string(wins[len(wins)-1][1])))(t)
		t.Logf("%s: the drill says %.3f s, and Redis's log %.3f s", fault, *report.FailoverSeconds, won.Sub(report.FaultAt).Seconds())
		if math.Abs(won.Sub(report.FaultAt).Seconds()-*report.FailoverSeconds) > 2 {
			t.Error("they disagree")
		}
		// A master that is cut off goes on acknowledging until it notices, which fails the drill.
		if fault == "partition" && report.Writes.Lost == 0 {
			t.Error("no write was lost to a partition")
		}
	}
	r.awaitRedis("ok 3000")
}
