//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// idle does nothing, and ends at once when it is told to.
func idle(name string) corev1.Container {
	return corev1.Container{Name: name, Image: "busybox:1.36", Args: []string{"sh", "-c", "trap exit TERM; sleep 9999 & wait"}}
}

func (r *rig) barePod(name string, labels map[string]string, spec corev1.PodSpec) {
	r.t.Helper()
	harness.OK(r.client.CoreV1().Pods(r.Namespace).Create(r.t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}, Spec: spec}, metav1.CreateOptions{}))(r.t)
}

// member has CloudNativePG's labels, which nothing changes, so a drill finds no failover.
func member(cluster, role string) map[string]string {
	return map[string]string{"cnpg.io/cluster": cluster, "cnpg.io/instanceRole": role}
}

func (r *rig) awaitOwnImage(name string) (started time.Time) {
	r.t.Helper()
	harness.Becomes(r.t, "busybox", func() string {
		pod := r.pod(name)
		status := pod.Status.ContainerStatuses
		if len(status) == 0 || status[0].State.Running == nil || !strings.Contains(status[0].Image, "busybox") || pod.Spec.Containers[0].Image != "busybox:1.36" {
			return fmt.Sprint(pod.Spec.Containers[0].Image, status)
		}
		started = status[0].State.Running.StartedAt.Time
		return "busybox"
	})
	return started
}

// Each command is killed at ten seeded points: after one of its writes, or some time into the pause.
func TestAPauseEndsWithBallastKilled(t *testing.T) {
	t.Parallel()
	const points = 10
	r := newRig(t)
	install(t, r.User)
	for i := range points {
		spec := corev1.PodSpec{Containers: []corev1.Container{idle("main")}}
		r.barePod(fmt.Sprint("apply-", i), nil, spec)
		r.barePod(fmt.Sprint("drill-", i), member(fmt.Sprint("c", i), "primary"), spec)
		r.barePod(fmt.Sprint("standby-", i), member(fmt.Sprint("c", i), "replica"), spec)
	}
	r.kubectl("wait", "pods", "--all", "--for=condition=Ready", "--timeout=3m")
	random := rand.New(rand.NewPCG(uint64(*firstSeed), 0))
	deadlines := map[string]time.Time{}
	for _, command := range []string{"apply", "drill"} {
		writes := random.Perm(10)
		for i := range points {
			pod := fmt.Sprint(command, "-", i)
			args := []string{"drill", "pod/" + pod, "--yes", "--expect-within", "15s"}
			if command == "apply" {
				args = []string{"apply", "--yes", "-f", r.experiment("PodChaos", pod, "action: pod-failure, duration: 30s, "+r.only(pod))}
			}
			if i%2 == 0 {
				r.killAfterWrite(args, writes[i]+1)
			} else {
				process := r.Start(args...)
				harness.Becomes(t, "true", func() string { return fmt.Sprint(r.pod(pod).Annotations["ballast.ops/paused"] != "") })
				time.Sleep(time.Duration(random.IntN(1500)) * time.Millisecond)
				process.Kill()
			}
			var note struct{ Until time.Time }
			if json.Unmarshal([]byte(r.pod(pod).Annotations["ballast.ops/paused"]), &note) == nil {
				deadlines[pod] = note.Until
			}
		}
	}
	var latest time.Duration
	for pod, deadline := range deadlines {
		latest = max(latest, r.awaitOwnImage(pod).Sub(deadline))
	}
	t.Logf("%d pods were left paused; the last was running again %s after its deadline", len(deadlines), latest.Round(time.Second))
	if len(deadlines) < points {
		t.Error("too few kills came during a pause")
	}
	harness.Becomes(t, "", func() string { return sandboxtest.RestoreJobParts(t, r.client, r.Namespace) })
	if notes := r.kubectl("get", "pods", "-o", "jsonpath={..annotations}"); notes != "" {
		t.Errorf("the pods keep %s", notes)
	}
	r.Expect(0, "has ended", "recover", "--all", "--yes")
}

