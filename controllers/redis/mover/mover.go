package mover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// ErrStopped means that the run was asked to stop, and left no slot open.
var ErrStopped = errors.New("stopped with no slot left open")

// Progress is the state of a run.
type Progress struct {
	Slots, TotalSlots int
	Keys              int64          // moved by this run
	Moving            topology.Slots // not yet moved
	Method            Method         // in use at the moment
	// Waiting says what holds the run up, if anything does.
	Waiting string
}

// Rules say which moves are safe enough.
type Rules struct {
	state.MoveRisks
	// EnoughReplicas, unless zero, is as many as a target needs, however many its source has.
	EnoughReplicas int
}

// Options tune a run. The zero value works.
type Options struct {
	Rules
	Method Method
	// Fence is asked before each write. An error ends the run where it stands.
	Fence func() error
	// Stop, once closed, ends the run at the next point where no slot is open.
	Stop <-chan struct{}
	// Progress is called often, never twice at once, and must not block.
	Progress func(Progress)
	// Note tells of something that the user should know, such as a fallback.
	Note func(string)
	// Timeout is how long a cluster in trouble is waited for. The default is a minute.
	Timeout time.Duration
	// CallerReplacesReplicas ends the run when a target loses a replica, as none would come while it waits.
	CallerReplacesReplicas bool
	// Record is carried from one run to the next, and Save stores it after each change.
	Record *Record
	Save   func(context.Context) error
}

// Run moves the slots, and returns nil only once every node agrees on the outcome. A run that
// fails closes its open slots first, if the cluster lets it. Ending the context abandons the run
// at once, like a kill.
func Run(ctx context.Context, nodes *pool.Pool, moves []Move, options Options) error {
	return newRun(nodes, moves, options).toEnd(ctx)
}

// Close is Run for moves that were left open. Each slot ends at its target or, where it cannot
// safely get there, at its source.
func Close(ctx context.Context, nodes *pool.Pool, moves []Move, options Options) error {
	r := newRun(nodes, moves, options)
	r.onlyOpen = true
	return r.toEnd(ctx)
}

const maxRetries = 8

var (
	retryBackoff   = worker.Backoff{First: 40 * time.Millisecond, Max: 1300 * time.Millisecond, Factor: 2}
	jobBackoff     = worker.Backoff{First: 2 * time.Millisecond, Max: 100 * time.Millisecond, Factor: 1.02}
	replicaBackoff = worker.Backoff{First: 500 * time.Microsecond, Max: 20 * time.Millisecond, Factor: 2}
)

var (
	errGaveUp = errors.New("gave up waiting for the cluster")
	errUndone = errors.New("the slots do not stay where they are moved")
)

type fenceError struct{ error }

type run struct {
	Options
	nodes    *pool.Pool
	moves    []Move
	onlyOpen bool
	shards   []*shard
	// roundTrip and silence are known after the first survey. A node counts as silent after silence.
	roundTrip, silence time.Duration

	// These belong to the goroutine that runs the rounds.
	prepared       map[string]*route // by the run ids of a leg's ends
	justChecked    bool              // this round has looked for stray keys
	goBack         bool              // the open slots are to be closed at their source
	atomicFailures int

	// interrupted ends the round's legs after their present window.
	interrupted atomic.Bool
	// sending is held for each burst over a near link; see acquireSend.
	sending   *semaphore.Weighted
	recording sync.Mutex
	// handingOver is held for each hand-over on Valkey; see handOver.
	handingOver sync.Mutex

	mu          sync.Mutex
	progress    Progress
	lastNote    string
	roundTarget targetState
	// uncertain slots may have a key on both ends; of the unconfirmed keys, the target's copy is stale.
	uncertain   topology.Slots
	unconfirmed []keyList
	// lastSent has, by slot, the last key that a target has taken and its replicas may lack.
	lastSent map[int]sentKey
}

func newRun(nodes *pool.Pool, moves []Move, options Options) *run {
	options.Timeout = cmp.Or(options.Timeout, time.Minute)
	options.Record = cmp.Or(options.Record, &Record{})
	moves = options.Record.Current(moves)
	r := &run{
		Options: options, nodes: nodes, moves: moves, shards: shardsOf(moves), prepared: map[string]*route{},
		sending: semaphore.NewWeighted(concurrentSends), uncertain: SlotsOf(moves), lastSent: map[int]sentKey{},
	}
	r.progress.TotalSlots = SlotsOf(moves).Count()
	// The names of those keys went with the process that knew them.
	r.Record.Exposed, r.Record.Unconfirmed = r.Record.Exposed.Union(r.Record.Unconfirmed), nil
	return r
}

func (r *run) toEnd(ctx context.Context) error {
	defer r.releaseAll(ctx)
	err := r.rounds(ctx)
	if err != nil && !errors.Is(err, ErrStopped) && ctx.Err() == nil && !errors.As(err, new(fenceError)) {
		err = r.rollBack(ctx, err)
	}
	var fenced fenceError
	switch {
	case err != nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.As(err, &fenced):
		return fenced.error
	case len(r.Record.Reloaded) > 0 && r.onlyOpen: // The sources' snapshots may be the last copy.
		return err
	case len(r.Record.Reloaded) > 0:
		return cmp.Or(err, errReloaded)
	}
	if unsaved := r.saveSnapshots(ctx); unsaved != nil && err != nil && !errors.Is(err, ErrStopped) {
		return fmt.Errorf("%w; also, %w", err, unsaved)
	} else if unsaved != nil {
		return unsaved
	}
	return err
}

