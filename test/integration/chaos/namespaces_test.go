//go:build integration

package chaos

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestApplyWorksInTheNamespacesOfItsManifests(t *testing.T) {
	t.Parallel()
	a, b := newStage(t, 1), newStage(t, 1)
	in := func(s *stage, name string) string {
		return manifest("PodChaos", name+", namespace: "+s.Namespace, failAll)
	}
	// This user passes no -n, and the context names neither namespace.
	u := harness.NewUser(t, a.Kubeconfig, "")
	u.Must("apply", "--yes", "--detach", "--timeout", "30s", "-f", u.Write("one.yaml", in(a, "one")))
	a.wantPaused("db-0")
	a.Must("recover", "podchaos/one", "--yes")

	both := u.Write("both.yaml", in(a, "x")+"---\n"+in(b, "x"))
	a.Expect(2, "but -n says", "apply", "--yes", "-f", both)
	out := u.Must("apply", "--yes", "--detach", "--timeout", "30s", "-f", both).Stdout
	for _, s := range []*stage{a, b} {
		if s.wantPaused("db-0"); !strings.Contains(out, s.Namespace+"/db-0") || !strings.Contains(out, "podchaos/x in "+s.Namespace) {
			t.Errorf("it does not name %s:\n%s", s.Namespace, out)
		}
	}
	if strings.Contains(out, "namespace default") {
		t.Errorf("the plan names the context's namespace:\n%s", out)
	}
}

func TestARedisIsAppliedInTheNamespaceOfItsManifest(t *testing.T) {
	t.Parallel()
	sandboxtest.NeedRedis(t)
	s := newStage(t, 1)
	u := harness.NewUser(t, s.Kubeconfig, "")
	u.Expect(0, "is running", "apply", "--yes", "-f", u.Write("redis.yaml", "apiVersion: operators.cloud.tencent.com/v1alpha1\nkind: Redis\n"+
		"metadata: {name: cache, namespace: "+s.Namespace+"}\nspec: {mode: standalone, global: {image: 'redis:7.0'}}\n"))
}

func TestAPlanKnowsThePrimaryOfAnotherNamespace(t *testing.T) {
	t.Parallel()
	s, other := newStage(t, 1), newStage(t, 1)
	sandboxtest.StatefulSet(t, s.client, other.Namespace, "pg", sandboxtest.StatefulSetSpec{Replicas: 1, Mutate: func(set *appsv1.StatefulSet) {
		set.Spec.Template.Labels["spilo-role"] = "master"
	}})
	path := s.file("x", "action: pod-failure, mode: all, selector: {pods: {"+other.Namespace+": [pg-0]}}")
	s.Expect(0, "It hits a primary: pg-0", "apply", "--dry-run", "--allow-cross-namespace", "-f", path)
}
