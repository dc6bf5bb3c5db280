//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// overlay runs a variant of deploy/ with this machine's binary in BusyBox. The API server is named
// by its own address, since not every test cluster routes Services.
const overlay = `
namespace: %[1]s
nameSuffix: -%[1]s
resources: [deploy/%[2]s]
images: [{name: localhost/ballast, newName: busybox, newTag: "1.36"}]
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: ballast}
      spec:
        replicas: %[3]d
        template:
          spec:
            volumes: [{name: program, hostPath: {path: %[4]s, type: File}}]
            containers:
              - name: ballast
                command: [/ballast]
                volumeMounts: [{name: program, mountPath: /ballast, readOnly: true}]
                env:
                  - {name: %[5]s, value: "yes"}
                  - {name: BALLAST_CHAOS_IMAGE, value: "%[6]s"}
                  - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
                  - {name: KUBERNETES_SERVICE_HOST, value: %[7]s}
                  - {name: KUBERNETES_SERVICE_PORT, value: "%[8]d"}
`

// deployed is a variant of deploy/ at work in a namespace of its own, and on the namespace of rig.
type deployed struct {
	*rig
	home string
	// account uses the Deployment's rights from outside, as a person bound to the same role would.
	account *harness.User
}

func (r *rig) deploy(variant, home string, replicas int) *deployed {
	t := r.t
	server := harness.OK(r.client.DiscoveryV1().EndpointSlices("default").Get(t.Context(), "kubernetes", metav1.GetOptions{}))(t)
	dir := filepath.Dir(r.Write(variant+"/kustomization.yaml", fmt.Sprintf(overlay,
		home, variant, replicas, harness.OK(os.Executable())(t), harness.AsProgram, helperImage, server.Endpoints[0].Addresses[0], *server.Ports[0].Port)))
	if err := os.CopyFS(filepath.Join(dir, "deploy"), os.DirFS("../../deploy")); err != nil {
		t.Fatal(err)
	}
	d := &deployed{rig: r, home: home}
	r.kubectl("-n", home, "apply", "-k", dir)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(r.kubectl("-n", home, "get", "pods"), d.log())
		}
		r.kubectl("-n", home, "delete", "-k", dir, "--wait=false")
	})
	r.kubectl("-n", home, "rollout", "status", "deployment/ballast-"+home, "--timeout=2m")

	d.account = harness.NewUser(t, r.kubeconfigOf(home, "ballast-"+home), r.Namespace)
	d.account.Env = r.Env
	return d
}

func (d *deployed) log() string {
	return d.kubectl("-n", d.home, "logs", "-l", "app.kubernetes.io/name=ballast", "--tail=-1")
}

// wantNothingDenied finds a missing right that was only worked around.
func (d *deployed) wantNothingDenied() {
	if denied := regexp.MustCompile(`(?m)^.*(is forbidden|: forbidden).*$`).FindAllString(d.log(), 3); denied != nil {
		d.t.Errorf("the role lacks a permission:\n%s", strings.Join(denied, "\n"))
	}
}

func (d *deployed) can(verb, resource, namespace string) bool {
	return exec.Command("kubectl", "--kubeconfig", d.account.Kubeconfig, "-n", namespace, "auth", "can-i", verb, resource).Run() == nil
}

func (r *rig) withDatabase() *rig {
	sandboxtest.StatefulSet(r.t, r.client, r.Namespace, "db", sandboxtest.StatefulSetSpec{
		Replicas: 2, Claims: []sandboxtest.Claim{{Name: "data", Size: "1Gi"}},
		Mutate: func(set *appsv1.StatefulSet) {
			set.Annotations = map[string]string{"ballast.ops/roles": "leader,follower"}
		},
	})
	return r
}

// A process that reconciles every namespace would take part in other tests, so it runs alone.
func TestTheClusterRoleIsEnough(t *testing.T) {
	r := newRig(t)
	install(t, r.User)
	d := r.deploy("cluster", sandboxtest.NamespaceOn(t, r.client), 2)
	d.withDatabase().wantReconciled()
	awaitCheck(t, d.account)
	d.account.Expect(0, "db-0", "get", "roles", "-A")
	if d.can("delete", "customresourcedefinitions", r.Namespace) || d.can("delete", "persistentvolumeclaims", r.Namespace) || d.can("list", "secrets", r.Namespace) {
		t.Error("the role has a permission that the manual says it lacks")
	}
	d.wantNothingDenied()
	d.kubectl("-n", d.home, "scale", "deployment/ballast-"+d.home, "--replicas=0")
	d.kubectl("-n", d.home, "wait", "--for=delete", "pods", "--all", "--timeout=20s") // less than the grace period
}

