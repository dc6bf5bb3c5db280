package maintenance

import (
	"context"
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	resourcehelper "k8s.io/component-helpers/resource"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/ballast-ops/ballast/controllers/workload"
)

// checkRoom names the members that no other node could run. It tries the scheduler's commonest
// rules, and does not know what an autoscaler would add.
func (s *Controller) checkRoom(ctx context.Context, members []workload.Member, nodes []corev1.Node) (warnings []string) {
	pods, err := s.readPods(ctx, members)
	if err != nil {
		return []string{fmt.Sprintf("Whether there is room elsewhere was not checked: %v.", err)}
	}
	for _, pod := range pods {
		candidates := slices.Clone(nodes)
		why := "no other node takes pods"
		narrow := func(reason string, fits func(*corev1.Node) bool) {
			if len(candidates) > 0 {
				candidates, why = slices.DeleteFunc(candidates, func(node corev1.Node) bool { return !fits(&node) }), reason
			}
		}
		narrow("no other node takes pods", takesPods)
		for claim, affinity := range s.volumeAffinities(ctx, pod) {
			narrow("its volume pvc/"+claim+" is local to the node or its zone", affinity.Match)
		}
		narrow("no other node has the labels that it asks for, and no taint that it does not tolerate", func(node *corev1.Node) bool { return accepts(node, pod) })
		narrow("its anti-affinity rules out every other node", func(node *corev1.Node) bool { return !s.repels(node, pod, nodes) })
		if len(candidates) > 0 && !slices.ContainsFunc(candidates, func(node corev1.Node) bool { return s.hasCapacity(ctx, &node, pod) }) {
			candidates, why = nil, "no other node has the CPU and memory that it requests"
		}
		if len(candidates) == 0 {
			warnings = append(warnings, fmt.Sprintf("Blocks: %s will stay Pending until the node is uncordoned, since %s. No other member of its database is evicted meanwhile.", pod.Name, why))
		}
	}
	return warnings
}

func takesPods(node *corev1.Node) bool {
	return !node.Spec.Unschedulable && slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// volumeAffinities leaves out the volumes that may not be read.
func (s *Controller) volumeAffinities(ctx context.Context, pod *corev1.Pod) map[string]*nodeaffinity.NodeSelector {
	affinities := map[string]*nodeaffinity.NodeSelector{}
	for _, mounted := range pod.Spec.Volumes {
		if mounted.PersistentVolumeClaim == nil {
			continue
		}
		claim, err := s.Client.CoreV1().PersistentVolumeClaims(pod.Namespace).Get(ctx, mounted.PersistentVolumeClaim.ClaimName, metav1.GetOptions{})
		if err != nil || claim.Spec.VolumeName == "" {
			continue
		}
		volume, err := s.Client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
		if err != nil || lo.FromPtr(volume.Spec.NodeAffinity).Required == nil {
			continue
		}
		if selector, err := nodeaffinity.NewNodeSelector(volume.Spec.NodeAffinity.Required); err == nil {
			affinities[claim.Name] = selector
		}
	}
	return affinities
}

func accepts(node *corev1.Node, pod *corev1.Pod) bool {
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	return matches && !slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !corev1helpers.TolerationsTolerateTaint(logr.Discard(), pod.Spec.Tolerations, &taint, false)
	})
}

// repels applies a pod's required anti-affinity to the pods of its own namespace.
func (s *Controller) repels(node *corev1.Node, pod *corev1.Pod, nodes []corev1.Node) bool {
	for _, term := range lo.FromPtr(lo.FromPtr(pod.Spec.Affinity).PodAntiAffinity).RequiredDuringSchedulingIgnoredDuringExecution {
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		alike := lo.FilterMap(nodes, func(other corev1.Node, _ int) (string, bool) {
			return other.Name, node.Labels[term.TopologyKey] != "" && other.Labels[term.TopologyKey] == node.Labels[term.TopologyKey]
		})
		if err == nil && slices.ContainsFunc(s.Cache.Pods().List(pod.Namespace), func(other *corev1.Pod) bool {
			return other.Name != pod.Name && slices.Contains(alike, other.Spec.NodeName) && selector.Matches(labels.Set(other.Labels))
		}) {
			return true
		}
	}
	return false
}

// hasCapacity is true where that cannot be told.
func (s *Controller) hasCapacity(ctx context.Context, node *corev1.Node, pod *corev1.Pod) bool {
	needed := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	if len(needed) == 0 {
		return true
	}
	running, err := s.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed,spec.nodeName=" + node.Name})
	if err != nil {
		return true
	}
	for name, total := range needed {
		for i := range running.Items {
			total.Add(resourcehelper.PodRequests(&running.Items[i], resourcehelper.PodResourcesOptions{})[name])
		}
		if total.Cmp(node.Status.Allocatable[name]) > 0 {
			return false
		}
	}
	return true
}
