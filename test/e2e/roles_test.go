//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func (r *rig) roleLabels() string {
	var roles []string
	for _, pod := range harness.OK(r.client.CoreV1().Pods(r.Namespace).List(r.t.Context(), metav1.ListOptions{}))(r.t).Items {
		roles = append(roles, pod.Labels["kubeblocks.io/role"])
	}
	return strings.Join(roles, ",")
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
		harness.Becomes(t, step[2], r.roleLabels)
	}
}

// The manifest is the manual's. The node must share this machine's files, since ballast is mounted from here.
func TestTheProbeRecipeMovesAServiceAndADrillWithNoFailoverFails(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "ballast"), harness.OK(os.ReadFile(harness.OK(os.Executable())(t)))(t), 0o755); err != nil {
		t.Fatal(err)
	}
	// There is no Service routing in every test cluster, so the sidecar is given the API server's own address.
	server := harness.OK(r.client.DiscoveryV1().EndpointSlices("default").Get(t.Context(), "kubernetes", metav1.GetOptions{}))(t)
	manifest := strings.NewReplacer("{path: /opt/ballast}", "{path: "+dir+"}", "          volumeMounts:", fmt.Sprintf(
		"          env: [{name: %s, value: 'yes'}, {name: KUBERNETES_SERVICE_HOST, value: %s}, {name: KUBERNETES_SERVICE_PORT, value: '%d'}]\n          volumeMounts:",
		harness.AsProgram, server.Endpoints[0].Addresses[0], *server.Ports[0].Port,
	)).Replace(string(harness.OK(os.ReadFile("../../testdata/manifests/redis-with-probe.yaml"))(t)))
	if out, err := exec.Command("kubectl", "--kubeconfig", r.Kubeconfig, "-n", r.Namespace, "apply", "-f", r.Write("recipe.yaml", manifest)).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	r.Headless()
	harness.Becomes(t, "3", func() string {
		return fmt.Sprint(harness.OK(r.client.AppsV1().StatefulSets(r.Namespace).Get(t.Context(), "cache", metav1.GetOptions{}))(t).Status.ReadyReplicas)
	})
	endpoints := func() string {
		var pods []string
		for _, slice := range harness.OK(r.client.DiscoveryV1().EndpointSlices(r.Namespace).List(t.Context(), metav1.ListOptions{}))(t).Items {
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
	harness.Becomes(t, "master,slave,slave cache-0", endpoints)
	lead("cache-2", "cache-0", "cache-1")
	harness.Becomes(t, "slave,slave,master cache-2", endpoints)

	// Nothing here promotes a replica.
	harness.Becomes(t, "0", func() string { return fmt.Sprint(r.Run("drill", "sts/cache", "--dry-run").Code) })
	if report := r.drill(1, "sts/cache", "--expect-within", "5s"); report.Result != "no failover" || report.HealthySeconds == nil {
		t.Errorf("got %+v", report)
	}
	harness.Becomes(t, "slave,slave,master cache-2", endpoints)
	// All three servers began as masters, so the label may have moved often enough to count as flapping.
	harness.Becomes(t, "[]", func() string {
		findings, _ := r.findings()
		return fmt.Sprint(lo.Filter(findings, func(f state.Finding, _ int) bool { return f.Severity != state.Warning && f.Check != "flapping" }))
	})
}
