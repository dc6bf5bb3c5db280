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
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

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

// writes implements workload.Writes.
type writes struct {
	*writer
	driver  *Driver
	nodes   *pool.Pool
	pods    []*corev1.Pod
	stop    context.CancelFunc
	running sync.WaitGroup
}

// StartWrites implements workload.Writer.
func (d *Driver) StartWrites(ctx context.Context, shard []*corev1.Pod, key string, ttl time.Duration) (workload.Writes, error) {
	w := &writes{driver: d, nodes: pool.New(d.Finder.Config(shard[0].Namespace)), pods: shard}
	ctx, w.stop = context.WithCancel(ctx)
	var clients []*goredis.Client
	var err error
	for _, pod := range shard {
		if m := w.nodes.Ask(ctx, d.Finder.Endpoint(ctx, pod)); m.Err == nil {
			clients = append(clients, w.nodes.Client(m))
		} else if pod == shard[0] {
			err = m.Err
		}
	}
	if err == nil {
		w.writer, err = newWriter(ctx, clients, key, ttl)
	}
	if err != nil {
		w.Close()
		return nil, fmt.Errorf("cannot write to Redis, so nothing was done: %w", err)
	}
	w.running.Go(func() { w.run(ctx) })
	return w, nil
}

func (w *writes) Close() {
	w.stop()
	w.running.Wait()
	w.nodes.Close()
}

func (w *writes) Count(ctx context.Context, primary string) (*state.DrillWrites, error) {
	w.stop()
	w.running.Wait()
	current, err := w.driver.Finder.Pods(ctx, w.pods[0].Namespace)
	pod, found := lo.Find(current, func(pod *corev1.Pod) bool { return pod.Name == primary })
	if !found {
		return nil, cmp.Or(err, fmt.Errorf("pod %s is gone", primary))
	}
	var stored []int64
	err = w.nodes.Query(ctx, w.driver.Finder.Endpoint(ctx, pod), func(ctx context.Context, client *goredis.Client) error {
		if err := client.SMembers(ctx, w.key).ScanSlice(&stored); err != nil {
			return err
		}
		client.Del(ctx, w.key) // it would expire anyway
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &state.DrillWrites{
		Acknowledged: int64(len(w.acknowledged)), Failed: w.failed, Lost: int64(len(lo.Without(w.acknowledged, stored...))), OutageSeconds: *state.Seconds(w.outage),
	}, nil
}

func isMaster(ctx context.Context, client *goredis.Client) bool {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	reply, err := client.Info(ctx, "replication").Result()
	return err == nil && !topology.ParseInfo(reply).Replica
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

func newWriter(ctx context.Context, clients []*goredis.Client, key string, ttl time.Duration) (*writer, error) {
	w := &writer{clients: clients, key: key, ttl: ttl}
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
