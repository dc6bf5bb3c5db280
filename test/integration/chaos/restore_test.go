//go:build integration

package chaos

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func (s *stage) leftovers() string { return sandboxtest.RestoreJobParts(s.t, s.client, s.Namespace) }

func TestAPauseEndsWithNoBallastAlive(t *testing.T) {
	t.Parallel()
	s := newStage(t, 2)
	s.Kubeconfig = sandboxtest.ServiceAccountKubeconfig(t, s.Namespace, shippedRules(t))
	apply := s.Start("apply", "--yes", "--manage", "chaos", "-f", s.file("x", failAll+", duration: 25s"))
	harness.Becomes(t, "db-0 db-1", s.paused)
	apply.Kill()
	for _, role := range harness.OK(s.client.RbacV1().Roles(s.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "ballast.ops/restore-job"}))(t).Items {
		if slices.ContainsFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return len(rule.ResourceNames) != 1 }) {
			t.Errorf("the Job may touch more than its own: %v", role.Rules)
		}
	}
	// A drain takes the Jobs' pods away, and someone means db-1 to have a new image.
	if err := s.client.CoreV1().Pods(s.Namespace).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "ballast.ops/restore-job"}); err != nil {
		t.Fatal(err)
	}
	s.patchPod("db-1", `{"spec":{"containers":[{"name":"main","image":"busybox:fixed"}]}}`)
	harness.Becomes(t, "", s.leftovers)
	if pods := s.pods(); pods[0].Spec.Containers[0].Image != "busybox:1.36" || len(pods[0].Annotations) > 0 || pods[1].Spec.Containers[0].Image != "busybox:fixed" {
		t.Errorf("got %s with %v, and %s", pods[0].Spec.Containers[0].Image, pods[0].Annotations, pods[1].Spec.Containers[0].Image)
	}
}

func TestAPauseThatNothingWouldEndIsRefused(t *testing.T) {
	t.Parallel()
	s := newStage(t, 1)
	limited := harness.NewUser(t, sandboxtest.ServiceAccountKubeconfig(t, s.Namespace, slices.DeleteFunc(shippedRules(t), func(rule rbacv1.PolicyRule) bool {
		return rule.APIGroups[0] == "batch"
	})), s.Namespace)
	apply := []string{"apply", "--yes", "--detach", "--manage", "chaos", "-f", s.file("x", failAll+", duration: 8s")}
	limited.Expect(2, "may not create jobs", apply...)
	if s.wantPaused(""); s.row("x").State != "absent" {
		t.Fatal("a refusal stored the experiment")
	}

	// A quota refuses the Job's pod, which shows only once the Job is there.
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "full"}, Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{corev1.ResourcePods: resource.MustParse("1")}}}
	harness.OK(s.client.CoreV1().ResourceQuotas(s.Namespace).Create(t.Context(), quota, metav1.CreateOptions{}))(t)
	s.Expect(1, "quota: full", "apply", "--yes", "-f", s.file("quota", failAll))
	s.Expect(2, "without reaching its targets", "apply", "--yes", "-f", s.file("quota", failAll))
	if pod := s.pods()[0]; pod.Generation != 1 {
		t.Fatalf("db-0 was changed: %v", pod.Annotations)
	}
	harness.Becomes(t, "", s.leftovers)

	s.Headless()
	limited.Must(apply...)
	s.await("x", state.ChaosFinished)
	s.wantPaused("")
}

