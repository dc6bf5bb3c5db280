package maintenance

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/controllers/redis"
	"github.com/ballast-ops/ballast/controllers/redis/topology"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	askEvery   = 25 * time.Millisecond
	askTimeout = time.Second
	// lookEvery paces what costs more than one question to a replica: a survey, or a read of a pod.
	lookEvery = 200 * time.Millisecond
)

// shard asks one Redis primary's replicas directly, far more often than the rows are refreshed.
// Its methods accept a nil receiver, for a workload that is not Redis.
type shard struct {
	target *redis.Target
	// pods has the old primary first.
	pods    []string
	stop    context.CancelFunc
	running sync.WaitGroup

	mu         sync.Mutex
	newPrimary string
	promotedAt time.Time
	lastSurvey time.Time
	writer     *writer
}

func (d *drill) openShard(ctx context.Context, c cast) (*shard, error) {
	target, err := d.redis.Open(ctx, state.Ref{Kind: state.KindPod, Namespace: d.journal.Name.Namespace, Name: d.Primary})
	if err != nil {
		return nil, err
	}
	s := &shard{target: target, pods: append([]string{d.Primary}, d.Standbys...)}
	ctx, s.stop = context.WithCancel(ctx)
	var clients []*goredis.Client
	for _, pod := range s.pods {
		member := target.Cluster.Named(pod)
		if member != nil && member.Err != nil {
			s.close()
			return nil, fmt.Errorf("Redis in %s does not answer (%w), so nothing was done; run the drill again", pod, member.Err) //nolint:staticcheck // it begins with a name
		} else if member == nil || member.Info.Replica == (pod == d.Primary) {
			s.close()
			return nil, fmt.Errorf("the role of %s is not what the plan saw, so nothing was done; run the drill again", pod)
		}
		clients = append(clients, target.Client(member))
	}
	for i, client := range clients[1:] {
		s.running.Go(func() { s.watch(ctx, d.Standbys[i], client) })
	}
	if d.Writes {
		if s.writer, err = newWriter(ctx, clients, c, d); err != nil {
			s.close()
			return nil, fmt.Errorf("cannot write to Redis, so nothing was done: %w", err)
		}
		s.running.Go(func() { s.writer.run(ctx) })
	}
	return s, nil
}

func (s *shard) close() {
	if s != nil {
		s.stop()
		s.running.Wait()
		s.target.Close()
	}
}

func isMaster(ctx context.Context, client *goredis.Client) bool {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	reply, err := client.Info(ctx, "replication").Result()
	return err == nil && !topology.ParseInfo(reply).Replica
}

func (s *shard) watch(ctx context.Context, pod string, client *goredis.Client) {
	for !isMaster(ctx, client) {
		if worker.Sleep(ctx, askEvery) != nil {
			return
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.newPrimary == "" {
		s.newPrimary, s.promotedAt = pod, time.Now()
	}
}

func (s *shard) promoted() (pod string, at time.Time) {
	if s == nil {
		return "", at
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.newPrimary, s.promotedAt
}

// master surveys afresh, and gives the shard's one master if every pod of the shard is in step.
func (s *shard) master(ctx context.Context) (*topology.Member, error) {
	cluster, err := s.target.Survey(ctx)
	if err != nil {
		return nil, err
	}
	var masters []*topology.Member
	for _, pod := range s.pods {
		switch member := cluster.Named(pod); {
		case member == nil || member.Err != nil:
			return nil, fmt.Errorf("%s does not answer", pod)
		case !member.Info.Replica:
			masters = append(masters, member)
		case !member.Info.MasterLinkUp:
			return nil, fmt.Errorf("%s is not in sync", pod)
		}
	}
	if len(masters) != 1 {
		return nil, fmt.Errorf("its shard has %d masters", len(masters))
	} else if masters[0].Info.ClusterEnabled {
		return masters[0], cluster.Serving()
	}
	return masters[0], nil
}

// whole is master, but no more often than a survey can be afforded.
func (s *shard) whole(ctx context.Context) error {
	_ = worker.Sleep(ctx, lookEvery-time.Since(s.lastSurvey))
	_, err := s.master(ctx)
	s.lastSurvey = time.Now()
	return err
}

// leadsAgain reports whether the old primary's replacement serves as master. A row may only
// be repeating what its peers remember.
func (s *shard) leadsAgain(ctx context.Context) bool {
	_ = worker.Sleep(ctx, lookEvery-time.Since(s.lastSurvey))
	cluster, err := s.target.Survey(ctx)
	if s.lastSurvey = time.Now(); err != nil {
		return false
	}
	member := cluster.Named(s.pods[0])
	return member != nil && member.Err == nil && !member.Info.Replica && (member.StateOK || !member.Info.ClusterEnabled)
}

// countWrites stops the writer, and looks for each acknowledged write on the master.
func (s *shard) countWrites(ctx context.Context) (*state.DrillWrites, error) {
	s.stop()
	s.running.Wait()
	master, err := s.master(ctx)
	if err != nil {
		return nil, err
	}
	client, w := s.target.Client(master), s.writer
	var stored []int64
	if err := client.SMembers(ctx, w.key).ScanSlice(&stored); err != nil {
		return nil, err
	}
	client.Del(ctx, w.key) // it would expire anyway
	slices.Sort(stored)
	counts := &state.DrillWrites{Acknowledged: int64(len(w.acknowledged)), Failed: w.failed, OutageSeconds: *seconds(w.outage)}
	for _, number := range w.acknowledged {
		if _, found := slices.BinarySearch(stored, number); !found {
			counts.Lost++
		}
	}
	return counts, nil
}
