//go:build integration

package slots_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/test/redistest"
)

// BenchmarkFailoverWindow fails over the source of a classic move. Redis replicas do not know of
// open slots, so until the mover has marked them again, keys that it has carried off read as
// absent, and the target may refuse its clients. Run it with -benchtime 10x.
//
// Each failover gets a fresh cluster. A node that is failed back at once is denied its votes, and
// may not stand again for four node timeouts, while each further request pauses the source.
func BenchmarkFailoverWindow(b *testing.B) {
	for _, flavor := range redistest.Flavors {
		b.Run(string(flavor), func(b *testing.B) {
			var absent, refused []time.Duration
			for b.Loop() {
				keys, target := failOverMidMove(b, flavor)
				absent, refused = append(absent, keys.length()), append(refused, target.length())
			}
			b.ReportMetric(0, "ns/op")
			reportWindows(b, "absent", absent)
			reportWindows(b, "refused", refused)
		})
	}
}

func reportWindows(b *testing.B, name string, windows []time.Duration) {
	windows = slices.DeleteFunc(windows, func(d time.Duration) bool { return d == 0 })
	b.ReportMetric(float64(len(windows)), name+"-runs")
	if slices.Sort(windows); len(windows) > 0 {
		b.ReportMetric(windows[len(windows)/2].Seconds()*1000, name+"-median-ms")
		b.ReportMetric(windows[len(windows)-1].Seconds()*1000, name+"-worst-ms")
	}
}

// window runs from the sending of the first request that was answered wrongly to the last such answer.
type window struct{ first, last time.Time }

func (w *window) sample(wrong func() bool) {
	if asked := time.Now(); wrong() {
		if w.last = time.Now(); w.first.IsZero() {
			w.first = asked
		}
	}
}

func (w *window) length() time.Duration { return w.last.Sub(w.first) }

func failOverMidMove(b *testing.B, flavor redistest.Flavor) (absent, refused window) {
	ctx := b.Context()
	cluster := redistest.Start(b, redistest.Spec{Flavor: flavor, Slots: []int{10723, 200, 5461}, Replicas: true, Keys: 200_000, NodeTimeout: 15 * time.Second})
	defer func() {
		for _, s := range cluster.Servers {
			s.Kill()
		}
	}()
	target, heir := cluster.Servers[1], cluster.Servers[3]
	own := target.ClusterGetKeysInSlot(ctx, target.FilledSlots(10723, 1)[0], 1).Val()[0]
	user := addressUser(b)
	start := target.Keys()
	mover := user.Start("rebalance", cluster.URL(), "--method", "classic", "--yes")
	awaitKeys(b, target, start+15_000, mover)

	// The source stops sending when it pauses, so the last key seen before the promotion is the one.
	cluster.Must(heir.ClusterFailover(ctx).Err())
	moved := ""
	for asked := time.Now(); ; {
		if moved = keyInOpenSlot(target); heir.IsMaster() {
			break
		} else if time.Since(asked) > 5*time.Second {
			b.Fatal("Redis gave the failover up")
		}
	}
	for running := true; running; {
		absent.sample(func() bool { return moved != "" && errors.Is(heir.Get(ctx, moved).Err(), redis.Nil) })
		refused.sample(func() bool { return redis.HasErrorPrefix(target.Get(ctx, own).Err(), "CLUSTERDOWN") })
		select {
		case <-mover.Ended():
			running = false
		case <-time.After(500 * time.Microsecond):
		}
	}
	if result := mover.Wait(); result.Code != 0 {
		b.Fatal(result.Output())
	}
	cluster.CheckKeys()
	return absent, refused
}

// keyInOpenSlot returns a key that a server holds in the first slot that it is importing, or "".
func keyInOpenSlot(target *redistest.Server) string {
	var slot int
	_, marker, _ := strings.Cut(target.Self(), "[")
	if _, err := fmt.Sscanf(marker, "%d", &slot); err != nil {
		return ""
	}
	return strings.Join(target.ClusterGetKeysInSlot(context.Background(), slot, 1).Val(), "")
}
