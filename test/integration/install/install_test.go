//go:build integration

// Package install tests what comes before and after everyday use. Its sandbox is its own, since
// it deletes CRDs.
package install

import (
	"os"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

func withDatabase(t *testing.T) *harness.User {
	user := harness.InSandbox(t)
	sandboxtest.StatefulSet(t, sandboxtest.Client(t), user.Namespace, "db", sandboxtest.StatefulSetSpec{
		Replicas: 2, Claims: []sandboxtest.Claim{{Name: "data", Size: "1Gi"}},
	})
	return user
}

func TestUninstallRemovesOnlyOursAndOnlyWhenUnused(t *testing.T) {
	t.Parallel()
	sandboxtest.NeedRedis(t)
	user, api := withDatabase(t), sandboxtest.Dynamic(t)
	user.Expect(0, "No CRD here came from", "uninstall", "--yes")
	user.Must("install", "--yes")
	disown := []byte(`{"metadata":{"labels":{"app.kubernetes.io/managed-by":"Helm"}}}`)
	harness.OK(api.Resource(kube.CRDResource).Patch(t.Context(), "stresschaos.chaos-mesh.org", types.MergePatchType, disown, metav1.PatchOptions{}))(t)

	user.Stdin = "{apiVersion: chaos-mesh.org/v1alpha1, kind: PodChaos, metadata: {name: down}, spec: {action: pod-failure, mode: one, selector: {}}}"
	user.Must("apply", "-f", "-", "--yes", "--detach")
	user.Expect(2, "/down may have a fault in force", "uninstall", "--yes", "-n", "default")
	user.Must("recover", "--all", "--yes")

	user.Stdin = "{apiVersion: chaos-mesh.org/v1alpha1, kind: Schedule, metadata: {name: rare}, spec: {schedule: '@yearly', type: PodChaos, podChaos: {action: pod-kill, mode: one, selector: {}}}}"
	user.Must("apply", "-f", "-", "--yes", "--detach")
	user.Expect(2, "/rare may start a fault", "uninstall", "--yes")
	user.Must("recover", "--all", "--yes")

	user.Stdin = "{apiVersion: operators.cloud.tencent.com/v1alpha1, kind: Redis, metadata: {name: cache}, spec: {mode: standalone, global: {image: 'redis:7.0'}}}"
	user.Must("apply", "-f", "-", "--yes")
	user.Expect(2, "/cache exists", "uninstall", "--yes")
	resource := schema.GroupVersionResource{Group: "operators.cloud.tencent.com", Version: "v1alpha1", Resource: "redis"}
	if err := api.Resource(resource).Namespace(user.Namespace).Delete(t.Context(), "cache", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}

	user.Expect(0, "4 CRDs deleted", "uninstall", "--yes")
	harness.Becomes(t, "stresschaos.chaos-mesh.org", func() (names string) {
		for _, crd := range harness.OK(api.Resource(kube.CRDResource).List(t.Context(), metav1.ListOptions{}))(t).Items {
			names += crd.GetName()
		}
		return names
	})
}

func TestCompletionOffersContextsNamespacesAndTargets(t *testing.T) {
	t.Parallel()
	user := withDatabase(t)
	namespace := user.Namespace
	proxy := sandboxtest.NewProxy(t, sandboxtest.Shared(t).RESTConfig())
	cut := harness.NewUser(t, proxy.Kubeconfig(), namespace)
	proxy.AfterWrite(func(n int, _ sandboxtest.Request) {
		if n == 1 {
			proxy.Freeze()
		}
	})
	resize := cut.Start("resize", "pvc/data-db-0", "--size", "2Gi", "--yes")
	var operation string
	harness.Becomes(t, "resize", func() (kind string) {
		for _, row := range harness.Get[state.Operation](user, "operations") {
			operation, kind = row.Name, row.Kind
		}
		return kind
	})
	resize.Kill()

	user.Namespace, cut.Namespace = "", ""
	offers := func(user *harness.User, line string) string {
		output := user.Must(strings.Split("__complete "+strings.ReplaceAll(line, "NS", namespace), " ")...).Stdout
		return strings.Join(strings.Fields(output[:strings.LastIndex(output, ":")]), " ")
	}
	for line, want := range map[string]string{
		"--context ":                "ballast-demo",
		"get roles -n kube-sy":      "kube-system",
		"check -n default,kube-sy":  "default,kube-system",
		"--view r":                  "roles redis",
		"get roles -o j":            "json",
		"get ro":                    "roles",
		"drill ":                    "sts/ pod/ redis/ cluster/",
		"resize -n NS sts/":         "sts/db",
		"resize -n NS pvc/":         "pvc/data-db-0 pvc/data-db-1",
		"drill -n NS pod/db-1":      "pod/db-1",
		"drill -n NS sts/db ":       "",
		"resize -n NS tc/":          "",
		"resume -n NS ":             operation,
		"drill --context nope pod/": "",
	} {
		if got := offers(user, line); got != want {
			t.Errorf("%q offers %q, want %q", line, got, want)
		}
	}
	if got := offers(cut, "drill -n NS pod/"); got != "" {
		t.Errorf("a silent server offers %q", got)
	}
	for _, shell := range []string{"bash", "zsh", "fish"} {
		user.Expect(0, "__complete", "completion", shell)
	}
}
