package chaos

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// restartTimeout bounds a recover that was given no --timeout. It outlasts the kubelet's longest back-off.
const restartTimeout = 6 * time.Minute

// Recoverer ends faults, now or through the recover queue.
type Recoverer struct {
	*Config
	api   *resources
	mesh  *mesh
	queue *recoverQueue
	// slots bounds the attempts under way, and trackers holds the reconciler's *tracker of each state.Ref.
	slots    chan struct{}
	trackers sync.Map
	// sending holds the queued recovers that are under way here.
	sending sync.Map
}

// ProposeRecover plans the end of one experiment or Schedule, or of every fault in scope.
func (c *Recoverer) ProposeRecover(ctx context.Context, request RecoverRequest) (*runner.Proposal, error) {
	if request.All {
		return c.proposeStopAll(ctx, request.Delete)
	}
	o, err := c.api.get(ctx, request.Target)
	if err != nil {
		return nil, kube.ReadError(err, request.Target, state.Ballast("get chaos"))
	}
	if needed, err := c.mesh.mustStop(ctx, o); err != nil {
		return nil, err
	} else if !needed && !request.Delete {
		return runner.Nothing(fmt.Sprintf("%s has nothing in force.", request.Target)), nil
	}
	plan, err := c.describeRecover(ctx, o, request.Delete)
	if err != nil {
		return nil, err
	}
	return &runner.Proposal{Plan: plan, Task: runner.TaskFunc(func(ctx context.Context, run *runner.Run) (state.Outcome, error) {
		ctx, cancel := withDefaultTimeout(ctx, restartTimeout)
		defer cancel()
		r := c.newRecovery(run.Progress)
		switch err := r.stopObjects(ctx, []*object{o}, request.Delete); {
		case errors.Is(err, errQueued) || isFinal(err):
			return state.Outcome{}, err
		case err != nil:
			return state.Outcome{}, fmt.Errorf("%w; run the same command again", err)
		case request.Delete:
			return r.outcome(request.Target.String() + " recovered and deleted"), nil
		}
		return r.outcome(request.Target.String() + " recovered"), nil
	})}, nil
}

func (c *Recoverer) describeRecover(ctx context.Context, o *object, remove bool) (state.Plan, error) {
	plan := state.Plan{Title: "Recover " + o.ref().String(), Steps: []string{"Pause it and undo its faults. Its records are kept."}}
	if len(o.records()) > 0 {
		plan.Table = [][]string{{"RECORD", "PHASE"}}
	}
	for _, r := range o.records()[:min(len(o.records()), podsInPlan)] {
		plan.Table = append(plan.Table, []string{r.ID, r.Phase})
	}
	switch why := c.mesh.whyDelete(ctx, o); {
	case why != "":
		plan.Steps = []string{"Delete it, since " + why + "."}
	case remove:
		plan.Steps = []string{"Undo its faults, then delete it."}
	case o.DeletionTimestamp != nil:
		plan.Steps = []string{"Undo its faults, which lets its deletion finish."}
	case o.Kind == kindWorkflow:
		plan.Steps = []string{"Abort it, and undo the faults of its experiments."}
	}
	if o.action() == spec.PodFailure {
		plan.Steps = append(plan.Steps, "Wait until its pods have started again. After several pauses, the kubelet's back-off delays that by up to 5 minutes.")
	}
	parent, err := c.api.meshParentOf(ctx, o)
	if parent != nil {
		plan.Steps = append(plan.Steps, fmt.Sprintf("Also %s %s, or Chaos Mesh would start this fault again.", c.mesh.describeStop(ctx, parent), parent.ref()))
	} else if schedule, running := c.api.runningScheduleOf(ctx, o); running {
		plan.Warnings = []string{fmt.Sprintf("%s made it and will make another; %s stops both.", schedule, recoverHint(schedule))}
	}
	if apierrors.IsForbidden(err) {
		err = nil // the stop restores the pods first, and then reports it
	}
	return plan, err
}

func withDefaultTimeout(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	if _, bounded := ctx.Deadline(); bounded {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, limit, errors.New(state.FormatDuration(limit)+" passed"))
}

func (a *resources) runningScheduleOf(ctx context.Context, child *object) (ref state.Ref, running bool) {
	owner := metav1.GetControllerOf(child)
	if owner == nil || owner.Kind != spec.KindSchedule {
		return ref, false
	}
	ref = state.Ref{Kind: "schedule", Namespace: child.Namespace, Name: owner.Name}
	schedule, err := a.get(ctx, ref)
	if err != nil {
		return ref, !apierrors.IsNotFound(err)
	}
	return ref, schedule.UID == owner.UID && !schedule.paused()
}

// recoverCommands ends all the objects, and nothing else.
func recoverCommands(objects []*object) string {
	commands := lo.Map(objects, func(o *object, _ int) string { return state.Ballast("recover").On(o.ref()).Line() })
	return strings.Join(commands, "; ")
}

// recoverHint suggests the command that ends one object.
func recoverHint(ref state.Ref, flags ...string) string {
	return state.Ballast("recover").On(ref).With(flags...).Hint()
}
