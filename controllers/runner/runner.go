// Package runner does all lasting work. It owns locks, retries, progress and safe stops. Work that
// must survive its process is an Operation: its intent goes into a journal, one lock guards each
// workload, and any later process can continue from the journal.
package runner

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/confirmed"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const finishedKept = 20

// Config is what a runner works with. Client, Cache and Locker are nil when there is no cluster.
type Config struct {
	Client    *kube.Client
	Cache     *kube.Cache
	Locker    *kube.Locker
	Store     *state.Store
	Workers   *worker.Group
	Confirmed *confirmed.List
	Log       *slog.Logger
	StateDir  string
}

// Runner runs tasks, and continues and cancels operations.
type Runner struct {
	Config
	folder   folderStore
	handlers map[string]func(context.Context, *Run) (state.Outcome, error)
	// reviewers and consents are by kind.
	reviewers map[string]Reviewer
	consents  map[string]Consent

	mu      sync.Mutex
	running map[state.Name]*Run
	// rows is nil until Watch.
	rows *worker.Queue[state.Name]
}

// New makes a runner with no handlers.
func New(config Config) *Runner {
	return &Runner{
		Config: config, folder: folderStore{filepath.Join(config.StateDir, "operations")},
		handlers: map[string]func(context.Context, *Run) (state.Outcome, error){}, running: map[state.Name]*Run{},
		reviewers: map[string]Reviewer{}, consents: map[string]Consent{},
	}
}

// Register sets the handler of a kind. A handler may be entered again at any point, by any process,
// so it works from what it observes, and each of its steps can be repeated. An error that comes
// from the link is retried, Unfinished leaves the operation open, and any other fails it.
func Register[P any](m *Runner, kind string, handler func(ctx context.Context, run *Run, plan P) (state.Outcome, error)) {
	m.handlers[kind] = func(ctx context.Context, run *Run) (state.Outcome, error) {
		var plan P
		if err := json.Unmarshal(run.plan, &plan); err != nil {
			return state.Outcome{}, Unfinished(fmt.Errorf("its stored plan is damaged: %w", err))
		}
		return handler(ctx, run, plan)
	}
}

// storeFor chooses by namespace: only a target given by address has none.
func (m *Runner) storeFor(namespace string) journalStore {
	if namespace == "" || m.Client == nil {
		return m.folder
	}
	return configMapStore{m.Client, m.Locker}
}

// List reads the journals of a namespace live, the newest first.
func (m *Runner) List(ctx context.Context, namespace string) ([]*Journal, error) {
	journals, err := m.storeFor(namespace).list(ctx, namespace)
	if err != nil {
		return nil, fmt.Errorf("cannot list the operations in %s: %w", namespace, err)
	}
	slices.SortFunc(journals, func(a, b *Journal) int { return b.Started.Compare(a.Started) })
	return journals, nil
}

// ListInCluster is List where an empty namespace means all of them, not the state folder.
func (m *Runner) ListInCluster(ctx context.Context, namespace string) ([]*Journal, error) {
	return configMapStore{m.Client, m.Locker}.list(ctx, namespace)
}

// Find gives the unfinished operation that the same command began, or nil. One that accepted a loss
// is passed over, so that its command plans afresh and shows what would be lost now.
func (m *Runner) Find(ctx context.Context, request state.Request) (*Journal, error) {
	journals, err := m.List(ctx, request.Command().Target.Namespace)
	for _, journal := range journals {
		_, acceptedLoss := m.continuedPlan(journal)
		if !journal.State.Final() && journal.Command == request.Command().String() && !acceptedLoss {
			return journal, nil
		}
	}
	return nil, err
}

// Get finds an operation by name, in the state folder or in the namespace.
func (m *Runner) Get(ctx context.Context, name state.Name) (*Journal, error) {
	journal, err := m.folder.get(ctx, state.Name{Name: name.Name})
	if errors.Is(err, errNoJournal) {
		journal, err = m.storeFor(name.Namespace).get(ctx, name)
	}
	if errors.Is(err, errNoJournal) {
		return nil, state.Refuse("operation %q not found in namespace %q: `ballast get operations -A` lists them", name.Name, name.Namespace)
	}
	return journal, err
}