func TestTheNamespaceRoleIsEnough(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	needExpansion(t, r.client)
	install(t, r.User)
	d := r.withDatabase().deploy("namespace", r.Namespace, 1)
	d.wantReconciled()

	d.account.Must("resize", "sts/db", "--size", "2Gi", "--yes")
	d.account.Must("resize", "redis/cache", "--size", "2Gi", "--yes", "--manage", "redis")
	wantVolumes(t, d.account, 3, "2Gi")
	d.account.Expect(1, "no failover", "drill", "sts/db", "--expect-within", "1s", "--yes")
	for _, fault := range [][2]string{
		{"NetworkChaos", "action: partition"}, {"PodChaos", "action: container-kill, containerNames: [main]"},
	} {
		d.account.Must("apply", "--yes", "--detach", "--manage", "chaos", "-f", d.experiment(fault[0], "by-hand", fault[1]+", "+d.only("db-1")))
		d.account.Must("recover", fault[0]+"/by-hand", "--delete", "--yes", "--manage", "chaos")
	}
	awaitCheck(t, d.account)
	if d.can("list", "pods", "default") {
		t.Error("the role reaches another namespace")
	}
	d.wantNothingDenied()
}

// wantReconciled hands work of each system to the Deployment, with kubectl alone.
func (r *rig) wantReconciled() {
	sandboxtest.ReportRole(r.t, r.client, r.Namespace, "db-0", "leader")
	r.kubectl("apply", "-f", r.Write("handed.yaml", `
apiVersion: operators.cloud.tencent.com/v1alpha1
kind: Redis
metadata: {name: cache}
spec:
  mode: standalone
  global: {image: "redis:7.0", password: hush}
  storage: {volumeClaimTemplate: {spec: {resources: {requests: {storage: 1Gi}}}}}
---
apiVersion: chaos-mesh.org/v1alpha1
kind: Schedule
metadata: {name: often}
spec: {schedule: "@every 1s", type: PodChaos, podChaos: {action: pod-failure, `+r.only("db-1")+`}}
`))
	image := func() string { return r.pod("db-1").Spec.Containers[0].Image }
	harness.Becomes(r.t, "leader", func() string { return r.pod("db-0").Labels["kubeblocks.io/role"] })
	harness.Becomes(r.t, "registry.k8s.io/pause:3.10", image)
	r.kubectl("delete", "schedule/often")
	harness.Becomes(r.t, "busybox:1.36", image)
	r.kubectl("wait", "redis/cache", "--for=condition=Ready", "--timeout=2m")
}

func TestTheReadOnlyRoleSeesAndCannotWrite(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	install(t, r.User)
	d := r.withDatabase().deploy("read-only", sandboxtest.NamespaceOn(t, r.client), 1)
	finding := fmt.Sprintf(`ballast_finding{check="no-primary",namespace=%q,object="sts/db"`, r.Namespace)
	pod := d.kubectl("-n", d.home, "get", "pods", "-o", "name")
	harness.Becomes(t, "true", func() string {
		return fmt.Sprint(strings.Contains(d.kubectl("-n", d.home, "exec", pod, "--", "wget", "-qO-", "http://127.0.0.1:8080/metrics"), finding))
	})
	for _, list := range []string{"roles", "chaos", "volumes", "redis", "operations", "timeline"} {
		if out := d.account.Must("get", list, "-o", "json").Stdout; strings.Contains(out, `"unread"`) {
			t.Errorf("get %s: %s", list, out)
		}
	}
	d.account.Expect(1, "0 unchecked", "check")
	d.account.Expect(2, "persistentvolumeclaims", "resize", "sts/db", "--size", "2Gi", "--yes")
	for right := range strings.Lines(d.kubectl("--kubeconfig", d.account.Kubeconfig, "auth", "can-i", "--list")) {
		if regexp.MustCompile(`secrets|/portforward|create|update|patch|delete`).MatchString(right) && !strings.HasPrefix(right, "selfsubject") {
			t.Errorf("the role has %s", right)
		}
	}
}

func TestAsAPluginOfKubectl(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	sandboxtest.StatefulSet(t, r.client, r.Namespace, "db", sandboxtest.StatefulSetSpec{})
	for _, name := range []string{"kubectl-ballast", "kubectl_complete-ballast"} {
		if err := os.Symlink(harness.OK(os.Executable())(t), filepath.Join(r.Home, name)); err != nil {
			t.Fatal(err)
		}
	}
	for line, want := range map[string]string{
		"ballast get operations -o json -n NS": `"items": []`,
		"ballast resize --help":                "kubectl ballast resize sts/",
		"__complete ballast resize -n NS sts/": "sts/db\n",
	} {
		kubectl := exec.Command("kubectl", strings.Fields(strings.ReplaceAll(line, "NS", r.Namespace))...)
		kubectl.Env = []string{harness.AsProgram + "=1", "HOME=" + r.Home, "KUBECONFIG=" + r.Kubeconfig, "PATH=" + r.Home, "AWS_EC2_METADATA_DISABLED=true"}
		if out, err := kubectl.CombinedOutput(); err != nil || !strings.Contains(string(out), want) {
			t.Errorf("kubectl %s: %v: %s", line, err, out)
		}
	}
}
