// Package mirror keeps what ballast has seen of a cluster in SQLite, so that reads have an answer
// while the link is down. route.go says which requests it answers.
package mirror

import (
	"context"
	"sync"
	"time"

	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	// gatherFor lets changes pile up into one transaction.
	gatherFor = time.Second
	// beatEvery is how often notes and ages are written when nothing else is, and a failure retried.
	beatEvery  = 5 * time.Second
	sweepEvery = time.Hour
	// mostPending bounds the changes that wait for a slow disk. Past it they are dropped, and
	// the informers' contents are written anew.
	mostPending = 50_000
)

// Config says where a mirror is kept, and how much of it.
type Config struct {
	Dir string
	// Size is in bytes. Zero keeps no mirror.
	Size      int64
	Retention time.Duration
	// Heard gives the time at which the server was last heard from.
	Heard func() time.Time
	// Report is told what is wrong with the store, and "" once nothing is.
	Report func(problem string)
}

// Mirror is the store of one cluster and user. No method that takes a change waits for the disk.
type Mirror struct {
	config Config
	store  *store
	wake   chan struct{}

	mu        sync.Mutex
	pending   []change
	dropped   bool
	notes     map[noteKey]note
	followers []*follower

	// writing guards what only one writer at a time may touch.
	writing sync.Mutex
	// whole holds the subsets of which the file wholeIn has missed no change since they were listed.
	whole    map[place]bool
	wholeIn  *database
	swept    time.Time
	failedAt time.Time
}

// New makes a mirror. It touches no file yet.
func New(config Config) *Mirror {
	return &Mirror{config: config, store: &store{config: config}, wake: make(chan struct{}, 1), notes: map[noteKey]note{}, whole: map[place]bool{}}
}

// Run writes changes in batches until ctx ends.
func (m *Mirror) Run(ctx context.Context) {
	if m.config.Size == 0 {
		return
	}
	_, _ = m.store.open(ctx, false) // a failure is reported
	beat := time.NewTicker(beatEvery)
	defer beat.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-beat.C:
		case <-m.wake:
			if worker.Sleep(ctx, gatherFor) != nil {
				return
			}
		}
		m.flush(ctx, beatEvery)
	}
}

// Flush writes all that waits.
func (m *Mirror) Flush(ctx context.Context) { m.flush(ctx, 0) }

// Close writes what waits, for as long as ctx allows.
func (m *Mirror) Close(ctx context.Context) {
	m.Flush(ctx)
	m.store.close()
}

func (m *Mirror) enqueue(c change) {
	if m.config.Size == 0 || ReadOf(c.subset.Resource) == Private {
		return
	}
	m.mu.Lock()
	if len(m.pending) == mostPending {
		m.pending, m.dropped = nil, true
	}
	m.pending = append(m.pending, c)
	m.mu.Unlock()
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

// flush leaves a store alone that has failed within rest.
func (m *Mirror) flush(ctx context.Context, rest time.Duration) {
	m.writing.Lock()
	defer m.writing.Unlock()
	if m.config.Size == 0 || time.Since(m.failedAt) < rest {
		return
	}
	// The ages are taken first, so that they vouch for no change that is still to come.
	b := batch{ages: m.ages()}
	m.mu.Lock()
	b.changes, b.notes, m.pending, m.notes = m.pending, m.notes, nil, map[noteKey]note{}
	if m.dropped {
		clear(m.whole)
	}
	m.dropped = false
	m.mu.Unlock()

	err := m.write(ctx, b, false)
	if isCorrupt(err) || isFull(err) {
		if isCorrupt(err) {
			m.store.fail(ctx, err)
		}
		err = m.write(ctx, b, isFull(err))
	}
	if err != nil {
		m.failedAt = time.Now()
		m.putBack(b)
		m.store.fail(ctx, err)
	} else {
		m.store.works()
	}
}

// putBack keeps a batch for the next try. Writing a change twice does no harm.
func (m *Mirror) putBack(b batch) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.pending = append(b.changes, m.pending...); len(m.pending) >= mostPending {
		m.pending, m.dropped = nil, true
	}
	for key, n := range b.notes {
		if _, newer := m.notes[key]; !newer {
			m.notes[key] = n
		}
	}
}