// TryLock takes, for a reconciler, the locks that operations take. It returns a *kube.HeldError
// while one is taken, or while an unfinished operation has left a workload in a critical step.
func (m *Runner) TryLock(ctx context.Context, namespace string, workloads []string, purpose string) (Locks, error) {
	wanted := &Journal{Workloads: slices.Compact(slices.Sorted(slices.Values(workloads)))}
	locks, err := lockAll(ctx, m.storeFor(namespace), namespace, wanted.Workloads, purpose, nil)
	if err != nil {
		return nil, err
	}
	journals, err := m.List(ctx, namespace)
	for _, other := range journals {
		if !other.State.Final() && other.Critical && wanted.overlaps(other) {
			err = &kube.HeldError{Holder: other.AskedBy, Purpose: "the interrupted " + other.Name.Name}
		}
	}
	if err != nil {
		locks.Release()
		return nil, err
	}
	return locks, nil
}

// CheckConflicts refuses an operation that an unfinished one is in the way of. Its start checks again.
func (m *Runner) CheckConflicts(ctx context.Context, spec Operation) error {
	journal, err := newJournal(spec)
	if err != nil {
		return err
	}
	journals, err := m.List(ctx, journal.Name.Namespace)
	for _, other := range journals {
		if other.Command != journal.Command && blocks(other, journal, spec.Supersedes) {
			return m.inTheWay(ctx, other, journal)
		}
	}
	return err
}

func blocks(other, journal *Journal, supersedes []string) bool {
	return !other.State.Final() && journal.overlaps(other) &&
		(other.Critical || other.System == journal.System && !slices.Contains(supersedes, other.Kind))
}

func (m *Runner) inTheWay(ctx context.Context, other, journal *Journal) error {
	if other.unreadable != nil {
		return state.Refuse("cannot %s: the unfinished %w", journal.Command, other.unreadable)
	}
	if holder := m.WorkedBy(ctx, other); holder != "" {
		return state.Refuse("cannot %s: %s holds it for %s; wait for that, or stop it with %s",
			journal.Command, holder, purposeOf(other), other.Hint("cancel"))
	}
	return state.Refuse("cannot %s: %s, asked by %s, is unfinished; finish it with %s or drop it with %s",
		journal.Command, purposeOf(other), other.AskedBy, other.Hint("resume"), other.Hint("cancel"))
}

func purposeOf(journal *Journal) string {
	return state.Sanitize(fmt.Sprintf("%s (%s)", journal.Name.Name, journal.Command))
}

// isPurpose reports whether a lock was taken for this operation. Its purpose begins with the name.
func (j *Journal) isPurpose(purpose string) bool { return strings.HasPrefix(purpose, j.Name.Name+" ") }

// start takes the locks, writes the journal and runs the operation to its end. If another
// process is running the same command, it watches that instead.
func (m *Runner) start(ctx context.Context, spec Operation, report func(state.Progress)) (state.Outcome, error) {
	journal, err := newJournal(spec)
	if err != nil {
		return state.Outcome{}, err
	}
	var locks Locks
	var twin *Journal
	err = m.persist(ctx, report, func() (err error) {
		locks, twin, err = m.open(ctx, journal, spec, report)
		return err
	})
	if err != nil {
		return state.Outcome{}, err
	}
	if twin != nil {
		return m.Continue(ctx, twin, report)
	}
	m.Log.Info("operation started", "operation", journal.Name.String(), "command", journal.Command)
	return m.drive(ctx, journal, locks, report)
}

// open locks before it writes the journal, so that of two commands at once only one leaves a
// journal. It returns either the locks, or the same operation as another has begun it.
func (m *Runner) open(ctx context.Context, journal *Journal, spec Operation, report func(state.Progress)) (Locks, *Journal, error) {
	locks, err := m.lock(ctx, journal, report)
	var held *kube.HeldError
	if err != nil && !errors.As(err, &held) {
		return nil, nil, err
	}
	twin, err := m.Find(ctx, spec.Request)
	if err == nil && twin == nil {
		if held != nil {
			return nil, nil, state.Refuse("cannot %s: %w; wait for that to end", journal.Command, held)
		}
		if err = m.clearWay(ctx, journal, spec.Supersedes); err == nil {
			err = m.storeFor(journal.Name.Namespace).create(ctx, journal)
		}
		if err == nil {
			return locks, nil, nil
		}
	}
	locks.Release()
	return nil, twin, err
}

