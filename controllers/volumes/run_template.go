package volumes

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/worker"
)

// withCriticalGrace gives a context that ends with stop, or in a critical step after the grace period, so
// that neither Ctrl-C nor a dropped terminal leaves the pods without their StatefulSet.
func (j *job) withCriticalGrace(stop context.Context) (context.Context, func()) {
	graced, release := j.run.WithGrace(stop)
	ctx, cancel := context.WithCancelCause(graced)
	forget := context.AfterFunc(stop, func() {
		if !j.run.Journal().Critical {
			cancel(context.Cause(stop))
		}
	})
	return ctx, func() { forget(); cancel(nil); release() }
}

// recreate is critical from just before the delete until the StatefulSet is seen to exist again.
func (j *job) recreate(stop context.Context) error {
	ctx, release := j.withCriticalGrace(stop)
	defer release()
	r := j.recreationOf(j.target.Namespace, j.plan)
	r.checksum = j.saved.Checksum
	r.beforeDelete = func(ctx context.Context, checksum string) error {
		j.saved.Checksum = checksum
		return j.reach(ctx, stepRecreate, true)
	}
	err := j.run.Poll(ctx, pollBackoff, func() error {
		if j.run.CancelAsked() && !j.deleteBegun() && !r.replaced {
			return j.cancelled()
		}
		if stop.Err() != nil && !j.deleteBegun() {
			return stop.Err()
		}
		err := j.stepRecreation(ctx, r)
		if worker.IsWaiting(err) {
			err = fmt.Errorf("sts/%s: %w", j.plan.Set, err)
			if stop.Err() != nil {
				err = fmt.Errorf("%w; stopping once it is back", err)
			}
		}
		return err
	})
	if err == nil {
		j.movedAt = time.Now()
		j.noteRecreation(r)
	}
	return err
}

func (j *job) stepRecreation(ctx context.Context, r *recreation) error {
	err := r.step(ctx)
	if r.exists && j.run.Journal().Critical && !kube.IsTransient(err) && ctx.Err() == nil {
		step := stepClaims
		if r.replaced {
			step = stepFinish
		}
		j.saved.Checksum, r.checksum = "", ""
		err = cmp.Or(j.reach(ctx, step, false), err)
	}
	// While the pods have no StatefulSet, no failure of the link or the server is a reason to leave.
	switch {
	case !j.run.Journal().Critical || ctx.Err() != nil:
	case kube.IsTransient(err):
		return worker.Waiting("waiting for the link: %s", kube.Briefly(err))
	case kube.IsOutage(err):
		return worker.Waiting("trying again: %s", kube.Briefly(err))
	}
	return err
}

func (j *job) noteRecreation(r *recreation) {
	if r.note != "" {
		j.notes["sts/"+j.plan.Set] = r.note
	}
	if r.leftTo != nil {
		j.plan.Recreate = false
		j.plan.Remains = strings.TrimSuffix(strings.Join(r.leftTo.remains(j.target, "", j.plan), " "), ".")
	}
}

// discardCopy removes the saved StatefulSet when the operation ends, however it ends.
func (j *job) discardCopy(ctx context.Context, ended error) error {
	if j.run.Journal().Critical || kube.IsTransient(ended) || j.run.Held() != nil {
		return ended
	}
	if runner.IsUnfinished(ended) {
		if !j.run.CancelAsked() {
			return ended
		}
		ended = fmt.Errorf("%w; %s", runner.ErrCancelled, ended.Error())
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	err := j.recreationOf(j.target.Namespace, j.plan).discard(ctx)
	switch {
	case err == nil:
		return ended
	case ended == nil:
		return runner.Unfinished(err)
	}
	return fmt.Errorf("%w; %w", ended, err)
}
