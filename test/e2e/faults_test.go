//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// withServers adds web-0 to web-2, which serve a small and a large file over HTTP.
func (r *rig) withServers() *rig {
	install(r.t, r.User)
	sandboxtest.StatefulSet(r.t, r.client, r.Namespace, "web", sandboxtest.StatefulSetSpec{Replicas: 3, Mutate: func(set *appsv1.StatefulSet) {
		container := &set.Spec.Template.Spec.Containers[0]
		// Given as arguments, the script does not run in a pause image that happens to have a shell.
		container.Command, container.Args = nil, []string{"sh", "-c", "cd /tmp; echo hi >small; head -c 300000 /dev/zero >large; trap exit TERM; httpd -p 80; httpd -p 81; sleep 9999 & wait"}
	}})
	return r
}

// fetches reports whether one pod can get a file from another within two seconds.
func (r *rig) fetches(from, to, portAndPath string) bool {
	_, err := r.inside(from, "timeout", "2", "wget", "-qO/dev/null", "http://"+r.pod(to).Status.PodIP+portAndPath)
	return err == nil
}

func (r *rig) wantLinks(want string) {
	r.t.Helper()
	if got := fmt.Sprint(r.fetches("web-0", "web-1", "/small"), r.fetches("web-0", "web-2", "/small"), r.fetches("web-1", "web-2", "/small")); got != want {
		r.t.Fatalf("links 0-1, 0-2 and 1-2 are %s, want %s", got, want)
	}
}

func TestPartitionsCutAndRecoverIndependently(t *testing.T) {
	t.Parallel()
	r := newRig(t).withServers()
	r.wantLinks("true true true")
	r.inject("NetworkChaos", "pods", "action: partition, direction: both, "+r.only("web-0")+", target: {"+r.only("web-1")+"}")
	r.wantLinks("false true true")
	r.inject("NetworkChaos", "outside", "action: partition, "+r.only("web-0")+", externalTargets: ['"+r.pod("web-2").Status.PodIP+":80']")
	if r.wantLinks("false false true"); !r.fetches("web-0", "web-2", ":81/small") {
		t.Error("another port is cut too")
	}
	r.Must("recover", "networkchaos/pods", "--yes")
	r.wantLinks("true false true")
	r.Must("recover", "--all", "--yes")
	r.wantLinks("true true true")
	if annotations := r.pod("web-0").Annotations; len(annotations) > 0 {
		t.Errorf("it left %v", annotations)
	}
}

func TestAPartitionEndsWithBallastKilled(t *testing.T) {
	t.Parallel()
	r := newRig(t).withServers()
	apply := r.Start("apply", "--yes", "-f", r.experiment("NetworkChaos", "x", "action: partition, direction: from, duration: 45s, "+r.only("web-0")))
	apply.WaitFor("1/1 injected")
	apply.Kill()
	if r.fetches("web-0", "web-1", "/small") {
		t.Fatal("the fault ended with ballast")
	}
	harness.Becomes(t, "true", func() string { return fmt.Sprint(r.fetches("web-0", "web-1", "/small")) })
	row := harness.Get[state.Experiment](r.User, "chaos")[0]
	harness.Becomes(t, "true", func() string {
		for _, status := range r.pod("web-0").Status.EphemeralContainerStatuses {
			if ended := status.State.Terminated; strings.HasSuffix(status.Name, "-hold") && ended != nil {
				t.Logf("the deadline was %s, and the fault ended at %s", row.Deadline, ended.FinishedAt.UTC())
				return fmt.Sprint(ended.ExitCode == 0 && !ended.FinishedAt.Time.Before(row.Deadline))
			}
		}
		return "held"
	})
}

func TestLossAndBandwidth(t *testing.T) {
	t.Parallel()
	r := newRig(t).withServers()
	loss := func(to string) int {
		out, _ := r.inside("web-0", "sh", "-c", `lost=0; for i in $(seq 100); do ping -c1 -W1 "$0" >/dev/null 2>&1 || lost=$((lost+1)); done; echo $lost`, r.pod(to).Status.PodIP)
		return harness.OK(strconv.Atoi(strings.TrimSpace(out)))(t)
	}
	r.inject("NetworkChaos", "loss", "action: loss, loss: {loss: 50}, "+r.only("web-0")+", target: {"+r.only("web-1")+"}")
	lost, spared := loss("web-1"), loss("web-2")
	t.Logf("of 100 pings, %d to the target and %d to another pod were lost", lost, spared)
	if lost < 20 || lost > 80 || spared > 0 {
		t.Fail()
	}
	r.Must("recover", "networkchaos/loss", "--yes")
	if lost := loss("web-1"); lost > 0 {
		t.Errorf("%d pings are lost after the recovery", lost)
	}

	// At 100 kbit/s the large file takes 24 s.
	slow := func(to string) string {
		return "action: bandwidth, bandwidth: {rate: 100kbit, limit: 20000, buffer: 5000}, " + r.only("web-0") + ", target: {" + r.only(to) + "}"
	}
	want := func(want string) {
		t.Helper()
		if got := fmt.Sprint(r.fetches("web-1", "web-0", "/large"), r.fetches("web-2", "web-0", "/large")); got != want {
			t.Fatalf("fast downloads are %s, want %s", got, want)
		}
	}
	r.inject("NetworkChaos", "one", slow("web-1"))
	want("false true")
	r.inject("NetworkChaos", "two", slow("web-2"))
	r.Expect(1, "networkchaos/two already shapes", "apply", "--yes", "-f", r.experiment("NetworkChaos", "three", slow("web-2")))
	r.Must("recover", "networkchaos/one", "--yes")
	want("true false")
	r.Must("recover", "networkchaos/two", "--yes")
	want("true true")

	result := r.Run("apply", "--yes", "--detach", "-f", r.experiment("NetworkChaos", "delay", "action: delay, delay: {latency: 3s}, "+r.only("web-0")))
	if result.Code == 0 {
		want("false false")
		r.Must("recover", "networkchaos/delay", "--yes")
	} else {
		r.Expect(0, "has no netem", "get", "chaos", "-o", "json")
	}
	want("true true")
}

