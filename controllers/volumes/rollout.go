package volumes

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// pendingRollout is what must end before a StatefulSet can be replaced without disturbing its pods.
type pendingRollout struct {
	// reason names the pods, and says whether waiting can end. It is empty for a steady set.
	reason string
	// endless is true when only a person can end it.
	endless bool
}

// wantsPod reports whether the ordinal of a pod or claim is among the set's replicas.
func wantsPod(set *appsv1.StatefulSet, name string) bool {
	index := ordinalOf(name) - kube.FirstOrdinal(set)
	return index >= 0 && index < kube.Replicas(set)
}

// rollsOut is false under OnDelete: there a pending template reaches a pod when someone deletes
// it, with the old set as with the new.
func rollsOut(set *appsv1.StatefulSet) bool {
	status := set.Status
	return set.Spec.UpdateStrategy.Type != appsv1.OnDeleteStatefulSetStrategyType &&
		status.CurrentRevision != status.UpdateRevision && status.UpdatedReplicas < max(status.Replicas, ptr.Deref(set.Spec.Replicas, 1))
}

func (r *recreation) pendingRollout(ctx context.Context, set *appsv1.StatefulSet) (pendingRollout, error) {
	if set.Status.ObservedGeneration < set.Generation {
		return pendingRollout{reason: "its controller has not yet seen its last edit, which takes a moment unless kube-controller-manager is down"}, nil
	}
	if !rollsOut(set) && set.Status.Replicas <= ptr.Deref(set.Spec.Replicas, 1) {
		return pendingRollout{}, nil
	}
	list, err := r.client.CoreV1().Pods(set.Namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(set.Spec.Selector)})
	if err != nil {
		return pendingRollout{}, fmt.Errorf("cannot read the pods of sts/%s, which is changing: %w", set.Name, err)
	}
	pods := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return !metav1.IsControlledBy(&pod, set) })
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return state.CompareNames(a.Name, b.Name) })
	return explainRollout(set, pods), nil
}

func explainRollout(set *appsv1.StatefulSet, pods []corev1.Pod) pendingRollout {
	partition := int(ptr.Deref(ptr.Deref(set.Spec.UpdateStrategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{}).Partition, 0))
	var surplus, outdated, held, unready []string
	for i := range pods {
		pod := &pods[i]
		switch {
		case !wantsPod(set, pod.Name):
			surplus = append(surplus, pod.Name)
			continue
		case pod.Labels[appsv1.StatefulSetRevisionLabel] == set.Status.UpdateRevision:
		case ordinalOf(pod.Name)-kube.FirstOrdinal(set) < partition:
			held = append(held, pod.Name)
		default:
			outdated = append(outdated, pod.Name)
		}
		if !kube.PodReady(pod) {
			unready = append(unready, pod.Name)
		}
	}
	reason := "a rollout is under way"
	switch {
	case rollsOut(set) && len(held) > 0:
		return pendingRollout{endless: true, reason: fmt.Sprintf("%s, and its partition of %d keeps %s on the old template, so waiting will not end it: finish or revert the rollout",
			reason, partition, state.JoinMax(held, 3))}
	case len(surplus) > 0:
		reason = "a scale-down is under way, with " + state.JoinMax(surplus, 3) + " still to go"
	case len(outdated) > 0:
		reason += ", with " + state.JoinMax(outdated, 3) + " still to be replaced"
	}
	if len(unready) > 0 {
		return pendingRollout{reason: fmt.Sprintf("%s; waiting ends only once %s is Ready, and %s says why it is not",
			reason, unready[0], state.Kubectl("describe pod").With(unready[0]).In(set.Namespace).Hint())}
	}
	return pendingRollout{reason: reason + "; waiting will end it"}
}