func (r *rig) killAfterWrite(args []string, nth int) {
	proxy := sandboxtest.NewProxy(r.t, sandboxtest.ConfigFrom(r.t, r.Kubeconfig))
	victim, writes := make(chan *harness.Process, 1), 0
	var counting sync.Mutex
	proxy.AfterWrite(func(counted int, request sandboxtest.Request) {
		counting.Lock()
		defer counting.Unlock()
		if counted > 0 && !strings.HasSuffix(request.Path, "/events") {
			if writes++; writes == nth {
				(<-victim).Kill()
				r.t.Logf("%s was killed after write %d, to %s", args[0], nth, request.Path[strings.Index(request.Path, r.Namespace)+len(r.Namespace):])
			}
		}
	})
	process := harness.NewUser(r.t, proxy.Kubeconfig(), r.Namespace).Start(args...)
	victim <- process
	if result := process.Wait(); result.Code != -1 {
		r.t.Errorf("%s ended before write %d:\n%s", args, nth, result.Output())
	}
}

func TestInitContainersAndSidecars(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	install(t, r.User)
	gate := corev1.Container{Name: "first", Image: "busybox:1.36", Command: []string{"sh", "-c", "until [ -e /tmp/open ]; do sleep 0.2; done"}}
	sidecar := idle("mesh")
	sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	r.barePod("db", nil, corev1.PodSpec{
		InitContainers: []corev1.Container{gate, {Name: "second", Image: "redis:7.0", Args: []string{"--version"}}, sidecar},
		Containers:     []corev1.Container{idle("main")},
	})
	apply := r.Start("apply", "--yes", "--detach", "-f", r.experiment("PodChaos", "pause", "action: pod-failure, "+r.only("db")))
	harness.Becomes(t, "registry.k8s.io/pause:3.10", func() string { return r.pod("db").Spec.Containers[0].Image })
	r.kubectl("exec", "db", "-c", "first", "--", "touch", "/tmp/open")
	if result := apply.Wait(); result.Code != 0 {
		t.Fatal(result.Output())
	}
	r.Must("recover", "podchaos/pause", "--yes")
	r.awaitOwnImage("db")

	before := r.pod("db").Status
	r.inject("PodChaos", "kill", "action: container-kill, containerNames: [mesh], "+r.only("db"))
	harness.Becomes(t, fmt.Sprint(before.InitContainerStatuses[2].RestartCount+1, before.ContainerStatuses[0].RestartCount), func() string {
		now := r.pod("db").Status
		return fmt.Sprint(now.InitContainerStatuses[2].RestartCount, now.ContainerStatuses[0].RestartCount)
	})
}

func TestRecoverWaitsOutTheBackOff(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	install(t, r.User)
	r.barePod("db", nil, corev1.PodSpec{Containers: []corev1.Container{idle("main")}})
	r.awaitOwnImage("db")
	var said string
	for i := 0; i < 3 && !strings.Contains(said, "CrashLoopBackOff"); i++ {
		name := fmt.Sprint("x", i)
		r.inject("PodChaos", name, "action: pod-failure, "+r.only("db"))
		said = r.Must("recover", "podchaos/"+name, "--yes").Output()
		if status := r.pod("db").Status.ContainerStatuses[0]; status.State.Running == nil || !strings.Contains(status.Image, "busybox") {
			t.Fatalf("it is %v, after:\n%s", status, said)
		}
	}
	if !strings.Contains(said, "CrashLoopBackOff") {
		t.Errorf("the back-off was not named:\n%s", said)
	}
}

// The partition fails a liveness probe, and the kubelet starts no ephemeral container while it waits
// for the first to stop.
func TestADrillReportsAPartitionThatItCannotUndo(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for name, role := range map[string]string{"a": "primary", "b": "replica"} {
		r.barePod(name, member("m", role), corev1.PodSpec{TerminationGracePeriodSeconds: new(int64(300)), Containers: []corev1.Container{{
			Name: "main", Image: "busybox:1.36", Command: []string{"httpd", "-f", "-p", "8000"},
			LivenessProbe: &corev1.Probe{PeriodSeconds: 1, ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt(8000)}}},
		}}})
		r.awaitOwnImage(name)
	}
	t.Cleanup(func() { r.kubectl("delete", "pods", "--all", "--force", "--wait=false") })
	drill := r.Start("drill", "pod/a", "--yes", "--fault", "partition", "--expect-within", "10s")
	drill.WaitFor("the fault ends by itself at")
	if result := drill.Wait(); result.Code != 1 || !strings.Contains(result.Stdout, "no failover") {
		t.Fatal(result.Output())
	}
	r.run("b", "ping", "-c1", "-W5", r.pod("a").Status.PodIP)
	r.Expect(0, "No fault is in force", "recover", "--all", "--yes")
}
