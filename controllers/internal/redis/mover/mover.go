package mover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/controllers/internal/redis/pool"
	"github.com/ballast-ops/ballast/controllers/internal/redis/topology"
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
}

// Options tune a run. The zero value works.
type Options struct {
	Method Method
	// Fence is asked before each write. An error ends the run where it stands.
	Fence func() error
	// Stop, once closed, ends the run at the next point where no slot is open.
	Stop <-chan struct{}
	// Progress is called often, never twice at once, and must not block.
	Progress func(Progress)
	// Note tells of something that the user should know, such as a fallback.
	Note func(string)
	// Patience is how long a cluster in trouble is waited for. The default is a minute.
	Patience time.Duration
}

// Run moves the slots, and returns nil only once every node agrees on the outcome.
// Ending the context abandons the run at once, like a kill.
func Run(ctx context.Context, nodes *pool.Pool, moves []Move, options Options) error {
	if options.Patience == 0 {
		options.Patience = time.Minute
	}
	r := &run{Options: options, nodes: nodes, moves: moves, paces: map[string]*pace{}}
	r.progress.TotalSlots = SlotsOf(moves).Count()
	var failure error
	for setbacks := 0; ; {
		before := r.progress.Slots
		done, err := r.round(ctx)
		var refusal *Refusal
		var fenced fenceError
		switch {
		case done:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.As(err, &fenced):
			return fenced.error
		case errors.Is(err, ErrStopped), errors.As(err, &refusal), errors.Is(err, errGaveUp):
			return err
		case r.progress.Slots > before:
			setbacks = 0
		case setbacks == maxSetbacks:
			return fmt.Errorf("no progress after %d tries: %w", maxSetbacks, cmp.Or(err, failure, errUndone))
		default:
			setbacks++
		}
		if err != nil && (failure == nil || err.Error() != failure.Error()) {
			r.note("planning again from the live cluster after: %v", err)
		}
		if err != nil {
			failure = err
			_ = worker.Sleep(ctx, time.Duration(setbacks*setbacks)*20*time.Millisecond)
		}
	}
}

const maxSetbacks = 8

var (
	errGaveUp = errors.New("gave up waiting for the cluster")
	errUndone = errors.New("the slots do not stay where they are moved")
)

type fenceError struct{ error }

type run struct {
	Options
	nodes *pool.Pool
	moves []Move

	// bursting is held for each burst over a near link; see takeTurn.
	bursting sync.Mutex

	mu             sync.Mutex
	progress       Progress
	paces          map[string]*pace // by source
	lastNote       string
	atomicFailures int
}

func (r *run) fence() error {
	if r.Fence != nil {
		if err := r.Fence(); err != nil {
			return fenceError{err}
		}
	}
	return nil
}

func (r *run) stopping() bool {
	select {
	case <-r.Stop:
		return true
	default:
		return false
	}
}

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
	change(&r.progress)
	r.progress.Slots = r.progress.TotalSlots - r.progress.Moving.Count()
	if r.Progress != nil {
		r.Progress(r.progress)
	}
}

func (r *run) moved(method Method, slots topology.Slots, keys int64) {
	r.report(func(p *Progress) { p.Method, p.Moving, p.Keys = method, p.Moving.Without(slots), p.Keys+keys })
}

// round reads the cluster and does the next part of the plan.
func (r *run) round(ctx context.Context) (done bool, err error) {
	cluster, legs, err := r.steady(ctx)
	if err != nil {
		return false, err
	}
	r.report(func(p *Progress) {
		p.Moving = nil
		for _, l := range legs {
			p.Moving = p.Moving.Union(l.slots)
		}
	})
	open := cluster.Open()
	switch {
	case len(cluster.InJobs()) > 0:
		return false, r.adoptJobs(ctx, cluster)
	case len(legs) == 0:
		return true, nil
	case r.stopping() && len(open) == 0:
		return false, ErrStopped
	}
	legs = nextRound(legs, open)
	if len(open) > 0 {
		return false, r.inParallel(legs, func(l leg) error { return r.moveClassic(ctx, l, true) })
	}
	atomic, classic, err := r.chooseMethods(ctx, legs)
	if err != nil {
		return false, err
	}
	if len(atomic) > 0 {
		return false, r.moveAtomic(ctx, atomic)
	}
	return false, r.inParallel(classic, func(l leg) error { return r.moveClassic(ctx, l, false) })
}

