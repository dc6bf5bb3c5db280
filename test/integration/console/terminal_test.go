//go:build integration

package console

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// A query shows in the output whether or not anything waits for its answer. The driver's
// environment has no CI, and its terminal is an xterm that answers nothing.
func TestNoCommandQueriesTheTerminal(t *testing.T) {
	t.Parallel()
	result := harness.NewUser(t, "", "").Open(80, 24, "version")
	result.See("ballast ")
	console := harness.InSandbox(t).Open(80, 24)
	console.See("live")
	for _, output := range []string{result.Output(), console.Output()} {
		if strings.Contains(output, "\x1b]11;?") || strings.Contains(output, "\x1b[6n") {
			t.Errorf("it sent a query: %q", output)
		}
	}
	if !strings.Contains(console.Output(), "38;5;") {
		t.Error("TERM was not restored: there is no colour")
	}
}

func TestKeysThatArriveGlued(t *testing.T) {
	t.Parallel()
	user := withDatabase(t)
	screen := user.Open(80, 24, "--view", "roles")
	screen.See(`> db-0`, `db-3`, `live`)
	// A reply to some earlier program's query is no keys.
	screen.Type("j\x1b]11;rgb:1a1a/1b1b/2626\x1b\\jj")
	screen.See(`> db-3`)
	screen.Type("/db-1")
	screen.See(`> db-1`, `1/1`)
	// Esc and a key in one read look like alt and that key.
	screen.Type("\x1ba")
	screen.See(`< db-1 >`)
	screen.Type("\r")
	screen.See(`> \[ Cancel \]`, "context ballast-demo")
	screen.Type("\t\r")
	screen.See("Press it again")
	screen.Type("\x1b[Z")
	screen.See(`> \[ Cancel \]`)
	screen.Type("\r")
	screen.See("Nothing was changed")
	screen.Type("\x1b[200~aRq\x1b[201~r")
	screen.See("Cannot recover: no fault is in force")
	if paused := pausedPods(t, user)(); paused != "" {
		t.Errorf("paused are %s", paused)
	}
}

func TestAnAnswerTypedAheadOfThePlanConfirmsNothing(t *testing.T) {
	t.Parallel()
	user := withDatabase(t)
	proxy := throughProxy(t, user)
	proxy.Freeze()
	screen := user.Open(100, 40, "resize", "sts/db", "--size", "2Gi")
	screen.Type("y\r")
	screen.See("y")
	proxy.Mend()
	screen.See("has been dropped", "Go ahead")
	screen.Type("n\r")
	if code := screen.Wait().Code; code != 2 || len(harness.Get[state.Operation](user, "operations")) > 0 {
		t.Errorf("exit code %d:\n%s", code, screen.Screen())
	}
}

func TestLookingWritesNothingAndShowsNoSecret(t *testing.T) {
	t.Parallel()
	user := withDatabase(t)
	escape := `{"status":{"reason":"\u001b]0;owned\u0007\u001b[2J\u009b2J"}}`
	harness.OK(sandboxtest.Client(t).CoreV1().Pods(user.Namespace).Patch(t.Context(), "db-3", types.MergePatchType, []byte(escape), metav1.PatchOptions{}, "status"))(t)
	proxy := throughProxy(t, user)
	user.Write(".config/ballast/config.yaml", "keys: {yaml: Y}")
	screen := user.Open(100, 60)
	screen.See(`> db +4/4`, "owned", "4 x 1Gi", "● live")
	for keys, want := range map[string]string{"2Y": `\(not shown\)`, "2c": "logs -f --tail=200 db-0 -c main", "?": `Y +the row's object`, "!": "No finding", "4\r": "Detail"} {
		screen.Type(keys)
		screen.See(want)
		screen.Type("q")
		screen.SeeNo("esc close")
	}
	screen.Resize(40, 10)
	screen.See("Window too small")
	screen.Resize(80, 24)
	screen.See("Overview")
	screen.Type("\x03")
	output := screen.Wait().Stdout + user.Must("get", "roles", "-o", "wide").Output() + user.Must("get", "roles", "-o", "json").Output()
	for _, forbidden := range []string{planted, "\x1b]0;", "\u009b"} {
		if strings.Contains(output, forbidden) {
			t.Errorf("%q reached the terminal", forbidden)
		}
	}
	for _, request := range proxy.Requests() {
		if request.Write {
			t.Errorf("it sent %s %s", request.Method, request.Path)
		}
	}
}

func TestSwitchingAwayFromADeadCluster(t *testing.T) {
	t.Parallel()
	user, neighbour := withDatabase(t), sandboxtest.Namespace(t)
	proxy := sandboxtest.NewProxy(t, sandboxtest.Shared(t).RESTConfig())
	config, far := harness.OK(clientcmd.LoadFromFile(user.Kubeconfig))(t), harness.OK(clientcmd.LoadFromFile(proxy.Kubeconfig()))(t)
	farContext := far.Contexts[far.CurrentContext]
	config.Clusters["far"], config.AuthInfos["far"], config.Contexts["far"] = far.Clusters[farContext.Cluster], far.AuthInfos[farContext.AuthInfo], farContext
	farContext.Cluster, farContext.AuthInfo, config.Contexts[config.CurrentContext].Namespace = "far", "far", user.Namespace
	user.Kubeconfig = user.Write("both", string(harness.OK(clientcmd.Write(*config))(t)))
	user.Write(".config/ballast/config.yaml", "contexts: {ballast-demo: {readonly: true}}")

	screen := user.Open(100, 24, "--context", "far")
	screen.See(`far / `, `> db +4/4`, "● live")
	for _, breakLink := range []func(){proxy.Cut, proxy.Freeze} {
		breakLink()
		screen.See("offline: ", `> db +4/4`)
		screen.Type("z")
		screen.See("Cannot resize: the link is down")
		proxy.Mend()
		screen.See("● live")
	}
	proxy.Freeze()
	screen.Type(":ctx absent\r")
	screen.See(`"absent" is not in the kubeconfig`)
	screen.Type(":ctx ballast-demo\r")
	screen.See("read-only", "● live", `> db +4/4`)
	screen.Type("a")
	screen.See("Cannot apply: ballast is read-only")
	screen.Type(":ns " + neighbour + "\r")
	screen.See("No stateful workload here")
	screen.Type(":ns all\r/" + user.Namespace)
	screen.See("all namespaces", user.Namespace+` +db +4/4`)
}

func TestPlainTerminalsGetASCIIWithNoColour(t *testing.T) {
	t.Parallel()
	user := withDatabase(t)
	user.Env = []string{"TERM=vt100", "LANG=C"}
	screen := user.Open(80, 24)
	screen.See(`> db +4/4`, `\* live`)
	screen.Type("z\r")
	screen.See(`> \[ Cancel \]`)
	if output := screen.Output(); strings.ContainsFunc(output, func(r rune) bool { return r > 127 }) || strings.Contains(output, "38;5") {
		t.Errorf("it sent %q", output)
	}
}