func TestAPodThatHasNotStartedAgainIsNotRecovered(t *testing.T) {
	t.Parallel()
	s := newStage(t, 1)
	apply := s.Start("apply", "--yes", "-f", s.file("x", failAll))
	s.await("x", state.ChaosActive)
	s.patchPod("db-0", `{"metadata":{"annotations":{"sandbox.ballast.ops/unpullable":"busybox:1.36"}}}`)
	s.Expect(1, "cannot pull busybox:1.36: ImagePullBackOff", "recover", "podchaos/x", "--yes", "--timeout", "5s")
	s.Expect(1, "cannot pull busybox:1.36", "recover", "--all", "--yes", "--timeout", "5s")
	s.Expect(1, "cannot pull busybox:1.36", "check")
	select {
	case <-apply.Ended():
		if result := apply.Wait(); result.Code == 0 {
			t.Fatalf("apply ended well:\n%s", result.Output())
		}
	default:
	}
	s.patchPod("db-0", `{"metadata":{"annotations":{"sandbox.ballast.ops/unpullable":null}}}`)
	s.Must("recover", "podchaos/x", "--yes")
	if pod := s.pods()[0]; pod.Status.ContainerStatuses[0].State.Running == nil || len(pod.Annotations) > 0 {
		t.Errorf("got %v, with %v", pod.Status.ContainerStatuses[0].State, pod.Annotations)
	}
}

func TestAFaultThatTookEffectNowhereFails(t *testing.T) {
	t.Parallel()
	s := newStage(t, 1)
	bare := func(name string, policy corev1.RestartPolicy) string {
		harness.OK(s.client.CoreV1().Pods(s.Namespace).Create(t.Context(), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       corev1.PodSpec{SchedulerName: "none", RestartPolicy: policy, Containers: []corev1.Container{{Name: "main", Image: "busybox:1.36"}}},
		}, metav1.CreateOptions{}))(t)
		return s.file(name, "action: pod-failure, mode: all, duration: 8s, selector: {pods: {"+s.Namespace+": ["+name+"]}}")
	}
	s.Expect(2, "restartPolicy Never", "apply", "--yes", "-f", bare("once", corev1.RestartPolicyNever))
	s.Expect(1, "before anything was injected", "apply", "--yes", "-f", bare("unscheduled", corev1.RestartPolicyAlways))
}

func TestAPauseSwapsSidecarsAndNoOtherInitContainer(t *testing.T) {
	t.Parallel()
	s := newStage(t, 1)
	sandboxtest.StatefulSet(t, s.client, s.Namespace, "meshed", sandboxtest.StatefulSetSpec{Replicas: 1, Mutate: func(set *appsv1.StatefulSet) {
		set.Spec.Template.Spec.InitContainers = []corev1.Container{
			{Name: "setup", Image: "setup:1"}, {Name: "mesh", Image: "mesh:1", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)},
		}
	}})
	images := func() string {
		spec := harness.OK(s.client.CoreV1().Pods(s.Namespace).Get(t.Context(), "meshed-0", metav1.GetOptions{}))(t).Spec
		return fmt.Sprint(spec.InitContainers[0].Image, " ", spec.InitContainers[1].Image, " ", spec.Containers[0].Image)
	}
	const meshed = "mode: all, selector: {labelSelectors: {app: meshed}}"
	s.Must("apply", "--dry-run", "--chaos-image", "unused", "-f", s.file("kill", "action: container-kill, containerNames: [mesh], "+meshed))
	s.Expect(2, "no chosen pod has a container named setup", "apply", "--dry-run", "--chaos-image", "unused", "-f", s.file("kill", "action: container-kill, containerNames: [setup], "+meshed))

	apply := s.Start("apply", "--yes", "--pause-image", "pause:1", "-f", s.file("x", "action: pod-failure, duration: 12s, "+meshed))
	harness.Becomes(t, "setup:1 pause:1 pause:1", images)
	apply.Kill()
	harness.Becomes(t, "setup:1 mesh:1 busybox:1.36", images)
	harness.Becomes(t, "fault-overdue podchaos/x", func() string { return harness.Checks(s.User) })
	s.Expect(0, "have their images back", "check")
}

func TestEachProcessInjectsOnlyItsOwn(t *testing.T) {
	t.Parallel()
	s := newStage(t, 4)
	s.Headless("--pause-image", "pause:headless")
	var applies []*harness.Process
	for i := range 4 {
		path := s.file(fmt.Sprint("x", i), fmt.Sprintf("action: pod-failure, mode: all, selector: {pods: {%s: [db-%d]}}", s.Namespace, i))
		applies = append(applies, s.Start("apply", "--yes", "--detach", "--pause-image", fmt.Sprint("pause:", i), "-f", path))
	}
	for i, apply := range applies {
		if result, image := apply.Wait(), s.pods()[i].Spec.Containers[0].Image; result.Code != 0 || image != fmt.Sprint("pause:", i) {
			t.Errorf("db-%d has %s after:\n%s", i, image, result.Output())
		}
	}
}

