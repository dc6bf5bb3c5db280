package kube

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// trimMeta drops the bulk of the metadata. The last-applied annotation repeats the whole spec,
// with any password in it.
func trimMeta(object metav1.Object) {
	object.SetManagedFields(nil)
	if annotations := object.GetAnnotations(); annotations[corev1.LastAppliedConfigAnnotation] != "" {
		delete(annotations, corev1.LastAppliedConfigAnnotation)
		object.SetAnnotations(annotations)
	}
}

// trimPod keeps an allowlist of fields, so that no argument or environment value is held.
func trimPod(pod *corev1.Pod) *corev1.Pod {
	spec := corev1.PodSpec{
		NodeName: pod.Spec.NodeName, HostNetwork: pod.Spec.HostNetwork,
		Containers: trimContainers(pod.Spec.Containers), InitContainers: trimContainers(pod.Spec.InitContainers),
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			spec.Volumes = append(spec.Volumes, volume)
		}
	}
	status := corev1.PodStatus{Phase: pod.Status.Phase, Reason: pod.Status.Reason, PodIP: pod.Status.PodIP}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			status.Conditions = []corev1.PodCondition{{Type: condition.Type, Status: condition.Status, LastTransitionTime: condition.LastTransitionTime}}
		}
	}
	status.ContainerStatuses = pod.Status.ContainerStatuses
	for i, container := range status.ContainerStatuses {
		for _, ended := range []*corev1.ContainerStateTerminated{container.State.Terminated, container.LastTerminationState.Terminated} {
			if ended != nil {
				ended.Message = ""
			}
		}
		status.ContainerStatuses[i] = corev1.ContainerStatus{
			Name: container.Name, Ready: container.Ready, RestartCount: container.RestartCount, State: container.State,
			LastTerminationState: container.LastTerminationState,
		}
	}
	pod.Spec, pod.Status = spec, status
	return pod
}

func trimContainers(containers []corev1.Container) []corev1.Container {
	for i, container := range containers {
		containers[i] = corev1.Container{Name: container.Name, Image: container.Image, Ports: container.Ports}
	}
	return containers
}

func trimStatefulSet(set *appsv1.StatefulSet) *appsv1.StatefulSet {
	template := &set.Spec.Template
	template.Annotations = nil
	template.Spec = corev1.PodSpec{Containers: trimContainers(template.Spec.Containers)}
	return set
}
