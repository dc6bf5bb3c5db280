//go:build integration

package slots_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/redistest"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// byAddress is a cluster of servers on loopback, and a user who gives it to ballast by address.
type byAddress struct {
	*testing.T
	*redistest.Cluster
	user *harness.User
}

func startByAddress(t *testing.T, spec redistest.Spec) byAddress {
	return byAddress{t, redistest.Start(t, spec), addressUser(t)}
}

func (a byAddress) args(command string, flags ...string) []string {
	return append([]string{command, a.URL(), "--yes"}, flags...)
}

func (a byAddress) expect(code int, text, command string, flags ...string) string {
	a.Helper()
	return a.user.Expect(code, text, a.args(command, flags...)...).Output()
}

// midMove starts a classic rebalance, and returns once the fourth master has taken some keys.
func (a byAddress) midMove(flags ...string) *harness.Process {
	target := a.Servers[3]
	start := target.Keys()
	mover := a.user.Start(a.args("rebalance", append(flags, "--method", "classic")...)...)
	awaitKeys(a, target, start+2000, mover)
	return mover
}

// stopInWindow suspends ballast at a moment when a master has moved keys of slots that are still open.
func (a byAddress) stopInWindow(mover *harness.Process, source *redistest.Server) (key string) {
	a.Helper()
	for {
		mover.Signal(syscall.SIGSTOP)
		for _, marker := range strings.Fields(source.Self()) {
			var slot int
			if _, err := fmt.Sscanf(marker, "[%d->-", &slot); err == nil && strings.Contains(a.Servers[3].Self(), fmt.Sprintf("[%d-<-", slot)) {
				if keys := a.Servers[3].ClusterGetKeysInSlot(context.Background(), slot, 1).Val(); len(keys) > 0 && source.Keys() > 0 {
					return keys[0]
				}
			}
		}
		mover.Signal(syscall.SIGCONT)
		select {
		case <-mover.Ended():
			a.Fatalf("it was never caught in a window:\n%s", mover.Output())
		case <-time.After(2 * time.Millisecond):
		}
	}
}

func (a byAddress) wantClosed() {
	a.Helper()
	if open := a.OpenSlots(); open > 0 {
		a.Fatalf("%d markers are left", open)
	}
}

func (a byAddress) awaitPromotion(replica *redistest.Server) {
	a.Helper()
	sandboxtest.Eventually(a, "the replica is promoted", func() error {
		if !replica.IsMaster() || strings.Contains(a.Servers[1].Self()+a.Servers[1].Run("cluster", "info"), "cluster_state:fail") {
			return fmt.Errorf("it is %s", replica.Self())
		}
		return nil
	})
}

func fourShards(flavor redistest.Flavor, keys int, args ...string) redistest.Spec {
	return redistest.Spec{Flavor: flavor, Slots: unevenFour, Replicas: true, Keys: keys, NodeTimeout: 3 * time.Second, Args: args}
}

func TestNoKeyMovesToFewerCopies(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		a := startByAddress(t, fourShards(flavor, 100_000))
		mend := a.Servers[7].CutOff()
		a.expect(2, "is not in sync with its master", "rebalance")
		a.expect(0, "--accept-fewer-copies: moved keys may end on a single server", "rebalance", "--accept-fewer-copies", "--dry-run")
		mend()
		a.AwaitAgreement()

		history := a.StartHistory(1)
		mover := a.midMove()
		a.stopInWindow(mover, a.Servers[0])
		a.Servers[7].CutOff()
		mover.Signal(syscall.SIGCONT)
		mover.WaitFor("waiting: moved keys would have fewer copies")
		a.wantClosed()
		a.Servers[3].Kill()
		mover.Kill()
		a.awaitPromotion(a.Servers[7])
		a.CheckKeys()
		if anomalies, confirmed, _ := history.Check(); len(anomalies) > 0 || confirmed == 0 {
			t.Fatalf("of %d writes: %v", confirmed, anomalies)
		}
	})
}

