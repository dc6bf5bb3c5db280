//go:build integration

package redis_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestKeys(t *testing.T) {
	s := newScene(t)
	s.cluster("carts", sandboxtest.RedisSpec{Slots: []int{5661, 5362, 5361}, Replicas: 1, Keys: 2000})
	console := s.user().Open(80, 24, "--view", "redis")
	console.See(`carts +ok +3`, `0 A+B+C+ 16383`, `A +carts-0 +master +5661`, `carts-5 +replica`)
	console.Type("b")
	console.See("Rebalance carts")
	console.Type("\r")
	console.See("move 199 slots")
	console.Confirm()
	console.See(`carts +ok`, `carts-0 +master +5462`, "every node agrees")

	console.Type("w")
	console.See("Switch over in carts")
	console.Type("\r")
	console.See("Hand carts-0 over to its replica carts-5")
	console.Confirm()
	console.See(`carts +ok`, `carts-5 +master +5462`, "carts-5 took over from carts-0")

	console.Type("f")
	console.See("needs no repair")
}

func TestQuittingInMidMoveClosesTheOpenSlots(t *testing.T) {
	s := newScene(t)
	carts := s.cluster("carts", sandboxtest.RedisSpec{Slots: []int{16000, 192, 192}, Keys: 50_000})
	source := carts.Node(t, 0)
	nodes := func() string { return source.ClusterNodes(t.Context()).Val() }
	// Holding the source's writes keeps a window open. The trial key is let through first.
	s.must(source.Do(t.Context(), "client", "pause", 100_000, "write").Err())
	console := s.user().Open(160, 50, "--view", "redis")
	console.See(`carts +ok +3`)
	console.Type("b")
	console.See("Rebalance carts")
	console.Type("\r")
	console.Confirm()
	sandboxtest.Eventually(t, "a window is open", func() error {
		if !strings.Contains(nodes(), "->-") {
			s.must(source.Do(t.Context(), "client", "unpause").Err())
			s.must(source.Do(t.Context(), "client", "pause", 100_000, "write").Err())
			return errors.New("none is")
		}
		return nil
	})
	console.See(`carts +rebalancing`)
	if found := harness.Checks(s.user()); strings.Contains(found, "open-slots") {
		t.Errorf("a live move counts as half done: %s", found)
	}
	console.Type("q")
	console.See("still under way")
	console.Confirm()
	s.must(source.Do(t.Context(), "client", "unpause").Err())
	if output := console.Wait().Output(); !strings.Contains(output, "no slot left open") {
		t.Errorf("its last words are:\n%s", console.Screen())
	}
	for i := range 3 {
		if self := carts.Node(t, i).ClusterNodes(t.Context()).Val(); strings.Contains(self, "[") {
			t.Errorf("a slot is open:\n%s", self)
		}
	}
	s.must(carts.CheckKeys(t.Context()))
}
