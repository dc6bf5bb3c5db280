//go:build integration

package chaos

import (
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestTheEmergencyStopWorksWithRightsInOneNamespace(t *testing.T) {
	t.Parallel()
	s := newStage(t, 1)
	s.Must("apply", "-f", s.file("down", failAll), "--yes", "--detach")
	s.Kubeconfig = sandboxtest.ServiceAccountKubeconfig(t, s.Namespace, []rbacv1.PolicyRule{
		{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"*"}},
	})
	s.Expect(1, "has ended, but you may not list across the cluster, so only namespace "+s.Namespace, "recover", "--all", "-A", "--yes", "--manage", "chaos")
	if paused := s.paused(); paused != "" {
		t.Errorf("%s is still paused", paused)
	}
}