// steady waits until the cluster serves and agrees, and returns what is left to do.
func (r *run) steady(ctx context.Context) (*topology.Cluster, []leg, error) {
	var legs []leg
	var fatal error
	nudgeAt := time.Now().Add(nudgeAfter)
	cluster, err := r.nodes.Await(ctx, r.Patience, func(c *topology.Cluster) (err error) {
		if fatal = r.fence(); fatal != nil {
			return nil
		}
		if err := r.reopen(ctx, c); err != nil {
			return err
		}
		if err := c.Serving(); err != nil {
			if r.stopping() {
				fatal = fmt.Errorf("%w: %w", errGaveUp, err)
				return nil
			}
			return err
		}
		if err = c.Agreed(); err == nil && !c.EpochsSettled() {
			err = errors.New("the masters have not settled their epochs")
		}
		if err != nil {
			if time.Now().After(nudgeAt) {
				nudgeAt = time.Now().Add(nudgeAfter)
				r.nudge(ctx, c)
			}
			return err
		}
		var refusal *Refusal
		if legs, err = remaining(c, r.moves); errors.As(err, &refusal) {
			fatal = err
			return nil
		}
		return err
	})
	if err != nil {
		return nil, nil, fmt.Errorf("%w: %w", errGaveUp, err)
	}
	return cluster, legs, fatal
}

// reopen restores the plan's open slots after their source has failed over. It waits for
// no agreement: until it is done, moved keys read as absent and the target may be down.
func (r *run) reopen(ctx context.Context, cluster *topology.Cluster) error {
	batches := map[*topology.Member]redis.Pipeliner{}
	send := func(m *topology.Member, slot int, state, id string) {
		if batches[m] == nil {
			batches[m] = r.nodes.Client(m).Pipeline()
		}
		batches[m].Do(ctx, "cluster", "setslot", slot, state, id)
	}
	for _, u := range cluster.Unheard() {
		if slices.ContainsFunc(r.moves, func(move Move) bool {
			return move.Slots.Contains(u.Slot) && masterOfShard(cluster, move.To) == u.Importer
		}) {
			send(u.Importer, u.Slot, "node", u.Owner.ID)
			send(u.Owner, u.Slot, "migrating", u.Importer.ID)
		}
	}
	for m, batch := range batches {
		if _, err := batch.Exec(ctx); err != nil {
			return fmt.Errorf("SETSLOT on %s: %w", m.Name, err)
		}
	}
	return nil
}

const nudgeAfter = 2 * time.Second

// nudge helps news of a finished move to spread. Nodes ignore a claim whose epoch
// is below the old owner's, and would then disagree for ever.
func (r *run) nudge(ctx context.Context, cluster *topology.Cluster) {
	if len(cluster.Contested()) > 0 {
		return // The higher epoch would make the other claimant delete its keys.
	}
	for _, move := range r.moves {
		target := masterOfShard(cluster, move.To)
		if target == nil {
			continue
		}
		for _, m := range cluster.Dissenters() {
			if line, _ := m.View.Find(target.ID); len(move.Slots.Intersect(target.Slots).Without(line.Slots)) > 0 {
				// A failure shows as a disagreement that lasts.
				_ = r.nodes.Do(ctx, target, "cluster", "bumpepoch")
				return
			}
		}
	}
}

// inParallel lets every leg reach its own end, so that one failure leaves no other slots open.
func (r *run) inParallel(legs []leg, move func(leg) error) error {
	errs := make([]error, len(legs))
	var moving sync.WaitGroup
	for i, l := range legs {
		moving.Go(func() { errs[i] = move(l) })
	}
	moving.Wait()
	return cmp.Or(errs...)
}
