package mover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/worker"
)

// awaitStable waits until the next round is safe, and returns what is left to do.
func (r *run) awaitStable(ctx context.Context) (*topology.Cluster, []leg, error) {
	if err := r.measureLink(ctx); err != nil {
		return nil, nil, err
	}
	var legs []leg
	var fatal error
	began := time.Now()
	bumpAt, agreeBy := began.Add(bumpAfter), began.Add(min(agreeWithin, r.Timeout/2))
	cluster, err := r.nodes.Await(ctx, r.Timeout, func(c *topology.Cluster) (err error) {
		if fatal = r.fence(); fatal != nil {
			return nil
		}
		if c.Agreed() != nil && c.Serving() == nil && time.Now().After(bumpAt) {
			bumpAt = time.Now().Add(bumpAfter)
			r.bumpIgnoredEpoch(ctx, c)
		}
		if err = r.protect(ctx, c); err == nil {
			legs, err = r.ready(c)
		}
		if err == nil {
			err = r.bumpTargetEpoch(ctx, c, nextRound(legs, c.Open()))
		}
		switch {
		case err == nil:
			return nil
		case worker.IsTerminal(err), errors.As(err, new(fenceError)):
			fatal = err
		case r.stopping() && c.CheckNoMigration() == nil && r.allAnswer(c):
			if disagreement := c.Agreed(); disagreement != nil {
				if time.Now().Before(agreeBy) {
					return disagreement
				}
				r.note("stopping while %v; run `ballast repair` if that lasts", disagreement)
			}
			fatal = ErrStopped
		case r.CallerReplacesReplicas && errors.Is(err, ErrFewerCopies):
			fatal = fmt.Errorf("%w: %w", errGaveUp, err)
		default:
			if time.Since(began) > time.Second {
				r.report(func(p *Progress) { p.Waiting = err.Error() })
			}
			return err
		}
		return nil
	})
	if err != nil {
		return nil, nil, fmt.Errorf("%w: %w", errGaveUp, err)
	}
	return cluster, legs, fatal
}

// ready returns the legs that are left, or why none may be worked on yet.
func (r *run) ready(c *topology.Cluster) ([]leg, error) {
	serving := c.Serving
	if len(c.Open()) > 0 {
		serving = c.MastersServing
	}
	if err := cmp.Or(serving(), c.Agreed()); err != nil {
		return nil, err
	}
	if !c.EpochsSettled() {
		return nil, errors.New("the masters have not settled their epochs")
	}
	legs, err := remaining(c, r.moves)
	if err != nil || c.CheckNoMigration() != nil || r.onlyOpen || len(r.Record.Reloaded) > 0 {
		return legs, err
	}
	for _, l := range nextRound(legs, nil) {
		if err := r.unsafe(c, l); err != nil {
			return nil, err
		}
	}
	return legs, nil
}

// bumpTargetEpoch has a Valkey target outrank its sources, and its replicas know that, before a classic
// hand-over. They hear of one before their master does it. If the master failed just then, they
// would give the slots back to a source with a higher epoch, and delete the keys on promotion.
func (r *run) bumpTargetEpoch(ctx context.Context, c *topology.Cluster, legs []leg) error {
	for _, l := range legs {
		classic := r.Method == Classic || !CanBeAtomic(l.source, l.target) || r.atomicFailures >= maxAtomicFailures || len(c.Open()) > 0
		if !classic || !l.target.Info.ReplicatesOpenSlots() || len(c.InSyncWith(l.target)) == 0 {
			continue
		}
		waiting := fmt.Errorf("the replicas of %s have not heard its epoch", l.target.Name)
		if l.source.Epoch > l.target.Epoch {
			return cmp.Or(r.nodes.Do(ctx, l.target, "cluster", "bumpepoch"), waiting)
		}
		for _, replica := range c.InSyncWith(l.target) {
			if line, _ := replica.View.Find(l.target.ID); line.Epoch != l.target.Epoch {
				return waiting
			}
		}
	}
	return nil
}

// unsafe returns why no key of a leg may move at the moment, or nil.
func (r *run) unsafe(c *topology.Cluster, l leg) error {
	if node, hangs := r.hungMaster(c, l.move); hangs {
		return fmt.Errorf("%s was replaced while it hung, and may send stale keys when it wakes; restart it, or have `ballast repair` forget it", c.Describe(node))
	}
	if node, away := r.absentImporter(c, l); away {
		return fmt.Errorf("%s failed while it was importing slots, and on restart Valkey can give it the shard back with old data; start it while this command runs, or delete its nodes.conf and have `ballast repair` forget it", c.Describe(node))
	}
	return r.checkCopies(c, l.source, l.target)
}

// measureLink makes the run's surveys give up on a silent node soon enough to act before a failover.
func (r *run) measureLink(ctx context.Context) error {
	if r.silence > 0 {
		return nil
	}
	cluster, err := r.nodes.Survey(ctx)
	if err != nil || len(cluster.Members) == 0 {
		return err
	}
	m := cluster.Members[0]
	pinging, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	start := time.Now()
	_ = r.nodes.Client(m).Ping(pinging) // A failure takes its time too.
	r.roundTrip = time.Since(start)
	r.silence = min(m.NodeTimeout/4, time.Second) + 20*r.roundTrip
	r.nodes = r.nodes.WithSurveyTimeout(r.silence)
	return nil
}

const (
	bumpAfter = 2 * time.Second
	// agreeWithin is how long a stop waits for news of the last hand-over to spread, which may take a bump.
	agreeWithin = 10 * time.Second
)

// bumpIgnoredEpoch helps news of a finished move to spread. Nodes ignore a claim whose epoch
// is below the old owner's, and would then disagree for ever.
func (r *run) bumpIgnoredEpoch(ctx context.Context, cluster *topology.Cluster) {
	if len(cluster.Contested()) > 0 {
		return // The higher epoch would make the other claimant delete its keys.
	}
	for _, move := range r.moves {
		target := masterOfShard(cluster, move.To)
		if target == nil {
			continue
		}
		for _, m := range cluster.Disagreeing() {
			if line, _ := m.View.Find(target.ID); len(move.Slots.Intersect(target.Slots).Without(line.Slots)) > 0 {
				// A failure shows as a disagreement that lasts.
				_ = r.nodes.Do(ctx, target, "cluster", "bumpepoch")
				return
			}
		}
	}
}
