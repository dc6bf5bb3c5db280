package mover

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
)

// Vet returns what each of some planned moves would carry, or why they must not begin. It
// changes nothing, and a run checks the same again.
func (rules Rules) Vet(ctx context.Context, nodes *pool.Pool, cluster *topology.Cluster, moves []Move) ([]Load, error) {
	for _, move := range moves {
		if err := rules.checkCopies(cluster, cluster.Member(move.From[0]), cluster.Member(move.To[0])); err != nil {
			return nil, err
		}
	}
	// unwanted has, for each master, the slots of which it must hold no key.
	loads, unwanted := make([]Load, len(moves)), map[*topology.Member]topology.Slots{}
	var asking errgroup.Group
	asking.SetLimit(8)
	for i, move := range moves {
		source, target := cluster.Member(move.From[0]), cluster.Member(move.To[0])
		unwanted[target] = unwanted[target].Union(move.Slots)
		if len(source.Slots.Without(SlotsOf(moves))) == 0 { // With its last slot it may turn replica, and drop all that it holds.
			unwanted[source] = topology.AllSlots().Without(source.Slots)
		}
		asking.Go(func() (err error) {
			if err := checkCompatible(ctx, nodes, source, target); err != nil {
				return err
			}
			loads[i], err = Weigh(ctx, nodes, source, move.Slots)
			return err
		})
	}
	if cluster.CheckNoMigration() == nil { // Otherwise keys on their way look like strays.
		for m, slots := range unwanted {
			asking.Go(func() error { return checkStrays(ctx, nodes, m, slots) })
		}
	}
	if err := asking.Wait(); err != nil {
		return nil, err
	}
	gains := Gains(moves, loads)
	for _, m := range cluster.Masters() {
		if err := rules.checkFit(cluster, m, gains[m.ID]); err != nil {
			return nil, err
		}
	}
	return loads, nil
}

// Gains returns the bytes that each target takes, by node id.
func Gains(moves []Move, loads []Load) map[string]int64 {
	gains := map[string]int64{}
	for i, move := range moves {
		gains[move.To[0]] += loads[i].Bytes
	}
	return gains
}
