package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/ballast-ops/ballast/internal/acceptance/driver"
	"github.com/ballast-ops/ballast/internal/sandbox/sandboxtest"
	"github.com/ballast-ops/ballast/internal/state"
)

func (r *rig) roleLabels() string {
	var roles []string
	for _, pod := range driver.OK(r.client.CoreV1().Pods(r.Namespace).List(r.t.Context(), metav1.ListOptions{}))(r.t).Items {
		roles = append(roles, pod.Labels["kubeblocks.io/role"])
	}
	return strings.Join(roles, ",")
}

func (r *rig) run(pod string, command ...string) string {
	r.t.Helper()
	return driver.OK(r.inside(pod, command...))(r.t)
}

func (r *rig) drill(code int, args ...string) (report state.DrillReport) {
	r.t.Helper()
	result := r.Expect(code, "", append([]string{"drill", "--yes", "-o", "json"}, args...)...)
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		r.t.Fatal(result.Output())
	}
	r.t.Log(strings.Join(report.Lines(), "\n"))
	return report
}

// The probe fails on purpose while it has a role to tell, as KubeBlocks' does.
func TestTheKubeletsProbeEventsSetLabels(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	sandboxtest.StatefulSet(t, r.client, r.Namespace, "db", sandboxtest.StatefulSetSpec{Replicas: 2, Mutate: func(set *appsv1.StatefulSet) {
		set.Annotations = map[string]string{"ballast.ops/roles": "leader,follower"}
		container := &set.Spec.Template.Spec.Containers[0]
		container.Name, container.ReadinessProbe = "kb-role-probe", &corev1.Probe{PeriodSeconds: 1, TimeoutSeconds: 10, ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{
			Command: []string{"sh", "-c", `[ ! -e /tmp/role ] || { printf '{"event":"Success","role":"%s"}' "$(cat /tmp/role)"; rm /tmp/role; false; }`},
		}}}
	}})
	r.Headless()
	for _, step := range [][3]string{{"db-0", "leader", "leader,"}, {"db-1", "follower", "leader,follower"}, {"db-1", "leader", ",leader"}, {"db-0", "follower", "follower,leader"}, {"db-0", "leader", "leader,"}} {
		r.run(step[0], "sh", "-c", `echo $0 >/tmp/next && mv /tmp/next /tmp/role`, step[1])
		driver.Becomes(t, step[2], r.roleLabels)
	}
}

// The manifest is the manual's. The node must share this machine's files, since ballast is mounted from here.
func TestTheProbeRecipeMovesAServiceAndADrillWithNoFailoverFails(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "ballast"), driver.OK(os.ReadFile(driver.OK(os.Executable())(t)))(t), 0o755); err != nil {
		t.Fatal(err)
	}
	// There is no Service routing in every test cluster, so the sidecar is given the API server's own address.
	server := driver.OK(r.client.DiscoveryV1().EndpointSlices("default").Get(t.Context(), "kubernetes", metav1.GetOptions{}))(t)
	manifest := strings.NewReplacer("{path: /opt/ballast}", "{path: "+dir+"}", "          volumeMounts:", fmt.Sprintf(
		"          env: [{name: %s, value: 'yes'}, {name: KUBERNETES_SERVICE_HOST, value: %s}, {name: KUBERNETES_SERVICE_PORT, value: '%d'}]\n          volumeMounts:",
		driver.AsProgram, server.Endpoints[0].Addresses[0], *server.Ports[0].Port,
	)).Replace(string(driver.OK(os.ReadFile("../../testdata/manifests/redis-with-probe.yaml"))(t)))
	if out, err := exec.Command("kubectl", "--kubeconfig", r.Kubeconfig, "-n", r.Namespace, "apply", "-f", r.Write("recipe.yaml", manifest)).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	r.Headless()
	driver.Becomes(t, "3", func() string {
		return fmt.Sprint(driver.OK(r.client.AppsV1().StatefulSets(r.Namespace).Get(t.Context(), "cache", metav1.GetOptions{}))(t).Status.ReadyReplicas)
	})
	endpoints := func() string {
		var pods []string
		for _, slice := range driver.OK(r.client.DiscoveryV1().EndpointSlices(r.Namespace).List(t.Context(), metav1.ListOptions{}))(t).Items {
			for _, endpoint := range slice.Endpoints {
				pods = append(pods, endpoint.TargetRef.Name)
			}
		}
		return r.roleLabels() + " " + strings.Join(pods, ",")
	}
	lead := func(primary string, replicas ...string) {
		r.run(primary, "redis-cli", "replicaof", "no", "one")
		for _, replica := range replicas {
			r.run(replica, "redis-cli", "replicaof", r.pod(primary).Status.PodIP, "6379")
		}
	}
	lead("cache-0", "cache-1", "cache-2")
	driver.Becomes(t, "master,slave,slave cache-0", endpoints)
	lead("cache-2", "cache-0", "cache-1")
	driver.Becomes(t, "slave,slave,master cache-2", endpoints)

	// Nothing here promotes a replica.
	driver.Becomes(t, "0", func() string { return fmt.Sprint(r.Run("drill", "sts/cache", "--dry-run").Code) })
	if report := r.drill(1, "sts/cache", "--expect-within", "5s"); report.Result != "no failover" || report.HealthySeconds == nil {
		t.Errorf("got %+v", report)
	}
	driver.Becomes(t, "slave,slave,master cache-2", endpoints)
	r.Must("check")
}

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

