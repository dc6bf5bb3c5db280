package chaos

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/system"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// restartLimit bounds a recover that was given no --timeout. It outlasts the kubelet's longest back-off.
const restartLimit = 6 * time.Minute

// ProposeRecover plans the end of one experiment or Schedule, or of every fault in scope.
func (s *System) ProposeRecover(ctx context.Context, request RecoverRequest) (*system.Proposal, error) {
	if request.All {
		return s.proposeStopAll(ctx, request.Delete)
	}
	o, err := s.get(ctx, request.Target)
	if err != nil {
		return nil, kube.ReadError(err, request.Target, "ballast get chaos")
	}
	if needed, err := s.mustStop(ctx, o); err != nil {
		return nil, err
	} else if !needed && !request.Delete {
		return system.Nothing(fmt.Sprintf("%s has nothing in force.", request.Target)), nil
	}
	plan, err := s.describeRecover(ctx, o, request.Delete)
	if err != nil {
		return nil, err
	}
	return &system.Proposal{Plan: plan, Do: func(ctx context.Context, report func(state.Progress)) (state.Outcome, error) {
		ctx, cancel := withLimit(ctx, restartLimit)
		defer cancel()
		r := s.newRecovery(report)
		switch err := r.stopObjects(ctx, []*object{o}, request.Delete); {
		case errors.Is(err, errQueued) || isFinal(err):
			return state.Outcome{}, err
		case err != nil:
			return state.Outcome{}, fmt.Errorf("%w; run the same command again", err)
		case request.Delete:
			return r.outcome(request.Target.String() + " recovered and deleted"), nil
		}
		return r.outcome(request.Target.String() + " recovered"), nil
	}}, nil
}

func (s *System) describeRecover(ctx context.Context, o *object, remove bool) (state.Plan, error) {
	plan := state.Plan{Title: "Recover " + o.ref().String(), Steps: []string{"Pause it and undo its faults. Its records are kept."}}
	if len(o.records()) > 0 {
		plan.Table = [][]string{{"RECORD", "PHASE"}}
	}
	for _, r := range o.records()[:min(len(o.records()), podsInPlan)] {
		plan.Table = append(plan.Table, []string{r.ID, r.Phase})
	}
	switch why, deletes := strings.CutPrefix(s.describeStop(ctx, o), "delete: "); {
	case deletes:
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
	parent, err := s.meshParentOf(ctx, o)
	if parent != nil {
		plan.Steps = append(plan.Steps, fmt.Sprintf("Also %s %s, or Chaos Mesh would start this fault again.", s.describeStop(ctx, parent), parent.ref()))
	} else if schedule, running := s.runningScheduleOf(ctx, o); running {
		plan.Warnings = []string{fmt.Sprintf("%s made it and will make another; `ballast recover %s` stops both.", schedule, schedule.Args())}
	}
	if apierrors.IsForbidden(err) {
		err = nil // the stop restores the pods first, and then reports it
	}
	return plan, err
}

// CleanUpContext is for ending a fault, whether or not ctx has ended. With the link down it ends
// soon, so that a process that was told to stop does not linger for nothing.
func (s *System) CleanUpContext(ctx context.Context) (context.Context, context.CancelFunc) {
	cleanUp, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	go func() {
		began := time.Now()
		for worker.Sleep(cleanUp, time.Second) == nil {
			offline := ctx.Err() != nil && !errors.Is(context.Cause(ctx), state.ErrStoppedByUser) && s.env.Client.Link.State().State != state.Online
			if spent := time.Since(began); spent >= worker.GracePeriod || offline && spent >= 4*time.Second {
				cancel(errors.New(state.FormatDuration(spent.Round(time.Second)) + " passed"))
			}
		}
	}()
	return cleanUp, func() { cancel(nil) }
}

func withLimit(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	if _, bounded := ctx.Deadline(); bounded {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, limit, errors.New(state.FormatDuration(limit)+" passed"))
}

func (s *System) runningScheduleOf(ctx context.Context, child *object) (ref state.Ref, running bool) {
	owner := metav1.GetControllerOf(child)
	if owner == nil || owner.Kind != spec.KindSchedule {
		return ref, false
	}
	ref = state.Ref{Kind: "schedule", Namespace: child.Namespace, Name: owner.Name}
	schedule, err := s.get(ctx, ref)
	if err != nil {
		return ref, !apierrors.IsNotFound(err)
	}
	return ref, schedule.UID == owner.UID && !schedule.paused()
}

// recoverCommands ends all the objects, and nothing else.
func recoverCommands(objects []*object) string {
	commands := make([]string, len(objects))
	for i, o := range objects {
		commands[i] = "ballast recover " + o.ref().Args()
	}
	return strings.Join(commands, "; ")
}