func (r *run) rounds(ctx context.Context) error {
	var failure error
	for retries := 0; ; {
		before := r.progress.Slots
		done, err := r.round(ctx)
		switch {
		case done:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.As(err, new(fenceError)), worker.IsTerminal(err), errors.Is(err, ErrStopped), errors.Is(err, errGaveUp):
			return err
		case r.progress.Slots > before:
			retries = 0
		case retries == maxRetries:
			return fmt.Errorf("no progress after %d tries: %w", maxRetries, cmp.Or(err, failure, errUndone))
		default:
			retries++
		}
		if err != nil && (failure == nil || err.Error() != failure.Error()) {
			r.note("planning again from the live cluster after: %v", err)
		}
		// The first try again is at once, as a master that has crashed cannot wait.
		if err != nil && failure != nil {
			_ = worker.Sleep(ctx, retryBackoff.Delay(retries-1))
		}
		r.goBack = errors.Is(err, ErrFewerCopies)
		if err != nil || retries == 0 {
			failure = err
		}
	}
}

func (r *run) fence() error {
	if r.Fence != nil {
		if err := r.Fence(); err != nil {
			return fenceError{err}
		}
	}
	return nil
}

func (r *run) stopping() bool { return worker.IsClosed(r.Stop) }

func (r *run) note(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if note := fmt.Sprintf(format, args...); r.Note != nil && note != r.lastNote {
		r.lastNote = note
		r.Note(note)
	}
}

func (r *run) report(change func(*Progress)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.progress.Waiting = ""
	change(&r.progress)
	if r.Progress != nil {
		r.Progress(r.progress)
	}
}

func (r *run) moved(method Method, slots topology.Slots, keys int64) {
	r.report(func(p *Progress) {
		p.Method, p.Keys = method, p.Keys+keys
		if len(slots) > 0 {
			p.Moving = p.Moving.Without(slots)
			p.Slots = p.TotalSlots - p.Moving.Count()
		}
	})
}

// round reads the cluster and does the next part of the plan.
func (r *run) round(ctx context.Context) (done bool, err error) {
	cluster, all, err := r.awaitStable(ctx)
	if err != nil {
		return false, err
	}
	r.report(func(p *Progress) {
		p.Moving = slotsOfLegs(all)
		p.Slots = p.TotalSlots - p.Moving.Count()
	})
	open := cluster.Open()
	legs := nextRound(all, open)
	switch {
	case len(cluster.InJobs()) > 0:
		return false, r.watching(ctx, cluster, legs, func() error { return r.adoptJobs(ctx, cluster) })
	case len(legs) == 0 || r.onlyOpen && len(open) == 0:
		return true, nil
	case len(open) > 0:
		return false, r.closeOpen(ctx, cluster, legs)
	case len(r.Record.Reloaded) > 0:
		return false, errReloaded
	case r.stopping():
		return false, ErrStopped
	}
	if err := r.prepare(ctx, cluster, legs); err != nil {
		return false, err
	}
	atomic, classic, err := r.chooseMethods(ctx, legs)
	if err != nil {
		return false, err
	}
	if len(atomic) == 0 && !r.Record.Opened {
		if err := r.remember(ctx, func(record *Record) { record.Opened = true }); err != nil {
			return false, err
		}
	}
	return false, r.watching(ctx, cluster, legs, func() error {
		if len(atomic) > 0 {
			return r.moveAtomic(ctx, atomic)
		}
		return r.inParallel(classic, func(l leg) error { return r.moveClassic(ctx, l, false) })
	})
}

// closeOpen takes open slots to their target or, where that is not safe, back to their source.
func (r *run) closeOpen(ctx context.Context, cluster *topology.Cluster, legs []leg) error {
	if err := r.remember(ctx, func(record *Record) { record.Unsaved, record.Opened = true, true }); err != nil {
		return err
	}
	for _, l := range legs {
		why := r.unsafe(cluster, l)
		if why == nil && r.goBack {
			why = fmt.Errorf("the replicas of %s do not keep up", l.target.Name)
		}
		if why != nil && len(l.slots) > 0 {
			r.note("closed %s at %s again: %v", l.slots.Brief(), l.source.Name, why)
			return r.closeAtSource(ctx, l)
		}
	}
	for _, l := range legs {
		if err := r.findRoute(ctx, l); err != nil {
			return err
		}
	}
	return r.watching(ctx, cluster, legs, func() error {
		return r.inParallel(legs, func(l leg) error { return r.moveClassic(ctx, l, true) })
	})
}

// inParallel lets every leg reach a safe point, so that one failure leaves no other slots open.
func (r *run) inParallel(legs []leg, move func(leg) error) error {
	errs := make([]error, len(legs))
	var moving sync.WaitGroup
	for i, l := range legs {
		moving.Go(func() {
			if errs[i] = move(l); errs[i] != nil {
				r.interrupted.Store(true)
			}
		})
	}
	moving.Wait()
	return cmp.Or(errs...)
}