func TestSnapshotsFollowTheMove(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		a := startByAddress(t, redistest.Spec{Flavor: flavor, Slots: unevenFour, Keys: 8000, NodeTimeout: 15 * time.Second, Args: []string{"--save", "3600 1"}})
		for _, s := range a.Servers {
			s.Run("save")
		}
		a.expect(0, "every node agrees", "rebalance")
		for _, s := range []*redistest.Server{a.Servers[3], a.Servers[0]} {
			s.Kill()
			s.StartAgain()
		}
		a.AwaitAgreement()
		a.CheckKeys()
		a.expect(0, "needs no repair", "repair")
	})
}

func TestAnOldSnapshotPullsNothingBack(t *testing.T) {
	t.Parallel()
	a := startByAddress(t, redistest.Spec{Flavor: redistest.Redis, Slots: unevenFour, Keys: 8000, NodeTimeout: 15 * time.Second})
	source, target := a.Servers[0], a.Servers[3]
	source.Run("save") // With no save points, nothing replaces this file.
	slot := source.FilledSlots(5000, 1)[0]
	key := source.ClusterGetKeysInSlot(t.Context(), slot, 1).Val()[0]
	a.expect(0, "every node agrees", "rebalance")
	target.Run("del", key)
	source.Kill()
	source.StartAgain()
	sandboxtest.Eventually(t, "the source serves", func() error { return source.Exists(t.Context(), "{b}").Err() })

	a.expect(1, "--drop-stray-keys", "repair")
	if counts := a.SlotCounts(); !slices.Equal(counts, []int{4096, 4096, 4096, 4096}) || a.Client().Exists(t.Context(), key).Val() != 0 {
		t.Fatalf("the slots are %v, or %s is back", counts, key)
	}
	back := []string{"--weight", target.ID + "=0"}
	a.expect(2, "a move would revive or destroy", "rebalance", back...)
	a.expect(2, "a move would revive or destroy", "rebalance", "--weight", source.ID+"=0")
	a.expect(0, "repaired", "repair", "--drop-stray-keys")
	a.expect(0, "every node agrees", "rebalance", back...)
	if lost := a.LostKeys(); len(lost) != 1 || !strings.HasPrefix(lost[0].Text, key+" ") {
		t.Fatalf("want only %s gone, got %v", key, lost)
	}
}

func TestATargetThatReloadsInMidMoveIsNamed(t *testing.T) {
	t.Parallel()
	a := startByAddress(t, redistest.Spec{Flavor: redistest.Redis, Slots: unevenFour, Keys: 100_000, NodeTimeout: 15 * time.Second, Args: []string{"--save", "3600 1"}})
	a.midMove().Kill()
	a.Servers[3].Kill()
	a.Servers[3].StartAgain()
	a.expect(1, "may be lost, as a target of the move restarted", "rebalance", "--method", "classic")
	a.wantClosed()
	if saves := a.Servers[0].Field("rdb_saves"); saves != "0" {
		t.Errorf("a source has saved %s times over what may be the last copy", saves)
	}
}

func TestAMoveMustFit(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		a := startByAddress(t, redistest.Spec{Flavor: flavor, Slots: unevenFour, Keys: 100_000})
		target := a.Servers[3]
		limitTo := func(spare int) {
			used := harness.OK(strconv.Atoi(target.Field("used_memory")))(t)
			target.Run("config", "set", "maxmemory", used+spare)
		}
		limitTo(1 << 20)
		a.expect(2, "the keys do not fit", "rebalance", "--accept-eviction")
		target.Run("config", "set", "maxmemory-policy", "allkeys-lru")
		a.expect(2, "--accept-eviction", "rebalance")

		// The room goes while the keys move.
		target.Run("config", "set", "maxmemory-policy", "noeviction")
		limitTo(100 << 20)
		mover := a.midMove()
		a.stopInWindow(mover, a.Servers[0])
		target.Run("config", "set", "maxmemory", 1)
		mover.Signal(syscall.SIGCONT)
		if result := mover.Wait(); result.Code != 1 || !strings.Contains(result.Output(), "raise") {
			t.Fatalf("got %d: %s", result.Code, result.Output())
		}
		a.wantClosed()
		a.CheckKeys()

		target.Run("config", "set", "maxmemory-policy", "allkeys-lru")
		limitTo(100 << 20)
		mover = a.midMove()
		mover.Signal(syscall.SIGSTOP)
		limitTo(-100 << 10)
		mover.Signal(syscall.SIGCONT)
		if result := mover.Wait(); result.Code != 1 || !strings.Contains(result.Output(), "the target evicted") {
			t.Fatalf("got %d: %s", result.Code, result.Output())
		}
		a.wantClosed()
		a.expect(0, "the target evicted", "rebalance", "--accept-eviction", "--method", "classic")
	})
}

