package redis_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/internal/acceptance/driver"
	"github.com/ballast-ops/ballast/internal/redistest"
)

var killRuns = flag.Int("kill-runs", 6, "how many seeded runs TestKilledMoverLosesNothing makes")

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
	cluster := redistest.Start(t, redistest.Spec{Flavor: flavor, Slots: unevenFour, Replicas: true, Keys: keys, NodeTimeout: 15 * time.Second})
	for _, s := range cluster.Servers { // This makes an atomic job last long enough to be hit.
		s.Run("config", "set", "rdb-key-save-delay", 20)
	}
	ledger, err := redistest.StartLedger(cluster.Client(), seed)
	cluster.Must(err)
	defer ledger.Stop()
	user := driver.NewUser(t, "", "")
	user.Env = []string{"REDISCLI_AUTH=" + redistest.Password}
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
	// BenchmarkFailoverWindow measures the one exception.
	inWindow := sourceFailedOver && flavor != redistest.Valkey && (method == "classic" || flavor == redistest.Redis)
	if audit.Writes == 0 || len(audit.Lost)+len(audit.Resurrected) > 0 || len(audit.Unseen) > 0 && !inWindow {
		t.Fatalf("%+v", audit)
	}
	cluster.CheckKeys()
	redistest.Eventually(t, "masters and replicas each hold every key once", func() error {
		total := 0
		for _, s := range cluster.Servers {
			total += s.Keys()
		}
		if total != 2*(keys+audit.Present) {
			return fmt.Errorf("they hold %d, not twice %d", total, keys+audit.Present)
		}
		return nil
	})
}

// awaitKeys polls as fast as it can, since a whole move can take less than a second.
func awaitKeys(t *testing.T, s *redistest.Server, count int, mover *driver.Process) {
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

// BenchmarkFailoverWindow measures for how long keys that a classic move has carried off read
// as absent after their source fails over. Redis replicas do not know of open slots, so this
// lasts until the mover has marked them again. Run it with -benchtime 1x.
func BenchmarkFailoverWindow(b *testing.B) {
	for _, flavor := range redistest.Flavors {
		b.Run(string(flavor), func(b *testing.B) {
			const keys = 1_000_000
			cluster := redistest.Start(b, redistest.Spec{Flavor: flavor, Slots: []int{16000, 184, 200}, Replicas: true, Keys: keys, NodeTimeout: 15 * time.Second})
			user := driver.NewUser(b, "", "")
			user.Env = []string{"REDISCLI_AUTH=" + redistest.Password}
			ctx := context.Background()
			source, spare, targets := cluster.Servers[0], cluster.Servers[3], cluster.Servers[1:3]
			mover := user.Start("rebalance", cluster.URL(), "--method", "classic", "--yes")
			var worst time.Duration
			failovers, hit := 0, 0
			for ; failovers < 3; failovers++ {
				if movedKey(targets, mover) == "" {
					break
				}
				cluster.Must(spare.ClusterFailover(ctx).Err())
				// Until the promotion is seen, keep hold of the key that moved last.
				key := movedKey(targets, mover)
				for asked := time.Now(); !spare.IsMaster(); {
					if time.Since(asked) > 6*time.Second { // Redis drops the attempt after five.
						asked = time.Now()
						cluster.Must(spare.ClusterFailover(ctx).Err())
					}
					if latest := peekMovedKey(targets); latest != "" {
						key = latest
					}
				}
				var first, last time.Time
				for until := time.Now().Add(300 * time.Millisecond); time.Now().Before(until) || time.Since(last) < 50*time.Millisecond; {
					if errors.Is(spare.Get(ctx, key).Err(), redis.Nil) && key != "" {
						if last = time.Now(); first.IsZero() {
							first = last
						}
					}
				}
				if worst = max(worst, last.Sub(first)); !first.IsZero() {
					hit++
				}
				source, spare = spare, source
				redistest.Eventually(b, "the old master is in sync", func() error {
					if !strings.Contains(spare.Info(ctx, "replication").Val(), "master_link_status:up") {
						return errors.New("it is not")
					}
					return nil
				})
			}
			if result := mover.Wait(); result.Code != 0 {
				b.Fatal(result.Output())
			}
			cluster.CheckKeys()
			b.ReportMetric(float64(failovers), "failovers")
			b.ReportMetric(float64(hit), "with-window")
			b.ReportMetric(worst.Seconds()*1000, "worst-ms")
		})
	}
}

// peekMovedKey returns a key that a target holds in a slot that it is still importing, or "".
func peekMovedKey(targets []*redistest.Server) string {
	for _, target := range targets {
		var slot int
		_, marker, _ := strings.Cut(target.Self(), "[")
		if _, err := fmt.Sscanf(marker, "%d", &slot); err == nil {
			if keys := target.ClusterGetKeysInSlot(context.Background(), slot, 1).Val(); len(keys) > 0 {
				return keys[0]
			}
		}
	}
	return ""
}

// movedKey waits for such a key, unless the mover ends.
func movedKey(targets []*redistest.Server, mover *driver.Process) string {
	for {
		select {
		case <-mover.Ended():
			return ""
		default:
			if key := peekMovedKey(targets); key != "" {
				return key
			}
		}
	}
}
