package redis

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pods"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/redis/admin"
	"github.com/ballast-ops/ballast/controllers/redis/mover"
	"github.com/ballast-ops/ballast/controllers/redis/operator"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

type scalePlan struct {
	Location location `json:"place"`
	Shards   int      `json:"shards"`
	Replicas int      `json:"replicas"` // for each shard
	state.MoveRisks
	Takeover takeover `json:"takeover,omitzero"`
	// UpdateStrategy is set when the pods restart for a shorter list of nodes, and is put back afterwards.
	UpdateStrategy *appsv1.StatefulSetUpdateStrategy `json:"updateStrategy,omitempty"`
}

func (p scalePlan) pods() int { return p.Shards * (1 + p.Replicas) }

func (p scalePlan) shape(set *appsv1.StatefulSet) admin.Shape {
	return admin.Shape{
		Shards: p.Shards, Replicas: p.Replicas, Even: true, Rules: admin.Rules{AllPods: true, OpenFor: stuckAfter},
		Leaving: func(pod string) bool {
			_, ordinal := kube.SplitOrdinal(pod)
			return ordinal >= kube.FirstOrdinal(set)+p.pods()
		},
	}
}

// ProposeScale plans a change of the number of shards.
func (s *Controller) ProposeScale(ctx context.Context, request ScaleRequest) (*runner.Proposal, error) {
	if err := admin.CheckShards(request.Shards); err != nil {
		return nil, fmt.Errorf("cannot scale %s to %s: %w", request.Target, state.Count(request.Shards, "shard"), err)
	}
	if request.Target.Kind == state.KindRedis {
		resource, err := s.resource(ctx, request.Target)
		if err != nil {
			return nil, err
		}
		return s.operator.ProposeSize(ctx, resource, request.Shards, request.MoveRisks)
	}
	set, err := s.Client.AppsV1().StatefulSets(request.Target.Namespace).Get(ctx, request.Target.Name, metav1.GetOptions{})
	if err != nil {
		return nil, kube.ReadError(err, request.Target, state.Ballast("get redis"))
	}
	if owner := metav1.GetControllerOf(set); owner != nil {
		advice := "change its size there"
		if owner.APIVersion == operator.APIVersion {
			advice = "run " + scaleHint(state.Ref{Kind: state.KindRedis, Namespace: set.Namespace, Name: owner.Name}, request.Shards)
		}
		return nil, fmt.Errorf("cannot scale %s: %s %s owns it and would undo that; %s", request.Target, owner.Kind, owner.Name, advice)
	}
	target, err := s.openCluster(ctx, request.Target)
	if err != nil {
		return nil, err
	}
	defer target.Close()
	earlier := s.interrupted(ctx, target)
	stored, err := target.planScale(ctx, set, request.Shards, earlier)
	if err != nil {
		return nil, err
	}
	stored.MoveRisks, stored.Takeover = request.MoveRisks, target.takeOver(earlier)
	if err := stored.planNodeList(set, earlier); err != nil {
		return nil, fmt.Errorf("cannot scale %s: %w", target.Ref, err)
	}
	shape := stored.shape(set)
	decision := admin.Reshape(target.Cluster, shape)
	if kube.Replicas(set) == stored.pods() && decision.Idle() && len(decision.Left) == 0 && earlier == nil {
		return runner.Nothing(fmt.Sprintf("%s already has %d even shards", target.Name, request.Shards)), nil
	}
	if unjoined := topology.Filter(target.Cluster.Unjoined, func(m *topology.Member) bool { return m.Info.Keys > 0 }); len(unjoined) > 0 {
		return nil, fmt.Errorf("cannot scale %s: %s is outside the cluster but holds %d keys; if they are not needed, empty it with FLUSHALL and CLUSTER RESET", target.Ref, unjoined[0].Name, unjoined[0].Info.Keys)
	}
	needs := []kube.Permission{{Verb: "patch", Group: "apps", Resource: "statefulsets"}}
	if stored.UpdateStrategy != nil {
		needs = append(needs, kube.Permission{Verb: "delete", Resource: "pods"})
	}
	if err := s.Client.Require(ctx, set.Namespace, needs...); err != nil {
		return nil, err
	}
	plan, err := target.describeScale(ctx, stored, set)
	if err != nil {
		return nil, fmt.Errorf("cannot scale %s: %w", target.Ref, err)
	}
	target.describeSafeguards(&plan, request.MoveRisks)
	target.describeTakeover(&plan, earlier)
	if policy := set.Spec.PersistentVolumeClaimRetentionPolicy; stored.pods() < kube.Replicas(set) && policy != nil && policy.WhenScaled == appsv1.DeletePersistentVolumeClaimRetentionPolicyType {
		plan.Warnings = append(plan.Warnings, "The StatefulSet's own retention policy deletes the PVCs of the removed pods, which are empty by then.")
	}
	if set.Labels[kube.ManagedByLabel] == "Helm" {
		plan.Warnings = append(plan.Warnings, fmt.Sprintf("Helm installed it: set the chart's node count to %d too, or the next upgrade undoes this.", stored.pods()))
	}
	spec := target.spec(kindScale, request, stored)
	if earlier != nil {
		spec.Supersedes = []string{kindScale}
	}
	return &runner.Proposal{Plan: plan, Task: spec}, nil
}

