//go:build integration

package slots_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/redistest"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

var killRuns = flag.Int("kill-runs", 5, "how many seeded runs TestKilledMoverLosesNothing makes")

var unevenFour = []int{5400, 5400, 5400, 184}

// Each run kills ballast at up to two random points of a rebalance under writes, and lets a
// third process finish. The seed also picks the server, the method and whether a master fails over.
func TestKilledMoverLosesNothing(t *testing.T) {
	t.Parallel()
	for seed := range *killRuns {
		flavor, failover, method := redistest.Flavors[seed%3], seed/3%2 == 1, "auto"
		if seed/6%2 == 1 {
			method = "classic"
		}
		t.Run(fmt.Sprintf("seed=%d/%s/%s/failover=%v", seed, flavor, method, failover), func(t *testing.T) {
			t.Parallel()
			killRun(t, uint64(seed), flavor, method, failover)
		})
	}
}

func killRun(t *testing.T, seed uint64, flavor redistest.Flavor, method string, failover bool) {
	const keys = 60000
	random := rand.New(rand.NewPCG(seed, 1))
	cluster := redistest.Start(t, redistest.Spec{Flavor: flavor, Slots: unevenFour, Replicas: true, Keys: keys, NodeTimeout: 6 * time.Second})
	for _, s := range cluster.Servers { // This makes an atomic job last long enough to be hit.
		s.Run("config", "set", "rdb-key-save-delay", 20)
	}
	t.Cleanup(func() {
		for _, s := range cluster.Servers {
			if report := s.Crash(); report != "" {
				t.Logf("%s crashed: %s", s.IP, report)
			}
		}
	})
	ledger, err := redistest.StartLedger(cluster.Client(), seed)
	cluster.Must(err)
	defer ledger.Stop()
	user := addressUser(t)
	args := []string{"rebalance", cluster.URL(), "--method", method, "--yes"}

	// The keys that have reached the fourth shard are the clock.
	target := cluster.Servers[3]
	start, due := target.Keys(), keys/4-target.Keys()
	marks := []int{start + 200 + random.IntN(due/2), start + due/2 + random.IntN(due/3)}
	story, kills, sourceFailedOver := "", 0, false
	for i, mark := range marks {
		mover := user.Start(args...)
		awaitKeys(t, target, mark, mover)
		if failover && i == 0 {
			shard := random.IntN(4)
			cluster.FailOver(cluster.Servers[4+shard])
			story, sourceFailedOver = fmt.Sprintf("shard %d failed over; ", shard), shard < 3
			awaitKeys(t, target, min(target.Keys()+due/10, start+due*9/10), mover)
		}
		time.Sleep(time.Duration(random.IntN(3000)) * time.Microsecond)
		if mover.Kill(); mover.Wait().Code == -1 {
			kills++
			story += fmt.Sprintf("killed at %d%% with %d slots open; ", (target.Keys()-start)*100/due, strings.Count(target.Self(), "["))
		} else if result := mover.Wait(); result.Code != 0 {
			t.Fatalf("%sthe mover failed: %s", story, result.Output())
		}
	}
	user.Must(args...)
	cluster.Must(cluster.Disagreement())
	if counts := cluster.SlotCounts(); !slices.Equal(counts, []int{4096, 4096, 4096, 4096}) {
		t.Fatalf("%sthe slots are %v", story, counts)
	}

	audit, err := ledger.Audit()
	cluster.Must(err)
	t.Logf("%s%d kills, %d acknowledged writes, %d errors, %d lost, %d resurrected, %d deletes unseen", story, kills, audit.Writes, audit.Errors, len(audit.Lost), len(audit.Resurrected), len(audit.Unseen))
	// BenchmarkFailoverWindow measures the one exception: a failover by hand gives no notice.
	inWindow := sourceFailedOver && flavor != redistest.Valkey && (method == "classic" || flavor == redistest.Redis)
	if audit.Writes == 0 || len(audit.Lost)+len(audit.Resurrected) > 0 || len(audit.Unseen) > 0 && !inWindow {
		t.Fatalf("%+v", audit)
	}
	cluster.CheckKeys()
	sandboxtest.Eventually(t, "masters and replicas each hold every key once", func() error {
		held := lo.Map(cluster.Servers, func(s *redistest.Server, _ int) int {
			if inWindow { // A write in the window makes a second value, which is kept under another name.
				return s.Keys() - len(s.Client.Keys(t.Context(), "ballast:conflict:*").Val())
			}
			return s.Keys()
		})
		if lo.Sum(held) != 2*(keys+audit.Present) {
			return fmt.Errorf("they hold %v, which is not twice %d", held, keys+audit.Present)
		}
		return nil
	})
}

// awaitKeys polls as fast as it can, since a whole move can take less than a second.
func awaitKeys(t testing.TB, s *redistest.Server, count int, mover *harness.Process) {
	for deadline := time.Now().Add(time.Minute); s.Keys() < count; {
		select {
		case <-mover.Ended():
			return
		case <-time.After(time.Millisecond):
		}
		if time.Now().After(deadline) {
			t.Fatalf("the move stalled: %s", mover.Output())
		}
	}
}
