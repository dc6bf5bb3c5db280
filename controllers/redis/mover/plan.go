// Package mover moves slots between the masters of a live Redis Cluster. It can
// be stopped at any moment, and a later run of the same plan goes on from there.
package mover

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/worker"
)

// Method is how slots are moved.
type Method string

// Auto takes Atomic where both ends have it, and Classic elsewhere or when that keeps failing.
const (
	Auto    Method = "auto"
	Classic Method = "classic"
	Atomic  Method = "atomic"
)

// ParseMethod reads a method as the user typed it.
func ParseMethod(text string) (Method, error) {
	method := cmp.Or(Method(text), Auto)
	if method != Auto && method != Classic && method != Atomic {
		return "", fmt.Errorf("unknown method %q: use auto, classic or atomic", text)
	}
	return method, nil
}

// Move hands slots from one shard to another. It is stored in journals. A shard
// is named by the ids of all its nodes, master first, so that it outlives a failover.
type Move struct {
	From  []string       `json:"from"`
	To    []string       `json:"to"`
	Slots topology.Slots `json:"slots"`
}

// NewMove returns the move of slots between two masters.
func NewMove(cluster *topology.Cluster, from, to string, slots topology.Slots) Move {
	shard := func(id string) []string {
		ids := []string{id}
		for _, replica := range cluster.ReplicasOf(id) {
			ids = append(ids, replica.ID)
		}
		return ids
	}
	return Move{From: shard(from), To: shard(to), Slots: slots}
}

// SlotsOf returns every slot that the moves touch.
func SlotsOf(moves []Move) topology.Slots {
	var slots topology.Slots
	for _, move := range moves {
		slots = slots.Union(move.Slots)
	}
	return slots
}

// CanBeAtomic reports whether both masters offer the same atomic migration.
func CanBeAtomic(source, target *topology.Member) bool {
	return source.Atomic != topology.NoAtomic && source.Atomic == target.Atomic
}

// leg is what is left of a move, between the masters of the moment.
type leg struct {
	move           Move
	source, target *topology.Member
	slots          topology.Slots // still the source's
	handed         topology.Slots // the target's already, but with a marker left
}

func slotsOfLegs(legs []leg) (slots topology.Slots) {
	for _, l := range legs {
		slots = slots.Union(l.slots)
	}
	return slots
}

// masterOfShard prefers a member that is a master to one that a member follows, as Redis moves
// replicas between shards; and then the one promoted last, as the one that it replaced may be back.
func masterOfShard(cluster *topology.Cluster, ids []string) *topology.Member {
	rank := func(m *topology.Member) int {
		rank := min(len(m.Slots), 1)
		if slices.Contains(ids, m.ID) {
			rank += 2
		}
		return rank
	}
	var found *topology.Member
	for _, id := range ids {
		m := cluster.MasterOf(id)
		if m != nil && (found == nil || cmp.Or(rank(m)-rank(found), cmp.Compare(m.Epoch, found.Epoch)) > 0) {
			found = m
		}
	}
	return found
}

// remaining compares a plan with the live cluster.
func remaining(cluster *topology.Cluster, moves []Move) ([]leg, error) {
	open := cluster.Open()
	if foreign := open.Union(cluster.InJobs()).Without(SlotsOf(moves)); len(foreign) > 0 {
		return nil, worker.Terminalf("something else is moving %s; if nothing is at work on this cluster, run `ballast repair`", foreign.Brief())
	}
	var legs []leg
	for _, move := range moves {
		source, target := masterOfShard(cluster, move.From), masterOfShard(cluster, move.To)
		if target == nil {
			return nil, fmt.Errorf("the shard of %s has no master", cluster.NameOf(move.To[0]))
		}
		left := move.Slots.Without(target.Slots)
		handed := move.Slots.Intersect(target.Slots).Intersect(open)
		if len(left) == 0 && len(handed) == 0 {
			continue
		}
		if source == nil {
			return nil, fmt.Errorf("the shard of %s has no master", cluster.NameOf(move.From[0]))
		}
		if strayed := left.Without(source.Slots); len(strayed) > 0 {
			return nil, worker.Terminalf("%s no longer serves %s, which the plan takes from it; plan again", source.Name, strayed.Brief())
		}
		next := leg{move: move, source: source, target: target, slots: left, handed: handed}
		if err := next.checkMarkers(cluster); err != nil {
			return nil, err
		}
		legs = append(legs, next)
	}
	return legs, nil
}

// checkMarkers refuses a slot of the plan that is open toward a third shard,
// since some of its keys would be left behind there.
func (l leg) checkMarkers(cluster *topology.Cluster) error {
	mine := l.slots.Union(l.handed)
	for _, m := range cluster.Masters() {
		for slot, peer := range m.Migrating {
			if to := cluster.MasterOf(peer); mine.Contains(slot) && to != nil && to != l.target {
				return worker.Terminalf("something else is moving slot %d to %s; if nothing is at work on this cluster, run `ballast repair`", slot, to.Name)
			}
		}
		for slot := range m.Importing {
			if mine.Contains(slot) && m != l.target && m != l.source {
				return worker.Terminalf("something else is moving slot %d to %s; if nothing is at work on this cluster, run `ballast repair`", slot, m.Name)
			}
		}
	}
	return nil
}

// nextRound picks legs that are safe together: those with one target. Two targets
// could raise their epochs to the same number, and a chain of moves loses keys.
// Open slots come first, as clients pay for them and they block atomic moves.
func nextRound(legs []leg, open topology.Slots) []leg {
	var urgent []leg
	for _, l := range legs {
		if l.slots = l.slots.Intersect(open); len(l.slots) > 0 || len(l.handed) > 0 {
			urgent = append(urgent, l)
		}
	}
	if len(urgent) > 0 {
		legs = urgent
	}
	return slices.DeleteFunc(slices.Clone(legs), func(l leg) bool { return l.target != legs[0].target })
}

// Begun returns the part of some moves that is done or under way.
func Begun(cluster *topology.Cluster, moves []Move) []Move {
	var begun []Move
	for _, move := range moves {
		if target := masterOfShard(cluster, move.To); target != nil {
			if move.Slots = move.Slots.Intersect(target.Slots.Union(cluster.Open()).Union(cluster.InJobs())); len(move.Slots) > 0 {
				begun = append(begun, move)
			}
		}
	}
	return begun
}

// After returns a cluster as it will be once some moves are done.
func After(cluster *topology.Cluster, moves []Move) *topology.Cluster {
	after := *cluster
	after.Members = nil
	for _, m := range cluster.Members {
		changed := *m
		changed.Slots = m.Slots.Without(SlotsOf(moves))
		for _, move := range moves {
			if masterOfShard(cluster, move.To) == m {
				changed.Slots = changed.Slots.Union(move.Slots)
			}
		}
		after.Members = append(after.Members, &changed)
	}
	return &after
}
