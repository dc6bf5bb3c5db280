package kube

import (
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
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
	status := corev1.PodStatus{
		Phase: pod.Status.Phase, Reason: pod.Status.Reason, PodIP: pod.Status.PodIP, StartTime: pod.Status.StartTime,
		ContainerStatuses: trimStatuses(pod.Status.ContainerStatuses),
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			status.Conditions = append(status.Conditions, corev1.PodCondition{Type: condition.Type, Status: condition.Status, LastTransitionTime: condition.LastTransitionTime})
		} else if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			status.Conditions = append(status.Conditions, condition)
		} else if condition.Type == corev1.DisruptionTarget && condition.Status == corev1.ConditionTrue {
			status.Conditions = append(status.Conditions, corev1.PodCondition{Type: condition.Type, Status: condition.Status, Reason: condition.Reason})
		}
	}
	if status.Phase == corev1.PodPending || !PodReady(pod) {
		status.InitContainerStatuses = trimStatuses(pod.Status.InitContainerStatuses)
	}
	pod.Spec, pod.Status = spec, status
	return pod
}

func trimStatuses(statuses []corev1.ContainerStatus) []corev1.ContainerStatus {
	for i, container := range statuses {
		for _, ended := range []*corev1.ContainerStateTerminated{container.State.Terminated, container.LastTerminationState.Terminated} {
			if ended != nil {
				ended.Message = ""
			}
		}
		statuses[i] = corev1.ContainerStatus{
			Name: container.Name, Ready: container.Ready, RestartCount: container.RestartCount, State: container.State,
			LastTerminationState: container.LastTerminationState,
		}
	}
	return statuses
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

const withheld = "(not shown)"

// plainAnnotations begin the names of the annotations whose values are known to hold no secret.
var plainAnnotations = []string{
	"ballast.ops/", "fault.ballast.ops/", "experiment.chaos-mesh.org/", "chaos-mesh.chaos-mesh.org/",
	"apps.kubeblocks.io/last-role-", "spec.tidb.pingcap.com/", "status.tidb.pingcap.com/",
	"volume.beta.kubernetes.io/", "volume.kubernetes.io/", "pv.kubernetes.io/", "storageclass.kubernetes.io/",
	"deployment.kubernetes.io/", "meta.helm.sh/", "argocd.argoproj.io/tracking-id",
}

// IsPlainAnnotation reports whether an annotation's value may be shown and stored.
func IsPlainAnnotation(name string) bool {
	// That one is a hash of a spec, from which a weak password could be guessed.
	return name != "ballast.ops/applied" && slices.ContainsFunc(plainAnnotations, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// Redact replaces what may hold a secret: literal environment values, commands and their
// arguments, the headers and queries of probes and hooks, fields named like a password, and the
// values of annotations that ballast does not know.
func Redact(object *unstructured.Unstructured) {
	trimMeta(object)
	redact(object.Object, "")
}

// redact walks JSON of any kind; parent is the name of the field that holds value.
func redact(value any, parent string) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			redact(item, parent)
		}
	case map[string]any:
		for key, item := range value {
			text, isText := item.(string)
			switch {
			case key == "args" || key == "command":
				value[key] = []any{withheld}
			case isText && secretField(parent, key, text):
				value[key] = withheld
			case isText && parent == "httpGet" && strings.Contains(text, "?"):
				value[key] = text[:strings.Index(text, "?")+1] + withheld
			default:
				redact(item, key)
			}
		}
	}
}

var secretName = regexp.MustCompile(`(?i)password|passwd|token$|(secret|access|api|private)[-_.]?key$|^(requirepass|masterauth)$`)

func secretField(parent, key, text string) bool {
	return key == "value" && (parent == "env" || parent == "httpHeaders") ||
		parent == "annotations" && (!IsPlainAnnotation(key) || strings.ContainsAny(text, "{\n")) ||
		parent == "terminated" && key == "message" ||
		secretName.MatchString(key)
}
