package admin

import (
	"fmt"

	"github.com/ballast-ops/ballast/internal/state"
)

const (
	// MinShards is the fewest masters that can outvote one that has failed.
	MinShards = 3
	// maxShards is the most that Redis's makers advise.
	maxShards = 1000
	// leapFactor is the growth beyond which a slip of the finger is likely.
	leapFactor = 4
)

// CheckShards refuses a number of shards that no cluster should have.
func CheckShards(shards int) error {
	switch {
	case shards < MinShards:
		return fmt.Errorf("a Redis Cluster needs at least %d shards, so that its masters can outvote a failed one", MinShards)
	case shards > maxShards:
		return fmt.Errorf("a Redis Cluster may have at most %d shards; check the number", maxShards)
	}
	return nil
}

// GuardLeap makes a plan ask for the cluster's name if it adds suspiciously many shards.
// A cluster that is yet to be formed has 0 now.
func GuardLeap(plan *state.Plan, name string, shardsNow, shardsThen int) {
	if shardsThen <= leapFactor*max(shardsNow, MinShards) {
		return
	}
	base := fmt.Sprintf("the present %d", shardsNow)
	if shardsNow == 0 {
		base = fmt.Sprintf("the smallest cluster, of %d", MinShards)
	}
	plan.TypedName = name
	plan.Warnings = append(plan.Warnings, fmt.Sprintf("%d shards is more than %d times %s.", shardsThen, leapFactor, base))
}
