// Package mirror keeps what ballast has seen of a cluster in SQLite, so that reads have an answer
// while the link is down. route.go says which requests it answers.
package mirror

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	// batchDelay lets changes pile up into one transaction.
	batchDelay = time.Second
	// flushEvery is how often notes and ages are written when nothing else is, and a failure retried.
	flushEvery = 5 * time.Second
	sweepEvery = time.Hour
	// maxPending bounds the changes that wait for a slow disk. Past it they are dropped, and
	// the informers' contents are written anew.
	maxPending = 50_000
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

	mu       sync.Mutex
	pending  []change
	dropped  bool
	notes    map[noteKey]note
	trackers []*tracker

	// writing guards what only one writer at a time may touch.
	writing sync.Mutex
	// complete holds the subsets of which the file completeIn has missed no change since they were listed.
	complete   map[subsetKey]bool
	completeIn *database
	swept      time.Time
	failedAt   time.Time
}

// New makes a mirror. It touches no file yet.
func New(config Config) *Mirror {
	return &Mirror{config: config, store: &store{config: config}, wake: make(chan struct{}, 1), notes: map[noteKey]note{}, complete: map[subsetKey]bool{}}
}

// Run writes changes in batches until ctx ends.
func (m *Mirror) Run(ctx context.Context) {
	if m.config.Size == 0 {
		return
	}
	_, _ = m.store.open(ctx, false) // a failure is reported
	ticker := time.NewTicker(flushEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-m.wake:
			if worker.Sleep(ctx, batchDelay) != nil {
				return
			}
		}
		m.flush(ctx, flushEvery)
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
	if len(m.pending) == maxPending {
		m.pending, m.dropped = nil, true
	}
	m.pending = append(m.pending, c)
	m.mu.Unlock()
	worker.Wake(m.wake)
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
		clear(m.complete)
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
	m.pending = append(b.changes, m.pending...)
	if len(m.pending) >= maxPending {
		m.pending, m.dropped = nil, true
	}
	for key, n := range b.notes {
		if _, newer := m.notes[key]; !newer {
			m.notes[key] = n
		}
	}
}

type verb int

const (
	put verb = iota
	remove
	// missing is a 404, which names no UID.
	missing
	listed
	absent
	current
)

// change is one step, to be applied in order.
type change struct {
	verb   verb
	subset kube.Subset
	at     time.Time
	object Copy
	list   *List
	why    state.SourceState
}

// List is a complete list of a subset.
type List struct {
	Objects []Copy
	Version string
	// Begun is when a consistent list was asked for. Whatever was stored before then gives way to
	// it, as it must after etcd is restored. It is zero for a list that may be out of date.
	Begun time.Time
}

// Put stores one object, unless a newer one is there.
func (m *Mirror) Put(subset kube.Subset, object Copy) {
	m.enqueue(change{verb: put, subset: subset, at: time.Now(), object: object})
}

// Delete removes an object, but no other of its name.
func (m *Mirror) Delete(subset kube.Subset, object Copy) {
	m.enqueue(change{verb: remove, subset: subset, at: time.Now(), object: object})
}

// Missing removes what was stored under a name before the server was asked, and answered 404.
func (m *Mirror) Missing(resource schema.GroupVersionResource, name state.Name, asked time.Time) {
	m.enqueue(change{verb: missing, subset: kube.Subset{Resource: resource}, at: asked, object: Copy{name: name}})
}

// Listed makes a subset hold the objects of a list and no others.
func (m *Mirror) Listed(subset kube.Subset, list List) {
	m.enqueue(change{verb: listed, subset: subset, at: time.Now(), list: &list})
}

// Current says that every change of a listed subset up to a moment has been handed over.
func (m *Mirror) Current(subset kube.Subset, asOf time.Time) {
	m.enqueue(change{verb: current, subset: subset, at: asOf})
}
