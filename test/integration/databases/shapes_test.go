//go:build integration

package databases

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8slabels "k8s.io/apimachinery/pkg/labels"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func labelled(t *testing.T, user *harness.User, name string, pods int32, labels string) {
	sandboxtest.StatefulSet(t, sandboxtest.Client(t), user.Namespace, name, sandboxtest.StatefulSetSpec{Replicas: pods, Mutate: func(set *appsv1.StatefulSet) {
		maps.Copy(set.Spec.Template.Labels, harness.OK(k8slabels.ConvertSelectorToLabelsMap(labels))(t))
	}})
}

func primaries(user *harness.User) string {
	roles := lo.Filter(harness.Get[state.Role](user, "roles"), func(role state.Role, _ int) bool { return role.Primary })
	return strings.Join(lo.Map(roles, func(role state.Role, _ int) string { return role.Pod }), " ")
}

func TestPodsThatOnlyShareALabelOrAnImageAreNoMembers(t *testing.T) {
	t.Parallel()
	user, client := harness.InSandbox(t), sandboxtest.Client(t)
	labelled(t, user, "acid", 2, "application=spilo,cluster-name=acid,spilo-role=replica")
	setLabel(t, user, "acid-0", "spilo-role", "master")
	for name, pod := range map[string]*corev1.Pod{
		"acid-pooler-1": {ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"application": "db-connection-pooler", "cluster-name": "acid", "spilo-role": "master"}},
			Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "pgbouncer"}}}},
		"redis-client": {Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "redis:7.0", Command: []string{"sh", "-c", "while :; do redis-cli -h queue ping; sleep 30; done"}}}}},
		"etcd-client":  {Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "quay.io/coreos/etcd:v3.5", Command: []string{"sleep", "infinity"}}}}},
	} {
		pod.Name = name
		harness.OK(client.CoreV1().Pods(user.Namespace).Create(t.Context(), pod, metav1.CreateOptions{}))(t)
	}
	user.Expect(0, "1 workload checked: 0 problems, 0 warnings, 0 unchecked, 1 readiness only", "check")
	harness.Becomes(t, "acid-0", func() string { return primaries(user) })
	user.Expect(0, "Replication was not checked", "drill", "acid", "--dry-run")
}

func TestPerconaCallsItsLeaderPrimary(t *testing.T) {
	t.Parallel()
	user := harness.InSandbox(t)
	const prefix = "postgres-operator.crunchydata.com/"
	for name, role := range map[string]string{"shop-a": "primary", "shop-b": "replica"} {
		labelled(t, user, name, 1, prefix+"cluster=shop,"+prefix+"instance="+name+","+prefix+"role="+role)
	}
	user.Expect(0, "1 workload checked: 0 problems, 0 warnings", "check")
	user.Expect(0, "1 workload checked", "check", "sts/shop-b")
	user.Expect(0, "the primary shop-a-0", "drill", "sts/shop-b", "--dry-run")
}

func TestWhatCouldNotBeReadEndsWith3(t *testing.T) {
	t.Parallel()
	admin := harness.InSandbox(t)
	labelled(t, admin, "db", 1, "a=b")
	rules := []rbacv1.PolicyRule{{APIGroups: []string{"apps"}, Resources: []string{"statefulsets"}, Verbs: []string{"get", "list", "watch"}}}
	harness.NewUser(t, sandboxtest.ServiceAccountKubeconfig(t, admin.Namespace, rules), admin.Namespace).Expect(3, "pods in "+admin.Namespace+": forbidden", "check")

	proxy := sandboxtest.NewProxy(t, sandboxtest.Shared(t).RESTConfig())
	user := harness.NewUser(t, proxy.Kubeconfig(), admin.Namespace)
	user.Must("check")
	proxy.Cut()
	user.Expect(3, "nothing since", "check")
	harness.NewUser(t, proxy.Kubeconfig(), admin.Namespace).Expect(3, "cannot reach", "check")
}

func TestASlowLinkIsNotOffline(t *testing.T) {
	t.Parallel()
	admin := harness.InSandbox(t)
	proxy := sandboxtest.NewProxy(t, sandboxtest.Shared(t).RESTConfig())
	user := harness.NewUser(t, proxy.Kubeconfig(), admin.Namespace)
	proxy.Delay(3500 * time.Millisecond)
	user.Expect(3, "in 1s; check the network and the context, or raise --link-timeout", "check", "--link-timeout", "1s")
	user.Expect(0, "0 unchecked", "check")
	user.Expect(2, "write one from 1s to 10m", "check", "--link-timeout", "0")
}
