package workload

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

const (
	// downGrace is how long a pod may be down, with no sign of failure, before that is a problem.
	downGrace = 30 * time.Second
	// startGrace is the same for a pod that has never been Ready.
	startGrace = 2 * time.Minute
	// A container that keeps crashing reads Running, and with no probe Ready, for a moment each time.
	provenAfter = 10 * time.Second
)

// DowntimeOf says why a pod does not serve, from its status alone. It is the zero value if it does.
// again is how soon the passing of time could change that.
func DowntimeOf(pod *corev1.Pod, now time.Time) (down state.Downtime, again time.Duration) {
	down = state.Downtime{Since: pod.CreationTimestamp.Time, Grace: startGrace}
	var unscheduled *corev1.PodCondition
	for i, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			unscheduled = &pod.Status.Conditions[i]
		} else if condition.Type == corev1.PodReady && pod.Status.Phase == corev1.PodRunning && wasReady(pod, condition) {
			down.Since, down.Grace = condition.LastTransitionTime.Time, downGrace
		}
	}
	_, pausedBy := PodStatus(pod)
	switch {
	case pausedBy != "":
		down.Reason, down.Grace = "is paused by "+pausedBy, math.MaxInt64
	case pod.DeletionTimestamp != nil:
		// That is when its grace period ends.
		down.Reason, down.Since, down.Grace = "is being deleted", pod.DeletionTimestamp.Time, downGrace
	case unscheduled != nil:
		down.Reason, down.Detail, down.Grace = "cannot be scheduled", unscheduled.Message, downGrace
	case pod.Status.Phase == corev1.PodFailed:
		down.Reason, down.Grace = "has failed ("+cmp.Or(pod.Status.Reason, "its containers have ended")+")", 0
	case blameContainer(&down, pod, now):
		again = lo.Ternary(kube.PodReady(pod), time.Second, 0)
	case kube.PodReady(pod):
		return state.Downtime{}, 0
	case pod.Status.Phase == corev1.PodRunning && len(pod.Status.ContainerStatuses) > 0:
		down.Reason = fmt.Sprintf("is not Ready, though its containers last were: node %s may be down, or a readiness gate fails", pod.Spec.NodeName)
	default:
		down.Reason = "has not started (" + kube.PodStatus(pod) + ")"
	}
	down.Reason, down.Detail = state.Sanitize(down.Reason), state.Shorten(state.Sanitize(down.Detail), 400)
	return down, again
}

// wasReady tells by the condition, which is first set when a node takes the pod.
func wasReady(pod *corev1.Pod, ready corev1.PodCondition) bool {
	return ready.LastTransitionTime.Sub(cmp.Or(pod.Status.StartTime, &pod.CreationTimestamp).Time) > time.Second
}

// blameContainer reports whether a container accounts for the pod's state.
func blameContainer(down *state.Downtime, pod *corev1.Pod, now time.Time) bool {
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	for _, status := range statuses {
		waiting, ended := lo.FromPtr(status.State.Waiting), cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
		looping := waiting.Reason == "CrashLoopBackOff" || ended != nil && ended.ExitCode != 0 && status.RestartCount >= 2 && ended.FinishedAt.Sub(ended.StartedAt.Time) < time.Minute
		unproven := status.State.Running == nil || now.Sub(status.State.Running.StartedAt.Time) < provenAfter
		switch {
		case strings.Contains(waiting.Reason, "Image"):
			down.Reason, down.Detail = fmt.Sprintf("cannot pull the image of container %s (%s)", status.Name, waiting.Reason), waiting.Message
		case strings.HasSuffix(waiting.Reason, "Error"):
			down.Reason, down.Detail = fmt.Sprintf("cannot start container %s (%s)", status.Name, waiting.Reason), waiting.Message
		case ended != nil && ended.Reason != "StartError" && looping && unproven:
			down.Reason, down.Crashed = fmt.Sprintf("keeps crashing: container %s %s", status.Name, describeEnd(ended)), true
		default:
			continue
		}
		down.Container, down.Grace = status.Name, 0
		return true
	}
	for _, status := range pod.Status.ContainerStatuses {
		ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
		if status.Ready || ended == nil && status.State.Running == nil {
			continue
		}
		down.Container, down.Reason = status.Name, fmt.Sprintf("fails the readiness probe of container %s", status.Name)
		if ended != nil && (status.State.Running == nil || !ended.FinishedAt.Time.Before(down.Since.Add(-5*time.Second))) {
			down.Reason, down.Crashed = fmt.Sprintf("is not Ready since container %s %s", status.Name, describeEnd(ended)), true
		}
		return true
	}
	return false
}

func describeEnd(ended *corev1.ContainerStateTerminated) string {
	if ended.Reason == "OOMKilled" {
		return fmt.Sprintf("ran out of memory (OOMKilled, exit code %d)", ended.ExitCode)
	}
	return fmt.Sprintf("ended with exit code %d", ended.ExitCode)
}
