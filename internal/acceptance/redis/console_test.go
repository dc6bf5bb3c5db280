package redis_test

import (
	"testing"

	"github.com/ballast-ops/ballast/internal/sandbox/sandboxtest"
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
	console.See(`carts +ok`, `carts-5 +master +5462`, "no master is left")

	console.Type("f")
	console.See("needs no repair")
}
