package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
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

// survey is every fault in scope.
type survey struct {
	// live are the experiments, Schedules and Workflows that have a fault in force or to come.
	live, idle []*object
	drills     []*runner.Journal
	// orphanedFaults are faults on pods that no experiment in force accounts for; killers are helper pods.
	orphanedFaults []fault.Injection
	killers        []*corev1.Pod
	// unread is what could not be looked at.
	unread []error
}

func (v *survey) empty() bool {
	return len(v.live)+len(v.drills)+len(v.orphanedFaults)+len(v.killers) == 0
}

// survey reads live, and all kinds at once, since every round trip counts in an emergency.
func (c *Recoverer) survey(ctx context.Context) *survey {
	v, namespaces := &survey{}, lo.CoalesceSliceOrEmpty(c.Cache.Scope.Namespaces, []string{metav1.NamespaceAll})
	var mu sync.Mutex
	var reading sync.WaitGroup
	var pods []corev1.Pod
	var all []*object
	home, narrowed := c.Cache.Scope.Home, false
	read := func(what string, list func(namespace string) (keep func(), err error)) {
		for _, namespace := range namespaces {
			reading.Go(func() {
				keep, err := list(namespace)
				// Whoever has permissions in one namespace must still be able to stop what runs there.
				fellBack := namespace == "" && apierrors.IsForbidden(err)
				if fellBack {
					keep, err = list(home)
				}
				mu.Lock()
				defer mu.Unlock()
				narrowed = narrowed || fellBack
				if err == nil {
					keep()
				} else {
					v.unread = append(v.unread, fmt.Errorf("%s could not be read: %w", what, err))
				}
			})
		}
	}
	for _, kind := range append(state.ChaosKinds(), state.KindWorkflow) {
		read(kind, func(namespace string) (func(), error) {
			objects, unreadable, err := c.api.list(ctx, state.Ref{Kind: kind, Namespace: namespace}, "")
			// RBAC refuses a kind before the server says that it does not exist.
			if apierrors.IsForbidden(err) && !c.Cache.Serves(ctx, resourceOf(kind)) {
				err = nil
			}
			return func() { all, v.unread = append(all, objects...), append(v.unread, unreadable...) }, err
		})
	}
	read("drills", func(namespace string) (func(), error) {
		journals, err := c.Runner.ListInCluster(ctx, namespace)
		journals = slices.DeleteFunc(journals, func(j *runner.Journal) bool { return j.Kind != state.OperationDrill || j.State.Final() })
		return func() { v.drills = append(v.drills, journals...) }, err
	})
	read("pods", func(namespace string) (func(), error) {
		list, err := c.Client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{})
		return func() { pods = append(pods, list.Items...) }, err
	})
	for _, namespace := range c.Cache.Scope.Namespaces {
		reading.Go(func() {
			if c.Cache.LacksNamespace(ctx, namespace) {
				mu.Lock()
				defer mu.Unlock()
				v.unread = slices.Insert(v.unread, 0, fmt.Errorf("there is no such namespace as %s; check -n", namespace))
			}
		})
	}
	reading.Wait()
	if narrowed {
		v.unread = append(v.unread, fmt.Errorf("you may not list across the cluster, so only namespace %s was read in full; name others with -n", home))
	}
	for _, o := range all {
		// A paused Schedule's list of children may be stale, and they are surveyed for themselves.
		if needed, err := c.mesh.mustStop(ctx, o); (needed || err != nil) && (o.Kind != spec.KindSchedule || !o.paused()) {
			v.live = append(v.live, o)
		} else {
			v.idle = append(v.idle, o)
		}
	}
	for i := range pods {
		c.addOrphanedFaults(ctx, v, &pods[i])
	}
	return v
}

func (c *Recoverer) addOrphanedFaults(ctx context.Context, v *survey, pod *corev1.Pod) {
	if pod.Labels[fault.KillerLabel] != "" {
		v.killers = append(v.killers, pod)
	}
	for _, injection := range faultsOn(pod) {
		owner := injection.Owner
		owns := func(o *object) bool {
			return o.UID == owner.UID || owner.UID == "" && slices.Contains(o.unrecovered(), pod.Namespace+"/"+pod.Name)
		}
		if slices.ContainsFunc(v.live, owns) {
			continue
		}
		// An experiment in another namespace has a fault here, so it is in scope after all.
		if owner.UID != "" && owner.Kind != fault.OwnerDrill && !c.Cache.Scope.Covers(owner.Namespace) {
			if o, err := c.api.get(ctx, state.Ref{Kind: owner.Kind, Namespace: owner.Namespace, Name: owner.Name}); err == nil && owns(o) && o.needsStop() {
				v.live = append(v.live, o)
				continue
			}
		}
		v.orphanedFaults = append(v.orphanedFaults, injection)
	}
}