func TestStressAndKills(t *testing.T) {
	t.Parallel()
	r := newRig(t).withServers()
	// The pods share no process list with the helper, so a pod with the node's sees the load.
	harness.OK(r.client.CoreV1().Pods(r.Namespace).Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "onlooker"},
		Spec:       corev1.PodSpec{HostPID: true, TerminationGracePeriodSeconds: new(int64(0)), Containers: []corev1.Container{{Name: "main", Image: "busybox:1.36", Command: []string{"sleep", "9999"}}}},
	}, metav1.CreateOptions{}))(t)
	load := func() string {
		out, err := r.inside("onlooker", "sh", "-c", `for p in /proc/[0-9]*; do grep -qs '^stress-ng' $p/comm && cut -d' ' -f14,24 $p/stat; done; true`)
		ticks, pages := 0, 0
		for _, figures := range regexp.MustCompile(`(\d+) (\d+)`).FindAllStringSubmatch(out, -1) {
			ticks, pages = ticks+harness.OK(strconv.Atoi(figures[1]))(t), pages+harness.OK(strconv.Atoi(figures[2]))(t)
		}
		return fmt.Sprintf("running %v, 0.5 s of CPU %v, 100 MB %v, %v", out != "", ticks > 50, pages*4096 > 100e6, err)
	}
	stress := r.experiment("StressChaos", "load", "stressors: {cpu: {workers: 1, load: 50}, memory: {workers: 1, size: 128MB}}, "+r.only("web-0"))
	r.Expect(0, "not charged to the target container", "apply", "--yes", "--detach", "-f", stress)
	harness.Becomes(t, "running true, 0.5 s of CPU true, 100 MB true, <nil>", load)
	r.Must("recover", "stresschaos/load", "--yes")
	harness.Becomes(t, "running false, 0.5 s of CPU false, 100 MB false, <nil>", load)

	before := r.pod("web-1").UID
	r.inject("PodChaos", "container", "action: container-kill, containerNames: [main], "+r.only("web-1"))
	harness.Becomes(t, "137", func() string {
		return fmt.Sprint(cmp.Or(r.pod("web-1").Status.ContainerStatuses[0].LastTerminationState.Terminated, &corev1.ContainerStateTerminated{}).ExitCode)
	})
	if pods := harness.OK(r.client.CoreV1().Pods(r.Namespace).List(t.Context(), metav1.ListOptions{}))(t).Items; len(pods) != 4 || r.pod("web-1").UID != before {
		t.Errorf("%d pods are there", len(pods))
	}

	r.inject("PodChaos", "pause", "action: pod-failure, "+r.only("web-2"))
	if r.fetches("web-0", "web-2", "/small") {
		t.Error("a paused pod serves")
	}
	r.Must("recover", "podchaos/pause", "--yes")
	harness.Becomes(t, "true", func() string { return fmt.Sprint(r.fetches("web-0", "web-2", "/small")) })
}

func TestRefusalsShowOnTheRecord(t *testing.T) {
	t.Parallel()
	r := newRig(t).withServers()
	cut := "action: partition, " + r.only("web-0")
	// Nothing listens there, so the pull fails within the node.
	r.Expect(1, "check --chaos-image", "apply", "--yes", "--chaos-image", "127.0.0.1:1/absent:1", "-f", r.experiment("NetworkChaos", "pull", cut))
	r.Expect(0, "ImagePull", "get", "chaos", "-o", "json")

	harness.OK(r.client.CoreV1().Pods(r.Namespace).Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "host"},
		Spec:       corev1.PodSpec{HostNetwork: true, SchedulerName: "none", Containers: []corev1.Container{{Name: "main", Image: "busybox:1.36"}}},
	}, metav1.CreateOptions{}))(t)
	r.Expect(2, "host's network", "apply", "--yes", "-f", r.experiment("NetworkChaos", "host", "action: partition, "+r.only("host")))

	baseline := `{"metadata":{"labels":{"pod-security.kubernetes.io/enforce":"baseline"}}}`
	harness.OK(r.client.CoreV1().Namespaces().Patch(t.Context(), r.Namespace, types.MergePatchType, []byte(baseline), metav1.PatchOptions{}))(t)
	r.Expect(1, "nothing is left in force", "apply", "--yes", "-f", r.experiment("NetworkChaos", "policy", cut))
	r.Expect(0, "violates PodSecurity", "get", "chaos", "-o", "json")
	r.wantLinks("true true true")
}
