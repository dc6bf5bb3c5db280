//go:build integration

package slots_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc64"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/redistest"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// keyInSlots returns a new key of a slot from first to last.
func keyInSlots(t *testing.T, s *redistest.Server, first, last int64) string {
	for i := 0; ; i++ {
		key := fmt.Sprint("odd:", i)
		if slot := s.ClusterKeySlot(t.Context(), key).Val(); slot >= first && slot <= last {
			return key
		}
	}
}

// unsortedSet is a DUMP payload that only a server with sanitize-dump-payload rejects. The reply
// is the one that a missing module gives.
func unsortedSet() string {
	payload := []byte{11, 12, 2, 0, 0, 0, 2, 0, 0, 0, 2, 0, 1, 0, 9, 0}
	sum := ^crc64.Update(^uint64(0), crc64.MakeTable(0x95AC9329AC4BC9B5), payload)
	return string(binary.LittleEndian.AppendUint64(payload, sum))
}

func TestASlotWithAKeyThatTheTargetCannotReadIsClosedAtItsSource(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		a := startByAddress(t, redistest.Spec{Flavor: flavor, Slots: []int{12000, 4384}, Replicas: true, Keys: 60_000})
		source, target := a.Servers[0], a.Servers[1]
		key := keyInSlots(t, source, 9000, 11000)
		source.Run("acl", "setuser", "default", "skip-sanitize-payload")
		source.Run("restore", key, 0, unsortedSet())
		target.Run("config", "set", "sanitize-dump-payload", "yes")
		history := a.StartHistory(1)

		if output := a.expect(1, "same version and modules", "rebalance", "--method", "classic"); !strings.Contains(output, "no slot is left open") {
			t.Error(output)
		}
		a.wantClosed()
		if members := source.SCard(t.Context(), key); members.Val() != 2 {
			t.Errorf("the source answers %v", members)
		}
		if anomalies, confirmed, _ := history.Check(); len(anomalies) > 0 || confirmed == 0 {
			t.Errorf("of %d writes: %v", confirmed, anomalies)
		}
		a.CheckKeys()
	})
}

func TestNoKeyMovesFromDiskToMemoryAlone(t *testing.T) {
	t.Parallel()
	a := startByAddress(t, redistest.Spec{Flavor: redistest.Redis, Slots: []int{12000, 4384}, Keys: 1000})
	a.Servers[0].Run("config", "set", "save", "3600 1")
	a.expect(2, "keeps nothing on disk", "rebalance")
	a.expect(0, "every node agrees", "rebalance", "--accept-fewer-copies")
	a.CheckKeys()
}

// crashInFirstSlot kills a new master whose replica has part of its first slot, and leaves ballast stopped.
func crashInFirstSlot(t *testing.T, flavor redistest.Flavor, args ...string) (byAddress, *harness.Process) {
	spec := fourShards(flavor, 5000, args...)
	spec.Slots = []int{8192, 4096, 4096, 0}
	a := startByAddress(t, spec)
	source, target := a.Servers[0], a.Servers[3]
	tag, batch := keyInSlots(t, source, firstSlot, firstSlot), source.Pipeline()
	for i := range firstSlotKeys {
		batch.Set(t.Context(), fmt.Sprintf("{%s}%d", tag, i), i, 0)
	}
	harness.OK(batch.Exec(t.Context()))(t)

	mover := a.midMove()
	a.stopInWindow(mover, source)
	if self := strings.Fields(target.Self()); len(self) != 9 {
		t.Fatalf("the target is past its first slot: %s", self)
	}
	a.awaitCopied(source, target, a.Servers[7])
	target.Kill()
	return a, mover
}

const firstSlot, firstSlotKeys = 4096, 100_000

// Redis never elects the replica of a master that has no slot, nor demotes such a master.
func TestANewMasterThatCrashesInItsFirstSlotLosesNothing(t *testing.T) {
	for _, aof := range []string{"no", "yes"} {
		t.Run("aof="+aof, func(t *testing.T) {
			redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
				a, mover := crashInFirstSlot(t, flavor, "--appendonly", aof)
				target, heir := a.Servers[3], a.Servers[7]
				mover.Signal(syscall.SIGCONT)
				a.awaitPromotion(heir)
				target.StartAgain()
				if result := mover.Wait(); result.Code != 0 || !strings.Contains(result.Output(), "was promoted") {
					t.Fatalf("got %d: %s", result.Code, result.Output())
				}
				if count := heir.ClusterCountKeysInSlot(t.Context(), firstSlot).Val(); count < firstSlotKeys || target.IsMaster() {
					t.Errorf("the first slot has %d keys, and the old target is %s", count, target.Self())
				}
				a.CheckKeys()
			})
		})
	}
}

