//go:build integration

package console

import (
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func pauseFirstPod(screen *harness.Terminal, duration string) {
	screen.See(`> db +4/4`, `● live`)
	screen.Type("a\t\t" + duration + "\r")
	screen.Confirm()
	screen.See(`db-0 Injected`)
}

// leavesNothing checks what must hold however a console ends.
func leavesNothing(t *testing.T, user *harness.User, leave func()) {
	t.Helper()
	leave()
	left := time.Now()
	harness.Becomes(t, "", user.Running)
	t.Logf("every process had ended after %s", time.Since(left).Round(time.Millisecond))
	leases := harness.OK(sandboxtest.Client(t).CoordinationV1().Leases(user.Namespace).List(t.Context(), metav1.ListOptions{}))(t)
	if paused := pausedPods(t, user)(); paused != "" || len(leases.Items) > 0 {
		t.Errorf("paused are %q, and %d Leases are held", paused, len(leases.Items))
	}
}

func TestLeavingTheConsoleEndsItsFaults(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]func(*harness.Terminal){
		"quit":                           func(screen *harness.Terminal) { screen.Type("q"); screen.See("Recover and quit"); screen.Confirm() },
		"SIGHUP":                         func(screen *harness.Terminal) { screen.Signal(syscall.SIGHUP) },
		"the end of input and no signal": (*harness.Terminal).HangUp,
		"a stalled terminal and SIGTERM": func(screen *harness.Terminal) { screen.Stall(); screen.Signal(syscall.SIGTERM) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			user := withDatabase(t)
			screen := user.OpenDetached(80, 24)
			pauseFirstPod(screen, "10m")
			leavesNothing(t, user, func() { leave(screen) })
		})
	}
}

func TestOverASlowSSHLinkThatDrops(t *testing.T) {
	t.Parallel()
	user := withDatabase(t)
	proxy, bastion := throughProxy(t, user), user.Bastion()
	bastion.Delay(150 * time.Millisecond)
	screen := bastion.Open(80, 24, "--view", "roles")
	screen.See(`> db-0`, `db-3`, `● live`)
	screen.Type("jjjk")
	screen.See(`> db-2`)
	screen.Resize(120, 30)
	screen.See(`(?m)^ ─ db-2 ─{111} *$`)

	// The resize is held at its third claim.
	proxy.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		held := r.Method == http.MethodPatch && strings.HasSuffix(r.URL.Path, "/data-db-2") && !r.URL.Query().Has("dryRun")
		if held {
			hold(r)
		}
		return held
	})
	screen.Type("1z2Gi\r\t\r\t\r")
	screen.See(`> \[ Cancel \]`)
	screen.Type("\t\r")
	screen.See("Press it again")
	for _, request := range proxy.Requests() {
		if request.Write && !request.DryRun {
			t.Fatalf("keys typed blind sent %s %s", request.Method, request.Path)
		}
	}
	screen.Type("\r")
	screen.See(`resize sts/db .*/4 PVCs`)
	pauseFirstPod(screen, "10m")

	leavesNothing(t, user, bastion.Cut)
	operation := func() string { return string(harness.Get[state.Operation](user, "operations")[0].State) }
	if got := operation(); got != string(state.Interrupted) {
		t.Fatalf("the resize is %s", got)
	}
	proxy.Intercept(nil)
	screen = user.Open(80, 24, "--view", "volumes")
	screen.See(`is interrupted`, `● live`)
	screen.Type("o")
	screen.Confirm()
	screen.See(`(?s)(2Gi +2Gi [^\n]*Modified.*){4}`)
	harness.Becomes(t, string(state.Done), operation)
}

func TestAHangUpWhileTheClusterIsSilentLeavesTheFaultToTheNextConsole(t *testing.T) {
	t.Parallel()
	user := withDatabase(t)
	proxy := throughProxy(t, user)
	screen := user.Open(80, 24)
	pauseFirstPod(screen, "5s")
	proxy.Freeze()
	screen.HangUp()
	left := time.Now()
	harness.Becomes(t, "", user.Running)
	t.Logf("every process had ended after %s", time.Since(left).Round(time.Millisecond))
	proxy.Mend()
	user.Open(80, 24)
	harness.Becomes(t, "", pausedPods(t, user))
}

func TestATerminalThatStopsReadingStallsNoReconciler(t *testing.T) {
	t.Parallel()
	for mode, ready := range map[string]string{"--view=chaos": "● live", "--no-ui": "ready"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			user := withDatabase(t)
			screen := user.Open(200, 24, mode, "--manage", "chaos")
			screen.See(ready)
			resume := screen.Stall()
			createExperiment(t, user, "unseen", "1h", nil)
			harness.Becomes(t, "db-0", pausedPods(t, user))
			pause := []byte(`{"metadata":{"annotations":{"experiment.chaos-mesh.org/pause":"true"}}}`)
			harness.OK(sandboxtest.Dynamic(t).Resource(podChaos).Namespace(user.Namespace).Patch(t.Context(), "unseen", types.MergePatchType, pause, metav1.PatchOptions{}))(t)
			harness.Becomes(t, "", pausedPods(t, user))
			if strings.Contains(screen.Output(), "unseen") {
				t.Fatal("the terminal was not stalled")
			}
			resume()
			screen.WaitFor("unseen")
		})
	}
}
