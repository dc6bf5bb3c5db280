package ui

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
	"github.com/ballast-ops/ballast/views"
)

// stopLimit bounds the exit, since no context ends a request that waits for a credential plugin.
const stopLimit = worker.StopLimit + 3*time.Second

// work holds the console's sessions and what it has begun in them. It is apart from the model,
// because it must be stopped even when the terminal blocks the model.
type work struct {
	// changed has one slot, and is signalled by every change.
	changed chan struct{}
	running sync.WaitGroup

	mu sync.Mutex
	// pinned sessions run on while another is on screen.
	sessions, pinned []*Session
	tasks            []*task
	ended            []ending
	err              error
}

type task struct {
	session  *Session
	command  state.Command
	fault    bool
	cancel   context.CancelCauseFunc
	progress state.Progress
}

type ending struct {
	outcome state.Outcome
	err     error
	// hints are those of the session that the work began in.
	hints state.Hints
}

func (e ending) text() string {
	if e.err != nil {
		return e.hints.Text(state.ErrorText(e.err))
	}
	return e.hints.Text(e.outcome.Message)
}

func (w *work) change(edit func()) {
	w.mu.Lock()
	edit()
	w.mu.Unlock()
	worker.Wake(w.changed)
}

func (w *work) start(session *Session, command state.Command, fault bool, proposal *state.Proposal) {
	ctx, cancel := context.WithCancelCause(context.Background())
	t := &task{session: session, command: command, fault: fault, cancel: cancel}
	w.change(func() { w.tasks = append(w.tasks, t) })
	w.running.Go(func() {
		defer cancel(nil)
		outcome, err := proposal.Execute(ctx, func(progress state.Progress) {
			progress.Detail = session.Hints.Text(progress.Detail) // another session may be on screen by now
			w.change(func() { t.progress = progress })
		})
		w.change(func() {
			w.tasks = slices.DeleteFunc(w.tasks, func(other *task) bool { return other == t })
			w.ended = append(w.ended, ending{outcome, err, session.Hints})
		})
	})
}

// view lists the tasks, and hands over the endings since the last call.
func (w *work) view() (tasks []views.Task, ended []ending) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, t := range w.tasks {
		tasks = append(tasks, views.Task{Command: t.command.String(), Progress: t.progress})
	}
	ended, w.ended = w.ended, nil
	return tasks, ended
}

func (w *work) hasFaults() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.tasks, func(t *task) bool { return t.fault })
}

// detach lets the faults outlive the console.
func (w *work) detach() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, t := range w.tasks {
		if t.fault {
			t.cancel(state.ErrDetached)
		}
	}
}

// keep notes the session on screen, and stops the others once their work has ended.
func (w *work) keep(current *Session) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Contains(w.sessions, current) {
		w.sessions = append(w.sessions, current)
	}
	w.sessions = slices.DeleteFunc(w.sessions, func(session *Session) bool {
		if session == current || slices.Contains(w.pinned, session) || slices.ContainsFunc(w.tasks, func(t *task) bool { return t.session == session }) {
			return false
		}
		w.running.Go(session.Engine.Stop)
		return true
	})
}

func (w *work) fail(err error) { w.change(func() { w.err = errors.Join(w.err, err) }) }

func (w *work) failure() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}

func (w *work) stop() (results []string) {
	w.mu.Lock()
	var stopping sync.WaitGroup
	for _, session := range w.sessions {
		stopping.Go(session.Engine.Stop)
	}
	w.mu.Unlock()
	worker.ClosedWithin(worker.WhenDone(func() { stopping.Wait(); w.running.Wait() }), stopLimit)
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, t := range w.tasks {
		check := state.Ballast("check").In(t.command.Target.Namespace).Hint()
		results = append(results, t.session.Hints.Text(fmt.Sprintf("%s did not stop in time; %s shows what it left", t.command, check)))
	}
	for _, e := range w.ended {
		results = append(results, e.text())
	}
	return results
}
