// Package sandboxtest gives tests a real cluster, shared by their package:
//
//	func TestMain(m *testing.M) { os.Exit(sandboxtest.Main(m)) }
package sandboxtest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/ballast-ops/ballast/internal/sandbox"
	"github.com/ballast-ops/ballast/internal/sandbox/loop"
)

// timeout bounds every wait. It is generous because test machines are busy.
const timeout = 90 * time.Second

var shared struct {
	inMain  bool
	start   sync.Once
	sandbox *sandbox.Sandbox
	err     error
}

// sharedHost is the API address of the shared sandbox, once that runs.
var sharedHost atomic.Value

// Main runs a package's tests, and then stops its sandbox if any test started
// it. After a panic or a timeout the servers die with the process, and the next
// start removes their folder.
func Main(m *testing.M) int {
	shared.inMain = true
	defer func() {
		if shared.sandbox != nil {
			shared.sandbox.Stop()
		}
	}()
	return m.Run()
}

// Shared returns the package's sandbox, which starts at the first call. It has
// no scene until a test calls Seed, and keeps an audit log.
func Shared(t testing.TB) *sandbox.Sandbox {
	t.Helper()
	if !shared.inMain {
		t.Fatal("this package needs: func TestMain(m *testing.M) { os.Exit(sandboxtest.Main(m)) }")
	}
	if runtime.GOOS != "linux" {
		Missing(t, "the sandbox needs Linux")
	}
	shared.start.Do(func() {
		shared.sandbox, shared.err = sandbox.Start(context.Background(), sandbox.Options{
			AuditPolicy: auditPolicy, VolumeStep: 50 * time.Millisecond,
		})
		if shared.err == nil {
			sharedHost.Store(shared.sandbox.RESTConfig().Host)
		}
	})
	must(t, shared.err)
	return shared.sandbox
}

// NeedRedis skips the test when the sandbox has no Redis, or fails it under CI=true.
func NeedRedis(t testing.TB) {
	t.Helper()
	if !Shared(t).HasRedis() {
		Missing(t, "the sandbox has no Redis: install redis-server, and leave port 6379 free")
	}
}

// NeedProgram finds a program, or else skips the test, or fails it under CI=true.
func NeedProgram(t testing.TB, program, debianPackage string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		Missing(t, fmt.Sprintf("%v: install the package %s", err, debianPackage))
	}
	return path
}

// Missing skips a test that lacks something, or fails it under CI=true.
func Missing(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(why)
	}
	t.Skip(why)
}

// Client returns an administrator's client for the shared sandbox.
func Client(t testing.TB) kubernetes.Interface {
	t.Helper()
	client, err := kubernetes.NewForConfig(Shared(t).RESTConfig())
	must(t, err)
	return client
}

// Dynamic is Client for custom resources.
func Dynamic(t testing.TB) dynamic.Interface {
	t.Helper()
	client, err := dynamic.NewForConfig(Shared(t).RESTConfig())
	must(t, err)
	return client
}

// Namespace returns a fresh namespace of the shared sandbox, ready for pods.
func Namespace(t testing.TB) string {
	t.Helper()
	return NamespaceOn(t, Client(t))
}

// NamespaceOn is Namespace for any cluster. The namespace's deletion starts when the test ends.
func NamespaceOn(t testing.TB, client kubernetes.Interface) string {
	t.Helper()
	namespace, err := client.CoreV1().Namespaces().Create(t.Context(),
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}, metav1.CreateOptions{})
	must(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		if err := client.CoreV1().Namespaces().Delete(ctx, namespace.Name, metav1.DeleteOptions{}); err != nil {
			t.Logf("delete namespace %s: %v", namespace.Name, err)
		}
	})
	Eventually(t, "the default service account", func() error {
		_, err := client.CoreV1().ServiceAccounts(namespace.Name).Get(t.Context(), "default", metav1.GetOptions{})
		return err
	})
	return namespace.Name
}

// Eventually waits until check returns nil, or fails the test with its last error.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	ctx, cancel := context.WithTimeoutCause(context.Background(), timeout, fmt.Errorf("gave up after %s", timeout))
	defer cancel()
	must(t, loop.Until(ctx, what, check))
}

// Upstream returns the folder of other projects' CRDs and examples, or skips the test.
func Upstream(t testing.TB) string {
	t.Helper()
	dir := os.Getenv("BALLAST_UPSTREAM")
	if dir == "" {
		t.Skip("BALLAST_UPSTREAM does not name a folder of other projects' CRDs")
	}
	return dir
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
