// Package planner decides which slots move where. It does no I/O.
package planner

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
)

// Shard is a master, what it serves, and its claim to a share. Weight 0 drains it.
type Shard struct {
	ID     string
	Slots  topology.Slots
	Weight float64
}

// Move hands slots from one shard to another. No slot moves twice in a plan.
type Move struct {
	From, To string
	Slots    topology.Slots
}

func totalWeight(shards []Shard) (float64, error) {
	total := 0.0
	for _, shard := range shards {
		if shard.Weight < 0 || math.IsNaN(shard.Weight) || shard.Weight > 1e6 {
			return 0, fmt.Errorf("weight %v is not between 0 and 1000000", shard.Weight)
		}
		total += shard.Weight
	}
	if total == 0 {
		return 0, errors.New("every master has weight 0, so the slots have nowhere to go")
	}
	return total, nil
}

// quotasOf returns how many slots each shard should end with. The slots left over
// by rounding down stay with shards that already hold them, which saves moves.
func quotasOf(shards []Shard) ([]int, error) {
	total, err := totalWeight(shards)
	if err != nil {
		return nil, err
	}
	quotas := make([]int, len(shards))
	spare := topology.SlotCount
	var roundable []int
	for i, shard := range shards {
		share := topology.SlotCount * shard.Weight / total
		quotas[i] = int(share + 1e-9)
		spare -= quotas[i]
		if share-float64(quotas[i]) > 1e-9 {
			roundable = append(roundable, i)
		}
	}
	surplus := func(i int) int { return shards[i].Slots.Count() - quotas[i] }
	slices.SortStableFunc(roundable, func(a, b int) int { return surplus(b) - surplus(a) })
	for _, i := range roundable[:spare] {
		quotas[i]++
	}
	return quotas, nil
}

// BySlots returns the fewest slot moves that give each shard its share of the slots.
func BySlots(shards []Shard) ([]Move, error) {
	quotas, err := quotasOf(shards)
	if err != nil {
		return nil, err
	}
	surplus := make([][]int, len(shards))
	for i, shard := range shards {
		if owned := shard.Slots.List(); len(owned) > quotas[i] {
			surplus[i] = owned[quotas[i]:]
		}
	}
	var moves []Move
	for to, target := range shards {
		need := quotas[to] - target.Slots.Count()
		for from, source := range shards {
			if take := min(need, len(surplus[from])); take > 0 {
				moves = append(moves, Move{source.ID, target.ID, topology.SlotsOf(surplus[from][:take]...)})
				surplus[from], need = surplus[from][take:], need-take
			}
		}
	}
	return moves, nil
}

// keyTolerance is how far from its share of the keys a shard may be and still
// count as even. Key counts drift, and a second run should move nothing.
const keyTolerance = 0.02

// epsilon keeps rounding from deciding a tie one way now and the other way next time.
const epsilon = 1e-3

// ByKeys returns moves that bring each shard near its share of the keys, given
// the number of keys in each slot. With no keys at all it evens out the slots.
func ByKeys(shards []Shard, keys []int64) ([]Move, error) {
	weights, err := totalWeight(shards)
	if err != nil {
		return nil, err
	}
	total := lo.Sum(keys)
	if total == 0 {
		return BySlots(shards)
	}
	balancer := balance{keys: keys, origin: map[int]int{}}
	for i, shard := range shards {
		share := float64(total) * shard.Weight / weights
		shardLoad := shardLoad{slots: shard.Slots.List(), excess: -share, share: share, drain: shard.Weight == 0}
		for _, slot := range shardLoad.slots {
			shardLoad.excess += float64(keys[slot])
			balancer.origin[slot] = i
		}
		slices.SortFunc(shardLoad.slots, balancer.fullerFirst)
		balancer.loads = append(balancer.loads, &shardLoad)
	}
	if balancer.even() {
		return nil, nil
	}
	balancer.drain()
	for balancer.shift() {
	}
	return balancer.moves(shards), nil
}

type shardLoad struct {
	slots         []int
	share, excess float64
	drain         bool
}

type balance struct {
	loads  []*shardLoad
	keys   []int64
	origin map[int]int
}

// fullerFirst orders slots so that few of them have to move.
func (b *balance) fullerFirst(x, y int) int { return cmp.Or(cmp.Compare(b.keys[y], b.keys[x]), y-x) }

func (b *balance) even() bool {
	return !slices.ContainsFunc(b.loads, func(p *shardLoad) bool {
		return p.drain && len(p.slots) > 0 || math.Abs(p.excess) > p.share*keyTolerance
	})
}

// lightest returns the shard furthest below its share among those that may take.
func (b *balance) lightest() *shardLoad {
	var best *shardLoad
	for _, p := range b.loads {
		if !p.drain && (best == nil || p.excess < best.excess-epsilon) {
			best = p
		}
	}
	return best
}

func (b *balance) moveSlot(from, to *shardLoad, index int) {
	slot := from.slots[index]
	at, _ := slices.BinarySearchFunc(to.slots, slot, b.fullerFirst)
	from.slots, to.slots = slices.Delete(from.slots, index, index+1), slices.Insert(to.slots, at, slot)
	from.excess -= float64(b.keys[slot])
	to.excess += float64(b.keys[slot])
}

func (b *balance) drain() {
	for _, p := range b.loads {
		for p.drain && len(p.slots) > 0 {
			b.moveSlot(p, b.lightest(), 0)
		}
	}
}

// shift moves one slot from a shard above its share to the lightest, if one leaves
// the pair more even without taking either far past its share.
func (b *balance) shift() bool {
	to := b.lightest()
	if to == nil || to.excess >= 0 {
		return false
	}
	for _, from := range b.loads {
		if from.excess <= 0 || len(from.slots) < 2 {
			continue
		}
		limit := 2*min(from.excess, -to.excess) - epsilon
		i, _ := slices.BinarySearchFunc(from.slots, limit, func(slot int, limit float64) int {
			if float64(b.keys[slot]) >= limit {
				return -1
			}
			return 1
		})
		if i < len(from.slots) && b.keys[from.slots[i]] > 0 {
			b.moveSlot(from, to, i)
			return true
		}
	}
	return false
}

func (b *balance) moves(shards []Shard) []Move {
	var first, moves []Move
	for to, p := range b.loads {
		taken := make([][]int, len(shards))
		for _, slot := range p.slots {
			taken[b.origin[slot]] = append(taken[b.origin[slot]], slot)
		}
		for from, slots := range taken {
			move := Move{shards[from].ID, shards[to].ID, topology.SlotsOf(slots...)}
			switch {
			case from == to || len(slots) == 0:
			case len(taken[to]) == 0: // It must take before it gives, or it would turn replica in between.
				first = append(first, move)
			default:
				moves = append(moves, move)
			}
		}
	}
	return append(first, moves...)
}
