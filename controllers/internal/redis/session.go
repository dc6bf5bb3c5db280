package redis

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ballast-ops/ballast/controllers/internal/operation"
	"github.com/ballast-ops/ballast/controllers/internal/redis/admin"
	"github.com/ballast-ops/ballast/controllers/internal/redis/mover"
	"github.com/ballast-ops/ballast/controllers/internal/redis/pool"
	"github.com/ballast-ops/ballast/controllers/internal/redis/topology"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	// reachPatience covers pods that are restarting as an operation resumes.
	reachPatience = 15 * time.Second
	// ownLockPatience outlasts the lock of an earlier attempt whose link froze.
	ownLockPatience = 25 * time.Second
	maxNotes        = 4
)

// operate runs the body of an operation while it holds the lock in the nodes, and
// turns the way that ends into the way the operation ends.
func (s *System) operate(ctx context.Context, run *operation.Run, at place, body func(context.Context, *admin.Session) (string, error)) (state.Outcome, error) {
	journal := run.Journal()
	var notes []string
	message, err := s.inSession(ctx, run, at, func(session *admin.Session) (string, error) {
		session.Note = func(note string) {
			s.env.Log.Warn("operation note", "operation", journal.Name.String(), "detail", note)
			if notes = append(notes, note); len(notes) > maxNotes {
				notes = notes[1:]
			}
		}
		return body(ctx, session)
	})
	var refusal *mover.Refusal
	switch {
	case err == nil:
		if len(notes) > 0 {
			message += " (" + strings.Join(notes, "; ") + ")"
		}
		return state.Outcome{Message: message}, nil
	case ctx.Err() != nil:
		return state.Outcome{}, context.Cause(ctx)
	case errors.Is(err, pool.ErrLockLost), errors.Is(err, kube.ErrLockLost):
		return state.Outcome{}, fmt.Errorf("%w: %w", kube.ErrLockLost, err)
	case errors.Is(err, mover.ErrStopped):
		return state.Outcome{}, fmt.Errorf("%w with no slot left open", operation.ErrCancelled)
	case run.CancelAsked() && !kube.IsTransient(err):
		return state.Outcome{}, fmt.Errorf("%w, but slots may be open (%s); run `ballast repair %s`", operation.ErrCancelled, err.Error(), journal.Target.Args())
	case run.Journal().Step == "" && !kube.IsTransient(err):
		return state.Outcome{}, state.Refuse("cannot %s: %w", journal.Command, err)
	case errors.As(err, &refusal), errors.As(err, new(finalError)):
		return state.Outcome{}, err
	}
	return state.Outcome{}, operation.Unfinished(err)
}

// final ends an operation that has nothing to resume, unless the error is one of the link or a cancel.
func final(err error) error { return finalError{err} }

type finalError struct{ error }

func (f finalError) Unwrap() error { return f.error }

func (s *System) inSession(ctx context.Context, run *operation.Run, at place, body func(*admin.Session) (string, error)) (string, error) {
	journal := run.Journal()
	config, err := s.configOf(journal.Target, at)
	if err != nil {
		return "", err
	}
	nodes := pool.New(config)
	defer nodes.Close()
	defer context.AfterFunc(ctx, nodes.Close)()
	lock, err := lockFor(ctx, nodes, run)
	if err != nil {
		return "", err
	}
	defer lock.Release()
	if journal.Step == "" {
		if err := run.Reach(ctx, operation.Step{Name: doing[journal.Kind]}); err != nil {
			return "", err
		}
	}
	show := func(moving topology.Slots) {
		s.setWork(journal.Target.Namespace, at.Workloads, activity{doing[journal.Kind], moving})
	}
	show(nil)
	defer s.setWork(journal.Target.Namespace, at.Workloads, activity{})
	var rate admin.Meter
	return body(&admin.Session{
		Nodes: nodes,
		Options: mover.Options{
			Stop:  run.Cancelled(),
			Fence: func() error { return errors.Join(run.Held(), lock.Check()) },
			Progress: func(p mover.Progress) {
				show(p.Moving)
				run.Progress(rate.Read(p, time.Now()))
			},
		},
		Doing: func(step string) {
			rate = admin.Meter{}
			run.Progress(state.Progress{Detail: step})
		},
	})
}

func lockFor(ctx context.Context, nodes *pool.Pool, run *operation.Run) (*pool.Lock, error) {
	name := run.Journal().Name.Name
	for deadline := time.Now().Add(ownLockPatience); ; {
		cluster, err := nodes.Await(ctx, reachPatience, func(c *topology.Cluster) error {
			if len(c.Members) == 0 && (len(c.Silent) == 0 || !errors.Is(c.Silent[0].Err, pool.ErrAuth)) {
				return c.Serving()
			}
			return nil
		})
		if err == nil && len(cluster.Members) == 0 {
			err = fmt.Errorf("%w%s", cluster.Serving(), loginHint(&Target{Ref: run.Journal().Target, Cluster: cluster}))
		}
		if err != nil {
			return nil, err
		}
		lock, err := nodes.Lock(ctx, cluster, name+","+kube.Person())
		var busy *pool.BusyError
		if !errors.As(err, &busy) || !strings.HasPrefix(busy.Holder, name+",") || time.Now().After(deadline) {
			return lock, err
		}
		run.Progress(state.Progress{Detail: "waiting for the nodes to drop an earlier attempt's connections"})
		if err := worker.Sleep(ctx, time.Second); err != nil {
			return nil, err
		}
	}
}
