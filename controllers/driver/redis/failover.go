package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pods"
	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	askEvery   = 25 * time.Millisecond
	askTimeout = time.Second
)

// failover implements workload.Failover. It asks the replicas of one primary directly.
type failover struct {
	nodes *pool.Pool
	// pods has the old primary first.
	pods    []string
	stop    context.CancelFunc
	running sync.WaitGroup

	mu         sync.Mutex
	newPrimary string
	promotedAt time.Time
	writer     *writer
}

// WatchFailover implements workload.FailoverWatcher.
func (d Driver) WatchFailover(ctx context.Context, spec workload.FailoverSpec) (workload.Failover, error) {
	all, err := d.Finder.Pods(ctx, spec.Namespace)
	at := slices.IndexFunc(all, func(pod *corev1.Pod) bool { return pod.Name == spec.Primary })
	if at < 0 {
		return nil, cmp.Or(err, fmt.Errorf("pod/%s %w", spec.Primary, pods.ErrNoRedis))
	}
	family, nodes, err := d.Finder.Family(ctx, spec.Namespace, pods.Workload(all[at]))
	if err != nil {
		return nil, err
	}
	cluster := topology.Assemble(family.Servers)
	s := &failover{nodes: nodes, pods: append([]string{spec.Primary}, spec.Standbys...)}
	ctx, s.stop = context.WithCancel(ctx)
	var clients []*goredis.Client
	for _, pod := range s.pods {
		member := cluster.Named(pod)
		if member != nil && member.Err != nil {
			s.Close()
			return nil, fmt.Errorf("Redis in %s does not answer (%w), so nothing was done; run the drill again", pod, member.Err) //nolint:staticcheck // it begins with a name
		} else if member == nil || member.Info.Replica == (pod == spec.Primary) {
			s.Close()
			return nil, fmt.Errorf("the role of %s is not what the plan saw, so nothing was done; run the drill again", pod)
		}
		clients = append(clients, nodes.Client(member))
	}
	for i, client := range clients[1:] {
		s.running.Go(func() { s.watch(ctx, spec.Standbys[i], client) })
	}
	if spec.WriteKey != "" {
		s.writer, err = newWriter(ctx, clients, spec)
		if err != nil {
			s.Close()
			return nil, fmt.Errorf("cannot write to Redis, so nothing was done: %w", err)
		}
		s.running.Go(func() { s.writer.run(ctx) })
	}
	return s, nil
}

func (s *failover) Close() {
	s.stop()
	s.running.Wait()
	s.nodes.Close()
}

func isMaster(ctx context.Context, client *goredis.Client) bool {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	reply, err := client.Info(ctx, "replication").Result()
	return err == nil && !topology.ParseInfo(reply).Replica
}

func (s *failover) watch(ctx context.Context, pod string, client *goredis.Client) {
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

func (s *failover) Promoted() (pod string, at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.newPrimary, s.promotedAt
}

// master surveys afresh, and gives the shard's one master if every pod of the shard is in step.
func (s *failover) master(ctx context.Context) (*topology.Member, error) {
	cluster, err := s.nodes.Survey(ctx)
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

func (s *failover) Settled(ctx context.Context) error {
	_, err := s.master(ctx)
	return err
}

// CountWrites stops the writer, and looks for each acknowledged write on the master.
func (s *failover) CountWrites(ctx context.Context) (*state.DrillWrites, error) {
	s.stop()
	s.running.Wait()
	master, err := s.master(ctx)
	if err != nil {
		return nil, err
	}
	client, w := s.nodes.Client(master), s.writer
	var stored []int64
	if err := client.SMembers(ctx, w.key).ScanSlice(&stored); err != nil {
		return nil, err
	}
	client.Del(ctx, w.key) // it would expire anyway
	slices.Sort(stored)
	counts := &state.DrillWrites{Acknowledged: int64(len(w.acknowledged)), Failed: w.failed, OutageSeconds: *state.Seconds(w.outage)}
	for _, number := range w.acknowledged {
		if _, found := slices.BinarySearch(stored, number); !found {
			counts.Lost++
		}
	}
	return counts, nil
}

// writer is a client that adds numbers to one set, and tries the shard's other pods as soon as a
// write fails. An application that is slower to find the new primary sees a longer outage.
type writer struct {
	clients []*goredis.Client
	key     string
	ttl     time.Duration

	next         int64
	acknowledged []int64
	failed       int64
	// outage is the longest time between two acknowledgements with a failure in between.
	outage time.Duration
}

func newWriter(ctx context.Context, clients []*goredis.Client, spec workload.FailoverSpec) (*writer, error) {
	w := &writer{clients: clients, key: spec.WriteKey, ttl: spec.WriteTTL}
	// In a cluster, only some names fall in this shard; the server says which by MOVED.
	for tries, stem := 0, w.key; ; tries++ {
		err := w.write(ctx, clients[0])
		if _, moved := goredis.IsMovedError(err); !moved {
			return w, err
		} else if tries == 2000 {
			return nil, errors.New("no key name falls in its shard")
		}
		w.key = fmt.Sprintf("%s:%d", stem, tries)
	}
}

func (w *writer) write(ctx context.Context, client *goredis.Client) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	w.next++
	var added *goredis.IntCmd
	_, _ = client.Pipelined(ctx, func(pipe goredis.Pipeliner) error { // added has the error
		added = pipe.SAdd(ctx, w.key, w.next)
		pipe.Expire(ctx, w.key, w.ttl)
		return nil
	})
	if added.Err() != nil {
		return added.Err()
	} else if added.Val() != 1 {
		return errors.New("the write got no answer")
	}
	w.acknowledged = append(w.acknowledged, w.next)
	return nil
}

func (w *writer) run(ctx context.Context) {
	current, lastGood, failing := 0, time.Now(), false
	for worker.Sleep(ctx, askEvery) == nil {
		err := w.write(ctx, w.clients[current])
		if ctx.Err() != nil {
			break
		}
		if err == nil {
			if failing {
				w.outage = max(w.outage, time.Since(lastGood))
			}
			lastGood, failing = time.Now(), false
			continue
		}
		w.failed, failing = w.failed+1, true
		// The old primary may take a whole timeout to fail, so prefer a standby that has taken over.
		if promoted := slices.IndexFunc(w.clients[1:], func(c *goredis.Client) bool { return isMaster(ctx, c) }); promoted >= 0 {
			current = promoted + 1
		}
	}
	if failing {
		w.outage = max(w.outage, time.Since(lastGood))
	}
}
