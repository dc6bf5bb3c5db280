package maintenance

import (
	"context"
	"fmt"
	"regexp"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// checkNoRollout refuses while the StatefulSet controller replaces pods too, by ordinal and not by role.
func (s *Controller) checkNoRollout(w *workload.Workload) error {
	for _, part := range w.Parts {
		set, found := s.Cache.StatefulSets().Get(w.Namespace, part)
		if !found || set.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType {
			continue
		}
		due := kube.Replicas(set) - int(lo.FromPtr(lo.FromPtr(set.Spec.UpdateStrategy.RollingUpdate).Partition))
		if set.Status.ObservedGeneration < set.Generation || set.Status.UpdateRevision != set.Status.CurrentRevision && int(set.Status.UpdatedReplicas) < due {
			return fmt.Errorf("sts/%s is in a rollout, which replaces pods by their number and not by their role: wait for it, and give the set updateStrategy OnDelete before the next change", part)
		}
	}
	return nil
}

// checkMembers refuses pods that would not come back, or not with their data.
func (s *Controller) checkMembers(ctx context.Context, w *workload.Workload, pods []*corev1.Pod, acceptLoss bool) (warnings []string, _ error) {
	var losses []error
	if checker, knows := w.Driver.(workload.RestartChecker); knows {
		losses = append(losses, checker.CheckRestart(ctx, w))
	}
	for _, pod := range pods {
		if metav1.GetControllerOf(pod) == nil {
			return nil, fmt.Errorf("%s has no controller, so nothing would create it again; give it its StatefulSet back, or move it by hand", pod.Name)
		} else if workload.IsPaused(pod) || len(fault.HelpersOf(pod)) > 0 {
			return nil, fmt.Errorf("%s is under a fault; end that with %s", pod.Name, state.Ballast("recover --all").In(pod.Namespace).Hint())
		}
		for _, volume := range pod.Spec.Volumes {
			if volume.PersistentVolumeClaim == nil {
				continue
			}
			claim, err := s.Client.CoreV1().PersistentVolumeClaims(pod.Namespace).Get(ctx, volume.PersistentVolumeClaim.ClaimName, metav1.GetOptions{})
			if err != nil {
				return nil, fmt.Errorf("cannot read the PVC of %s: %w", pod.Name, err)
			} else if claim.DeletionTimestamp != nil {
				return nil, fmt.Errorf("pvc/%s is being deleted, and only %s keeps it; copy its data first, or set its volume's reclaim policy to Retain and delete the pod yourself", claim.Name, pod.Name)
			}
		}
		losses = append(losses, whatIsLost(w, pod))
	}
	for _, loss := range lo.Compact(losses) {
		if !acceptLoss {
			return nil, fmt.Errorf("%w; pass --accept-loss to go on anyway", loss)
		}
		warnings = append(warnings, "Accepted: "+loss.Error()+".")
	}
	return warnings, nil
}

var dataFolder = regexp.MustCompile(`(^|[/-]|pg)data(/|$)|^/var/lib/(postgresql|etcd|redis|valkey|mysql)|^/bitnami/[a-z]+/?$`)

// holdsData goes by the names and folders that images and charts use.
func holdsData(pod *corev1.Pod, volume string) bool {
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(mount corev1.VolumeMount) bool {
			return mount.Name == volume && !mount.ReadOnly && (dataFolder.MatchString(mount.MountPath) || dataFolder.MatchString(volume))
		})
	})
}

