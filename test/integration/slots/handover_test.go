//go:build integration

package slots_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/redistest"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// crashInHandOver kills a Valkey target whose replica has heard of a hand-over that it has yet to do.
// Its nodes.conf then has the slot as importing, and it may claim that with a new epoch on restart.
func crashInHandOver(t *testing.T, syncDelay string, flags ...string) (byAddress, *harness.Process) {
	a := startByAddress(t, fourShards(redistest.Valkey, 20_000))
	a.Configure("repl-diskless-sync-delay", syncDelay)
	source, target, heir := a.Servers[0], a.Servers[3], a.Servers[7]
	mover := a.midMove(flags...)
	slot := a.drainOneSlot(mover, source)
	heir.Signal(syscall.SIGSTOP)
	go target.Do(t.Context(), "cluster", "setslot", slot, "node", target.ID, "timeout", 60_000)
	sandboxtest.Eventually(t, "the hand-over waits for the replica", func() error {
		if target.Field("blocked_clients") == "0" {
			return errors.New("no client is blocked")
		}
		return nil
	})
	target.Kill()
	heir.Signal(syscall.SIGCONT)
	mover.Signal(syscall.SIGCONT)
	mover.WaitFor("start it while this command runs")
	return a, mover
}

// drainOneSlot stops ballast, and takes one of its open slots to the point of the hand-over.
func (a byAddress) drainOneSlot(mover *harness.Process, source *redistest.Server) int {
	target := a.Servers[3]
	slot := int(target.ClusterKeySlot(a.Context(), a.stopInWindow(mover, source)).Val())
	for _, key := range source.ClusterGetKeysInSlot(a.Context(), slot, 1000).Val() {
		source.Run("migrate", target.IP, 6379, key, 0, 5000, "auth", redistest.Password)
	}
	a.awaitCopied(source, target, a.Servers[7])
	return slot
}

// restartDeafTo starts a server that hears its successor last, which is the order that does harm.
func (a byAddress) restartDeafTo(s, successor *redistest.Server) {
	epoch := func() int {
		return harness.OK(strconv.Atoi(strings.Fields(s.Self())[6]))(a.T)
	}
	before := harness.OK(strconv.Atoi(strings.Fields(successor.Self())[6]))(a.T)
	successor.Signal(syscall.SIGSTOP)
	defer successor.Signal(syscall.SIGCONT)
	s.StartAgain()
	sandboxtest.Eventually(a, "it has heard its peers", func() error {
		if epoch() < before {
			return fmt.Errorf("it is %s", s.Self())
		}
		return nil
	})
}

func TestAValkeyTargetThatCrashesInAHandOverDoesNotWipeItsShard(t *testing.T) {
	t.Parallel()
	a, mover := crashInHandOver(t, "5", "--accept-fewer-copies")
	a.restartDeafTo(a.Servers[3], a.Servers[7])
	result := mover.Wait()
	// The replica can lose the one window, if it reads an old ping of its master after the hand-over.
	window := namedIn(result.Output(), "unreplicated")
	lost := slices.DeleteFunc(a.LostKeys(), func(key redistest.Anomaly) bool { return within(window, key.Slot) })
	if len(lost) > 0 || result.Code != min(len(window), 1) || !strings.Contains(result.Output(), "every node agrees") {
		t.Fatalf("it lost %v, and got %d: %s", lost[:min(len(lost), 20)], result.Code, result.Output())
	}
}

// With no delay before a full sync, the successor may copy the empty server before ballast can act.
func TestAShardThatAValkeyTargetWipesIsNamed(t *testing.T) {
	t.Parallel()
	a, mover := crashInHandOver(t, "0")
	a.restartDeafTo(a.Servers[3], a.Servers[7])
	result, lost := mover.Wait(), a.LostKeys()
	if named := result.Code == 1 && strings.Contains(result.Output(), "may be lost"); named != (len(lost) > 0) {
		t.Fatalf("it lost %d keys, and got %d: %s", len(lost), result.Code, result.Output())
	}
}
