package redis

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/worker"
)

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
