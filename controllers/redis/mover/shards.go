package mover

import (
	"context"
	"slices"
	"time"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
)

// shard is one end of a move, followed through crashes and failovers.
type shard struct {
	ids []string
	// gives and takes are its slots in the plan.
	gives, takes topology.Slots
	// master is as it was when it last answered, at heard. It is nil until this run has seen one.
	master *topology.Member
	heard  time.Time
	// crashed has the masters that this run has seen die.
	crashed  []string
	promoted time.Time
	// replaced is set from a change of master until its sources outrank the old one.
	replaced bool
	// failedOver stays set.
	failedOver bool
	// inherited are the slots that its last master had, with keys, and was to keep.
	inherited topology.Slots
	// held has the nodes on which clients' writes are paused, and until when.
	held map[*topology.Member]time.Time
}

// shardsOf lists targets first, since a drained source may come to follow one.
func shardsOf(moves []Move) []*shard {
	var shards []*shard
	find := func(ids []string) *shard {
		i := slices.IndexFunc(shards, func(s *shard) bool { return slices.Equal(s.ids, ids) })
		if i < 0 {
			i, shards = len(shards), append(shards, &shard{ids: ids, held: map[*topology.Member]time.Time{}})
		}
		return shards[i]
	}
	for _, move := range moves {
		s := find(move.To)
		s.takes = s.takes.Union(move.Slots)
	}
	for _, move := range moves {
		s := find(move.From)
		s.gives = s.gives.Union(move.Slots)
	}
	return shards
}

func (r *run) shardOf(ids []string) *shard {
	return r.shards[slices.IndexFunc(r.shards, func(s *shard) bool { return slices.Equal(s.ids, ids) })]
}

// allAnswer reports whether every shard has a master, which is the only one to know its open slots.
func (r *run) allAnswer(c *topology.Cluster) bool {
	return !slices.ContainsFunc(r.shards, func(s *shard) bool { return masterOfShard(c, s.ids) == nil })
}

// Regrouping is a change in the members of a shard.
type Regrouping struct {
	Before []string `json:"before"`
	After  []string `json:"after"`
}

func (g Regrouping) apply(moves []Move) []Move {
	moves = slices.Clone(moves)
	for i := range moves {
		for _, end := range []*[]string{&moves[i].From, &moves[i].To} {
			if slices.Equal(*end, g.Before) && len(g.After) > 0 {
				*end = g.After
			}
		}
	}
	return moves
}

// Current returns planned moves with the members that their shards had when a run last saw them.
func (r *Record) Current(moves []Move) []Move {
	for _, change := range r.Regroupings {
		moves = change.apply(moves)
	}
	return moves
}

// regroup follows the replicas that join or leave a shard, so that a later failover is put down to the right one.
func (r *run) regroup(ctx context.Context, c *topology.Cluster, s *shard) error {
	ids := slices.DeleteFunc(slices.Clone(s.ids), func(id string) bool {
		m := c.Member(id)
		return m != nil && !m.IsMaster() && m.MasterID != s.master.ID
	})
	for _, m := range append(c.ReplicasOf(s.master.ID), s.master) {
		if !slices.Contains(ids, m.ID) {
			ids = append(ids, m.ID)
		}
	}
	if slices.Equal(ids, s.ids) {
		return nil
	}
	change := Regrouping{s.ids, ids}
	s.ids, r.moves = ids, change.apply(r.moves)
	return r.remember(ctx, func(record *Record) { record.Regroupings = append(record.Regroupings, change) })
}
