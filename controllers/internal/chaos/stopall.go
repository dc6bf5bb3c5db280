package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/internal/chaos/fault"
	"github.com/ballast-ops/ballast/controllers/internal/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/internal/operation"
	"github.com/ballast-ops/ballast/controllers/internal/system"
	"github.com/ballast-ops/ballast/internal/state"
)

// survey is every fault in scope.
type survey struct {
	schedules, experiments []*object
	// idle are the experiments and Schedules that have nothing in force.
	idle   []*object
	drills []*operation.Journal
	// strays are faults on pods that no experiment in force accounts for; killers are helper pods.
	strays  []fault.Injection
	killers []*corev1.Pod
	// unread is what could not be looked at.
	unread []error
}

func (v *survey) empty() bool {
	return len(v.schedules)+len(v.experiments)+len(v.drills)+len(v.strays)+len(v.killers) == 0
}

// survey reads live, and all kinds at once, since every round trip counts in an emergency.
func (s *System) survey(ctx context.Context) *survey {
	v, namespaces := &survey{}, s.env.Cache.Scope.Namespaces
	if len(namespaces) == 0 {
		namespaces = []string{""}
	}
	var mu sync.Mutex
	var reading sync.WaitGroup
	var pods []corev1.Pod
	read := func(what string, list func() (keep func(), err error)) {
		reading.Go(func() {
			keep, err := list()
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				keep()
			} else {
				v.unread = append(v.unread, fmt.Errorf("%s could not be read: %w", what, err))
			}
		})
	}
	for _, namespace := range namespaces {
		for _, kind := range state.ChaosKinds() {
			read(kind, func() (func(), error) {
				objects, unreadable, err := s.list(ctx, state.Ref{Kind: kind, Namespace: namespace}, "")
				// RBAC refuses a kind before the server says that it does not exist.
				if apierrors.IsForbidden(err) && !s.env.Cache.Serves(ctx, resourceOf(kind)) {
					err = nil
				}
				return func() { v.add(objects); v.unread = append(v.unread, unreadable...) }, err
			})
		}
		read("drills", func() (func(), error) {
			journals, err := s.env.Operations.ListInCluster(ctx, namespace)
			journals = slices.DeleteFunc(journals, func(j *operation.Journal) bool { return j.Kind != fault.OwnerDrill || j.State.Final() })
			return func() { v.drills = append(v.drills, journals...) }, err
		})
		read("pods", func() (func(), error) {
			list, err := s.env.Client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{})
			return func() { pods = append(pods, list.Items...) }, err
		})
	}
	reading.Wait()
	for i := range pods {
		s.addStrays(ctx, v, &pods[i])
	}
	return v
}

func (v *survey) add(objects []*object) {
	for _, o := range objects {
		switch {
		// A paused Schedule's list of children may be stale, and they are surveyed for themselves.
		case !o.needsStop(), o.Kind == spec.KindSchedule && o.paused():
			v.idle = append(v.idle, o)
		case o.Kind == spec.KindSchedule:
			v.schedules = append(v.schedules, o)
		default:
			v.experiments = append(v.experiments, o)
		}
	}
}

func (s *System) addStrays(ctx context.Context, v *survey, pod *corev1.Pod) {
	if pod.Labels[fault.KillerLabel] != "" {
		v.killers = append(v.killers, pod)
	}
	target := fault.Target{Namespace: pod.Namespace, Pod: pod.Name, UID: pod.UID}
	var found []fault.Injection
	if note, paused := fault.PauseOf(pod); paused {
		found = append(found, fault.Injection{Owner: note.Owner, Target: target})
	}
	for _, note := range fault.HelpersOf(pod) {
		found = append(found, fault.Injection{Owner: note.Owner, Target: target, Slot: note.Slot})
	}
	for _, injection := range found {
		owner := injection.Owner
		owns := func(o *object) bool {
			return o.UID == owner.UID || owner.UID == "" && slices.Contains(o.unrecovered(), pod.Namespace+"/"+pod.Name)
		}
		if slices.ContainsFunc(v.experiments, owns) {
			continue
		}
		// An experiment in another namespace has a fault here, so it is in scope after all.
		if owner.UID != "" && owner.Kind != fault.OwnerDrill && !s.env.Cache.Scope.Covers(owner.Namespace) {
			if o, err := s.get(ctx, state.Ref{Kind: owner.Kind, Namespace: owner.Namespace, Name: owner.Name}); err == nil && owns(o) && o.needsStop() {
				v.experiments = append(v.experiments, o)
				continue
			}
		}
		v.strays = append(v.strays, injection)
	}
}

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
			err = errors.Join(s.stopAll(ctx, latest, report), errors.Join(latest.unread...))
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
