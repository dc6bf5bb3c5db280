package runner

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// ErrCancelled is what a handler returns when it has stopped at a safe point, as asked.
var ErrCancelled = errors.New("cancelled")

type unfinished struct{ error }

func (u unfinished) Unwrap() error { return u.error }

// Unfinished marks an error after which work is left half done: the operation stays open for resume.
func Unfinished(err error) error { return unfinished{err} }

// IsUnfinished reports whether err came from Unfinished.
func IsUnfinished(err error) bool { return errors.As(err, new(unfinished)) }

// Run is a task's handle on the runner. It is safe for concurrent use. Only an operation has a
// journal and locks, and can be cancelled from another process.
type Run struct {
	runner *Runner
	// write stores the journal. It is nil outside an operation.
	write  func(context.Context, *Journal) error
	locks  Locks
	report func(state.Progress)
	log    *slog.Logger
	// plan is what the handler is handed.
	plan json.RawMessage

	// saving keeps the journal's writes in order.
	saving  sync.Mutex
	mu      sync.Mutex
	journal Journal
	unsaved bool

	cancelOnce sync.Once
	cancelled  chan struct{}
}

// Journal gives a copy of the journal as it stands.
func (r *Run) Journal() Journal {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.journal
}

// Owner is a reference to the journal's ConfigMap, for objects that should go when it is pruned.
func (r *Run) Owner() metav1.OwnerReference {
	journal := r.Journal()
	return metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: journalPrefix + journal.Name.Name, UID: journal.uid}
}

// StepName identifies a step of one kind of operation. Journals store it, so its value never changes.
type StepName string

// Step is a point that the handler has reached.
type Step struct {
	Name StepName
	// Critical means that the target is not whole until a later step. Any error then leaves the
	// operation open, and it blocks every other on its workloads.
	Critical bool
	// Checkpoint replaces the stored one unless it is nil.
	Checkpoint any
}

// Reach stores a step before the handler acts on it.
func (r *Run) Reach(ctx context.Context, step Step) error {
	var checkpoint json.RawMessage
	if step.Checkpoint != nil {
		var err error
		if checkpoint, err = json.Marshal(step.Checkpoint); err != nil {
			return err
		}
	}
	if err := r.Held(); err != nil {
		return err
	}
	if r.Journal().Step != step.Name {
		r.log.Info("operation step", "step", step.Name)
	}
	return r.save(ctx, func(j *Journal) {
		j.Step, j.Critical = step.Name, step.Critical
		if checkpoint != nil {
			j.Checkpoint = checkpoint
		}
	})
}

// Checkpoint reads the stored checkpoint into a pointer, which it leaves alone if there is none.
func (r *Run) Checkpoint(into any) error {
	journal := r.Journal()
	if len(journal.Checkpoint) == 0 {
		return nil
	}
	if err := json.Unmarshal(journal.Checkpoint, into); err != nil {
		return fmt.Errorf("the checkpoint of %s is damaged: %w", journal.Name.Name, err)
	}
	return nil
}

// Progress shows at once in this process, and within a second in others. It does not block.
func (r *Run) Progress(progress state.Progress) {
	progress.Detail = state.Sanitize(progress.Detail)
	r.mu.Lock()
	changed := r.journal.Progress != progress
	r.journal.Progress, r.unsaved = progress, r.unsaved || changed
	r.mu.Unlock()
	if changed {
		r.report(progress)
	}
}

// Poll repeats step for as long as it is worker.Waiting and the locks are held, and shows what it waits for.
func (r *Run) Poll(ctx context.Context, backoff worker.Backoff, step func() error) error {
	return backoff.Poll(ctx, func() error {
		err := r.Held()
		if err == nil {
			err = step()
		}
		if worker.IsWaiting(err) {
			progress := r.Journal().Progress
			progress.Detail = err.Error()
			r.Progress(progress)
		}
		return err
	})
}

// Held is nil while the locks are certain to be ours. Ask before each write that the handler's
// context does not guard.
func (r *Run) Held() error { return r.locks.Err() }

// WithGrace is Locks.WithGrace for the operation's locks.
func (r *Run) WithGrace(stop context.Context) (context.Context, context.CancelFunc) {
	return r.locks.WithGrace(stop)
}

// Cancelled is closed once someone has asked to cancel. The handler goes on to its next safe
// point, cleans up, and returns ErrCancelled.
func (r *Run) Cancelled() <-chan struct{} { return r.cancelled }

// CancelAsked reports whether Cancelled is closed.
func (r *Run) CancelAsked() bool { return worker.IsClosed(r.cancelled) }

func (r *Run) noteCancel(by string) {
	if by != "" {
		r.cancelOnce.Do(func() {
			r.mu.Lock()
			r.journal.cancelledBy = by
			r.mu.Unlock()
			close(r.cancelled)
		})
	}
}

func (r *Run) save(ctx context.Context, edit func(*Journal)) error {
	r.saving.Lock()
	defer r.saving.Unlock()
	r.mu.Lock()
	edit(&r.journal)
	r.journal.Updated, r.unsaved = time.Now().UTC(), false
	journal := r.journal
	r.mu.Unlock()
	return r.write(ctx, &journal)
}

// errTakenOver means that another process has written the journal.
var errTakenOver = errors.New("another process has taken the operation over")

// writeTo gives a write that never overwrites another process's progress. A request to cancel, or a
// write of ours whose reply was lost, also causes a conflict.
func (r *Run) writeTo(store journalStore) func(context.Context, *Journal) error {
	// written holds the Updated of the last write known to be stored, and of those sent since.
	written := []time.Time{r.journal.Updated}
	return func(ctx context.Context, journal *Journal) error {
		written = append(written, journal.Updated)
		cancelledBy, err := store.save(ctx, journal)
		for apierrors.IsConflict(err) {
			stored, readErr := store.get(ctx, journal.Name)
			if readErr != nil {
				return readErr
			}
			if !slices.ContainsFunc(written, stored.Updated.Equal) {
				return errTakenOver
			}
			journal.resourceVersion = stored.resourceVersion
			cancelledBy, err = store.save(ctx, journal)
		}
		if err != nil {
			return err
		}
		written = []time.Time{journal.Updated}
		r.mu.Lock()
		r.journal.resourceVersion = journal.resourceVersion
		r.mu.Unlock()
		r.noteCancel(cancelledBy)
		return nil
	}
}

// heartbeat stores progress and looks for a request to cancel. Its errors change nothing: the
// handler meets the same ones.
func (r *Run) heartbeat(ctx context.Context) {
	for worker.Sleep(ctx, time.Second) == nil && r.Held() == nil {
		r.mu.Lock()
		unsaved, name := r.unsaved, r.journal.Name
		r.mu.Unlock()
		if unsaved {
			// Cut short, this write could land after the final one.
			saving, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
			_ = r.save(saving, func(*Journal) {})
			cancel()
		} else if stored, err := r.runner.storeFor(name.Namespace).get(ctx, name); err == nil {
			r.noteCancel(stored.cancelledBy)
		}
	}
}