// whatIsLost is nil for a pod whose data outlives it, or that gets its data back from another member.
func whatIsLost(w *workload.Workload, pod *corev1.Pod) error {
	lasts := func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil || v.HostPath != nil || v.NFS != nil || v.ISCSI != nil
	}
	isScratch := func(v corev1.Volume) bool { return v.EmptyDir != nil || v.Ephemeral != nil }
	// A volume for logs, backups or the time zone keeps no data that is in an emptyDir beside it.
	volumes := lo.CoalesceSliceOrEmpty(lo.Filter(pod.Spec.Volumes, func(v corev1.Volume, _ int) bool {
		return (lasts(v) || isScratch(v)) && holdsData(pod, v.Name)
	}), pod.Spec.Volumes)
	lasting, scratch := slices.ContainsFunc(volumes, lasts), slices.ContainsFunc(volumes, isScratch)
	m, _ := w.Member(pod.Name)
	where := lo.Ternary(scratch, "in an emptyDir", "in its container")
	switch {
	case lasting || w.Source == "" && !scratch && !w.HasRoles():
		return nil
	case w.Independent || len(w.Members) == 1 || m.Primary && (w.ManualFailover || len(w.ReplicasOf(m.Name)) == 0):
		return fmt.Errorf("%s holds the only copy of its data that counts %s, which goes with the pod", pod.Name, where)
	case w.Election.ForWrites:
		return fmt.Errorf("%s keeps its identity as a member %s, so it would come back as a stranger and not rejoin", pod.Name, where)
	case w.Source == "" && scratch:
		return fmt.Errorf("%s keeps its data in an emptyDir, and ballast cannot tell whether another member has a copy", pod.Name)
	}
	return nil
}

// checkBudgets says what will hold an eviction up. It refuses where none can ever pass. inPlace are
// primaries that keep their role label.
func (s *Controller) checkBudgets(ctx context.Context, pods []*corev1.Pod, inPlace []string) (warnings []string, _ error) {
	for _, group := range lo.PartitionBy(pods, (*corev1.Pod).GetNamespace) {
		budgets, err := s.Client.PolicyV1().PodDisruptionBudgets(group[0].Namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			warnings = append(warnings, fmt.Sprintf("Disruption budgets in %s were not checked: %v.", group[0].Namespace, err))
			continue
		}
		for _, pod := range group {
			over := lo.Filter(budgets.Items, func(budget policyv1.PodDisruptionBudget, _ int) bool {
				selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
				return err == nil && selector.Matches(labels.Set(pod.Labels)) && pod.Status.Phase == corev1.PodRunning
			})
			if len(over) > 1 {
				return nil, fmt.Errorf("the disruption budgets %s and %s both select %s, so Kubernetes lets nobody evict it; remove one", over[0].Name, over[1].Name, pod.Name)
			} else if len(over) == 1 {
				warnings = append(warnings, s.budgetWarning(&over[0], pod, slices.Contains(inPlace, pod.Name)))
			}
		}
	}
	return lo.Uniq(lo.Compact(warnings)), nil
}

func (s *Controller) budgetWarning(budget *policyv1.PodDisruptionBudget, pod *corev1.Pod, keepsRole bool) string {
	role, status := s.Labels.Roles([]*corev1.Pod{pod})[0], budget.Status
	_, byRole := lo.FromPtr(budget.Spec.Selector).MatchLabels[role.Label]
	switch {
	case !kube.PodReady(pod) && status.CurrentHealthy < status.DesiredHealthy && lo.FromPtr(budget.Spec.UnhealthyPodEvictionPolicy) != policyv1.AlwaysAllow:
		return fmt.Sprintf("Blocks: %s is not Ready, and the disruption budget %s lets it go only with unhealthyPodEvictionPolicy: AlwaysAllow.", pod.Name, budget.Name)
	case status.DisruptionsAllowed > 0 || !kube.PodReady(pod) || byRole && role.Primary && !keepsRole:
		return ""
	case status.ExpectedPods == 1:
		return fmt.Sprintf("Blocks: the disruption budget %s never lets %s go, since that is the only pod it selects. Add a replica, or loosen the budget.", budget.Name, pod.Name)
	}
	return fmt.Sprintf("Blocks: the disruption budget %s allows no eviction now (%d healthy, %d needed).", budget.Name, status.CurrentHealthy, status.DesiredHealthy)
}
