package mover

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	probeEvery = 50 * time.Millisecond
	// shardsPerProbe is how many masters are probed at that rate; more slow it down.
	shardsPerProbe = 8
)

// watching runs legs while it watches their ends. A leg that waits for a node that hangs can
// notice nothing itself.
func (r *run) watching(ctx context.Context, cluster *topology.Cluster, legs []leg, move func() error) error {
	r.interrupted.Store(false)
	r.setRoundTarget(cluster, legs)
	watch, stop := context.WithCancel(ctx)
	var watchers sync.WaitGroup
	defer watchers.Wait()
	defer stop()
	for _, s := range r.shards {
		if s.master != nil {
			watchers.Go(func() { r.watchMaster(watch, s) })
		}
	}
	if len(legs) > 0 {
		watchers.Go(func() { r.watchTarget(watch, legs[0].target) })
	}
	return move()
}

// info asks for one section of INFO, or the usual ones, and gives up once the node counts as silent.
func (r *run) info(ctx context.Context, m *topology.Member, section ...string) (topology.Info, error) {
	ctx, cancel := context.WithTimeout(ctx, r.silence)
	defer cancel()
	text, err := r.nodes.Client(m).Info(ctx, section...).Result()
	if err != nil {
		return topology.Info{}, fmt.Errorf("INFO on %s: %w", m.Name, err)
	}
	return topology.ParseInfo(text), nil
}

func (r *run) watchMaster(ctx context.Context, s *shard) {
	for worker.Sleep(ctx, probeEvery*time.Duration(1+len(r.shards)/shardsPerProbe)) == nil {
		asked := time.Now()
		if info, err := r.info(ctx, s.master, "replication"); err == nil && info.ReplicationID == s.master.Info.ReplicationID {
			s.heard = asked
			r.release(ctx, s)
			continue
		}
		if ctx.Err() != nil {
			return
		}
		r.interrupted.Store(true)
		if c, err := r.nodes.Survey(ctx); err == nil {
			r.holdIfSilent(ctx, c, s)
			if slices.ContainsFunc(c.Missing(), func(n topology.Node) bool { return n.ID == s.master.ID && n.Failed() }) {
				r.nodes.Disconnect(s.master)
			}
		}
	}
}

// watchTarget stops the legs as soon as the target evicts keys or loses a replica that it needs.
func (r *run) watchTarget(ctx context.Context, target *topology.Member) {
	for worker.Sleep(ctx, probeEvery) == nil {
		var trouble error
		if target.MemoryLimit > 0 {
			if info, err := r.info(ctx, target); err == nil {
				trouble = r.noteMemory(ctx, target, info)
			}
		}
		if trouble == nil {
			trouble = r.awaitOffset(ctx, target, 0)
		}
		if trouble != nil && ctx.Err() == nil {
			r.mu.Lock()
			r.roundTarget.trouble = trouble
			r.mu.Unlock()
			return
		}
	}
}

// targetState is what the legs of a round share about their target.
type targetState struct {
	// replicas were in sync when the round began, and needed of them must stay so.
	replicas []*topology.Member
	needed   int
	// usedMemory was read last, and reserved is for the keys on their way.
	usedMemory, reserved int64
	// evicted is the count of the server whose run id is run, when it was read last.
	evicted int64
	run     string
	trouble error
}

func (r *run) setRoundTarget(cluster *topology.Cluster, legs []leg) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(legs) == 0 {
		r.roundTarget = targetState{}
		return
	}
	target, last := legs[0].target, r.roundTarget
	r.roundTarget = targetState{replicas: cluster.InSyncWith(target), usedMemory: target.Info.UsedMemory, evicted: target.Info.EvictedKeys, run: target.Info.RunID}
	if last.run == r.roundTarget.run {
		r.roundTarget.evicted = last.evicted
	}
	for _, l := range legs {
		if len(l.slots) > 0 {
			r.roundTarget.needed = max(r.roundTarget.needed, r.replicasNeeded(cluster, l.source, target))
		}
	}
}

func (r *run) targetTrouble() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.roundTarget.trouble
}
