package chaos

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/chaos/fault"
	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// overdueAfter lets a fault's own ballast end it first.
const overdueAfter = 2 * time.Second

// endOverdueFaults is a --no-ui's promise, whoever began the faults and under whichever CRDs. It
// goes by the notes on the pods, and tells those who ask that it does.
func (s *System) endOverdueFaults() {
	pods := worker.NewQueue(s.env.Workers, "overdue faults", 4, s.endOverdueOn)
	s.pods.OnChange(func(_, after *corev1.Pod) {
		if after != nil && len(faultsOn(after)) > 0 {
			pods.Add(kube.NameOf(after))
		}
	})
	questions := worker.NewQueue(s.env.Workers, "questions to --no-ui", 1, s.answerQuestion)
	s.env.Cache.Locks().OnChange(func(_, after *coordinationv1.Lease) {
		if after != nil && after.Labels[noUIQuestion] != "" {
			questions.Add(kube.NameOf(after))
		}
	})
}

func (s *System) endOverdueOn(ctx context.Context, name state.Name) (again time.Duration, err error) {
	pod, found := s.pods.Get(name.Namespace, name.Name)
	if !found {
		return 0, nil
	}
	for _, injection := range faultsOn(pod) {
		if injection.Until.IsZero() {
			injection.Until = s.meshDeadline(injection)
		}
		if injection.Until.IsZero() {
			again = sooner(again, meshTimeout)
			continue
		}
		if left := time.Until(injection.Until.Add(overdueAfter)); left > 0 {
			again = sooner(again, left)
			continue
		}
		_, err := s.Cluster().Recover(ctx, injection)
		if fault.IsPending(err) {
			again = sooner(again, time.Second)
			continue
		} else if err != nil {
			return 0, fmt.Errorf("cannot end the overdue fault of %s: %w", injection.Owner, err)
		}
		s.env.Log.Info("overdue fault ended", "namespace", pod.Namespace, "pod", pod.Name, "owner", injection.Owner.String())
		if injection.Owner.Kind == fault.OwnerDrill {
			s.env.Workers.Go("closing a drill", func(ctx context.Context) { s.closeDrill(ctx, injection.Owner) })
		}
	}
	return again, nil
}

// meshDeadline is when a pause by Chaos Mesh is overdue, as it is with its controller down. It is
// zero for an experiment that has no duration, or that is not known here.
func (s *System) meshDeadline(injection fault.Injection) time.Time {
	for _, stored := range s.informers["podchaos"].List("") {
		o, err := decode(stored)
		if err == nil && o.action() == spec.PodFailure && o.brief.Duration != "" && o.Name == cmp.Or(injection.Owner.Name, o.Name) &&
			slices.Contains(o.unrecovered(), injection.Target.Namespace+"/"+injection.Target.Pod) {
			return o.deadline().Add(meshTimeout)
		}
	}
	return time.Time{}
}

// closeDrill finishes the journal of a drill whose ballast is gone.
func (s *System) closeDrill(ctx context.Context, drill fault.Owner) {
	// A holder on another machine seems alive until its Lease runs out.
	for began := time.Now(); time.Since(began) < 2*kube.LeaseDuration && ctx.Err() == nil; _ = worker.Sleep(ctx, time.Second) {
		journal, err := s.env.Operations.Get(ctx, state.Name{Namespace: drill.Namespace, Name: drill.Name})
		if err != nil || journal.Kind != fault.OwnerDrill || journal.State.Final() {
			return
		}
		if s.env.Operations.WorkedBy(ctx, journal) == "" {
			if _, err := s.env.Operations.Cancel(ctx, journal, func(state.Progress) {}); err != nil {
				s.env.Log.Warn("cannot close an interrupted drill", "namespace", drill.Namespace, "operation", drill.Name, "error", err)
			}
			return
		}
	}
}

func (s *System) answerQuestion(ctx context.Context, name state.Name) (time.Duration, error) {
	question, found := s.env.Cache.Locks().Get(name.Namespace, name.Name)
	if !found || question.Spec.HolderIdentity != nil || !s.pods.Live(name.Namespace) {
		return 0, nil
	}
	if err := s.env.Client.Require(ctx, name.Namespace, kube.Permission{Verb: "patch", Resource: "pods"}); state.IsRefusal(err) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	answer := question.DeepCopy()
	answer.Spec.HolderIdentity = new(kube.Person())
	_, err := s.env.Client.CoordinationV1().Leases(name.Namespace).Update(ctx, answer, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		err = nil
	}
	return 0, err
}

// faultsOn reads a pod's notes. A pause by Chaos Mesh has no deadline there.
func faultsOn(pod *corev1.Pod) (found []fault.Injection) {
	target := fault.Target{Namespace: pod.Namespace, Pod: pod.Name, UID: pod.UID}
	if note, paused := fault.PauseOf(pod); paused {
		found = append(found, fault.Injection{Owner: note.Owner, Target: target, Until: note.Until})
	} else if note, restarting := fault.RestartingOf(pod); restarting {
		found = append(found, fault.Injection{Owner: note.Owner, Target: target, Until: note.Restored})
	}
	for _, note := range fault.HelpersOf(pod) {
		found = append(found, fault.Injection{Owner: note.Owner, Target: target, Slot: note.Slot, Until: note.Until})
	}
	return found
}
