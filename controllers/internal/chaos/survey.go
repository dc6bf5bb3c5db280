package chaos

import (
	"context"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/internal/chaos/fault"
	"github.com/ballast-ops/ballast/controllers/internal/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/internal/operation"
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
	home, narrowed := s.env.Cache.Scope.Home, false
	read := func(what string, list func(namespace string) (keep func(), err error)) {
		for _, namespace := range namespaces {
			reading.Go(func() {
				keep, err := list(namespace)
				// Whoever has rights in one namespace must still be able to stop what runs there.
				fellBack := namespace == "" && apierrors.IsForbidden(err)
				if fellBack {
					keep, err = list(home)
				}
				mu.Lock()
				defer mu.Unlock()
				if narrowed = narrowed || fellBack; err == nil {
					keep()
				} else {
					v.unread = append(v.unread, fmt.Errorf("%s could not be read: %w", what, err))
				}
			})
		}
	}
	for _, kind := range state.ChaosKinds() {
		read(kind, func(namespace string) (func(), error) {
			objects, unreadable, err := s.list(ctx, state.Ref{Kind: kind, Namespace: namespace}, "")
			// RBAC refuses a kind before the server says that it does not exist.
			if apierrors.IsForbidden(err) && !s.env.Cache.Serves(ctx, resourceOf(kind)) {
				err = nil
			}
			return func() { v.add(objects); v.unread = append(v.unread, unreadable...) }, err
		})
	}
	read("drills", func(namespace string) (func(), error) {
		journals, err := s.env.Operations.ListInCluster(ctx, namespace)
		journals = slices.DeleteFunc(journals, func(j *operation.Journal) bool { return j.Kind != fault.OwnerDrill || j.State.Final() })
		return func() { v.drills = append(v.drills, journals...) }, err
	})
	read("pods", func(namespace string) (func(), error) {
		list, err := s.env.Client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{})
		return func() { pods = append(pods, list.Items...) }, err
	})
	if reading.Wait(); narrowed {
		v.unread = append(v.unread, fmt.Errorf("you may not list across the cluster, so only namespace %s was read in full; name others with -n", home))
	}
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
