package mover

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/worker"
)

const snapshotTimeout = 30 * time.Minute

// saveSnapshots has each server with no AOF write down what the move changed: a target's old
// snapshot lacks the moved keys, and a source's would bring them back. Targets go first, so
// that some snapshot always has them.
func (r *run) saveSnapshots(ctx context.Context) error {
	if !r.Record.Unsaved {
		return nil
	}
	s := &saving{run: r, begun: map[string]bool{}}
	var failure error
	waitForMasters := time.Now().Add(rollBackTimeout)
	_, err := r.nodes.Await(ctx, snapshotTimeout, func(c *topology.Cluster) error {
		// A target is in danger from a restart until its snapshot is there.
		waiting := r.protect(ctx, c)
		if !r.allAnswer(c) && s.concernsAny(c) {
			waiting = fmt.Errorf("a master does not answer")
		}
		if worker.IsTerminal(waiting) && !s.concernsAny(c) {
			waiting = nil
		}
		if len(r.Record.Reloaded) > 0 {
			failure = errReloaded
			return nil
		}
		if waiting != nil && time.Now().After(waitForMasters) {
			failure = fmt.Errorf("the moved keys are in no snapshot yet, as %w", waiting)
			return nil
		}
		if waiting == nil {
			waitForMasters = time.Now().Add(rollBackTimeout)
			waiting, failure = s.next(ctx, c)
		}
		if waiting != nil {
			r.report(func(p *Progress) { p.Waiting = waiting.Error() })
		}
		return waiting
	})
	if err != nil {
		return fmt.Errorf("the moved keys may be in no snapshot yet: %w", err)
	}
	if failure != nil {
		return failure
	}
	return r.remember(ctx, func(record *Record) { record.Unsaved = false })
}

type saving struct {
	*run
	// begun has the run ids of the servers that were asked to save.
	begun map[string]bool
}

func (s *saving) concernsAny(c *topology.Cluster) bool {
	return slices.ContainsFunc(c.Members, (*topology.Member).SnapshotsOnly)
}

// next starts the snapshots that are due, and returns what it waits for.
func (s *saving) next(ctx context.Context, c *topology.Cluster) (waiting, failure error) {
	for _, targets := range []bool{true, false} {
		for _, shard := range s.shards {
			master := masterOfShard(c, shard.ids)
			if master == nil || len(shard.takes) > 0 != targets {
				continue
			}
			for _, m := range topology.Filter(append(c.InSyncWith(master), master), (*topology.Member).SnapshotsOnly) {
				done, err := s.save(ctx, m)
				if err != nil {
					return nil, err
				}
				if !done {
					waiting = fmt.Errorf("%s is writing a snapshot", m.Name)
				}
			}
		}
		if waiting != nil {
			return waiting, nil
		}
	}
	return nil, nil
}

func (s *saving) save(ctx context.Context, m *topology.Member) (done bool, err error) {
	const advice = "a restart would now lose or revive moved keys, so get BGSAVE to work there"
	switch begun := s.begun[m.Info.RunID]; {
	case m.Info.Saving:
		return false, nil
	case begun && m.Info.SnapshotFailed:
		return false, fmt.Errorf("%s could not write a snapshot, and its log says why; %s", m.Name, advice)
	case begun:
		return true, nil
	}
	if err := s.fence(); err != nil {
		return false, err
	}
	err = s.nodes.Client(m).BgSave(ctx).Err()
	switch {
	case !pool.IsReply(err), redis.HasErrorPrefix(err, "Background save already"), redis.HasErrorPrefix(err, "Another child process"):
		s.begun[m.Info.RunID] = err == nil
		return false, nil
	case m.ConfigKnown:
		return false, fmt.Errorf("BGSAVE on %s: %w; %s", m.Name, err, advice)
	}
	s.note("%s allows neither CONFIG GET nor BGSAVE; if it keeps snapshots, have it take one now", m.Name)
	return true, nil
}
