//go:build e2e

// Package e2e tests ballast on a cluster with a real node, named by BALLAST_E2E_KUBECONFIG alone.
package e2e

import (
	"errors"
	"os"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// onCluster gives an administrator of the test cluster, in a fresh namespace.
func onCluster(t testing.TB) (*harness.User, kubernetes.Interface) {
	t.Helper()
	kubeconfig := os.Getenv("BALLAST_E2E_KUBECONFIG")
	if kubeconfig == "" {
		sandboxtest.Missing(t, "BALLAST_E2E_KUBECONFIG names no cluster: run `make e2e`")
	}
	client := kubernetes.NewForConfigOrDie(sandboxtest.ConfigFrom(t, kubeconfig))
	return harness.NewUser(t, kubeconfig, sandboxtest.NamespaceOn(t, client)), client
}

// install tries again, since another test may be installing the CRDs too.
func install(t testing.TB, user *harness.User) {
	sandboxtest.Eventually(t, "the CRDs", func() error {
		if result := user.Run("install", "--yes"); result.Code != 0 {
			return errors.New(result.Output())
		}
		return nil
	})
}

// awaitCheck waits until `check` finds no problem, with nothing left unread.
func awaitCheck(t testing.TB, user *harness.User) {
	t.Helper()
	sandboxtest.Eventually(t, "check to pass", func() error {
		if result := user.Run("check"); result.Code != 0 || !strings.Contains(result.Output(), " 0 unchecked") {
			return errors.New(result.Output())
		}
		return nil
	})
}
