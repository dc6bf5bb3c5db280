package kube

import (
	"cmp"
	"context"
	"strings"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PodStatus is a pod's state in a word, as kubectl shows it. The word comes from the cluster, uncleaned.
func PodStatus(pod *corev1.Pod) string {
	if pod.DeletionTimestamp != nil {
		return "Terminating"
	}
	for _, container := range pod.Status.InitContainerStatuses {
		if waiting := container.State.Waiting; waiting != nil && waiting.Reason != "" && waiting.Reason != "PodInitializing" && pod.Status.Phase == corev1.PodPending {
			return "Init:" + waiting.Reason
		}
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
func PodRestarts(pod *corev1.Pod) int32 {
	return lo.SumBy(pod.Status.ContainerStatuses, func(container corev1.ContainerStatus) int32 { return container.RestartCount })
}

// DeletePod deletes that very pod, and never its successor of the same name.
func (c *Client) DeletePod(ctx context.Context, pod *corev1.Pod) error {
	return IgnoreNotFound(c.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID))))
}

// MissingOwner names the StatefulSet that made a pod, if the pod has no controller now.
func MissingOwner(pod *corev1.Pod) string {
	at := strings.LastIndexByte(pod.Name, '-')
	if at < 0 || pod.Labels[appsv1.StatefulSetPodNameLabel] != pod.Name || pod.DeletionTimestamp != nil || metav1.GetControllerOf(pod) != nil {
		return ""
	}
	return pod.Name[:at]
}

// PodReady reports whether a pod is Ready and not being deleted.
func PodReady(pod *corev1.Pod) bool {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			return condition.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil
		}
	}
	return false
}
