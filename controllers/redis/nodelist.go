package redis

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pods"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/redis/admin"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
)

// planNodeList decides whether the pods must restart with a shorter list of nodes.
func (p *scalePlan) planNodeList(set *appsv1.StatefulSet, earlier *runner.Journal) error {
	list := pods.NodeListOf(set.Spec.Template.Spec)
	if list == nil {
		return nil
	}
	if pods.HasFixedAddresses(set.Spec.Template.Spec) && p.pods() > len(list.Hosts) {
		return fmt.Errorf("each pod takes its address from %s, which has only %d; add the pods and their addresses with Helm first, then run this again", list.Variable, len(list.Hosts))
	}
	var interrupted scalePlan
	if earlier != nil && json.Unmarshal(earlier.Plan, &interrupted) == nil && interrupted.UpdateStrategy != nil {
		p.UpdateStrategy = interrupted.UpdateStrategy // The StatefulSet may have ballast's by now.
	} else if len(list.Within(set, p.pods())) < len(list.Hosts) {
		p.UpdateStrategy = &set.Spec.UpdateStrategy
	}
	if p.UpdateStrategy != nil && p.Replicas == 0 {
		return fmt.Errorf("its pods cannot start while %s names one that is gone, and with no replicas they cannot restart safely for a shorter list; give each shard a replica first", list.Variable)
	}
	return nil
}

// shortenNodeList restarts the pods that stay while the others still exist, so that a pod can start with either list.
func (s *Controller) shortenNodeList(ctx context.Context, j *job, plan scalePlan, set *appsv1.StatefulSet) error {
	list := pods.NodeListOf(set.Spec.Template.Spec)
	if plan.UpdateStrategy == nil || list == nil {
		return nil
	}
	container := map[string]any{"name": list.Container, "env": []corev1.EnvVar{{Name: list.Variable, Value: strings.Join(list.Within(set, plan.pods()), " ")}}}
	err := pods.PatchSpec(ctx, s.Client, set, map[string]any{
		// Kubernetes would restart masters with no switchover.
		"updateStrategy": map[string]any{"type": appsv1.OnDeleteStatefulSetStrategyType, "rollingUpdate": nil},
		"template":       map[string]any{"spec": map[string]any{"containers": []any{container}}},
	}, "edit sts/"+set.Name)
	if err != nil {
		return err
	}
	shape := plan.shape(set)
	return j.convergeFully(ctx, func(cluster *topology.Cluster) admin.Decision {
		if d := admin.Reshape(cluster, shape); !d.Idle() || len(d.Left) > 0 {
			return d
		}
		return s.decideRestart(ctx, cluster, plan, set)
	})
}

// decideRestart reads the pods live, since a cache could still show one that has been deleted.
func (s *Controller) decideRestart(ctx context.Context, cluster *topology.Cluster, plan scalePlan, set *appsv1.StatefulSet) admin.Decision {
	live, err := s.Client.AppsV1().StatefulSets(set.Namespace).Get(ctx, set.Name, metav1.GetOptions{})
	if err == nil && live.Status.ObservedGeneration < live.Generation {
		err = errors.New("the StatefulSet controller has yet to see the new template")
	}
	var outdated []string
	byName := map[string]*corev1.Pod{}
	for i := 0; i < plan.pods() && err == nil; i++ {
		var pod *corev1.Pod
		if pod, err = s.Client.CoreV1().Pods(set.Namespace).Get(ctx, fmt.Sprintf("%s-%d", set.Name, kube.FirstOrdinal(set)+i), metav1.GetOptions{}); err != nil {
			break
		}
		if m := cluster.Named(pod.Name); pod.DeletionTimestamp != nil || !kube.PodReady(pod) || m == nil || !slices.Contains(cluster.Members, m) || m.Instance != string(pod.UID) {
			err = fmt.Errorf("%s is restarting", pod.Name)
		} else if pod.Labels[appsv1.StatefulSetRevisionLabel] != live.Status.UpdateRevision {
			outdated, byName[pod.Name] = append(outdated, pod.Name), pod
		}
	}
	if err != nil || len(outdated) == 0 {
		return admin.Decision{Wait: err}
	}
	pod, step, wait := admin.NextRestart(cluster, outdated)
	if wait != nil {
		return admin.Decision{Wait: wait}
	}
	if step == nil {
		step = new(admin.NewStep(admin.StepRestart, pod, "Restart the replica "+pod, func(ctx context.Context, _ *admin.Session) error {
			return s.Client.DeletePod(ctx, byName[pod])
		}))
	}
	return admin.Decision{Steps: []admin.Step{*step}}
}

func (s *Controller) restoreUpdateStrategy(ctx context.Context, plan scalePlan, set *appsv1.StatefulSet) error {
	if plan.UpdateStrategy == nil {
		return nil
	}
	return pods.PatchSpec(ctx, s.Client, set, map[string]any{"updateStrategy": plan.UpdateStrategy}, "edit sts/"+set.Name)
}
