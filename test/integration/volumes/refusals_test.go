//go:build integration

package volumes

import (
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

func TestBadInputIsRefused(t *testing.T) {
	s := parallelScene(t)
	sandboxtest.StatefulSet(t, s.client, s.Namespace, "db", sandboxtest.StatefulSetSpec{Replicas: 1, Claims: []sandboxtest.Claim{
		{Name: "data", Size: "10Gi"}, {Name: "wal", Size: "2Gi", Class: "fixed"},
	}})
	for size, text := range map[string]string{
		"100GB": "write 100Gi", "100gi": "write 100Gi", "10 Gi": "write 10Gi", "100": "no unit", "100m": "write 100Mi",
		"0": "zero", "0Gi": "zero", "-5Gi": "negative", "": "not a size", "5Gi": "cannot shrink",
	} {
		s.refuses(text, "sts/db", "--volume", "data", "--size="+size)
	}
	for args, text := range map[string]string{
		"sts/db --size 20Gi":                         "--volume data (10Gi), --volume wal (2Gi)",
		"sts/db --size 20Gi --volume logs":           `no volume "logs"`,
		"sts/db --size 20Gi --volume wal":            "class fixed does not allow expansion",
		"sts/db":                                     "say what to change",
		"sts/nope --size 20Gi":                       "not found",
		"pvc/nope --size 20Gi":                       "not found",
		"tc/nope --size 20Gi":                        "not found",
		"deploy/db --size 20Gi":                      "not a target",
		"sts/db --size 20Gi --member tikv":           "--member is for tc/NAME",
		"sts/db --size 20Gi --evict-leaders":         "only TiKV",
		"sts/db --size 20Gi --parallel 0":            "at least 1",
		"sts/db --volume data --class nope":          "does not exist",
		"sts/db --volume data --class fast":          "nothing can change the class",
		"sts/db --volume data --size 1Ti --readonly": "read-only",
	} {
		s.refuses(text, strings.Fields(args)...)
	}
	s.equal("phases", s.phases(), "Modified Modified")
	s.hasReason("wal-db-0", "cannot grow")
}

func TestAClaimWithNoClassCannotGrow(t *testing.T) {
	s := parallelScene(t)
	s.disk("static", "", "10Gi", corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/nowhere"}})
	s.bareClaim("static", "", "10Gi")
	s.awaitBound("static")
	s.refuses("it has no storage class", "pvc/static", "--size", "20Gi", "--class", "fast")
}

func TestQuotaIsSummedOverAllClaims(t *testing.T) {
	for _, key := range []corev1.ResourceName{"requests.storage", "standard.storageclass.storage.k8s.io/requests.storage"} {
		t.Run(string(key[:8]), func(t *testing.T) {
			s := parallelScene(t)
			s.database(3, "", nil)
			quotas := s.client.CoreV1().ResourceQuotas(s.Namespace)
			s.must(quotas.Create(t.Context(), &corev1.ResourceQuota{
				ObjectMeta: metav1.ObjectMeta{Name: "disks"}, Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{key: resource.MustParse("45Gi")}},
			}, metav1.CreateOptions{}))
			s.eventually("the quota's usage", func() any {
				quota, err := quotas.Get(t.Context(), "disks", metav1.GetOptions{})
				s.must(quota, err)
				return quota.Status.Used.Name(key, resource.BinarySI)
			}, "30Gi")
			s.refuses("need 30Gi more, but quota disks has 15Gi", "sts/db", "--size", "20Gi")
			s.Must("resize", "sts/db", "--size", "15Gi", "--dry-run")
		})
	}
}

func TestARolloutIsRefused(t *testing.T) {
	s := parallelScene(t)
	s.database(2, "", nil)
	s.patchSet("db", `{"spec":{"updateStrategy":{"rollingUpdate":{"partition":2}},"template":{"metadata":{"labels":{"new":"yes"}}}}}`)
	s.refuses("keeps db-0, db-1 on the old template, so waiting will not end it", "sts/db", "--size", "20Gi")
	s.Must("resize", "pvc/data-db-0", "--size", "20Gi", "--yes")
}

func TestAFinalizerIsRefused(t *testing.T) {
	s := parallelScene(t)
	s.database(1, "", func(set *appsv1.StatefulSet) { set.Finalizers = []string{"example.com/cleanup"} })
	s.refuses("finalizer example.com/cleanup", "sts/db", "--size", "20Gi")
	s.patchSet("db", `{"metadata":{"finalizers":null}}`)
}

// TestRightsInOneNamespaceAreEnough uses the rights that docs/volumes.md lists.
func TestRightsInOneNamespaceAreEnough(t *testing.T) {
	s := parallelScene(t)
	s.database(1, "", nil)
	rule := func(group, resources, verbs string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: strings.Fields(resources), Verbs: strings.Fields(verbs)}
	}
	rules := []rbacv1.PolicyRule{
		rule("", "persistentvolumeclaims pods configmaps", "get list watch"), rule("apps", "statefulsets", "get list watch"),
		rule("", "configmaps", "create patch"), rule("coordination.k8s.io", "leases", "get create update delete"),
		rule("", "persistentvolumeclaims", "patch"),
	}
	user := harness.NewUser(t, sandboxtest.ServiceAccountKubeconfig(t, s.Namespace, rules), s.Namespace)
	s.says(user.Expect(2, "may not delete statefulsets, create statefulsets", "resize", "sts/db", "--size", "20Gi", "--yes"), "create secrets")
	s.equal("sizes", s.sizes(), "10Gi/10Gi")
	s.equal("phase", harness.Get[state.Volume](user, "volumes")[0].Phase, state.VolumeModified)

	rules = append(rules, rule("apps", "statefulsets", "create delete"), rule("apps", "controllerrevisions", "get"), rule("", "secrets", "get create delete"))
	user.Kubeconfig = sandboxtest.ServiceAccountKubeconfig(t, s.Namespace, rules)
	user.Expect(0, "Quotas may not be read", "resize", "sts/db", "--size", "20Gi", "--yes")
	s.equal("template", s.templates("db"), "[20Gi]")
}
