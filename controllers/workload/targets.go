package workload

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// Targets are the workloads of some pods.
type Targets map[state.Name]*Workload

// Targets reads the workload of each pod, and each workload once.
func (r *Reader) Targets(ctx context.Context, pods []*corev1.Pod) (Targets, error) {
	targets := Targets{}
	for _, pod := range pods {
		if targets[kube.NameOf(pod)] != nil {
			continue
		}
		w, err := r.Of(ctx, pod)
		if err != nil {
			return nil, err
		}
		for _, name := range append(Names(w.Members), pod.Name) {
			targets[state.Name{Namespace: pod.Namespace, Name: name}] = w
		}
	}
	return targets, nil
}

// Member gives what is known of a pod, which may be nothing.
func (t Targets) Member(pod *corev1.Pod) Member {
	member, _ := t[kube.NameOf(pod)].Member(pod.Name)
	return member
}

// byWorkload yields each workload of the pods, with the names of those that belong to it.
func (t Targets) byWorkload(pods []*corev1.Pod) iter.Seq2[*Workload, []string] {
	return func(yield func(*Workload, []string) bool) {
		for _, members := range lo.PartitionBy(pods, func(pod *corev1.Pod) *Workload { return t[kube.NameOf(pod)] }) {
			if !yield(t[kube.NameOf(members[0])], kube.Names(members)) {
				return
			}
		}
	}
}

// GateFault asks each workload's gate about a fault on pods. Its warnings say what was not checked.
func (t Targets) GateFault(pods []*corev1.Pod, restarts, acceptLoss bool) (warnings []string, err error) {
	for w, hit := range t.byWorkload(pods) {
		if err := w.Gate(Change{Disruption: Fault, Members: hit, Restarts: restarts, AcceptLoss: acceptLoss}); err != nil {
			return nil, err
		}
		if w.Unchecked != nil && w.mayHitPrimary(hit) && len(warnings) == 0 {
			warnings = append(warnings, fmt.Sprintf("For %s, %v.", hit[0], w.Unchecked))
		} else if note := w.LabelsOnlyNote(); note != "" && slices.ContainsFunc(w.Primaries(), func(m Member) bool { return slices.Contains(hit, m.Name) }) {
			warnings = append(warnings, note)
		} else if err := w.checkStandbys(w.where(func(m Member) bool { return slices.Contains(hit, m.Name) }), false); err != nil {
			warnings = append(warnings, fmt.Sprintf("Writes may be lost: %v.", err))
		}
	}
	return warnings, nil
}

// Impact warns of what taking pods down at once would do to their workloads.
func (t Targets) Impact(pods []*corev1.Pod) (warnings []string) {
	for w, hit := range t.byWorkload(pods) {
		warnings = append(warnings, w.Impact(hit)...)
	}
	return warnings
}

// BudgetImpact warns of the PodDisruptionBudgets that taking pods down at once would break.
func BudgetImpact(ctx context.Context, client *kube.Client, pods []*corev1.Pod) (warnings []string) {
	ready := lo.GroupBy(lo.Filter(pods, func(pod *corev1.Pod, _ int) bool { return kube.PodReady(pod) }), (*corev1.Pod).GetNamespace)
	for _, namespace := range slices.Sorted(maps.Keys(ready)) {
		budgets, err := client.PolicyV1().PodDisruptionBudgets(namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			warnings = append(warnings, fmt.Sprintf("Disruption budgets in %s were not checked: %v", namespace, err))
			continue
		}
		for _, budget := range budgets.Items {
			selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
			covered := lo.CountBy(ready[namespace], func(pod *corev1.Pod) bool { return err == nil && selector.Matches(labels.Set(pod.Labels)) })
			if covered > int(budget.Status.DisruptionsAllowed) {
				warnings = append(warnings, fmt.Sprintf("It breaks disruption budget %s, which allows %d; this takes %d.", budget.Name, budget.Status.DisruptionsAllowed, covered))
			}
		}
	}
	return warnings
}
