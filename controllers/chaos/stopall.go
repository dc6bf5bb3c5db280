package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// stopRounds bounds the emergency stop where something keeps making new faults.
const stopRounds = 6

func (c *Recoverer) proposeStopAll(ctx context.Context, remove bool) (*runner.Proposal, error) {
	v := c.survey(ctx)
	// An all-clear for one namespace must not read as one for the cluster.
	where, elsewhere := "the cluster", ""
	if namespaces := c.Cache.Scope.Namespaces; len(namespaces) > 0 {
		where, elsewhere = state.JoinMax(namespaces, 5), " Other namespaces were not looked at."
	}
	if v.empty() && (!remove || len(v.idle) == 0) {
		if len(v.unread) > 0 {
			return nil, fmt.Errorf("no fault was found, but %w", v.unread[0])
		}
		return runner.Nothing("No fault is in force in " + where + ", and no Schedule, Workflow or drill is running." + elsewhere), nil
	}
	plan := state.Plan{Title: "End every fault in " + where, Table: [][]string{{"NAMESPACE", "WHAT", "ACTION"}}}
	add := func(namespace, what, action string) {
		plan.Table = append(plan.Table, []string{namespace, what, action})
	}
	for _, o := range v.live {
		add(o.Namespace, o.ref().String(), c.mesh.describeStop(ctx, o))
	}
	for _, journal := range v.drills {
		add(journal.Name.Namespace, journal.Name.Name, "abort the drill")
	}
	for _, orphan := range v.orphanedFaults {
		add(orphan.Target.Namespace, "pod/"+orphan.Target.Pod, "undo what "+orphan.Owner.String()+" left")
	}
	for _, killer := range v.killers {
		add(killer.Namespace, "pod/"+killer.Name, "delete the helper pod")
	}
	if remove {
		plan.Steps = []string{fmt.Sprintf("Then delete all %d experiments, Schedules and Workflows in scope.", len(v.live)+len(v.idle))}
	}
	for _, err := range v.unread {
		plan.Warnings = append(plan.Warnings, err.Error())
	}
	return &runner.Proposal{Plan: plan, Task: runner.TaskFunc(func(ctx context.Context, run *runner.Run) (state.Outcome, error) {
		ctx, cancel := withDefaultTimeout(ctx, restartTimeout)
		defer cancel()
		r := c.newRecovery(run.Progress)
		if err := r.stopUntilClear(ctx, v, remove); err != nil {
			return state.Outcome{}, err
		}
		return r.outcome("Every fault in " + where + " has ended."), nil
	})}, nil
}

// stopUntilClear returns nil only after a fresh survey has shown nothing that can inject.
func (r *recovery) stopUntilClear(ctx context.Context, v *survey, remove bool) error {
	var failure error
	// tried holds what was stopped here. Its records may lag, so only being unpaused brings it back.
	tried := map[types.UID]bool{}
	for round := range stopRounds {
		if round > 0 {
			v = r.survey(ctx)
			v.live = slices.DeleteFunc(v.live, func(o *object) bool { return tried[o.UID] && (failure != nil || !o.wasUnpaused()) })
			v.idle = slices.DeleteFunc(v.idle, func(o *object) bool { return tried[o.UID] })
			if failure != nil {
				v.drills, v.orphanedFaults, v.killers = nil, nil, nil
			}
		}
		if remove {
			v.live = append(v.live, v.idle...)
		}
		if round > 0 && v.empty() || ctx.Err() != nil {
			if failure == nil && ctx.Err() != nil {
				return fmt.Errorf("%w before the faults were read back; run the same command again", context.Cause(ctx))
			} else if failure == nil && len(v.unread) > 0 {
				return fmt.Errorf("every fault that was found has ended, but %w", join(v.unread...))
			}
			return failure
		}
		for _, o := range v.live {
			tried[o.UID] = true
		}
		failure = join(failure, r.stopAll(ctx, v, remove))
	}
	return join(failure, errors.New("new faults keep appearing: stop whatever creates or unpauses them, such as a GitOps sync, and run this again"))
}

// wasUnpaused is true of an object that ballast paused, and that is paused no more.
func (o *object) wasUnpaused() bool { return o.Annotations[byScheduleAnnotation] != "" && !o.paused() }

func (r *recovery) stopAll(ctx context.Context, v *survey, remove bool) error {
	parts := []func() error{
		func() error { return r.stopObjects(ctx, v.live, remove) },
		func() error { return r.stopDrillsAndOrphans(ctx, v) },
		func() error {
			return inParallel(r.Workers, v.killers, func(killer *corev1.Pod) error {
				if err := r.Client.CoreV1().Pods(killer.Namespace).Delete(ctx, killer.Name, *metav1.NewDeleteOptions(0)); kube.IgnoreNotFound(err) != nil {
					return fmt.Errorf("cannot delete the helper pod %s/%s: %w", killer.Namespace, killer.Name, err)
				}
				return nil
			})
		},
	}
	return inParallel(r.Workers, parts, func(part func() error) error { return part() })
}

// stopDrillsAndOrphans tells each drill first, or it would apply its fault again.
func (r *recovery) stopDrillsAndOrphans(ctx context.Context, v *survey) (err error) {
	for _, journal := range v.drills {
		err = join(err, r.Runner.AskToCancel(ctx, journal.Name))
	}
	err = join(err, r.sweep(ctx, v.orphanedFaults))
	for _, journal := range v.drills {
		if ctx.Err() == nil {
			_, cancelErr := r.Runner.Cancel(ctx, journal, func(state.Progress) {})
			err = join(err, cancelErr)
		}
	}
	return err
}