func TestANewMasterThatWasReplacedUnseenKeepsItsKeys(t *testing.T) {
	t.Parallel()
	a, mover := crashInFirstSlot(t, redistest.Redis, "--appendonly", "yes")
	target, heir := a.Servers[3], a.Servers[7]
	mover.Kill()
	heir.Run("cluster", "failover", "takeover")
	target.StartAgain()
	keys := target.Keys()
	a.expect(1, "they are untouched", "rebalance", "--method", "classic")
	a.expect(1, "--drop-stray-keys", "repair")
	if now := target.Keys(); now != keys || keys == 0 {
		t.Errorf("it had %d keys, and has %d", keys, now)
	}

	source, key := a.Servers[0], target.ClusterGetKeysInSlot(t.Context(), firstSlot, 1).Val()[0]
	source.Run("del", key)
	a.expect(2, "SETSLOT SLOT IMPORTING", "repair")
	target.Run("cluster", "setslot", firstSlot, "importing", source.ID)
	target.Run("migrate", source.IP, 6379, key, 0, 5000, "auth", redistest.Password)
	target.Run("cluster", "setslot", firstSlot, "stable")
	a.expect(0, "", "repair", "--drop-stray-keys")
	if source.Exists(t.Context(), key).Val() != 1 || target.Keys() > 0 {
		t.Errorf("%s is not back, or %d strays are left", key, target.Keys())
	}
}

// awaitCopied returns once a target's replica has all that a stopped ballast had the source send.
func (a byAddress) awaitCopied(source, target, replica *redistest.Server) {
	a.Helper()
	source.Run("ping")
	sandboxtest.Eventually(a, "the replica has the moved keys", func() error {
		if has, want := replica.Keys(), target.Keys(); has != want {
			return fmt.Errorf("it has %d of %d", has, want)
		}
		return nil
	})
}

// The target hangs with a hand-over unread, and runs it when it wakes after its failover.
func TestAShardThatAHungTargetSplitIsMendedAsAdvised(t *testing.T) {
	t.Parallel()
	a := startByAddress(t, fourShards(redistest.Redis, 100_000))
	source, target, heir := a.Servers[0], a.Servers[3], a.Servers[7]
	mover := a.midMove()
	slot := a.drainOneSlot(mover, source)
	link := harness.OK(net.Dial("tcp", target.Address()))(t)
	t.Cleanup(func() { _ = link.Close() })
	harness.OK(fmt.Fprintf(link, "auth %q\r\n", redistest.Password))(t)
	harness.OK(link.Read(make([]byte, 5)))(t)
	target.Signal(syscall.SIGSTOP)
	harness.OK(fmt.Fprintf(link, "cluster setslot %d node %s\r\n", slot, target.ID))(t)
	mover.Kill()
	a.awaitPromotion(heir)
	target.Signal(syscall.SIGCONT)
	sandboxtest.Eventually(t, "the old target serves the slot", func() error {
		if nodes := source.Run("cluster", "nodes"); strings.Contains(nodes, "fail") || !strings.Contains(nodes, fmt.Sprintf("connected %d\n", slot)) {
			return errors.New(nodes)
		}
		return nil
	})
	advice := a.expect(1, "--weight "+target.Address()+"=0 --accept-fewer-copies", "rebalance", "--method", "classic")
	if strings.Contains(advice, "snapshot") {
		t.Errorf("it speaks of snapshots, which no server takes:\n%s", advice)
	}
	a.expect(1, "--drop-stray-keys", "repair")
	a.expect(1, "has no replica", "repair", "--drop-stray-keys")
	a.expect(0, "every node agrees", "rebalance", "--weight", target.Address()+"=0", "--accept-fewer-copies")
	a.AwaitAgreement()
	if !strings.Contains(target.Self(), heir.ID) {
		t.Errorf("the old target is %s", target.Self())
	}
	a.CheckKeys()
}
