package mover

import (
	"fmt"
	"testing"
	"time"
)

func TestBigKeysTravelAlone(t *testing.T) {
	var got [][]string
	for _, p := range pack([]keyList{{keys: []string{"a", "big", "b", "c"}}, {slot: 1, keys: []string{"d"}}}, []int64{100, 20 << 20, 100, 100, 100}, 256) {
		got = append(got, p.keys)
	}
	if fmt.Sprint(got) != "[[a] [big] [b c] [d]]" {
		t.Fatalf("parcels = %v", got)
	}
}

func TestPaceFollowsTheServer(t *testing.T) {
	p := &pace{roundTrip: 100 * time.Microsecond, window: 16, burst: 256}
	settle := func(perUnit time.Duration) time.Duration {
		for range 30 {
			busy := time.Duration(p.burst) * perUnit
			p.burstTook(p.burst, busy, busy+100*time.Microsecond)
		}
		return time.Duration(p.burst) * perUnit
	}
	for _, perUnit := range []time.Duration{4 * time.Microsecond, time.Microsecond} {
		if stall := settle(perUnit); stall < burstTime*9/10 || stall > burstTime*11/10 {
			t.Errorf("at %v a key, a burst stalls clients for %v", perUnit, stall)
		}
	}
}
