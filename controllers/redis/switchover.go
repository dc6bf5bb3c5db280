package redis

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	redisdriver "github.com/ballast-ops/ballast/controllers/driver/redis"
	"github.com/ballast-ops/ballast/controllers/driver/redis/pods"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/redis/admin"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

type switchoverPlan struct {
	Location location `json:"place"`
	// Pods are to hold no master afterwards.
	Pods []string `json:"pods"`
}

func (p switchoverPlan) decide(cluster *topology.Cluster) (d admin.Decision) {
	vacates := func(m *topology.Member) bool { return slices.Contains(p.Pods, m.Name) }
	// With no master left to hand over, the work is done only once every node agrees.
	d.Wait = cluster.Settled()
	for _, master := range topology.Filter(cluster.Owners(), vacates) {
		step, err := admin.HandOver(cluster, master, func(m *topology.Member) bool { return !vacates(m) })
		if err != nil {
			return admin.Decision{Wait: err}
		}
		d.Steps = append(d.Steps, step)
	}
	return d
}

// ProposeSwitchover plans the switchover of a pod, or of every master on a node.
func (s *Controller) ProposeSwitchover(ctx context.Context, request state.Command) (*runner.Proposal, error) {
	if request.Target.Kind == state.KindNode {
		return s.proposeVacate(ctx, request.Target.Name)
	}
	target, err := s.openCluster(ctx, request.Target)
	if err != nil {
		return nil, err
	}
	defer target.Close()
	switch m := target.Cluster.Named(request.Target.Name); {
	case m == nil:
		return nil, fmt.Errorf("%s %w", request.Target, pods.ErrNoRedis)
	case m.Err != nil:
		return nil, fmt.Errorf("cannot switch over from %s: %w", m.Name, m.Err)
	case len(m.Slots) == 0:
		return runner.Nothing(m.Name + " serves no slot, so there is nothing to hand over"), nil
	}
	return target.proposeHandOver(ctx, request, []string{request.Target.Name})
}

func (t *Target) proposeHandOver(ctx context.Context, request state.Request, vacated []string) (*runner.Proposal, error) {
	stored := switchoverPlan{t.location, vacated}
	t.awaitGossip(ctx)
	stays := func(m *topology.Member) bool { return !slices.Contains(vacated, m.Name) }
	for _, master := range t.Cluster.Owners() {
		if replicas := t.Cluster.ReplicasOf(master.ID); !stays(master) && len(replicas) > 0 && !slices.ContainsFunc(replicas, stays) {
			return nil, fmt.Errorf("cannot switch over in %s: %s shares its node with its replica %s; move that replica's pod to another node first", t.Name, master.Name, topology.Names(replicas))
		}
	}
	decision := stored.decide(t.Cluster)
	if decision.Wait != nil {
		return nil, fmt.Errorf("cannot switch over in %s: %w; %s shows its state, and %s what can be fixed", t.Name, decision.Wait, listHint(t.Ref), repairHint(t.Ref))
	}
	plan := state.Plan{Title: "Switch over in " + t.Name, Steps: decision.Sentences()}
	plan.Steps = append(plan.Steps, "Writes to a shard wait while its replica catches up, and none is lost. No pod restarts.")
	return &runner.Proposal{Plan: plan, Task: t.spec(kindSwitchover, request, stored)}, nil
}

// proposeVacate plans one operation for each cluster that has a master on a Kubernetes node.
func (s *Controller) proposeVacate(ctx context.Context, node string) (*runner.Proposal, error) {
	informer := s.Cache.Pods()
	if err := informer.WaitSynced(ctx); err != nil {
		return nil, err
	}
	here := slices.DeleteFunc(informer.List(""), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != node })
	if len(here) == 0 {
		return nil, fmt.Errorf("no pod of the chosen namespaces runs on node %q: check the name, and pass -A for all namespaces", node)
	}
	slices.SortFunc(here, func(a, b *corev1.Pod) int { return state.CompareNames(a.Namespace+"/"+a.Name, b.Namespace+"/"+b.Name) })
	var proposals []*runner.Proposal
	var warnings []string
	for _, unread := range s.Store.Status().UnsyncedSources("pods") {
		warnings = append(warnings, fmt.Sprintf("Masters that could not be listed stay on %s: %s.", node, unread))
	}
	seen := map[state.Name]bool{}
	for _, pod := range here {
		if pods.Server(pod) == nil || seen[state.Name{Namespace: pod.Namespace, Name: pods.Workload(pod)}] {
			continue
		}
		target, err := s.Open(ctx, state.Ref{Kind: state.KindPod, Namespace: pod.Namespace, Name: pod.Name})
		if errors.Is(err, pods.ErrNoRedis) {
			continue
		} else if err != nil {
			return nil, err
		}
		for _, workload := range target.location.Workloads {
			seen[state.Name{Namespace: pod.Namespace, Name: workload}] = true
		}
		proposal, warning, err := s.vacate(ctx, target, node)
		target.Close()
		if err != nil {
			return nil, err
		}
		if proposal != nil {
			proposals = append(proposals, proposal)
		}
		if warning != "" {
			warnings = append(warnings, warning)
		}
	}
	if len(proposals) == 0 && len(warnings) > 0 {
		return nil, errors.New(warnings[0])
	}
	if len(proposals) == 0 {
		return runner.Nothing("no Redis Cluster master of the chosen namespaces runs on node " + node), nil
	}
	merged := runner.Merge("Move every Redis master off node "+node, proposals...)
	merged.Plan.Warnings = append(merged.Plan.Warnings, warnings...)
	return merged, nil
}

func (s *Controller) vacate(ctx context.Context, target *Target, node string) (_ *runner.Proposal, warning string, _ error) {
	here := topology.Filter(target.Cluster.Servers(), func(m *topology.Member) bool { return m.Host == node })
	masters := topology.Filter(here, func(m *topology.Member) bool { return len(m.Slots) > 0 })
	for _, m := range here {
		if redisdriver.Unreached(m) {
			return nil, "", fmt.Errorf("cannot tell whether %s is a master: %w", m.Name, m.Err)
		}
		if m.ID == "" && m.IsMaster() {
			warning = m.Name + " is a primary outside a Redis Cluster, which ballast does not switch over."
		}
	}
	if len(masters) == 0 {
		return nil, warning, nil
	}
	target.Ref.Name = masters[0].Name
	proposal, err := target.proposeHandOver(ctx, state.Ballast(kindSwitchover).On(target.Ref), redisdriver.NamesOf(here))
	if err != nil {
		return nil, "", err
	}
	proposal.Task.(*runner.Operation).TargetUID = ""
	return proposal, warning, nil
}

func (s *Controller) runSwitchover(ctx context.Context, run *runner.Run, plan switchoverPlan) (state.Outcome, error) {
	return s.operate(ctx, run, plan.Location, nil, func(ctx context.Context, session *job) (string, error) {
		session.Timeout = repairTimeout
		if _, err := session.Converge(ctx, plan.decide); err != nil {
			return "", worker.Terminal(err)
		}
		return "no master is left in " + state.JoinMax(plan.Pods, 4), nil
	})
}
