package redis

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/redis/admin"
	"github.com/ballast-ops/ballast/controllers/redis/mover"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	// reachTimeout covers pods that are restarting as an operation resumes.
	reachTimeout = 15 * time.Second
	// ownLockTimeout outlasts the lock of an earlier attempt whose link froze.
	ownLockTimeout = 25 * time.Second
	maxNotes       = 4
)

// checkpoint is what a Redis operation stores as it goes.
type checkpoint struct {
	mover.Record
	// TookOver is set once the work of the operation that this one replaced is finished.
	TookOver bool `json:"tookOver,omitempty"`
}

// job is an operation at work on a cluster whose lock it holds.
type job struct {
	*admin.Session
	run        *runner.Run
	checkpoint *checkpoint
}

func (j *job) save(ctx context.Context) error {
	j.checkpoint.Version = mover.RecordVersion
	return j.run.Reach(ctx, runner.Step{Name: runner.StepName(doing[j.run.Journal().Kind]), Checkpoint: j.checkpoint})
}

// operate runs the body of an operation while it holds the lock in the nodes, and turns the way
// that ends into the way the operation ends. inherited is the record of the one it replaced, or nil.
func (s *Controller) operate(ctx context.Context, run *runner.Run, at location, inherited *mover.Record, body func(context.Context, *job) (string, error)) (state.Outcome, error) {
	journal := run.Journal()
	j := &job{run: run, checkpoint: &checkpoint{}}
	if inherited != nil && len(journal.Checkpoint) == 0 {
		j.checkpoint.Record = *inherited
	}
	if err := run.Checkpoint(j.checkpoint); err != nil {
		return state.Outcome{}, err
	}
	if j.checkpoint.Version > mover.RecordVersion {
		return state.Outcome{}, runner.Unfinished(fmt.Errorf("its checkpoint was written by a newer ballast (format %d); use that version", j.checkpoint.Version))
	}
	var notes []string
	message, err := s.inSession(ctx, j, at, func(ctx context.Context) (string, error) {
		j.Note = func(note string) {
			s.Log.Warn("operation note", "operation", journal.Name.String(), "detail", note)
			notes = append(notes[max(0, len(notes)+1-maxNotes):], note)
		}
		return body(ctx, j)
	})
	if err == nil && len(notes) > 0 {
		message += " (" + strings.Join(notes, "; ") + ")"
	}
	if err != nil {
		err = ending(ctx, run, err)
	}
	harm := strings.Join(j.checkpoint.Harm(), ". Also, ")
	switch {
	case harm == "":
		return state.Outcome{Message: message}, err
	case err != nil:
		return state.Outcome{}, fmt.Errorf("%w. Also, %s", err, harm)
	case j.checkpoint.MayHaveLost():
		return state.Outcome{}, fmt.Errorf("%s. But %s", message, harm)
	}
	return state.Outcome{Message: message + ". But " + harm}, nil
}

// ending says how an error leaves an operation.
func ending(ctx context.Context, run *runner.Run, err error) error {
	journal := run.Journal()
	switch stopped := errors.Is(err, mover.ErrStopped); {
	case ctx.Err() != nil && stopped:
		return fmt.Errorf("%w, with no slot left open", context.Cause(ctx))
	case ctx.Err() != nil && journal.Step != "":
		return fmt.Errorf("%w, and slots may be open (%s)", context.Cause(ctx), err.Error())
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, pool.ErrLockLost), errors.Is(err, kube.ErrLockLost):
		return fmt.Errorf("%w: %w", kube.ErrLockLost, err)
	case stopped:
		return fmt.Errorf("%w with no slot left open", runner.ErrCancelled)
	case run.CancelAsked() && !kube.IsTransient(err):
		return fmt.Errorf("%w, but slots may be open (%s); run %s", runner.ErrCancelled, err.Error(), repairHint(journal.Target))
	case journal.Step == "" && !kube.IsTransient(err):
		return state.Refuse("cannot %s: %w", journal.Command, err)
	case worker.IsTerminal(err):
		return err
	}
	return runner.Unfinished(err)
}

// inSession gives body a context that outlasts stop, so that every stop finishes its open slots.
func (s *Controller) inSession(stop context.Context, j *job, at location, body func(context.Context) (string, error)) (string, error) {
	run, journal := j.run, j.run.Journal()
	config, err := s.configOf(journal.Target, at)
	if err != nil {
		return "", err
	}
	nodes := pool.New(config)
	defer nodes.Close()
	keepOpen := context.AfterFunc(stop, nodes.Close)
	lock, err := lockFor(stop, nodes, run)
	if err != nil {
		return "", err
	}
	defer lock.Release()
	if !keepOpen() {
		return "", context.Cause(stop)
	}
	ctx, release := run.WithGrace(stop)
	defer release()
	defer context.AfterFunc(ctx, nodes.Close)()
	if journal.Step == "" {
		if err := j.save(ctx); err != nil {
			return "", err
		}
	}
	show := func(moving topology.Slots) {
		s.setWork(journal.Target.Namespace, at.Workloads, activity{doing[journal.Kind], moving})
	}
	show(nil)
	defer s.setWork(journal.Target.Namespace, at.Workloads, activity{})
	stopping, forget := untilCancelled(stop, run)
	defer forget()
	var rate admin.Meter
	j.Session = &admin.Session{
		Nodes: nodes,
		Options: mover.Options{
			Stop:  stopping.Done(),
			Fence: func() error { return errors.Join(run.Held(), lock.Check()) },
			Progress: func(p mover.Progress) {
				show(p.Moving)
				run.Progress(rate.Read(p, time.Now()))
			},
			Record: &j.checkpoint.Record,
			Save:   j.save,
		},
		Doing: func(step string) {
			rate = admin.Meter{}
			run.Progress(state.Progress{Detail: step})
		},
	}
	return body(ctx)
}

func lockFor(ctx context.Context, nodes *pool.Pool, run *runner.Run) (lock *pool.Lock, err error) {
	name := run.Journal().Name.Name
	deadline := time.Now().Add(ownLockTimeout)
	err = run.Poll(ctx, worker.Every(time.Second), func() error {
		cluster, err := nodes.Await(ctx, reachTimeout, func(c *topology.Cluster) error {
			if len(c.Members) == 0 && (len(c.Unreachable) == 0 || !errors.Is(c.Unreachable[0].Err, pool.ErrAuth)) {
				return c.Serving()
			}
			return nil
		})
		if err == nil && len(cluster.Members) == 0 {
			err = whyNoMembers(run.Journal().Target, cluster)
		}
		if err != nil {
			return err
		}
		lock, err = nodes.Lock(ctx, cluster, name+","+kube.Person())
		var busy *pool.BusyError
		if errors.As(err, &busy) && strings.HasPrefix(busy.Holder, name+",") && time.Now().Before(deadline) {
			return worker.Waiting("waiting for the nodes to drop an earlier attempt's connections")
		}
		return err
	})
	return lock, err
}

// untilCancelled gives a context that also ends when someone cancels the operation.
func untilCancelled(ctx context.Context, run *runner.Run) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	if run.CancelAsked() { // It must not open a window first.
		cancel()
	}
	go func() {
		select {
		case <-run.Cancelled():
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}
