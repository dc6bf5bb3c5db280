package chaos

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ballast-ops/ballast/controllers/system"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// Impact warns of what taking these pods down at once would do.
func Impact(ctx context.Context, env *system.Env, pods []*corev1.Pod) []string {
	hit := map[state.Name][]string{}
	for _, pod := range pods {
		if role, known := env.Store.Roles.Get(string(pod.UID)); known {
			workload := state.Name{Namespace: role.Namespace, Name: role.Workload}
			hit[workload] = append(hit[workload], pod.Name)
		}
	}
	var warnings []string
	for _, workload := range slices.SortedFunc(maps.Keys(hit), func(a, b state.Name) int { return cmp.Compare(a.String(), b.String()) }) {
		warnings = append(warnings, workloadImpact(env.Store.Related(workload), workload.Name, hit[workload])...)
	}
	return append(warnings, budgetImpact(ctx, env.Client, pods)...)
}

func workloadImpact(related state.Related, name string, hit []string) (warnings []string) {
	members := max(len(related.Roles), related.Workload.Desired)
	var down []string
	left := 0
	for _, role := range related.Roles {
		if !role.Serving() {
			down = append(down, role.Pod)
		} else if !slices.Contains(hit, role.Pod) {
			left++
		}
	}
	if missing := members - len(related.Roles); len(down)+missing > 0 {
		warnings = append(warnings, fmt.Sprintf("%s is already degraded: %d of %d pods are not ready. %s", name, len(down)+missing, members, state.JoinMax(down, 3)))
	}
	sharded := slices.ContainsFunc(related.Redis, func(c state.RedisCluster) bool { return c.Mode == state.RedisClusterMode })
	if left*2 <= members && (!sharded || left == 0) {
		warnings = append(warnings, fmt.Sprintf("%s would lose its majority: %d of %d pods stay ready.", name, left, members))
	}
	for _, cluster := range related.Redis {
		warnings = append(warnings, redisImpact(cluster, hit)...)
	}
	return warnings
}

func redisImpact(cluster state.RedisCluster, hit []string) (warnings []string) {
	survives := func(node state.RedisNode) bool { return !node.Down && !slices.Contains(hit, node.Pod) }
	masters, left := 0, 0
	for _, node := range cluster.Nodes {
		if node.Slots == 0 {
			continue
		}
		if masters++; survives(node) {
			left++
		} else if !node.Down && !slices.ContainsFunc(cluster.Nodes, func(other state.RedisNode) bool { return other.MasterID == node.ID && survives(other) }) {
			warnings = append(warnings, fmt.Sprintf("%s has no replica left to take over, so its %d slots would be down.", node.Pod, node.Slots))
		}
	}
	if masters > 0 && left*2 <= masters {
		warnings = append(warnings, fmt.Sprintf("%s would lose its majority: %d of %d masters stay, too few to elect a replica.", cluster.Name, left, masters))
	}
	for _, pod := range hit {
		if warning := cluster.RestartWarning(pod); warning != "" {
			warnings = append(warnings, warning)
		}
	}
	return warnings
}

func budgetImpact(ctx context.Context, client *kube.Client, pods []*corev1.Pod) (warnings []string) {
	ready := map[string][]*corev1.Pod{}
	for _, pod := range pods {
		if kube.PodReady(pod) {
			ready[pod.Namespace] = append(ready[pod.Namespace], pod)
		}
	}
	for _, namespace := range slices.Sorted(maps.Keys(ready)) {
		budgets, err := client.PolicyV1().PodDisruptionBudgets(namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			warnings = append(warnings, fmt.Sprintf("Disruption budgets in %s were not checked: %v", namespace, err))
			continue
		}
		for _, budget := range budgets.Items {
			selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
			covered := 0
			for _, pod := range ready[namespace] {
				if err == nil && selector.Matches(labels.Set(pod.Labels)) {
					covered++
				}
			}
			if covered > int(budget.Status.DisruptionsAllowed) {
				warnings = append(warnings, fmt.Sprintf("It breaks disruption budget %s, which allows %d; this takes %d.", budget.Name, budget.Status.DisruptionsAllowed, covered))
			}
		}
	}
	return warnings
}
