package operator

import (
	"testing"

	"github.com/ballast-ops/ballast/controllers/redis/pool"
)

func TestAChargeAtWorkIsDroppedOnlyAfterwards(t *testing.T) {
	key, c := chargeKey{}, &charge{nodes: pool.New(pool.Config{})}
	o := &Operator{charges: map[chargeKey]*charge{key: c}}
	c.Lock()
	if again := o.drop(key); again == 0 || o.charges[key] != c {
		t.Error("it was dropped in the middle of a pass")
	}
	c.Unlock()
	if again := o.drop(key); again != 0 || len(o.charges) > 0 {
		t.Error("it was kept after the pass")
	}
}