func TestANewMasterGetsTheFunctions(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		a := startByAddress(t, redistest.Spec{Flavor: flavor, Slots: []int{8192, 8192, 0}, Keys: 1000})
		for _, s := range a.Servers[:2] {
			s.Run("function", "load", "#!lua name=shop\nredis.register_function('peek', function(keys) return redis.call('get', keys[1]) end)")
		}
		a.expect(0, "every node agrees", "rebalance")
		target := a.Servers[2]
		if reply := target.Run("fcall", "peek", 1, target.Run("randomkey")); len(reply) != len(redistest.Value(0)) {
			t.Fatalf("got %q", reply)
		}
	})
}

func TestAnOlderTargetIsRefusedBeforeASlotOpens(t *testing.T) {
	t.Parallel()
	a := startByAddress(t, redistest.Spec{Flavor: redistest.Redis8, Slots: []int{8192, 8192}, Keys: 2000})
	older := a.Join(a.AddOf(redistest.Redis), nil)
	if strings.HasPrefix(older.Field("redis_version"), "8.") {
		t.Skip("the redis-server on PATH is no older")
	}
	a.expect(2, "cannot read the keys of Redis 8", "rebalance")
	// With the format's version hidden, a trial key shows the same.
	for _, s := range a.Servers {
		s.Run("acl", "setuser", "default", "-function")
	}
	a.expect(1, "cannot read the keys of Redis 8", "rebalance")
	a.wantClosed()
	a.CheckKeys()
}

func TestKeysMoveOverTheTLSPortOfAServerWithTwo(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		args := redistest.TLSArgs(redistest.NewCertificates(t).Dir)
		args = append(args, "--port", "6379", "--tls-port", "6380", "--cluster-port", "16379")
		a := startByAddress(t, redistest.Spec{Flavor: flavor, Slots: []int{9000, 7000, 384}, Keys: 3000, Args: args})
		a.expect(0, "every node agrees", "rebalance", "--method", "classic")
		a.CheckKeys()
	})
}

func TestATargetThatTheSourceCannotReachOpensNoSlot(t *testing.T) {
	t.Parallel()
	a := startByAddress(t, redistest.Spec{Flavor: redistest.Redis, Slots: []int{12000, 4384}, Keys: 20000})
	a.Servers[1].Run("acl", "setuser", "default", "-restore-asking")
	a.expect(1, "cannot send keys to port 6379", "rebalance")
	if stats := a.Servers[0].Run("info", "commandstats"); strings.Contains(stats, "cluster|setslot") {
		t.Errorf("a slot was opened:\n%s", stats)
	}
}

