package history

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/ballast-ops/ballast/internal/state"
)

// BenchmarkADay records a million changes of 10,000 pods, each with a PVC, spread over a day.
func BenchmarkADay(b *testing.B) {
	const pods, changes = 10_000, 1_000_000
	random, folder, began := rand.New(rand.NewPCG(1, 1)), roomy(b), time.Now().Add(-24*time.Hour)
	store := state.NewStore(state.Status{Link: state.Link{State: state.Online}, Sources: []state.Source{{Resource: "pods", State: state.Live}}})
	uid := func() string { return fmt.Sprintf("%016x-%016x", random.Uint64(), random.Uint64()) }
	rows := make([]state.Role, pods)
	for i := range rows {
		namespace, name := fmt.Sprint("team-", i/200), fmt.Sprint("db-", i/4)
		rows[i] = state.Role{UID: uid(), Namespace: namespace, Workload: name, Pod: fmt.Sprint(name, "-", i%4), Role: "replica", Status: "Running", Node: fmt.Sprint("node-", random.IntN(300)), Created: began.Add(-time.Duration(random.IntN(1e6)) * time.Second).Truncate(time.Second)}
		store.Roles.Put(rows[i])
		store.Volumes.Put(state.Volume{UID: uid(), Namespace: namespace, Workload: name, Pod: rows[i].Pod, Claim: "data-" + rows[i].Pod, Requested: "10Gi", Capacity: "10Gi", Phase: state.VolumeModified})
		store.Workloads.Put(state.Workload{Namespace: namespace, Name: name, Ready: 4, Desired: 4})
	}
	r := &Recorder{Folder: folder, Store: store}
	for second := range 86400 {
		now := began.Add(time.Duration(second) * time.Second)
		var pending []noted
		for n := second * changes / 86400; n < (second+1)*changes/86400; n++ {
			row := rows[random.IntN(pods)]
			row.Status, row.LagBytes = []string{"Running", "NotReady"}[n%2], new(random.Int64N(1<<20))
			store.Roles.Put(row)
			pending = append(pending, noted{change{at: now.UnixNano() - 1e9 + int64(len(pending))*8e7 + random.Int64N(1e6), key: keyOf("roles", row.Namespace, row.UID), notable: true}, &row})
		}
		if r.open != nil && r.extend(r.open, store.Status(), pending, now, 0) != nil || r.open == nil && r.begin(store.Status(), now) != nil {
			b.Fatal("it cannot write")
		}
	}
	r.close()
	var size int64
	for _, e := range folder.entries() {
		info, _ := os.Stat(e.name)
		size += info.Size()
	}
	var jumps, steps []time.Duration
	for b.Loop() {
		p, start := playerOf(folder), time.Now()
		if p.mustSeek(b, began.Add(time.Duration(1+random.IntN(1438))*time.Minute)).Roles.Len() != pods {
			b.Fatal("pods are missing")
		}
		jumps = append(jumps, time.Since(start))
		for range 20 {
			start = time.Now()
			if moved, err := p.Step(false); !moved || err != nil {
				b.Fatal(moved, err)
			}
			steps = append(steps, time.Since(start))
		}
	}
	b.ReportMetric(float64(size)/1e6, "MB")
	b.ReportMetric(slices.Max(jumps).Seconds()*1e3, "ms/worst-jump")
	b.ReportMetric(slices.Max(steps).Seconds()*1e3, "ms/worst-step")
}