func (r *rig) redis() state.RedisCluster { return driver.Get[state.RedisCluster](r.User, "redis")[0] }

func (r *rig) awaitRedis(want string) {
	r.t.Helper()
	driver.Becomes(r.t, want, func() string { row := r.redis(); return fmt.Sprint(row.State, " ", row.Keys) })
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
	if record := driver.Get[state.Experiment](r.User, "chaos")[0].Records[0]; record.Phase != state.Injected {
		t.Fatalf("got %+v", record)
	}
	driver.Becomes(t, "54 54 54 ", masters)
	r.Must("recover", "podchaos/down", "--yes")
	r.awaitRedis("ok 3000")
	if info := r.run("carts-0", "redis-cli", "role"); !strings.HasPrefix(info, "slave") {
		t.Errorf("carts-0 came back as %s", info)
	}

	needExpansion(t, r.client)
	r.Must("resize", "sts/carts", "--size", "2Gi", "--yes")
	wantVolumes(t, r.User, 6, "2Gi")

	r.Must("rebalance", "sts/carts", "--weight", "carts-1=2", "--yes")
	driver.Becomes(t, "81 40 40 ", masters)
	r.Must("rebalance", "sts/carts", "--yes")
	driver.Becomes(t, "54 54 54 ", masters)
	r.awaitRedis("ok 3000")

	for _, fault := range []string{"pause", "partition"} {
		driver.Becomes(t, "0", func() string { return fmt.Sprint(r.Run("drill", "pod/carts-1", "--dry-run").Code) })
		report := r.drill(0, "pod/carts-1", "--writes", "--fault", fault)
		log := driver.OK(r.client.CoreV1().Pods(r.Namespace).GetLogs(report.NewPrimary, &corev1.PodLogOptions{Container: "main"}).DoRaw(t.Context()))(t)
		wins := regexp.MustCompile(`(\d\d \w+ \d{4} [\d:.]+) . Failover election won`).FindAllSubmatch(log, -1)
		won := driver.OK(time.Parse("02 Jan 2006 15:04:05.000", string(wins[len(wins)-1][1])))(t)
		t.Logf("%s: the drill says %.3f s, and Redis's log %.3f s", fault, *report.FailoverSeconds, won.Sub(report.FaultAt).Seconds())
		if math.Abs(won.Sub(report.FaultAt).Seconds()-*report.FailoverSeconds) > 2 {
			t.Error("they disagree")
		}
		// A master that is cut off goes on acknowledging until it notices.
		if fault == "partition" && report.Writes.Lost == 0 {
			t.Error("no write was lost to a partition")
		}
	}
	r.awaitRedis("ok 3000")
}
