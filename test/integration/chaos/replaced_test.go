//go:build integration

package chaos

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
)

const replaced = "pod replaced; the new one has no fault"

// replace deletes the first target of an experiment, and waits until its row shows the successor.
func (s *stage) replace(experiment string) {
	s.t.Helper()
	if err := s.client.CoreV1().Pods(s.Namespace).Delete(s.t.Context(), "db-0", *metav1.NewDeleteOptions(0)); err != nil {
		s.t.Fatal(err)
	}
	harness.Becomes(s.t, replaced, func() string { return s.row(experiment).Records[0].Note })
}

func TestAReplacedPodNoLongerCountsAsInjected(t *testing.T) {
	t.Parallel()
	s := newStage(t, 2)
	apply := s.Start("apply", "--yes", "-f", s.file("x", failAll+", duration: 25s"))
	s.await("x", state.ChaosActive)
	s.replace("x")
	if out := s.Must("get", "chaos").Stdout; !strings.Contains(out, "1/2") || !strings.Contains(out, "db-0: "+replaced) {
		t.Errorf("get chaos:\n%s", out)
	}
	s.Open(120, 30, "--view", "roles").See("pod-failure db-0 ended early +db-1 Injected")
	result := apply.Wait()
	if want := "1 of 2 targets injected and recovered; the fault ended early on " + s.Namespace + "/db-0"; result.Code != 0 || !strings.Contains(result.Stdout, want) {
		t.Errorf("want %q in:\n%s", want, result.Output())
	}
	if row := s.row("x"); row.State != state.ChaosFinished || !strings.Contains(row.Reason, "db-0: pod replaced") {
		t.Errorf("afterwards it is %s: %q", row.State, row.Reason)
	}
}

func TestRecoverNamesAPodThatWasReplaced(t *testing.T) {
	t.Parallel()
	s := newStage(t, 1)
	s.Must("apply", "--yes", "--detach", "-f", s.file("x", failAll))
	s.replace("x")
	s.Expect(0, "ended early on "+s.Namespace+"/db-0", "recover", "podchaos/x", "--yes")
	s.Expect(0, "fault had ended early", "get", "timeline", "--since", "1h")
}

func TestAPodReplacedAfterItsRestoreHadItsWholeFault(t *testing.T) {
	t.Parallel()
	s := newStage(t, 1)
	s.Must("apply", "--yes", "--detach", "-f", s.file("x", failAll))
	s.patchPod("db-0", `{"metadata":{"annotations":{"sandbox.ballast.ops/unpullable":"busybox:1.36"}}}`)
	s.Expect(1, "cannot pull", "recover", "podchaos/x", "--yes", "--timeout", "5s")
	s.replace("x")
	if out := s.Must("recover", "podchaos/x", "--yes").Output(); strings.Contains(out, "early") {
		t.Error(out)
	}
}
