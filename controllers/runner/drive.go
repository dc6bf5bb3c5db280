package runner

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// onlineRetries bounds the tries at something that keeps failing while the link is up.
const onlineRetries = 30

var linkBackoff = worker.Backoff{First: 200 * time.Millisecond, Max: time.Second, Factor: 1.5}

// errLinkFailed wraps an error whose real cause turned out to be the link.
var errLinkFailed = errors.New("the link failed")

// mustGoOn wraps a server's failure in a critical step, which is tried for as long as it takes.
type mustGoOn struct{ error }

func (m mustGoOn) Unwrap() error { return m.error }

func retriable(err error) bool {
	return errors.As(err, new(mustGoOn)) || kube.IsTransient(err) || errors.Is(err, kube.ErrLockLost) || errors.Is(err, errLinkFailed)
}

// persist repeats try for as long as it fails for the link.
func (m *Runner) persist(ctx context.Context, report func(state.Progress), try func() error) error {
	for tries := 1; ; tries++ {
		err := try()
		if ctx.Err() != nil || !retriable(err) || tries > onlineRetries && !errors.As(err, new(mustGoOn)) {
			return err
		}
		m.Log.Warn("operation will retry", "error", err)
		report(state.Progress{Detail: "waiting for the link: " + kube.Briefly(err)})
		if err := worker.Sleep(ctx, linkBackoff.Delay(tries-1)); err != nil {
			return err
		}
		if m.Client != nil && m.Client.Link.State().State == state.Offline {
			if err := m.Client.Link.WaitOnline(ctx); err != nil {
				return err
			}
			tries = 0
		}
	}
}

// drive takes the operation to a final state, or until ctx ends. locks is nil unless the operation
// has just been started.
func (m *Runner) drive(ctx context.Context, journal *Journal, locks Locks, report func(state.Progress)) (state.Outcome, error) {
	defer m.Workers.Writing()()
	report = reportAs(journal.Name, report)
	m.Confirmed.Add(journal.confirmedID())
	// At once, since this user's --no-ui would go on with it as soon as its lock is free.
	defer context.AfterFunc(ctx, func() {
		if errors.Is(context.Cause(ctx), state.ErrStoppedByUser) {
			m.Confirmed.Remove(journal.confirmedID())
		}
	})()
	justConfirmed, resuming := locks != nil, locks == nil
	resumedAt := sync.OnceValue(func() time.Time { return time.Now().UTC() })
	var outcome state.Outcome
	err := m.persist(ctx, report, func() (err error) {
		defer func() {
			locks.Release()
			locks = nil
			if journal.Critical && kube.IsOutage(err) {
				err = mustGoOn{err}
			}
		}()
		if locks == nil {
			if locks, err = m.awaitLocks(ctx, journal, report); err != nil {
				return err
			}
		}
		if journal.State.Final() {
			outcome, err = journal.outcome()
			return err
		}
		if resuming && journal.cancelledBy == "" {
			journal.noteResumed(resumedAt())
		}
		outcome, err = m.attempt(ctx, journal, locks, justConfirmed, report)
		justConfirmed = false
		return err
	})
	if journal.State.Final() || ctx.Err() == nil || errors.Is(context.Cause(ctx), state.ErrStoppedByUser) {
		m.Confirmed.Remove(journal.confirmedID())
	}
	if journal.State.Final() || state.IsRefusal(err) {
		return outcome, err
	}
	if errors.Is(err, errNoJournal) {
		return outcome, fmt.Errorf("the journal of %s was deleted while it ran, so it cannot be resumed; %s shows what is left to do", journal.Name.Name, state.Ballast("check").In(journal.Name.Namespace).Hint())
	}
	if ctx.Err() != nil {
		err = stopReason(ctx, err)
	}
	if journal.Critical {
		return outcome, fmt.Errorf("%s is interrupted while %s, which must not stay half done: %w; continue it now with %s",
			journal.Name.Name, state.Sanitize(string(journal.Step)), err, journal.Hint("resume"))
	}
	return outcome, fmt.Errorf("%s is interrupted: %w; continue it with %s", journal.Name.Name, err, journal.Hint("resume"))
}