// planScale refuses what cannot be scaled, and works out how many replicas each shard keeps.
func (t *Target) planScale(ctx context.Context, set *appsv1.StatefulSet, shards int, earlier *runner.Journal) (scalePlan, error) {
	plan := scalePlan{Location: t.location, Shards: shards}
	switch owners := t.Cluster.Owners(); {
	case t.installation.Operator != "":
		return plan, fmt.Errorf("cannot scale %s: the %s operator runs it and would undo that; change its size there", t.Ref, t.installation.Operator)
	case len(t.location.Workloads) > 1:
		return plan, fmt.Errorf("cannot scale %s: the cluster spans %s; add pods to those, then run %s and %s", t.Ref, strings.Join(t.location.Workloads, ", "), repairHint(t.Ref), state.Ballast("rebalance").On(t.Ref).Hint())
	case len(owners) == 0 && len(t.Cluster.Missing()) == 0:
		plan.Replicas = max(0, kube.Replicas(set)/shards-1)
		return plan, nil
	default:
		for _, owner := range owners {
			plan.Replicas += len(t.Cluster.ReplicasOf(owner.ID))
		}
		// The mean, rounded, so that one lost or surplus replica changes nothing.
		plan.Replicas = (2*plan.Replicas + len(owners)) / (2 * max(1, len(owners)))
		return plan, t.requireHealthyAfter(ctx, earlier, kindScale)
	}
}

