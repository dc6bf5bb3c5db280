//go:build integration

package console

import (
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestBadInputGetsOneLineAndExitCodeTwo(t *testing.T) {
	t.Parallel()
	good := harness.InSandbox(t)
	refused, silent := sandboxtest.NewProxy(t, sandboxtest.Shared(t).RESTConfig()), sandboxtest.NewProxy(t, sandboxtest.Shared(t).RESTConfig())
	refused.Cut()
	silent.Freeze()
	for _, c := range [][3]string{
		{"", "get roles", "try `ballast demo`"},
		{"", "", "try `ballast demo`"},
		{good.Write("broken", "{{"), "get roles", "cannot read the kubeconfig"},
		{good.Kubeconfig, "get roles --context absent", "pass --context with one of ballast-demo"},
		{refused.Kubeconfig(), "get roles", "check the network"},
		{refused.Kubeconfig(), "--no-ui", "check the network"},
		{silent.Kubeconfig(), "resize sts/db --size 2Gi --yes", "no answer from"},
		{good.Kubeconfig, "get roles --token wrong", "log in again"},
		{good.Kubeconfig, "resize sts/absent --size 2Gi --yes", "not found"},
		{good.Kubeconfig, "resume absent --yes", "ballast get operations"},
		{good.Kubeconfig, "drill deploy/web", "write sts/NAME or pod/NAME"},
		{good.Kubeconfig, "drill sts/db -A", "one namespace"},
		{good.Kubeconfig, "get roles -n Shop", "not a namespace"},
		{good.Kubeconfig, "get pods", "--help"},
		{good.Kubeconfig, "get roles -o xml", "table, wide, json, yaml"},
		{good.Kubeconfig, "rebalanse", "rebalance"},
		{good.Kubeconfig, "apply", "filename"},
		{good.Kubeconfig, "get roles --config " + good.Write("bad.yaml", "readonyl: true"), `did you mean "readonly"`},
		{good.Kubeconfig, "", "needs a terminal"},
		{"", "demo", "needs a terminal"},
	} {
		if result := harness.NewUser(t, c[0], "").Expect(2, c[2], strings.Fields(c[1])...); strings.Count(result.Output(), "\n") != 1 {
			t.Errorf("%s: more than one line:\n%s", c[1], result.Output())
		}
	}
}

func TestJSONHasTheDocumentedFields(t *testing.T) {
	t.Parallel()
	user := withDatabase(t)
	user.Must("resize", "pvc/data-db-0", "--size", "2Gi", "--yes")
	user.Must("apply", "--yes", "-f", user.Write("kill.yaml", "{apiVersion: chaos-mesh.org/v1alpha1, kind: PodChaos, metadata: {name: x}, spec: {action: pod-kill, mode: one, selector: {}}}"))
	for list, fields := range map[string]string{
		"roles": "namespace workload pod role primary", "chaos": "namespace kind name desiredPhase records", "timeline": "time namespace object text",
		"volumes": "namespace claim phase requested capacity reason", "operations": "namespace name kind target state",
	} {
		var document struct {
			Stale *bool
			AsOf  metav1.Time
			Items []map[string]json.RawMessage
		}
		output := user.Must("get", list, "-o", "json").Stdout
		if err := json.Unmarshal([]byte(output), &document); err != nil || document.Stale == nil || *document.Stale || document.AsOf.IsZero() || len(document.Items) == 0 {
			t.Fatalf("%s: %v in %s", list, err, output)
		}
		for _, field := range strings.Fields(fields) {
			if document.Items[0][field] == nil {
				t.Errorf("%s lacks %s", list, field)
			}
		}
	}
	user.Expect(0, `"items": []`, "get", "redis", "-o", "json")
	user.Expect(0, "claim: data-db-0", "get", "volumes", "-o", "yaml")

	watch := user.Start("get", "volumes", "--watch")
	watch.WaitFor("data-db-3")
	user.Must("resize", "pvc/data-db-1", "--size", "3Gi", "--yes")
	watch.WaitFor("3Gi")
}

func TestWhatCannotBeReadIsNeverPassed(t *testing.T) {
	t.Parallel()
	user := withDatabase(t)
	user.Expect(1, "pods in misspelt: no such namespace", "check", "-n", "misspelt")
	user.Kubeconfig = sandboxtest.ServiceAccountKubeconfig(t, user.Namespace, []rbacv1.PolicyRule{
		{APIGroups: []string{"", "apps"}, Resources: []string{"pods", "statefulsets"}, Verbs: []string{"get", "list", "watch"}},
	})
	user.Expect(0, "db-3", "get", "roles", "-A")
	user.Expect(1, "needs list and watch on persistentvolumeclaims", "get", "volumes")
	user.Expect(3, "unchecked  persistentvolumeclaims", "check")
	user.Expect(3, "unchecked  pods", "check", "-n", "kube-system")
	user.Open(80, 24, "--view", "volumes").See("forbidden", "unchecked")
}

func TestHeadlessTellsTheTruthAndStopsCleanly(t *testing.T) {
	t.Parallel()
	proxy := sandboxtest.NewProxy(t, sandboxtest.Shared(t).RESTConfig())
	process := harness.NewUser(t, proxy.Kubeconfig(), sandboxtest.Namespace(t)).Start("--no-ui", "--listen", "127.0.0.1:0", "--log-format", "json")
	process.WaitFor(`"msg":"ready"`)
	health := func() string {
		return fmt.Sprint(process.Fetch("/healthz")[:4], process.Fetch("/readyz")[:4], strings.Contains(process.Fetch("/metrics"), "ballast_link_up 1"))
	}
	harness.Becomes(t, "200 200 true", health)
	proxy.Cut()
	harness.Becomes(t, "200 503 false", health)
	proxy.Mend()
	harness.Becomes(t, "200 200 true", health)
	process.Signal(syscall.SIGTERM)
	result := process.Wait()
	for line := range strings.Lines(result.Output()) {
		if result.Code != 0 || !json.Valid([]byte(line)) {
			t.Errorf("exit code %d, line %s", result.Code, line)
		}
	}
}
