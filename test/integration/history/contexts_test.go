//go:build integration

package history

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/ballast-ops/ballast/internal/sandbox"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// contextsOf writes one kubeconfig with a context for each of some others.
func contextsOf(t testing.TB, user *harness.User, kubeconfigs map[string]string) {
	all := clientcmdapi.NewConfig()
	for name, path := range kubeconfigs {
		one := harness.OK(clientcmd.LoadFromFile(path))(t)
		context := one.Contexts[one.CurrentContext]
		all.Clusters[name], all.AuthInfos[name] = one.Clusters[context.Cluster], one.AuthInfos[context.AuthInfo]
		context.Cluster, context.AuthInfo, all.Contexts[name] = name, name, context
	}
	user.Kubeconfig = user.Write("contexts", string(harness.OK(clientcmd.Write(*all))(t)))
}

func TestTwoClustersOfWhichOneIsCut(t *testing.T) {
	t.Parallel()
	user, second := harness.InSandbox(t), harness.OK(sandbox.Start(t.Context(), sandbox.Options{}))(t)
	t.Cleanup(second.Stop)
	eu, us := sandboxtest.Client(t), kubernetes.NewForConfigOrDie(second.RESTConfig())
	harness.OK(us.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: user.Namespace}}, metav1.CreateOptions{}))(t)
	sandboxtest.StatefulSet(t, eu, user.Namespace, "alpha", sandboxtest.StatefulSetSpec{Replicas: 1})
	sandboxtest.StatefulSet(t, us, user.Namespace, "omega", sandboxtest.StatefulSetSpec{Replicas: 1})
	link := sandboxtest.NewProxy(t, second.RESTConfig())
	contextsOf(t, user, map[string]string{"eu": user.Kubeconfig, "us": link.Kubeconfig()})
	user.Write(".config/ballast/config.yaml", "contexts: {eu: {readonly: true}}")

	user.Expect(0, "2 contexts, 2 workloads checked: 0 problems", "check", "--all-contexts")
	user.Expect(0, `"items": []`, "check", "--context", "eu", "-o", "json")
	user.Expect(0, `"items": []`, "check", "--all-contexts", "-o", "json")
	var listed struct {
		Items []struct{ Context, Pod string }
	}
	if err := json.Unmarshal([]byte(user.Must("get", "roles", "--context", "us,eu", "-o", "json").Stdout), &listed); err != nil || len(listed.Items) != 2 ||
		!strings.Contains(fmt.Sprint(listed), "{eu alpha-0}") || !strings.Contains(fmt.Sprint(listed), "{us omega-0}") {
		t.Error(listed, err)
	}
	user.Expect(2, `context "uk" is not in the kubeconfig`, "check", "--context", "eu,uk")
	user.Expect(2, "exactly one context", "restart", "sts/alpha", "--context", "eu,us", "--yes")

	unready := []byte(`{"metadata":{"annotations":{"sandbox.ballast.ops/unready":"true"}}}`)
	harness.OK(us.CoreV1().Pods(user.Namespace).Patch(t.Context(), "omega-0", types.MergePatchType, unready, metav1.PatchOptions{}))(t)
	screen := user.Open(80, 24, "--all-contexts")
	screen.See("2 contexts", `eu +● live.*read-only`, `(?s)> us .*omega.*\n +eu .*alpha`)
	screen.Type("T")
	screen.See("Go into one context first")
	screen.Type("\rT")
	screen.See("Restart 1 pod of omega", "context us")
	screen.Type("\x1b")
	screen.SeeNo("Restart 1 pod")
	screen.Type(":ctx eu\rT")
	screen.See("Cannot restart: .*read-only")
	screen.Type("\x1b")
	screen.See("2 contexts")

	link.Freeze()
	check := user.Start("check", "--all-contexts", "--link-timeout", "20s")
	if check.WaitFor("1 workload checked"); strings.Contains(check.Output(), "== us") {
		t.Error("the silent cluster came first: ", check.Output())
	}
	link.Cut()
	if result := check.Wait(); result.Code == 0 || !strings.Contains(result.Stdout, "unchecked  link") {
		t.Error(result.Output())
	}
	screen.See(`us +○ offline`, `omega .*unchecked`, "1 unchecked")
	fresh := harness.NewUser(t, user.Kubeconfig, user.Namespace)
	fresh.Expect(3, "unchecked  link", "check", "--all-contexts")
	fresh.Expect(3, "alpha-0", "get", "roles", "--all-contexts")
}

// BenchmarkTenContexts checks contexts with 1,000 pods each, whose links have round trips of 30 to 300 ms.
func BenchmarkTenContexts(b *testing.B) {
	user, kubeconfigs := harness.InSandbox(b), map[string]string{}
	for i := range 250 {
		sandboxtest.StatefulSet(b, sandboxtest.Client(b), user.Namespace, fmt.Sprint("db-", i), sandboxtest.StatefulSetSpec{Replicas: 4})
	}
	for i := range 10 {
		link := sandboxtest.NewProxy(b, sandboxtest.Shared(b).RESTConfig())
		link.Delay(time.Duration(i+1) * 30 * time.Millisecond)
		kubeconfigs[fmt.Sprint("c", i)] = link.Kubeconfig()
	}
	contextsOf(b, user, kubeconfigs)
	timed := func(args ...string) float64 {
		began := time.Now()
		user.Must(append([]string{"check"}, args...)...)
		return time.Since(began).Seconds()
	}
	for b.Loop() {
		slowest, all := timed("--context", "c9"), timed("--all-contexts")
		b.Logf("the slowest alone %.2f s, all ten %.2f s: %.2fx", slowest, all, all/slowest)
	}
}
