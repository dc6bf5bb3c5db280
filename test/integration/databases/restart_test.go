//go:build integration

package databases

import (
	"fmt"
	"path"
	"strings"
	"syscall"
	"testing"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// driverless is a database of three pods that is known by its labels alone. db-2 leads.
type driverless struct {
	*harness.User
	t      *testing.T
	client kubernetes.Interface
}

func newDriverless(t *testing.T, mutate func(*appsv1.StatefulSet)) driverless {
	t.Parallel()
	d := driverless{harness.InSandbox(t), t, sandboxtest.Client(t)}
	d.writeSecret("first")
	sandboxtest.StatefulSet(t, d.client, d.Namespace, "db", sandboxtest.StatefulSetSpec{Replicas: 3, Claims: []sandboxtest.Claim{{Name: "data", Size: "1Gi"}}, Mutate: func(set *appsv1.StatefulSet) {
		set.Spec.Template.Labels["kubeblocks.io/role"] = "secondary"
		set.Spec.Template.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "login"}}}}
		if mutate != nil {
			mutate(set)
		}
	}})
	setLabel(t, d.User, "db-2", "kubeblocks.io/role", "primary")
	return d
}

func (d driverless) writeSecret(password string) {
	patch := fmt.Appendf(nil, `{"apiVersion":"v1","kind":"Secret","metadata":{"name":"login"},"stringData":{"PASSWORD":%q}}`, password)
	harness.OK(d.client.CoreV1().Secrets(d.Namespace).Patch(d.t.Context(), "login", types.ApplyPatchType, patch, metav1.PatchOptions{FieldManager: "test"}))(d.t)
}

func (d driverless) patchSet(patch string) {
	harness.OK(d.client.AppsV1().StatefulSets(d.Namespace).Patch(d.t.Context(), "db", types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}))(d.t)
}

func (d driverless) patchPod(name, patch string) {
	harness.OK(d.client.CoreV1().Pods(d.Namespace).Patch(d.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))(d.t)
}

// budget returns once the budget's controller has counted.
func (d driverless) budget(name string, needs int, labels map[string]string) {
	budgets := d.client.PolicyV1().PodDisruptionBudgets(d.Namespace)
	harness.OK(budgets.Create(d.t.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt(needs)), Selector: &metav1.LabelSelector{MatchLabels: labels}},
	}, metav1.CreateOptions{}))(d.t)
	harness.Becomes(d.t, "1", func() string {
		return fmt.Sprint(harness.OK(budgets.Get(d.t.Context(), name, metav1.GetOptions{}))(d.t).Status.ObservedGeneration)
	})
}

// awaitPlan waits until a dry run of the restart ends with a code and holds a text.
func (d driverless) awaitPlan(code int, text string, args ...string) {
	d.t.Helper()
	sandboxtest.Eventually(d.t, text, func() error {
		result := d.Run(append([]string{"restart", "sts/db", "--dry-run"}, args...)...)
		return lo.Ternary(result.Code == code && strings.Contains(result.Output(), text), nil, fmt.Errorf("exit code %d: %s", result.Code, result.Output()))
	})
}

// restart plays the database's operator, which elects a primary once the old one has gone.
func (d driverless) restart() {
	d.t.Helper()
	restart := d.Start("restart", "sts/db", "--yes")
	restart.WaitFor("it has 0 primaries")
	setLabel(d.t, d.User, "db-0", "kubeblocks.io/role", "primary")
	if result := restart.Wait(); result.Code != 0 || !strings.Contains(result.Stdout, "replication was not checked") {
		d.t.Error(result.Output())
	}
}

func (d driverless) evictions() string {
	return strings.Join(lo.Uniq(lo.FilterMap(sandboxtest.AuditOf(d.t, d.Namespace), func(request sandboxtest.Audited, _ int) (string, bool) {
		pod, _, isEviction := strings.Cut(request.RequestURI, "/eviction")
		return path.Base(pod), isEviction
	})), " ")
}

func TestARestartByLabelsEvictsThePrimaryLastAndGoesOnAfterAKill(t *testing.T) {
	d := newDriverless(t, nil)
	d.Kubeconfig = sandboxtest.ServiceAccountKubeconfig(t, d.Namespace, []rbacv1.PolicyRule{{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"*"}}})
	d.budget("all", 3, nil)
	first := d.Start("restart", "sts/db", "--yes")
	first.WaitFor("Replication was not checked")
	first.WaitFor("allows no eviction now (3 healthy, 3 needed)")
	first.WaitFor("db-1 may not be evicted yet")
	first.Kill()
	if err := d.client.PolicyV1().PodDisruptionBudgets(d.Namespace).Delete(t.Context(), "all", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	d.restart()
	if order := d.evictions(); order != "db-1 db-0 db-2" || len(harness.Get[state.Operation](d.User, "operations")) != 1 {
		t.Errorf("it evicted %s:\n%s", order, d.Must("get", "operations").Stdout)
	}
}

func TestCtrlCStopsARestartBesideTheSameUsersNoUI(t *testing.T) {
	d := newDriverless(t, nil)
	d.budget("all", 3, nil)
	headless, restart := d.Headless(), d.Start("restart", "sts/db", "--yes")
	restart.WaitFor("may not be evicted yet")
	restart.Signal(syscall.SIGINT)
	restart.Wait()
	headless.WaitFor("check=interrupted-operation")
	if headless.Signal(syscall.SIGTERM); strings.Contains(headless.Wait().Output(), "continuing an interrupted operation") {
		t.Error(headless.Output())
	}
}