func (m *Runner) lock(ctx context.Context, journal *Journal, report func(state.Progress)) (Locks, error) {
	return lockAll(ctx, m.storeFor(journal.Name.Namespace), journal.Name.Namespace, journal.Workloads, purposeOf(journal), func(held *kube.HeldError) {
		report(state.Progress{Detail: fmt.Sprintf("%s; waiting up to %s to see whether it is still there", held, kube.LeaseDuration)})
	})
}

// clearWay closes the operations that this one takes over, and prunes old finished ones.
func (m *Runner) clearWay(ctx context.Context, journal *Journal, supersedes []string) error {
	journals, err := m.List(ctx, journal.Name.Namespace)
	if err != nil {
		return err
	}
	for _, other := range journals {
		if blocks(other, journal, supersedes) {
			return m.inTheWay(ctx, other, journal)
		}
	}
	kept, from := 0, m.storeFor(journal.Name.Namespace)
	for _, other := range journals {
		if other.State.Final() {
			kept++
			if kept >= finishedKept {
				_ = from.remove(ctx, other.Name) // pruning can wait for someone who may delete
			}
		} else if journal.overlaps(other) && slices.Contains(supersedes, other.Kind) {
			other.State, other.Message, other.Updated = state.Cancelled, "taken over by "+journal.Name.Name, journal.Started
			if _, err := from.save(ctx, other); err != nil {
				return err
			}
		}
	}
	return nil
}

// Continue runs an operation from its journal, or watches the process that is running it.
func (m *Runner) Continue(ctx context.Context, journal *Journal, report func(state.Progress)) (state.Outcome, error) {
	if m.handlers[journal.Kind] == nil {
		return state.Outcome{}, state.Refuse("%s is a %q operation, which this ballast does not know; use a newer one", journal.Name.Name, journal.Kind)
	}
	return m.drive(ctx, journal, nil, report)
}

// Cancel asks an operation to stop, and sees it to its next safe point.
func (m *Runner) Cancel(ctx context.Context, journal *Journal, report func(state.Progress)) (state.Outcome, error) {
	if err := m.AskToCancel(ctx, journal.Name); err != nil {
		return state.Outcome{}, fmt.Errorf("cannot cancel %s: %w", journal.Name.Name, err)
	}
	outcome, err := m.Continue(ctx, journal, report)
	if errors.Is(err, ErrCancelled) {
		return state.Outcome{Message: err.Error()}, nil
	} else if err == nil {
		outcome.Message = journal.Name.Name + " reached its end before it could be cancelled: " + outcome.Message
	}
	return outcome, err
}

// Close ends an operation as cancelled without entering its handler, for one whose target is gone.
func (m *Runner) Close(ctx context.Context, journal *Journal, why string, report func(state.Progress)) (state.Outcome, error) {
	locks, err := m.awaitLocks(ctx, journal, report)
	if err != nil {
		return state.Outcome{}, err
	}
	defer locks.Release()
	if !journal.State.Final() {
		journal.State, journal.Message, journal.Updated = state.Cancelled, why, time.Now().UTC()
		_, err = m.storeFor(journal.Name.Namespace).save(ctx, journal)
	}
	return state.Outcome{Message: fmt.Sprintf("%s was %s: %s", journal.Name.Name, journal.State, journal.Message)}, err
}

// AskToCancel marks an operation, and does not wait.
func (m *Runner) AskToCancel(ctx context.Context, name state.Name) error {
	if run := m.local(name); run != nil {
		run.noteCancel(kube.Person())
	}
	return m.storeFor(name.Namespace).askToCancel(ctx, name)
}

func (m *Runner) local(name state.Name) *Run {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.running[name]
}

// WorkedBy names the process that is running an operation, as far as its lock shows.
func (m *Runner) WorkedBy(ctx context.Context, journal *Journal) string {
	if journal.Name.Namespace == "" {
		return m.folder.workedBy(journal)
	}
	lease, err := m.Client.CoordinationV1().Leases(journal.Name.Namespace).Get(ctx, lockName(journal.Workloads[0]), metav1.GetOptions{})
	if err != nil {
		return ""
	}
	return holderOf(lease, journal, time.Now())
}

func holderOf(lease *coordinationv1.Lease, journal *Journal, now time.Time) string {
	if info := kube.DescribeLock(lease); journal.isPurpose(info.Purpose) && now.Before(info.Expires) {
		return info.Holder
	}
	return ""
}
