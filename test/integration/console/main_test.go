//go:build integration

// Package console tests the console by its keys and its screen, and the program's edges.
package console

import (
	"os"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/redistest"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestMain(m *testing.M) {
	redistest.Overlap()
	os.Exit(harness.Main(m))
}

const planted = "hunter2-planted"

var installing sync.Once

// withDatabase gives a user whose namespace has the StatefulSet "db", with a password in its pods.
func withDatabase(t *testing.T) *harness.User {
	user := harness.InSandbox(t)
	installing.Do(func() { user.Must("install", "--yes") })
	sandboxtest.StatefulSet(t, sandboxtest.Client(t), user.Namespace, "db", sandboxtest.StatefulSetSpec{
		Replicas: 4, Claims: []sandboxtest.Claim{{Name: "data", Size: "1Gi"}},
		Mutate: func(set *appsv1.StatefulSet) {
			container := &set.Spec.Template.Spec.Containers[0]
			container.Env, container.Args = []corev1.EnvVar{{Name: "SECRET", Value: planted}}, []string{planted}
		},
	})
	return user
}

func pausedPods(t *testing.T, user *harness.User) func() string {
	return func() string { return sandboxtest.PausedPods(t, sandboxtest.Client(t), user.Namespace) }
}

// throughProxy puts a proxy between a user and the shared sandbox.
func throughProxy(t *testing.T, user *harness.User) *sandboxtest.Proxy {
	proxy := sandboxtest.NewProxy(t, sandboxtest.Shared(t).RESTConfig())
	user.Kubeconfig = proxy.Kubeconfig()
	return proxy
}
