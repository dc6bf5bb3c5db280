package node

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const hostIP = "127.0.0.1"

// podStatus is what a kubelet would report. It keeps others' conditions.
func podStatus(pod *corev1.Pod, running *runningPod, now metav1.Time) corev1.PodStatus {
	status := *pod.Status.DeepCopy()
	status.Phase, status.StartTime = corev1.PodRunning, &running.started
	status.ObservedGeneration = pod.Generation
	status.HostIP, status.HostIPs = hostIP, []corev1.HostIP{{IP: hostIP}}
	status.PodIP, status.PodIPs = running.ip, []corev1.PodIP{{IP: running.ip}}
	status.ContainerStatuses, status.InitContainerStatuses, status.EphemeralContainerStatuses = nil, nil, nil

	allReady := true
	for i := range pod.Spec.Containers {
		spec := &pod.Spec.Containers[i]
		c := running.containers[spec.Name]
		entry := corev1.ContainerStatus{
			Name: spec.Name, Image: c.image, State: c.state, LastTerminationState: c.last,
			RestartCount: max(0, c.starts-1),
			Started:      new(c.state.Running != nil),
			Ready:        c.ready(spec) && pod.Annotations[UnreadyAnnotation] != "true",
		}
		if c.starts == 0 {
			status.Phase = corev1.PodPending
		} else {
			entry.ContainerID = fmt.Sprintf("sandbox://%s-%s-%d", pod.UID, spec.Name, c.starts)
		}
		allReady = allReady && entry.Ready
		status.ContainerStatuses = append(status.ContainerStatuses, entry)
	}
	for _, spec := range pod.Spec.InitContainers {
		status.InitContainerStatuses = append(status.InitContainerStatuses, initStatus(spec, running.started))
	}
	for _, spec := range pod.Spec.EphemeralContainers {
		status.EphemeralContainerStatuses = append(status.EphemeralContainerStatuses, corev1.ContainerStatus{
			Name: spec.Name, Image: spec.Image,
			State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{
				Reason: "CreateContainerError", Message: "the sandbox's stand-in node runs no ephemeral containers",
			}},
		})
	}
	setCondition(&status, corev1.PodScheduled, true, now)
	setCondition(&status, corev1.PodInitialized, true, now)
	setCondition(&status, corev1.ContainersReady, allReady, now)
	setCondition(&status, corev1.PodReady, allReady, now)
	return status
}

func initStatus(spec corev1.Container, started metav1.Time) corev1.ContainerStatus {
	status := corev1.ContainerStatus{Name: spec.Name, Image: spec.Image, Ready: true}
	if sidecar := spec.RestartPolicy != nil; sidecar {
		status.Started, status.State.Running = new(true), &corev1.ContainerStateRunning{StartedAt: started}
	} else {
		status.State.Terminated = &corev1.ContainerStateTerminated{Reason: "Completed", StartedAt: started, FinishedAt: started}
	}
	return status
}

func setCondition(status *corev1.PodStatus, kind corev1.PodConditionType, holds bool, now metav1.Time) {
	condition := corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: now}
	if !holds {
		condition.Status, condition.Reason = corev1.ConditionFalse, "ContainersNotReady"
	}
	for i, old := range status.Conditions {
		if old.Type == kind {
			if old.Status != condition.Status {
				status.Conditions[i] = condition
			}
			return
		}
	}
	status.Conditions = append(status.Conditions, condition)
}