func TestARestartNamesTheBudgetsInItsWay(t *testing.T) {
	d := newDriverless(t, nil)
	d.budget("leader", 1, map[string]string{"kubeblocks.io/role": "primary"})
	d.awaitPlan(0, "the disruption budget leader never lets db-2 go")
	d.budget("replicas", 2, map[string]string{"kubeblocks.io/role": "secondary"})
	d.patchPod("db-0", `{"metadata":{"annotations":{"sandbox.ballast.ops/unready":"true"}}}`)
	d.awaitPlan(0, "unhealthyPodEvictionPolicy")
	d.budget("all", 1, nil)
	d.awaitPlan(2, "the disruption budgets all and replicas both select db-0")
}

func TestARestartCountsHealthyCopiesItself(t *testing.T) {
	d := newDriverless(t, nil)
	d.patchPod("db-0", `{"metadata":{"annotations":{"sandbox.ballast.ops/unready":"true"}}}`)
	d.awaitPlan(0, "db-0  secondary")
	d.Expect(2, "db-0 is NotReady", "restart", "pod/db-1", "--yes")
}

func TestARestartIsRefusedDuringARolloutAndShowsWhatItTakesUp(t *testing.T) {
	d := newDriverless(t, nil)
	d.patchPod("db-2", `{"metadata":{"finalizers":["example.com/hold"]}}`)
	d.patchSet(`{"spec":{"template":{"spec":{"containers":[{"name":"main","image":"busybox:1.37"}]}}}}`)
	d.awaitPlan(2, "is in a rollout")
	d.patchSet(`{"spec":{"updateStrategy":{"type":"OnDelete","rollingUpdate":null}}}`)
	d.patchPod("db-2", `{"metadata":{"finalizers":null}}`)
	setLabel(t, d.User, "db-1", "kubeblocks.io/role", "primary")
	d.awaitPlan(0, "busybox:1.36 to busybox:1.37")

	// Times have whole seconds, so the change is repeated until it falls into a later one.
	changes := 0
	sandboxtest.Eventually(t, "the Secret's change", func() error {
		changes++
		d.writeSecret(fmt.Sprint("hush", changes))
		plan := d.Run("restart", "sts/db", "--dry-run").Output()
		return lo.Ternary(strings.Contains(plan, "secret/login was changed") && !strings.Contains(plan, "hush"), nil, fmt.Errorf("%s", plan))
	})
	d.restart()
	// The set's currentRevision stays old.
	if plan := d.Must("restart", "sts/db", "--dry-run").Output(); strings.Contains(plan, "pending template") {
		t.Error(plan)
	}
}

func TestARestartIsRefusedWhereDataWouldGo(t *testing.T) {
	d := newDriverless(t, nil)
	if err := d.client.CoreV1().PersistentVolumeClaims(d.Namespace).Delete(t.Context(), "data-db-0", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	d.awaitPlan(2, "pvc/data-db-0 is being deleted", "--accept-loss")

	sandboxtest.StatefulSet(t, d.client, d.Namespace, "lone", sandboxtest.StatefulSetSpec{Replicas: 1, Mutate: func(set *appsv1.StatefulSet) {
		pod := &set.Spec.Template.Spec
		pod.Volumes = []corev1.Volume{
			{Name: "store", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}},
			{Name: "zone", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/etc/localtime"}}},
		}
		pod.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "store", MountPath: "/var/lib/mysql"}, {Name: "zone", MountPath: "/etc/localtime"}}
	}})
	d.Expect(2, "in an emptyDir", "restart", "sts/lone", "--yes")
	d.Expect(0, "single instance", "restart", "sts/lone", "--accept-loss", "--dry-run")
}

func TestNoSwitchoverGoesToAReplicaThatWouldRefuseWrites(t *testing.T) {
	t.Parallel()
	user, kv := plainRedis(t, 3)
	awaitChecks(t, user, 0)
	set := func(pod int, name, value string) {
		harness.OK(kv.Node(t, pod).ConfigSet(t.Context(), name, value).Result())(t)
	}
	set(1, "maxmemory", "1")
	awaitChecks(t, user, 0, "replica-would-refuse")
	user.Expect(2, "kv-1 would refuse writes as a primary", "switchover", "sts/kv", "--to", "kv-1", "--yes")
	set(2, "min-replicas-to-write", "3")
	awaitChecks(t, user, 1, "no-failover", "replica-would-refuse")
	user.Expect(2, "has min-replicas-to-write 3", "switchover", "sts/kv", "--yes")
	set(2, "min-replicas-to-write", "2")
	user.Expect(0, "kv-2 took over from kv-0", "switchover", "sts/kv", "--yes")
}

func TestAPlainRedisSwitchesOverOnlyWhereThatLasts(t *testing.T) {
	t.Parallel()
	user, kv := plainRedis(t, 3)
	awaitChecks(t, user, 0)
	user.Expect(2, "attached by hand", "restart", "sts/kv", "--yes")

	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "writes"}, Spec: corev1.ServiceSpec{Selector: map[string]string{appsv1.StatefulSetPodNameLabel: "kv-0"}, Ports: []corev1.ServicePort{{Port: 6379}}}}
	services := sandboxtest.Client(t).CoreV1().Services(user.Namespace)
	harness.OK(services.Create(t.Context(), service, metav1.CreateOptions{}))(t)
	user.Expect(2, "the Service writes selects kv-0", "switchover", "sts/kv", "--yes")
	if err := services.Delete(t.Context(), "writes", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	user.Expect(0, "kv-2 took over from kv-0", "switchover", "sts/kv", "--to", "kv-2", "--yes")
	harness.Becomes(t, "2", func() string {
		return kv.Node(t, 2).InfoMap(t.Context(), "replication").Val()["Replication"]["connected_slaves"]
	})
}