func TestAHungTargetDoesNotSilenceItsSources(t *testing.T) {
	t.Parallel()
	spec := fourShards(redistest.Redis, 30_000)
	spec.NodeTimeout = 5 * time.Second
	a := startByAddress(t, spec)
	for _, s := range a.Servers[:3] {
		s.Run("config", "set", "slowlog-log-slower-than", 500_000)
	}
	mover := a.midMove()
	a.stopInWindow(mover, a.Servers[0])
	a.Servers[3].Signal(syscall.SIGSTOP)
	mover.Signal(syscall.SIGCONT)
	a.awaitPromotion(a.Servers[7])
	mover.WaitFor("waiting: moved keys would have fewer copies")
	a.Servers[3].Signal(syscall.SIGCONT)
	if result := mover.Wait(); result.Code != 0 {
		t.Fatal(result.Output())
	}
	for _, s := range a.Servers[:3] {
		var deaf time.Duration
		for _, entry := range s.SlowLogGet(t.Context(), -1).Val() {
			deaf += entry.Duration
		}
		if !s.IsMaster() || deaf >= spec.NodeTimeout {
			t.Errorf("%s waited in MIGRATE for %v, and is now %s", s.IP, deaf, s.Self())
		}
	}
	a.CheckKeys()
}

func TestEveryStopClosesTheOpenSlots(t *testing.T) {
	t.Parallel()
	a := startByAddress(t, fourShards(redistest.Redis, 200_000))
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGHUP, syscall.SIGTERM} {
		mover := a.midMove()
		a.stopInWindow(mover, a.Servers[0])
		mover.Signal(signal)
		mover.Signal(syscall.SIGCONT)
		if result := mover.Wait(); result.Code == 0 || !strings.Contains(result.Output(), "no slot left open") {
			t.Fatalf("%v gives %d: %s", signal, result.Code, result.Output())
		}
		a.wantClosed()
	}
	mover := a.midMove("--timeout", "5s")
	a.stopInWindow(mover, a.Servers[0])
	<-time.After(5 * time.Second)
	mover.Signal(syscall.SIGCONT)
	if result := mover.Wait(); !strings.Contains(result.Output(), "--timeout 5s ran out, with no slot left open") {
		t.Fatal(result.Output())
	}
	a.wantClosed()

	mover = a.midMove()
	a.stopInWindow(mover, a.Servers[0])
	mover.Kill()
	a.expect(0, "Take over from the interrupted rebalance-", "rebalance", "--by", "keys")
	a.AwaitAgreement()
	a.CheckKeys()
}

func TestWritesAreHeldWhenASourceCrashes(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		a := startByAddress(t, fourShards(flavor, 100_000))
		history := a.StartHistory(1)
		mover := a.midMove()
		a.stopInWindow(mover, a.Servers[0])
		a.Servers[0].Kill()
		mover.Signal(syscall.SIGCONT)
		if result := mover.Wait(); result.Code != 0 || strings.Contains(result.Output(), "exposed") {
			t.Fatal(result.Output())
		}
		if anomalies, confirmed, _ := history.Check(); len(anomalies) > 0 || confirmed == 0 {
			t.Fatalf("of %d writes: %v", confirmed, anomalies)
		}
		a.CheckKeys()
	})
}

func TestTheNextRunNamesTheSlotsThatWereExposed(t *testing.T) {
	t.Parallel()
	a := startByAddress(t, fourShards(redistest.Redis, 100_000))
	mover := a.midMove()
	key := a.stopInWindow(mover, a.Servers[0])
	mover.Kill()
	slot := int(a.Servers[3].ClusterKeySlot(t.Context(), key).Val())
	args := a.args("rebalance", "--method", "classic")
	a.Servers[0].Kill()
	a.awaitPromotion(a.Servers[4])
	if output := a.user.Must(args...).Output(); !within(namedIn(output, "exposed"), slot) {
		t.Fatalf("slot %d is not named:\n%s", slot, output)
	}
	a.CheckKeys()
}

func TestAStopClosesTheOpenSlotsWhileAReplicaHangs(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		a := startByAddress(t, fourShards(flavor, 60_000))
		mover := a.midMove()
		a.stopInWindow(mover, a.Servers[0])
		a.Servers[7].Signal(syscall.SIGSTOP)
		mover.Signal(syscall.SIGINT)
		mover.Signal(syscall.SIGCONT)
		if output := mover.Wait().Output(); !strings.Contains(output, "no slot left open") {
			t.Fatal(output)
		}
		a.Servers[7].Signal(syscall.SIGCONT)
		a.wantClosed()
		a.CheckKeys()
	})
}