func (t *Target) describeScale(ctx context.Context, stored scalePlan, set *appsv1.StatefulSet) (plan state.Plan, err error) {
	shape, podsNow, podsThen := stored.shape(set), kube.Replicas(set), stored.pods()
	shards := len(t.Cluster.Owners())
	kept := admin.Survivors(t.Cluster, shape)
	if shards >= shape.Shards {
		if plan, err = t.describeMoves(ctx, admin.MovesTo(t.Cluster, kept), mover.Auto, shape.MoveRules(t.Cluster, stored.MoveRisks)); err != nil {
			return plan, err
		}
	}
	step := func(format string, args ...any) { plan.Steps = append(plan.Steps, fmt.Sprintf(format, args...)) }
	plan.Title = fmt.Sprintf("Scale %s from %d to %d shards, each with %s", t.Name, shards, shape.Shards, state.Count(shape.Replicas, "replica"))
	if podsThen > podsNow {
		admin.ConfirmLargeGrowth(&plan, t.Name, shards, shape.Shards)
		step("Grow from %d to %d pods, and wait for them.", podsNow, podsThen)
	}
	switch moved := topology.SlotCount * (shape.Shards - shards) / shape.Shards; {
	case shards == 0:
		step("Form a cluster of the empty pods, and share the slots among %d masters.", shape.Shards)
	case shards < shape.Shards:
		step("Join the empty pods as masters and their replicas, on different hosts where possible.")
		step("Move about %d slots and %s keys to the new masters.", moved, state.KeyCount(t.Cluster.Keys()*int64(moved)/topology.SlotCount))
	case shards > shape.Shards:
		plan.TypedName = t.Name
		for _, master := range kept {
			if shape.Leaving(master.Name) {
				step("Hand %s over to a replica in a pod that stays.", master.Name)
			}
		}
		step("Drain %s.", topology.Names(topology.Filter(t.Cluster.Owners(), func(m *topology.Member) bool { return !slices.Contains(kept, m) })))
	default:
		step("Even out the slots and the replicas.")
	}
	if podsThen < podsNow {
		plan.TypedName = t.Name
		step("Wait until every master that stays has its replicas in sync, in pods that stay.")
		step("Take %s out of the cluster.", topology.Names(topology.Filter(t.Cluster.Servers(), func(m *topology.Member) bool { return shape.Leaving(m.Name) })))
		if stored.UpdateStrategy != nil {
			step("Shorten the list of nodes in the pod template, as a pod cannot start while it names one that is gone.")
			step("Restart the pods that stay, one at a time: replicas first, and each master after a switchover.")
		}
		step("Shrink from %d to %d pods. ballast deletes no PVC.", podsNow, podsThen)
	}
	return plan, nil
}

func (s *Controller) runScale(ctx context.Context, run *runner.Run, plan scalePlan) (state.Outcome, error) {
	journal := run.Journal()
	return s.operate(ctx, run, plan.Location, plan.Takeover.Record, func(ctx context.Context, session *job) (string, error) {
		session.MoveRisks = plan.MoveRisks
		set, err := s.Client.AppsV1().StatefulSets(journal.Target.Namespace).Get(ctx, journal.Target.Name, metav1.GetOptions{})
		if err != nil {
			return "", err
		}
		if set.UID != journal.TargetUID {
			return "", worker.Terminalf("%s has been replaced since this was planned; plan again", journal.Target)
		}
		resize := func() error {
			if err := session.Fence(); err != nil {
				return err
			}
			return pods.SetCount(ctx, s.Client, set, plan.pods())
		}
		if kube.Replicas(set) < plan.pods() && !run.CancelAsked() {
			if err := resize(); err != nil {
				return "", err
			}
		}
		shape := plan.shape(set)
		var leaving []*topology.Member
		err = session.convergeFully(ctx, func(cluster *topology.Cluster) admin.Decision {
			if len(cluster.Servers()) < plan.pods() {
				return admin.Decision{Wait: errors.New("the new pods do not exist yet")}
			}
			leaving = topology.Filter(cluster.Unjoined, func(m *topology.Member) bool { return shape.Leaving(m.Name) })
			return admin.Reshape(cluster, shape)
		})
		if err != nil {
			return "", err
		}

		if kube.Replicas(set) > plan.pods() {
			if err := session.SaveEmpty(ctx, leaving); err != nil {
				return "", err
			}
			if err := s.shortenNodeList(ctx, session, plan, set); err != nil {
				return "", err
			}
			if err := resize(); err != nil {
				return "", err
			}
		}
		if err := s.restoreUpdateStrategy(ctx, plan, set); err != nil {
			return "", err
		}
		return fmt.Sprintf("%d even shards in %d pods; every node agrees", plan.Shards, plan.pods()), nil
	})
}

// convergeFully fails if a fault is left that no step may fix.
func (j *job) convergeFully(ctx context.Context, decide func(*topology.Cluster) admin.Decision) error {
	decision, err := j.Converge(ctx, decide)
	if err == nil && len(decision.Left) > 0 {
		return errors.New(decision.Left[0])
	}
	return err
}

func scaleHint(target state.Ref, shards int) string {
	return state.Ballast("scale").On(target).With("--shards", strconv.Itoa(shards)).Hint()
}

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
