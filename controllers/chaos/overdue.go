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

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// overdueAfter lets a fault's own ballast end it first.
const overdueAfter = 2 * time.Second

// watchdog ends the faults that have outlasted their deadline.
type watchdog struct {
	*Config
	informers
}

// endOverdueFaults is a --no-ui's promise, whoever began the faults and under whichever CRDs. It
// goes by the notes on the pods, and tells those who ask that it does.
func (w *watchdog) endOverdueFaults() {
	pods := worker.NewQueue(w.Workers, "overdue faults", 4, w.endOverdueOn)
	w.pods.OnChange(func(_, after *corev1.Pod) {
		if after != nil && len(faultsOn(after)) > 0 {
			pods.Add(kube.NameOf(after))
		}
	})
	questions := worker.NewQueue(w.Workers, "questions to --no-ui", 1, w.answerQuestion)
	w.Cache.Locks().OnChange(func(_, after *coordinationv1.Lease) {
		if after != nil && after.Labels[fault.NoUIQuestion] != "" {
			questions.Add(kube.NameOf(after))
		}
	})
}

func (w *watchdog) endOverdueOn(ctx context.Context, name state.Name) (again time.Duration, err error) {
	pod, found := w.pods.Get(name.Namespace, name.Name)
	if !found {
		return 0, nil
	}
	for _, injection := range faultsOn(pod) {
		if injection.Until.IsZero() {
			injection.Until = w.meshDeadline(injection)
		}
		if injection.Until.IsZero() {
			again = sooner(again, meshTimeout)
			continue
		}
		if left := time.Until(injection.Until.Add(overdueAfter)); left > 0 {
			again = sooner(again, left)
			continue
		}
		_, err := w.Injector.Recover(ctx, injection)
		if worker.IsWaiting(err) {
			again = sooner(again, time.Second)
			continue
		} else if err != nil {
			return 0, fmt.Errorf("cannot end the overdue fault of %s: %w", injection.Owner, err)
		}
		w.Log.Info("overdue fault ended", "namespace", pod.Namespace, "pod", pod.Name, "owner", injection.Owner.String())
		if injection.Owner.Kind == fault.OwnerDrill {
			w.Workers.Go("closing a drill", func(ctx context.Context) { w.closeDrill(ctx, injection.Owner) })
		}
	}
	return again, nil
}

// meshDeadline is when a pause by Chaos Mesh is overdue, as it is with its controller down. It is
// zero for an experiment that has no duration, or that is not known here.
func (w *watchdog) meshDeadline(injection fault.Injection) time.Time {
	for _, stored := range w.byKind["podchaos"].List("") {
		o, err := decode(stored)
		if err == nil && o.action() == spec.PodFailure && o.brief.Duration != "" && o.Name == cmp.Or(injection.Owner.Name, o.Name) &&
			slices.Contains(o.unrecovered(), injection.Target.Namespace+"/"+injection.Target.Pod) {
			return o.deadline().Add(meshTimeout)
		}
	}
	return time.Time{}
}

// closeDrill finishes the journal of a drill whose ballast is gone.
func (w *watchdog) closeDrill(ctx context.Context, drill fault.Owner) {
	// A holder on another machine seems alive until its Lease runs out.
	for began := time.Now(); time.Since(began) < 2*kube.LeaseDuration && ctx.Err() == nil; _ = worker.Sleep(ctx, time.Second) {
		journal, err := w.Runner.Get(ctx, state.Name{Namespace: drill.Namespace, Name: drill.Name})
		if err != nil || journal.Kind != state.OperationDrill || journal.State.Final() {
			return
		}
		if w.Runner.WorkedBy(ctx, journal) == "" {
			if _, err := w.Runner.Cancel(ctx, journal, func(state.Progress) {}); err != nil {
				w.Log.Warn("cannot close an interrupted drill", "namespace", drill.Namespace, "operation", drill.Name, "error", err)
			}
			return
		}
	}
}

func (w *watchdog) answerQuestion(ctx context.Context, name state.Name) (time.Duration, error) {
	question, found := w.Cache.Locks().Get(name.Namespace, name.Name)
	if !found || question.Spec.HolderIdentity != nil || !w.pods.Live(name.Namespace) {
		return 0, nil
	}
	if err := w.Client.Require(ctx, name.Namespace, kube.Permission{Verb: "patch", Resource: "pods"}); state.IsRefusal(err) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	answer := question.DeepCopy()
	answer.Spec.HolderIdentity = new(kube.Person())
	_, err := w.Client.CoordinationV1().Leases(name.Namespace).Update(ctx, answer, metav1.UpdateOptions{})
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
