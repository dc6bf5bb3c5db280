package kube

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
)

// PodStatus is a pod's state in a word, as kubectl shows it. The word comes from the cluster, uncleaned.
func PodStatus(pod *corev1.Pod) string {
	if pod.DeletionTimestamp != nil {
		return "Terminating"
	}
	for _, container := range pod.Status.ContainerStatuses {
		if waiting := container.State.Waiting; waiting != nil && waiting.Reason != "" {
			return waiting.Reason
		} else if ended := container.State.Terminated; ended != nil && ended.Reason != "" {
			return ended.Reason
		}
	}
	return cmp.Or(pod.Status.Reason, string(pod.Status.Phase))
}

// PodRestarts adds up the restarts of a pod's containers.
func PodRestarts(pod *corev1.Pod) (count int32) {
	for _, container := range pod.Status.ContainerStatuses {
		count += container.RestartCount
	}
	return count
}
