package redis

import (
	"strings"
	"testing"

	"github.com/ballast-ops/ballast/internal/state"
)

func TestSentinelsAreResetOnlyWhileThePrimaryCanTellThemOfItsReplicas(t *testing.T) {
	for _, down := range []bool{false, true} {
		row := state.RedisCluster{
			Namespace: "shop", Mode: state.RedisReplication, Nodes: []state.RedisNode{{Pod: "kv-0", Role: state.RedisMaster, Down: down}},
			Sentinels: &state.RedisSentinels{Name: "main", DeadVoters: 1, Members: []state.RedisSentinel{{Pod: "kv-1", Container: "sentinel", CLI: "redis-cli"}}},
		}
		if fix := sentinelFix(row).Command.Hint(); strings.Contains(fix, "sentinel reset") == down {
			t.Errorf("with the primary down %t, the fix is %s", down, fix)
		}
	}
}
