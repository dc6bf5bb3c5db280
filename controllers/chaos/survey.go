package chaos

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/state"
)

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
