package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/internal/system"
	"github.com/ballast-ops/ballast/internal/state"
)

func (s *System) proposeStopAll(ctx context.Context, remove bool) (*system.Proposal, error) {
	v := s.survey(ctx)
	// An all-clear for one namespace must not read as one for the cluster.
	where, elsewhere := "the cluster", ""
	if namespaces := s.env.Cache.Scope.Namespaces; len(namespaces) > 0 {
		where, elsewhere = state.Some(namespaces, 5), " Other namespaces were not looked at."
	}
	if v.empty() && (!remove || len(v.idle) == 0) {
		if len(v.unread) > 0 {
			return nil, fmt.Errorf("no fault was found, but %w", v.unread[0])
		}
		return system.Nothing("No fault is in force in " + where + ", and no Schedule or drill is running." + elsewhere), nil
	}
	plan := state.Plan{Title: "End every fault in " + where, Table: [][]string{{"NAMESPACE", "WHAT", "ACTION"}}}
	add := func(namespace, what, action string) {
		plan.Table = append(plan.Table, []string{namespace, what, action})
	}
	for _, o := range v.schedules {
		add(o.Namespace, o.ref().String(), "pause")
	}
	for _, o := range v.experiments {
		add(o.Namespace, o.ref().String(), "recover "+state.Count(len(o.unrecovered()), "record"))
	}
	for _, journal := range v.drills {
		add(journal.Name.Namespace, journal.Name.Name, "abort the drill")
	}
	for _, stray := range v.strays {
		add(stray.Target.Namespace, "pod/"+stray.Target.Pod, "undo what "+stray.Owner.String()+" left")
	}
	for _, killer := range v.killers {
		add(killer.Namespace, "pod/"+killer.Name, "delete the helper pod")
	}
	if remove {
		plan.Steps = []string{fmt.Sprintf("Then delete all %d experiments and Schedules in scope.", len(v.schedules)+len(v.experiments)+len(v.idle))}
	}
	for _, err := range v.unread {
		plan.Warnings = append(plan.Warnings, err.Error())
	}
	return &system.Proposal{Plan: plan, Do: func(ctx context.Context, report func(state.Progress)) (state.Outcome, error) {
		ctx, cancel := boundRecover(ctx)
		defer cancel()
		// The second round catches what began while the question was open.
		err := s.stopAll(ctx, v, report)
		latest := s.survey(ctx)
		if err == nil {
			err = s.stopAll(ctx, latest, report)
		}
		if err == nil && len(latest.unread) > 0 {
			err = fmt.Errorf("every fault that was found has ended, but %w", errors.Join(latest.unread...))
		}
		if remove && err == nil {
			for _, o := range slices.Concat(v.schedules, v.experiments, v.idle) {
				err = errors.Join(err, s.remove(ctx, o))
			}
		}
		if err != nil {
			return state.Outcome{}, err
		}
		return state.Outcome{Message: "Every fault in " + where + " has ended."}, nil
	}}, nil
}

// stopAll does each part at once, so that one that is stuck holds up no other.
func (s *System) stopAll(ctx context.Context, v *survey, report func(state.Progress)) error {
	parts := []func() error{
		func() error { return s.recoverObjects(ctx, slices.Concat(v.schedules, v.experiments), report) },
		func() error {
			// A drill is told first, or it would apply its fault again.
			var errs []error
			for _, journal := range v.drills {
				errs = append(errs, s.env.Operations.AskToCancel(ctx, journal.Name))
			}
			errs = append(errs, s.sweep(ctx, v.strays))
			for _, journal := range v.drills {
				_, err := s.env.Operations.Cancel(ctx, journal, func(state.Progress) {})
				errs = append(errs, err)
			}
			return errors.Join(errs...)
		},
	}
	for _, killer := range v.killers {
		parts = append(parts, func() error {
			if err := s.env.Client.CoreV1().Pods(killer.Namespace).Delete(ctx, killer.Name, *metav1.NewDeleteOptions(0)); err != nil && !apierrors.IsNotFound(err) {
				return fmt.Errorf("cannot delete the helper pod %s/%s: %w", killer.Namespace, killer.Name, err)
			}
			return nil
		})
	}
	errs := make([]error, len(parts))
	var all sync.WaitGroup
	for i, part := range parts {
		all.Go(func() { errs[i] = s.env.Workers.Guard("stopping faults", part) })
	}
	all.Wait()
	return errors.Join(errs...)
}
