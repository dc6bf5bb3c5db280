package mover

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// ErrFewerCopies marks a target that would keep fewer copies of a key than its source does.
var ErrFewerCopies = errors.New("moved keys would have fewer copies")

func (rules Rules) replicasNeeded(c *topology.Cluster, source, target *topology.Member) int {
	if rules.AcceptFewerCopies {
		return 0
	}
	needed := len(c.InSyncWith(source))
	if rules.EnoughReplicas > 0 {
		needed = min(needed, rules.EnoughReplicas)
	}
	// A stale replica is worse than none: it would be elected without the moved keys.
	return max(needed, min(len(c.ReplicasOf(target.ID)), 1))
}

// checkCopies returns an ErrFewerCopies if keys would be less safe on target than on source.
func (rules Rules) checkCopies(c *topology.Cluster, source, target *topology.Member) error {
	const override = "or pass --accept-fewer-copies"
	inSync := c.InSyncWith(target)
	if len(inSync) < rules.replicasNeeded(c, source, target) {
		if behind := topology.Filter(c.ReplicasOf(target.ID), func(m *topology.Member) bool { return !m.InSync() }); len(behind) > 0 {
			return fmt.Errorf("%w: %s is not in sync with its master %s; wait for that, %s", ErrFewerCopies, topology.Names(behind), target.Name, override)
		}
		return fmt.Errorf("%w: %s has %s in sync, and %s has %d; give it a replica, %s",
			ErrFewerCopies, target.Name, state.Count(len(inSync), "replica"), source.Name, len(c.InSyncWith(source)), override)
	}
	if !rules.AcceptFewerCopies && target.Persistence() == "none" && (source.Info.AOF || source.Snapshots) {
		return fmt.Errorf("%w: %s keeps nothing on disk, and %s does; turn its persistence on, %s", ErrFewerCopies, target.Name, source.Name, override)
	}
	return nil
}

// awaitReplicas returns once the target's replicas hold all that it has now. WAIT would not do:
// it speaks only of the writes of its own connection.
func (r *run) awaitReplicas(ctx context.Context, l leg) error {
	section := []string{"replication"}
	if l.target.MemoryLimit > 0 {
		section = nil
	}
	text, err := r.nodes.Client(l.target).Info(ctx, section...).Result()
	if err != nil {
		return fmt.Errorf("INFO on %s: %w", l.target.Name, err)
	}
	info := topology.ParseInfo(text)
	if info.Replica || info.ReplicationID != l.target.Info.ReplicationID {
		return fmt.Errorf("%s has restarted or become a replica", l.target.Name)
	}
	if l.target.MemoryLimit > 0 {
		if err := r.noteMemory(ctx, l.target, info); err != nil {
			return err
		}
	}
	return r.awaitOffset(ctx, l.target, info.Offset)
}

// awaitOffset fails if too few replicas follow the target's stream up to an offset.
func (r *run) awaitOffset(ctx context.Context, target *topology.Member, offset int64) error {
	r.mu.Lock()
	replicas, needed := r.roundTarget.replicas, r.roundTarget.needed
	r.mu.Unlock()
	errs := make([]error, len(replicas))
	var waiting sync.WaitGroup
	for i, replica := range replicas {
		waiting.Go(func() { errs[i] = r.catchUp(ctx, replica, target.Info.ReplicationID, offset) })
	}
	waiting.Wait()
	var following []*topology.Member
	var failure error
	for i, err := range errs {
		if err == nil {
			following = append(following, replicas[i])
		} else {
			failure = err
		}
	}
	if failure == nil || ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if len(following) < needed {
		return fmt.Errorf("%w: %w", ErrFewerCopies, failure)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.roundTarget.replicas = following
	return nil
}

// catchUp waits for as long as a replica makes progress.
func (r *run) catchUp(ctx context.Context, replica *topology.Member, stream string, offset int64) error {
	reached, advanced := int64(-1), time.Now()
	for try := 0; ; try++ {
		info, err := r.info(ctx, replica, "replication")
		switch {
		case err != nil:
			return err
		case !info.MasterLinkUp || info.ReplicationID != stream:
			return fmt.Errorf("%s has lost the link to its master", replica.Name)
		case info.Offset >= offset:
			return nil
		case info.Offset > reached:
			reached, advanced = info.Offset, time.Now()
		case time.Since(advanced) > r.silence:
			return fmt.Errorf("%s has stopped applying its master's writes", replica.Name)
		}
		if err := worker.Sleep(ctx, replicaBackoff.Delay(try)); err != nil {
			return err
		}
	}
}
