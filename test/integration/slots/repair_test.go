//go:build integration

package slots_test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/redistest"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func (a byAddress) awaitFailed(s *redistest.Server) {
	a.Helper()
	sandboxtest.Eventually(a, s.IP+" is marked failed", func() error {
		if nodes := a.Servers[0].Run("cluster", "nodes"); !regexp.MustCompile(s.ID + `.* (master|slave),fail `).MatchString(nodes) {
			return fmt.Errorf("the table is\n%s", nodes)
		}
		return nil
	})
}

func TestRepairKeepsWhatANewMastersReplicaHolds(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		a := startByAddress(t, redistest.Spec{Flavor: flavor, Slots: []int{5461, 5462, 5461, 0}, Replicas: true, Keys: 20000, NodeTimeout: 2 * time.Second})
		source, target := a.Servers[0], a.Servers[3]
		for _, slot := range source.FilledSlots(0, 3) {
			a.HalfMove(slot, source, target)
		}
		harness.Becomes(t, "3", func() string { return strconv.Itoa(a.Servers[7].Keys()) })
		target.Kill()
		a.awaitFailed(target)
		a.user.Run(a.args("repair")...)
		a.wantClosed()
		a.CheckKeys()
	})
}

func TestRepairDoesNotGiveUpATargetUnasked(t *testing.T) {
	t.Parallel()
	a := startByAddress(t, redistest.Spec{Flavor: redistest.Redis, Slots: []int{5461, 5462, 5461, 0}, Keys: 20000, NodeTimeout: 2 * time.Second, Args: []string{"--appendonly", "yes", "--appendfsync", "always"}})
	source, target := a.Servers[0], a.Servers[3]
	slot := source.FilledSlots(0, 1)[0]
	a.HalfMove(slot, source, target)
	target.Kill()
	a.awaitFailed(target)
	a.expect(1, "may have the only copy of keys that had moved", "repair")
	target.StartAgain()
	sandboxtest.Eventually(t, "repair finishes the move", func() error {
		if result := a.user.Run(a.args("repair")...); result.Code != 0 {
			return fmt.Errorf("it says %s", result.Output())
		}
		return nil
	})
	a.CheckKeys()
}

func TestRepairMovesEveryDatabase(t *testing.T) {
	t.Parallel()
	a := startByAddress(t, redistest.Spec{Flavor: redistest.Valkey, Slots: []int{8192, 8192}, Args: []string{"--cluster-databases", "4"}})
	source, target := a.Servers[0], a.Servers[1]
	inDB := func(s *redistest.Server) *redis.Client {
		client := redis.NewClient(&redis.Options{Addr: s.Address(), Password: redistest.Password, DB: 3, Protocol: 2})
		t.Cleanup(func() { _ = client.Close() })
		return client
	}
	for i, client := 0, inDB(source); i < 50; i++ {
		a.Must(client.Set(t.Context(), "{b}"+strconv.Itoa(i), i, 0).Err())
	}
	target.Run("cluster", "setslot", 3300, "importing", source.ID)
	source.Run("cluster", "setslot", 3300, "migrating", target.ID)
	a.expect(0, "repaired", "repair")
	if moved, last := inDB(target).DBSize(t.Context()).Val(), inDB(target).Get(t.Context(), "{b}49").Val(); moved != 50 || last != "49" {
		t.Fatalf("%d keys arrived, and the last is %q", moved, last)
	}
}

func TestRepairKeepsBothValuesOfAKey(t *testing.T) {
	t.Parallel()
	a := startByAddress(t, redistest.Spec{Flavor: redistest.Redis, Slots: []int{5461, 5462, 5461}, Replicas: true, NodeTimeout: 2 * time.Second})
	source, target, heir := a.Servers[0], a.Servers[1], a.Servers[3]
	const key = "{b}cart\r\n\x1b"
	for i := range 1000 {
		source.Run("hset", key, i, i)
	}
	a.HalfMove(3300, source, target)
	a.FailOver(heir)
	sandboxtest.Eventually(t, "a client writes to the new master", func() error { return heir.HSet(t.Context(), key, "late", 1).Err() })

	output := a.expect(0, `that of "{b}cart\r\n\x1b" is in "ballast:conflict:`, "repair")
	quoted := harness.OK(strconv.QuotedPrefix(output[strings.Index(output, `"ballast:conflict:`):]))(t)
	client := a.Client()
	seen, kept := client.HLen(t.Context(), key).Val(), client.HLen(t.Context(), harness.OK(strconv.Unquote(quoted))(t)).Val()
	if seen != 1 || kept != 1000 || !within(namedIn(output, "exposed"), 3300) {
		t.Fatalf("the key has %d fields and its copy %d:\n%s", seen, kept, output)
	}
}