func TestAPodIsNeverPartitionedFromItself(t *testing.T) {
	t.Parallel()
	s := newStage(t, 2)
	plan := func(from, to string) harness.Result {
		text := manifest("NetworkChaos", "x", "action: partition, direction: both, mode: one, selector: "+from+", target: {mode: one, selector: "+to+"}")
		return s.Run("apply", "--dry-run", "--chaos-image", "unused", "-f", s.Write("x.yaml", text))
	}
	first := "{pods: {" + s.Namespace + ": [db-0]}}"
	for range 4 {
		for _, ends := range [][2]string{{"{}", "{}"}, {first, "{}"}, {"{}", first}} {
			if out := plan(ends[0], ends[1]).Output(); !strings.Contains(out, "db-0") || !strings.Contains(out, "db-1") {
				t.Fatalf("from %s to %s:\n%s", ends[0], ends[1], out)
			}
		}
	}
	if result := plan(first, first); result.Code != 2 || !strings.Contains(result.Output(), "from itself") {
		t.Error(result.Output())
	}
}

// The annotation is one that a killed drill of the first release left, with no restore Job.
func TestNoUIEndsAnOverduePauseOfAnyOwner(t *testing.T) {
	t.Parallel()
	s := newStage(t, 1)
	note := string(harness.OK(os.ReadFile("testdata/paused-v1.json"))(t))
	note = regexp.MustCompile(`"until":"\d+`).ReplaceAllString(note, `"until":"2020`)
	s.patchPod("db-0", fmt.Sprintf(`{"metadata":{"annotations":{"ballast.ops/paused":%q}},"spec":{"containers":[{"name":"main","image":"registry.k8s.io/pause:3.10"}]}}`, note))
	s.Headless()
	harness.Becomes(t, "", s.paused)
}

func TestANamespaceWithAFaultCanBeDeleted(t *testing.T) {
	t.Parallel()
	s := newStage(t, 1)
	s.Must("apply", "--yes", "--detach", "-f", s.file("x", failAll))
	s.Headless()
	if err := s.client.CoreV1().Namespaces().Delete(t.Context(), s.Namespace, metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	harness.Becomes(t, "0", func() string {
		return fmt.Sprint(len(harness.OK(s.api("podchaos").List(t.Context(), metav1.ListOptions{}))(t).Items))
	})
}

func TestAChaosMeshConfinedToAnotherNamespaceIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	s, served := newStage(t, 1), newStage(t, 1)
	labels := map[string]string{"app.kubernetes.io/name": "chaos-mesh", "app.kubernetes.io/component": "controller-manager"}
	controller := appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "controller", Labels: labels}}
	controller.Spec.Template.Spec.Containers = []corev1.Container{{Env: []corev1.EnvVar{{Name: "CLUSTER_SCOPED", Value: "false"}, {Name: "TARGET_NAMESPACE", Value: served.Namespace}}}}
	// A real one would make every other test of this sandbox look for it.
	proxy := sandboxtest.NewProxy(t, sandboxtest.Shared(t).RESTConfig())
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != "/apis/apps/v1/deployments" {
			return false
		}
		w.Header().Set("Content-Type", "application/json")
		return json.NewEncoder(w).Encode(appsv1.DeploymentList{Items: []appsv1.Deployment{controller}}) == nil
	})
	s.Kubeconfig, served.Kubeconfig = proxy.Kubeconfig(), proxy.Kubeconfig()
	s.Expect(0, "First start a Job", "apply", "--dry-run", "-f", s.file("x", failAll))
	served.Expect(0, "Chaos Mesh injects", "apply", "--dry-run", "-f", served.file("x", failAll))
}