// reportAs names the operation in all its progress, and at once, so that a console shows one line for it.
func reportAs(operation state.Name, report func(state.Progress)) func(state.Progress) {
	report(state.Progress{Operation: operation})
	return func(progress state.Progress) {
		progress.Operation = operation
		report(progress)
	}
}

// awaitLocks watches for as long as another process works on the operation. It returns with the
// journal read afresh, and holds the locks unless that is final.
func (m *Runner) awaitLocks(ctx context.Context, journal *Journal, report func(state.Progress)) (Locks, error) {
	from, name := m.storeFor(journal.Name.Namespace), journal.Name
	for {
		locks, err := lockAll(ctx, from, name.Namespace, journal.Workloads, purposeOf(journal), nil)
		var held *kube.HeldError
		if err != nil && !errors.As(err, &held) {
			return nil, err
		}
		stored, err := from.get(ctx, name)
		if err == nil && stored.confirmedID() != journal.confirmedID() {
			err = state.Refuse("the plan of %s was edited after it was confirmed; read it again with %s", name.Name, journal.Hint("resume"))
		}
		if err != nil {
			locks.Release()
			return nil, err
		}
		*journal = *stored
		if held == nil || journal.State.Final() {
			return locks, nil
		}
		if !journal.isPurpose(held.Purpose) && held.Renewing {
			return nil, state.Refuse("cannot continue %s: %w; wait for that to end", name.Name, held)
		}
		progress := journal.Progress
		progress.Detail = state.Sanitize(fmt.Sprintf("held by %s; taking over if it stops renewing. %s", held.Holder, progress.Detail))
		report(progress)
		if err := worker.Sleep(ctx, 400*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

// attempt enters the handler once, and stores how that ended in journal.
func (m *Runner) attempt(ctx context.Context, journal *Journal, locks Locks, justConfirmed bool, report func(state.Progress)) (state.Outcome, error) {
	run := &Run{runner: m, locks: locks, journal: *journal, cancelled: make(chan struct{})}
	run.plan, run.unsaved = journal.Plan, !justConfirmed
	if !justConfirmed {
		run.plan, _ = m.continuedPlan(journal)
	}
	run.write = run.writeTo(m.storeFor(journal.Name.Namespace))
	name := journal.Name
	run.report = func(progress state.Progress) { report(progress); m.refresh(name) }
	run.log = m.Log.With("operation", name.String())
	run.journal.State, run.journal.Message = state.Running, ""
	run.noteCancel(journal.cancelledBy)
	m.track(name, run)
	defer m.track(name, nil)

	outcome, err := m.enter(ctx, run)
	reached := run.Journal()
	journal.Step, journal.Critical = reached.Step, reached.Critical // known even if the link is down
	if lost := locks.Err(); err != nil && lost != nil {
		return outcome, lost
	}
	if retriable(err) && ctx.Err() == nil {
		return outcome, err
	}
	end, message := ending(ctx, run.Journal(), outcome, err)
	store := func() error {
		saving, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
		defer cancel()
		return run.save(saving, func(j *Journal) {
			j.State, j.Message = end, state.Sanitize(message)
			if outcome.Report != nil {
				j.Report, _ = json.Marshal(outcome.Report) // reports hold only plain values
			}
		})
	}
	var saveErr error
	if end == state.Done || end == state.Cancelled {
		saveErr = m.persist(ctx, report, store)
	} else if saveErr = store(); kube.IsTransient(saveErr) {
		// A tunnel that breaks gives errors of every kind; this one shows that it was the link.
		return outcome, fmt.Errorf("%w: %w", errLinkFailed, err)
	}
	switch {
	case errors.Is(saveErr, errTakenOver):
		return outcome, fmt.Errorf("%w: %w", kube.ErrLockLost, saveErr)
	case errors.Is(saveErr, errNoJournal):
		return outcome, saveErr
	case saveErr != nil:
		return outcome, errors.Join(err, fmt.Errorf("cannot write its journal: %w", saveErr))
	}
	*journal = run.Journal()
	m.Log.Info("operation "+string(end), "operation", name.String(), "message", journal.Message)
	m.recordEvent(ctx, journal.Target, end, fmt.Sprintf("%s (%s, asked by %s): %s", journal.Command, name.Name, journal.AskedBy, journal.Message))
	if end == state.Cancelled {
		err = fmt.Errorf("%s was %w", name.Name, err)
	}
	return outcome, err
}

func (m *Runner) enter(ctx context.Context, run *Run) (outcome state.Outcome, err error) {
	ctx, stop := run.locks.Bind(ctx)
	defer stop()
	// The heartbeat goes on while the handler makes for a safe point.
	beat, endBeat := run.WithGrace(ctx)
	beating := worker.WhenDone(func() { run.heartbeat(beat) })
	defer func() { endBeat(); <-beating }()
	returned := false
	kind := run.Journal().Kind
	err = m.Workers.Guard(kind, func() (err error) {
		outcome, err = m.handlers[kind](ctx, run)
		returned = true
		return err
	})
	if !returned {
		err = Unfinished(err)
	}
	return outcome, err
}

// stopReason says why ctx ended, in the handler's words if it has added what the stop left behind.
func stopReason(ctx context.Context, err error) error {
	if errors.Is(err, context.Cause(ctx)) {
		return err
	}
	return context.Cause(ctx)
}

// ending decides the state that a handler's result leaves.
func ending(ctx context.Context, journal Journal, outcome state.Outcome, err error) (state.OperationState, string) {
	switch {
	case err == nil:
		return state.Done, outcome.Message
	case errors.Is(err, ErrCancelled) && journal.cancelledBy == "":
		return state.Cancelled, err.Error()
	case errors.Is(err, ErrCancelled):
		return state.Cancelled, fmt.Sprintf("%v (asked by %s)", err, journal.cancelledBy)
	case ctx.Err() != nil:
		return state.Interrupted, stopReason(ctx, err).Error()
	case journal.Critical || IsUnfinished(err):
		return state.Interrupted, err.Error()
	}
	return state.Failed, err.Error()
}

func (m *Runner) track(name state.Name, run *Run) {
	m.mu.Lock()
	m.running[name] = run
	if run == nil {
		delete(m.running, name)
	}
	m.mu.Unlock()
	m.refresh(name)
}

var eventReasons = map[state.OperationState]string{
	state.Done: "OperationDone", state.Failed: "OperationFailed", state.Cancelled: "OperationCancelled", state.Interrupted: "OperationInterrupted",
}

// recordEvent leaves a Kubernetes Event on a target, to say how some work on it has ended.
func (m *Runner) recordEvent(ctx context.Context, target state.Ref, end state.OperationState, message string) {
	if target.Namespace == "" || m.Client.Link.State().State == state.Offline {
		return
	}
	ctx, cancel := worker.Outlast(ctx)
	defer cancel()
	eventType := corev1.EventTypeWarning
	if end == state.Done || end == state.Cancelled {
		eventType = corev1.EventTypeNormal
	}
	m.Client.CreateEvent(ctx, m.Client.ReferenceTo(ctx, target), eventType, eventReasons[end], state.Shorten(state.Sanitize(message), 1000))
}

// RecordEdit leaves the Event of work that has no journal, since the target itself holds its intent.
func (m *Runner) RecordEdit(ctx context.Context, target state.Ref, title string, outcome state.Outcome, err error) {
	end, message := ending(ctx, Journal{}, outcome, err)
	m.recordEvent(ctx, target, end, fmt.Sprintf("%s (asked by %s): %s", title, kube.Person(), message))
}
