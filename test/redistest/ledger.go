package redistest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"

	"github.com/redis/go-redis/v9"
)

// Ledger writes and deletes keys without pause, and records what was acknowledged.
type Ledger struct {
	client  redis.Cmdable
	stop    context.CancelFunc
	running sync.WaitGroup
	writers []*writer
}

// writer owns its keys, so the last acknowledged write to each is known.
type writer struct {
	name    string
	entries []entry
	Audit
}

type entry struct {
	// possible has the acknowledged value, and any later one whose write failed. "" is absent.
	possible []string
	// missed is set when a delete found nothing, although the key had been written.
	missed bool
}

// Audit is the comparison of a ledger with the cluster.
type Audit struct {
	Writes, Errors int
	// Present is the number of the ledger's keys that exist.
	Present int
	// Lost keys lack their last acknowledged value. Resurrected ones exist after an acknowledged delete.
	Lost, Resurrected []string
	// Unseen keys exist after a delete that was answered with "no such key" by a
	// node that did not know of their move. They are not also in Resurrected.
	Unseen []string
}

const keysPerWriter = 4000

// StartLedger fills its keys, then runs two writers until Audit.
func StartLedger(client redis.Cmdable, seed uint64) (*Ledger, error) {
	ctx, stop := context.WithCancel(context.Background())
	l := &Ledger{client: client, stop: stop}
	batch := client.Pipeline()
	for i := range 2 {
		w := &writer{name: "ledger:" + strconv.Itoa(i) + ":", entries: make([]entry, keysPerWriter)}
		for key := range w.entries {
			w.entries[key].possible = []string{"first"}
			batch.Set(ctx, w.name+strconv.Itoa(key), "first", 0)
		}
		l.writers = append(l.writers, w)
	}
	if _, err := batch.Exec(ctx); err != nil {
		return nil, err
	}
	for i, w := range l.writers {
		random := rand.New(rand.NewPCG(seed, uint64(i)))
		l.running.Go(func() {
			for ctx.Err() == nil {
				w.write(client, random)
			}
		})
	}
	return l, nil
}

func (w *writer) write(client redis.Cmdable, random *rand.Rand) {
	index := random.IntN(len(w.entries))
	key, e := w.name+strconv.Itoa(index), &w.entries[index]
	value, missed := "", false
	var err error
	if random.IntN(3) == 0 {
		var deleted int64
		deleted, err = client.Del(context.Background(), key).Result()
		missed = deleted == 0 && (e.missed || !slices.Contains(e.possible, ""))
	} else {
		value = strconv.Itoa(w.Writes + w.Errors)
		err = client.Set(context.Background(), key, value, 0).Err()
	}
	if err != nil {
		w.Errors++
		e.possible = append(e.possible, value)
		return
	}
	w.Writes++
	*e = entry{possible: []string{value}, missed: missed || value == "" && e.missed}
}

// Stop ends the writers.
func (l *Ledger) Stop() {
	l.stop()
	l.running.Wait()
}

// Audit stops the writers and reads every key back.
func (l *Ledger) Audit() (Audit, error) {
	l.Stop()
	var audit Audit
	for _, w := range l.writers {
		audit.Writes, audit.Errors = audit.Writes+w.Writes, audit.Errors+w.Errors
		batch := l.client.Pipeline()
		replies := make([]*redis.StringCmd, len(w.entries))
		for i := range w.entries {
			replies[i] = batch.Get(context.Background(), w.name+strconv.Itoa(i))
		}
		_, _ = batch.Exec(context.Background()) // Each reply carries its own error.
		for i, e := range w.entries {
			value, err := replies[i].Result()
			if err == nil {
				audit.Present++
			} else if !errors.Is(err, redis.Nil) {
				return audit, err
			}
			switch finding := fmt.Sprintf("%s%d is %q, not %q", w.name, i, value, e.possible); {
			case slices.Contains(e.possible, value):
			case e.missed:
				audit.Unseen = append(audit.Unseen, finding)
			case e.possible[0] == "":
				audit.Resurrected = append(audit.Resurrected, finding)
			default:
				audit.Lost = append(audit.Lost, finding)
			}
		}
	}
	return audit, nil
}
