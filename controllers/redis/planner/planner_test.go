package planner

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
)

// drawShards deals runs of slots to some of the masters, so that others are empty.
func drawShards(t *rapid.T) []Shard {
	shards := make([]Shard, rapid.IntRange(1, 12).Draw(t, "masters"))
	for i := range shards {
		shards[i] = Shard{ID: strconv.Itoa(i), Weight: rapid.SampledFrom([]float64{1, 1, 1, 0, 0.1, 2, 3.3}).Draw(t, "weight")}
	}
	shards[rapid.IntRange(0, len(shards)-1).Draw(t, "weighted")].Weight = 1
	cuts := slices.Sorted(slices.Values(rapid.SliceOfNDistinct(rapid.IntRange(1, topology.SlotCount-1), 0, 30, rapid.ID).Draw(t, "cuts")))
	first := 0
	for _, end := range append(cuts, topology.SlotCount) {
		owner := &shards[rapid.IntRange(0, len(shards)-1).Draw(t, "owner")]
		owner.Slots, first = owner.Slots.Union(topology.Slots{{First: first, Last: end - 1}}), end
	}
	return shards
}

// carryOut applies a plan, and fails unless it is one that is safe to run.
func carryOut(t *rapid.T, shards []Shard, moves []Move) (after []Shard, moved int) {
	after = slices.Clone(shards)
	for _, move := range moves {
		from, _ := strconv.Atoi(move.From)
		to, _ := strconv.Atoi(move.To)
		if len(move.Slots) == 0 || len(move.Slots.Without(after[from].Slots.Intersect(shards[from].Slots))) > 0 {
			t.Fatalf("%v takes slots that its source did not serve at the start", move)
		}
		after[from].Slots, after[to].Slots = after[from].Slots.Without(move.Slots), after[to].Slots.Union(move.Slots)
		moved += move.Slots.Count()
	}
	for _, shard := range after {
		if shard.Weight == 0 && len(shard.Slots) > 0 {
			t.Fatalf("%s has weight 0 and keeps %v", shard.ID, shard.Slots)
		}
	}
	return after, moved
}

func shareOf(shard Shard, shards []Shard, whole float64) float64 {
	total, _ := totalWeight(shards)
	return whole * shard.Weight / total
}

func TestBySlots(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shards := drawShards(t)
		moves, err := BySlots(shards)
		if err != nil {
			t.Fatal(err)
		}
		after, moved := carryOut(t, shards, moves)
		// Any even split must take each shard down to its share rounded up, and up to its share rounded down.
		mustLeave, mustArrive := 0, 0
		for i, shard := range shards {
			share := shareOf(shard, shards, topology.SlotCount)
			if got := float64(after[i].Slots.Count()); math.Abs(got-share) >= 1 {
				t.Fatalf("%s ends with %v slots, and its share is %v", shard.ID, got, share)
			}
			mustLeave += max(0, shard.Slots.Count()-int(math.Ceil(share-1e-9)))
			mustArrive += max(0, int(share+1e-9)-shard.Slots.Count())
		}
		if fewest := max(mustLeave, mustArrive); moved != fewest {
			t.Fatalf("it moves %d slots where %d would do", moved, fewest)
		}
		if again, _ := BySlots(after); len(again) > 0 {
			t.Fatalf("a second run moves %v", again)
		}
	})
}

func TestByKeys(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shards := drawShards(t)
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		hot, filled := rapid.IntRange(0, 3).Draw(t, "hot slots"), rapid.SampledFrom([]int{5, 500, topology.SlotCount}).Draw(t, "filled")
		keys, total := make([]int64, topology.SlotCount), 0.0
		for i, slot := range random.Perm(topology.SlotCount)[:filled] {
			keys[slot] = 1 + random.Int64N(60)
			if i < hot {
				keys[slot] = random.Int64N(400_000)
			}
			total += float64(keys[slot])
		}
		spread := func(shards []Shard) (worst, sum float64) {
			for _, shard := range shards {
				share, held := shareOf(shard, shards, total), 0.0
				for slot := range shard.Slots.All() {
					held += float64(keys[slot])
				}
				worst, sum = max(worst, math.Abs(held-share)-share*keyTolerance), sum+math.Abs(held-share)
			}
			return worst, sum
		}
		moves, err := ByKeys(shards, keys)
		if err != nil {
			t.Fatal(err)
		}
		after, _ := carryOut(t, shards, moves)
		worst, sum := spread(after)
		if _, before := spread(shards); sum > before+1e-6 {
			t.Fatalf("the keys are %v from their shares, and were only %v", sum, before)
		}
		if hot == 0 && filled == topology.SlotCount && worst > 60*float64(len(shards)) {
			t.Fatalf("a shard is %v keys beyond the tolerance", worst)
		}
		if again, _ := ByKeys(after, keys); len(again) > 0 {
			t.Fatalf("a second run moves %v", again)
		}
	})
}

func TestBadWeights(t *testing.T) {
	for _, weight := range []float64{0, -1, math.NaN(), math.Inf(1)} {
		if moves, err := BySlots([]Shard{{ID: "a", Slots: topology.AllSlots(), Weight: weight}}); err == nil {
			t.Errorf("weight %v gives %v", weight, moves)
		}
	}
}
