// Package e2e tests ballast on a cluster with a real node, named by BALLAST_E2E_KUBECONFIG alone.
package e2e

import (
	"os"
	"testing"

	"k8s.io/client-go/kubernetes"

	"github.com/ballast-ops/ballast/internal/acceptance/driver"
	"github.com/ballast-ops/ballast/internal/sandbox/sandboxtest"
)

func TestMain(m *testing.M) { os.Exit(driver.Main(m)) }

// onCluster gives an administrator of the test cluster, in a fresh namespace.
func onCluster(t testing.TB) (*driver.User, kubernetes.Interface) {
	t.Helper()
	kubeconfig := os.Getenv("BALLAST_E2E_KUBECONFIG")
	if kubeconfig == "" {
		t.Skip("BALLAST_E2E_KUBECONFIG names no cluster")
	}
	client := kubernetes.NewForConfigOrDie(sandboxtest.ConfigFrom(t, kubeconfig))
	return driver.NewUser(t, kubeconfig, sandboxtest.NamespaceOn(t, client)), client
}
