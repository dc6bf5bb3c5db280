package chaos

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// recovery is one run over some objects, with its progress and what its result must add.
type recovery struct {
	*Recoverer
	report func(state.Progress)
	// deleting holds the objects that this run is to delete.
	deleting sync.Map

	mu       sync.Mutex
	progress state.Progress
	notes    []string
}

func (c *Recoverer) newRecovery(report func(state.Progress)) *recovery {
	return &recovery{Recoverer: c, report: report, progress: state.Progress{Unit: "recovered"}}
}

func (r *recovery) update(change func(*state.Progress)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.progress)
	r.report(r.progress)
}

func (r *recovery) note(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

// outcome adds the notes to a message.
func (r *recovery) outcome(message string) state.Outcome {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.notes) > 0 {
		message = strings.TrimSuffix(message, ".") + ". " + strings.Join(lo.Uniq(r.notes), " ")
	}
	return state.Outcome{Message: message}
}

// stopObjects ends experiments, Schedules and Workflows side by side, and with remove deletes them.
func (r *recovery) stopObjects(ctx context.Context, objects []*object, remove bool) error {
	orders := lo.Map(objects, func(o *object, _ int) recoverOrder {
		return recoverOrder{Target: o.ref(), UID: o.UID, Delete: remove}
	})
	return r.deliverAll(ctx, orders)
}

func (r *recovery) deliverAll(ctx context.Context, orders []recoverOrder) error {
	r.update(func(progress *state.Progress) { progress.Total += int64(len(orders)) })
	for _, order := range orders {
		if order.Delete {
			r.deleting.Store(order.Target, true)
		}
	}
	return inParallel(r.Workers, orders, func(order recoverOrder) error {
		if _, err := r.deliver(ctx, order); err != nil {
			return fmt.Errorf("%s is not recovered: %w", order.Target, err)
		}
		r.update(func(progress *state.Progress) { progress.Done, progress.Detail = progress.Done+1, "" })
		return nil
	})
}

// inParallel works on all items at once, so that one that is stuck holds up no other.
func inParallel[T any](workers *worker.Group, items []T, work func(T) error) error {
	errs := make([]error, len(items))
	var all sync.WaitGroup
	for i, item := range items {
		all.Go(func() { errs[i] = workers.Guard("recovering", func() error { return work(item) }) })
	}
	all.Wait()
	return join(errs...)
}

// timeoutError is why repeat's context ended, and the last error until then, if there was one.
type timeoutError struct{ cause, last error }

func (u *timeoutError) Error() string {
	if u.last == nil {
		return u.cause.Error()
	}
	return u.cause.Error() + ": " + u.last.Error()
}

func (u *timeoutError) Unwrap() []error {
	return slices.DeleteFunc([]error{u.cause, u.last}, func(err error) bool { return err == nil })
}

// joined keeps its errors apart on one line, where errors.Join would run them together.
type joined []error

func (j joined) Unwrap() []error { return j }

func (j joined) Error() string {
	texts := lo.Map(j, func(err error, _ int) string { return err.Error() })
	return strings.Join(lo.Uniq(texts), ". ")
}

func join(errs ...error) error {
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(errs) == 0 {
		return nil
	}
	return joined(errs)
}

func isFinal(err error) bool { return worker.IsTerminal(err) || apierrors.IsForbidden(err) }

// repeat calls try until it succeeds, has failed for good, or ctx ends.
func (r *recovery) repeat(ctx context.Context, try func() error) error {
	var last error
	for tries := 0; ; tries++ {
		err := try()
		if err == nil || isFinal(err) {
			return err
		}
		if ctx.Err() == nil {
			last = err
		}
		if ctx.Err() == nil && !apierrors.IsConflict(err) {
			r.update(func(progress *state.Progress) { progress.Detail = clip(err.Error()) })
		}
		if worker.Sleep(ctx, recoverBackoff.Delay(tries)) != nil {
			return &timeoutError{context.Cause(ctx), last}
		}
	}
}

// sweep undoes faults directly, whatever has become of their owners.
func (r *recovery) sweep(ctx context.Context, injections []fault.Injection) error {
	return inParallel(r.Workers, injections, func(injection fault.Injection) error {
		err := r.repeat(ctx, func() error {
			r.slots <- struct{}{}
			defer func() { <-r.slots }()
			_, err := r.Injector.Recover(ctx, injection)
			return err
		})
		if err != nil {
			return fmt.Errorf("pod %s has not recovered from %s: %w", injection.Target.Pod, injection.Owner, err)
		}
		return nil
	})
}
