//go:build integration

package redis_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ballast-ops/ballast/controllers/redis"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestRebalance(t *testing.T) {
	s := newScene(t)
	carts := s.cluster("carts", sandboxtest.RedisSpec{Slots: []int{10000, 6384, 0}, Replicas: 1, Keys: 20000})
	viewer := s.viewer()
	row := s.row(viewer, "carts", "is found with its password", func(row state.RedisCluster) bool { return row.State == state.RedisOK })
	if row.Keys != 20000 || row.Shards != 2 || row.Target != s.ref("sts", "carts") || row.Nodes[0].Persistence != "aof" {
		t.Fatalf("row = %+v", row)
	}

	request := redis.RebalanceRequest{Target: s.ref("sts", "carts")}
	proposal := s.plan(request)
	if plan := fmt.Sprint(proposal.Plan); !strings.Contains(plan, "move 5461 slots") || !strings.Contains(plan, "carts-0 carts-2 4538") {
		t.Fatalf("plan = %s", plan)
	}
	s.execute(proposal)
	s.row(viewer, "carts", "is even", even(3))
	s.must(carts.CheckKeys(t.Context()))
	if again := s.plan(redis.RebalanceRequest{Target: s.ref("pod", "carts-4")}).Plan; !again.Nothing {
		t.Fatalf("a second run plans %+v", again)
	}

	s.refused(redis.RebalanceRequest{Target: request.Target, Weights: map[string]float64{"carts-9": 1}}, "matches 0 nodes")
	s.refused(redis.RebalanceRequest{Target: request.Target, Weights: map[string]float64{"carts-3": 2}}, "names a replica")
	s.refused(redis.RebalanceRequest{Target: request.Target, Weights: map[string]float64{"carts-0": 0, "carts-1": 0, "carts-2": 0}}, "nowhere to go")
	s.refused(redis.RebalanceRequest{Target: s.ref("sts", "nothing")}, "not found")

	request.Weights, request.By = map[string]float64{"carts-0": 0, "carts-1": 3}, "keys"
	s.do(request)
	s.row(viewer, "carts", "has its keys by weight", func(row state.RedisCluster) bool {
		keys := map[string]int64{}
		for _, node := range row.Nodes {
			keys[node.Pod] = node.Keys
		}
		return row.Shards == 2 && keys["carts-0"] == 0 && keys["carts-1"] > 14800 && keys["carts-1"] < 15200
	})
	s.must(carts.CheckKeys(t.Context()))
	if again := s.plan(request).Plan; !again.Nothing {
		t.Fatalf("a second run by keys plans %+v", again)
	}
}
