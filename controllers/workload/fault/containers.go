package fault

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
)

// Containers lists those that run for as long as the pod does: the regular ones, then the native sidecars.
func Containers(pod *corev1.Pod) []corev1.Container {
	return slices.Concat(pod.Spec.Containers, slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c corev1.Container) bool { return !isSidecar(c) }))
}

func isSidecar(init corev1.Container) bool {
	return init.RestartPolicy != nil && *init.RestartPolicy == corev1.ContainerRestartPolicyAlways
}

func eachContainer(pod *corev1.Pod, visit func(container corev1.Container, init bool)) {
	for _, container := range pod.Spec.Containers {
		visit(container, false)
	}
	for _, container := range pod.Spec.InitContainers {
		visit(container, true)
	}
}

// StatusOf is empty for a container of which the node has said nothing.
func StatusOf(pod *corev1.Pod, container string) corev1.ContainerStatus {
	statuses := slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses)
	return lo.FindOrElse(statuses, corev1.ContainerStatus{}, func(status corev1.ContainerStatus) bool { return status.Name == container })
}
