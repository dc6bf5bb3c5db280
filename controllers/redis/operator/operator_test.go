package operator

import (
	"testing"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
)

func TestStateInUseIsDroppedOnlyAfterwards(t *testing.T) {
	key, c := stateKey{}, &clusterState{nodes: pool.New(pool.Config{})}
	o := &Operator{states: map[stateKey]*clusterState{key: c}}
	c.Lock()
	if again := o.drop(key); again == 0 || o.states[key] != c {
		t.Error("it was dropped in the middle of a reconcile")
	}
	c.Unlock()
	if again := o.drop(key); again != 0 || len(o.states) > 0 {
		t.Error("it was kept after the reconcile")
	}
}
