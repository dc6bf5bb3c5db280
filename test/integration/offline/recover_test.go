//go:build integration

package offline

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func (s *stage) experiment(name, pod string) string {
	return s.Write(name+".yaml", "apiVersion: chaos-mesh.org/v1alpha1\nkind: PodChaos\nmetadata: {name: "+name+"}\n"+
		"spec: {action: pod-failure, mode: all, selector: {labelSelectors: {statefulset.kubernetes.io/pod-name: "+pod+"}}}\n")
}

func (s *stage) fail(name, pod string) {
	s.admin.Must("apply", "-f", s.experiment(name, pod), "--detach", "--yes")
}

func (s *stage) paused() string { return sandboxtest.PausedPods(s.t, s.client, s.Namespace) }

func (s *stage) wantPaused(want string) {
	s.t.Helper()
	if got := s.paused(); got != want {
		s.t.Fatalf("paused pods are %q, want %q", got, want)
	}
}

func TestAQueuedRecoverIsSentByTheNextRunToTheSameUID(t *testing.T) {
	s := newStage(t)
	s.fail("kept", "db-0")
	s.fail("replaced", "db-1")
	s.Must("get", "chaos")
	s.link.Cut()
	s.Expect(2, "not in the mirror", "recover", "podchaos/unknown", "--yes")
	s.Expect(0, "Dry run", "recover", "--all", "--dry-run")
	if queued := get(t, s.User, "chaos").Queued; len(queued) != 0 {
		t.Fatalf("a dry run queued %v", queued)
	}
	s.Expect(1, "the next run of ballast will send it", "recover", "--all", "--yes", "--timeout", "1s")
	if queued := get(t, s.User, "chaos").Queued; len(queued) != 2 {
		t.Fatalf("queued are %v", queued)
	}
	// The queue must not live in the mirror, which may be rebuilt at any time.
	for _, path := range harness.OK(filepath.Glob(filepath.Join(s.Home, ".local/state/ballast/clusters/*/mirror.db*")))(t) {
		_ = os.Remove(path)
	}
	s.admin.Must("recover", "podchaos/replaced", "--delete", "--yes")
	s.fail("replaced", "db-2")
	s.link.Mend()
	s.Must("get", "chaos", "--readonly")
	s.wantPaused("db-0 db-2")
	s.Expect(0, "another of that name", "get", "chaos")
	s.wantPaused("db-2")
	if queued := get(t, s.User, "chaos").Queued; len(queued) != 0 {
		t.Errorf("still queued are %v", queued)
	}
}

func TestARecoverWaitsForTheLink(t *testing.T) {
	s := newStage(t)
	s.fail("one", "db-0")
	s.Must("get", "chaos")
	s.link.Freeze()
	recovering := s.Start("recover", "podchaos/one", "--delete", "--yes")
	recovering.WaitFor("Queue: recover podchaos/one")
	s.link.Mend()
	if result := recovering.Wait(); result.Code != 0 {
		t.Fatal(result.Output())
	}
	if s.wantPaused(""); len(harness.Get[state.Experiment](s.admin, "chaos")) > 0 {
		t.Error("it was not deleted")
	}
}

func TestTheConsoleShowsAQueuedRecoverAndSendsIt(t *testing.T) {
	s := newStage(t)
	s.fail("one", "db-0")
	screen := s.Open(80, 24, "--view", "chaos")
	screen.See("live", "active")
	s.link.Cut()
	screen.See("offline")
	for _, key := range []string{"r", "R"} {
		screen.Type(key)
		screen.Confirm()
		screen.See("queued until the link is back: recover podchaos/one")
	}
	s.Expect(1, "a recover is queued", "check")
	s.link.Mend()
	screen.See("recovered")
	screen.SeeNo("queued until")
	s.wantPaused("")
}

func TestARecoverThatCannotBeSavedSaysSoAndIsStillSent(t *testing.T) {
	s := newStage(t)
	s.fail("one", "db-0")
	screen := s.Open(80, 24, "--view", "chaos", "--state-dir", s.Write("a-file", ""))
	screen.See("live", "active")
	s.link.Cut()
	screen.See("offline")
	screen.Type("r")
	screen.Confirm()
	screen.See("NOT SAVED")
	s.link.Mend()
	harness.Becomes(t, "", s.paused)
}

func TestAHangUpDuringAnOutageQueuesTheRecovery(t *testing.T) {
	s := newStage(t)
	applying := s.Start("apply", "-f", s.experiment("one", "db-0"), "--yes")
	harness.Becomes(t, "db-0", s.paused)
	s.link.Cut()
	applying.Signal(syscall.SIGHUP)
	if result := applying.Wait(); result.Code != 1 || !strings.Contains(result.Stderr, "queued") {
		t.Fatalf("exit %d: %s", result.Code, result.Output())
	}
	s.link.Mend()
	s.Headless()
	harness.Becomes(t, "", s.paused)
}

func TestAQueuedRecoverHoldsUpNoOtherCommand(t *testing.T) {
	s := newStage(t)
	s.fail("one", "db-0")
	s.Must("get", "chaos")
	s.link.Cut()
	s.Expect(1, "queued", "recover", "podchaos/one", "--yes", "--timeout", "1s")
	s.link.Mend()
	s.link.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodPatch {
			http.Error(w, "etcd is slow", http.StatusInternalServerError)
		}
		return r.Method == http.MethodPatch
	})
	s.Expect(0, "1 queued recover still under way", "get", "roles")
	s.link.Intercept(nil)
	harness.Becomes(t, "0", func() string { return fmt.Sprint(len(get(t, s.User, "chaos").Queued)) })
	s.wantPaused("")
}
