//go:build integration

package chaos

import (
	"testing"

	"github.com/ballast-ops/ballast/internal/state"
)

func TestAPodThatCrashesAfterItsRestoreIsNotRecovered(t *testing.T) {
	t.Parallel()
	s := newStage(t, 1)
	apply := s.Start("apply", "--yes", "-f", s.file("x", failAll))
	s.await("x", state.ChaosActive)
	s.patchPod("db-0", `{"metadata":{"annotations":{"sandbox.ballast.ops/crashing":"busybox:1.36"}}}`)
	s.Expect(1, "exit code 1", "recover", "podchaos/x", "--yes", "--timeout", "6s")
	apply.WaitFor("exit code 1")
	select {
	case <-apply.Ended():
		t.Fatalf("apply has ended:\n%s", apply.Output())
	default:
	}
	s.patchPod("db-0", `{"metadata":{"annotations":{"sandbox.ballast.ops/crashing":null}}}`)
	if result := apply.Wait(); result.Code != 0 {
		t.Error(result.Output())
	}
}

func TestAPodThatWasNotReadyNeedNotBecomeSo(t *testing.T) {
	t.Parallel()
	s := newStage(t, 1)
	s.patchPod("db-0", `{"metadata":{"annotations":{"sandbox.ballast.ops/unready":"true"}}}`)
	s.Must("apply", "--yes", "--detach", "-f", s.file("x", failAll))
	s.Expect(0, "recovered", "recover", "podchaos/x", "--yes", "--timeout", "30s")
}
