package maintenance

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

var evictPermission = kube.Permission{Verb: "create", Resource: "pods/eviction"}

// ProposeRestart plans the restart of a database's pods, or of those on one node.
func (s *Controller) ProposeRestart(ctx context.Context, request RestartRequest) (*runner.Proposal, error) {
	w, err := readAgreed(ctx, func() (*workload.Workload, error) { return s.Workloads.Find(ctx, request.Target) })
	if err != nil {
		return nil, err
	}
	operation, members := restartOf(w, request, nil)
	if len(members) == 0 && w.Unchecked == nil {
		return runner.Nothing(fmt.Sprintf("%s has no such pod to restart", w.Name)), nil
	}
	shown, err := s.planRestart(ctx, w, operation, members, request.Node == "" && request.Target.Kind != state.KindPod)
	if err != nil {
		return nil, fmt.Errorf("cannot restart %s: %w", request.Target, err)
	}
	return &runner.Proposal{Plan: shown, Task: operation}, nil
}

// restartOf makes the operation, and lists the members that it restarts, in order. It checks nothing.
func restartOf(w *workload.Workload, request RestartRequest, avoid []string) (*runner.Operation, []workload.Member) {
	members := inRestartOrder(lo.Filter(w.Members, func(m workload.Member, _ int) bool {
		return m.Pod != nil && cmp.Or(request.Node, m.Pod.Spec.NodeName) == m.Pod.Spec.NodeName && (request.Target.Kind != state.KindPod || m.Name == request.Target.Name)
	}))
	p := &restartPlan{
		Pods:    lo.Map(members, func(m workload.Member, _ int) plannedPod { return plannedPod{m.Name, m.Pod.UID} }),
		Members: w.Desired, AcceptLoss: request.AcceptLoss, Node: request.Node, Avoid: avoid,
	}
	return &runner.Operation{Kind: state.OperationRestart, System: system, Request: request, Workloads: w.Parts, Plan: p}, members
}

// planRestart refuses what cannot end well, and describes the rest. With whole, an operator may do the work.
func (s *Controller) planRestart(ctx context.Context, w *workload.Workload, operation *runner.Operation, members []workload.Member, whole bool) (state.Plan, error) {
	p := operation.Plan.(*restartPlan)
	shown := state.Plan{Title: fmt.Sprintf("Restart %s of %s", state.Count(len(members), "pod"), w.Name), Table: [][]string{memberHeading}}
	first, _ := lo.First(members)
	if err := cmp.Or(s.checkNoRollout(w), w.Gate(workload.Change{Disruption: workload.Restart, Members: []string{first.Name}})); err != nil {
		return shown, fmt.Errorf("%w; %s says more", err, state.Ballast("check").On(w.Target).Hint())
	}
	pods, err := s.readPods(ctx, members)
	if err != nil {
		return shown, err
	}
	if shown.Warnings, err = s.checkMembers(ctx, w, pods, p.AcceptLoss); err != nil {
		return shown, err
	}
	shown.Warnings = slices.Concat(lo.Compact([]string{w.LabelsOnlyNote()}), shown.Warnings, s.pendingChanges(ctx, pods))
	if operator, can := w.Driver.(workload.OperatorRestarter); can && whole {
		steps, warnings, err := operator.PlanOperatorRestart(ctx, w)
		if err != nil {
			return shown, err
		} else if len(steps) > 0 {
			p.Mark = time.Now().UTC().Format(time.RFC3339)
			shown.Table = append(shown.Table, lo.Map(members, func(m workload.Member, _ int) []string { return memberRow(m, "restarted by its operator") })...)
			shown.Steps = append(steps, "Follow that, until the database is in full health.")
			shown.Warnings = lo.Compact(slices.Concat(warnings, []string{w.StopsWrites([]string{first.Name})}, shown.Warnings))
			return shown, nil
		}
	}
	if err := s.Client.Require(ctx, w.Namespace, evictPermission); err != nil {
		return shown, err
	}
	inPlace, err := s.describeTurns(ctx, w, &shown, p, members)
	if err != nil {
		return shown, err
	}
	warnings, err := s.checkBudgets(ctx, pods, inPlace)
	shown.Warnings = append(shown.Warnings, warnings...)
	return shown, err
}

// describeTurns adds each member's part to a plan, and names the primaries that restart in their place.
func (s *Controller) describeTurns(ctx context.Context, w *workload.Workload, shown *state.Plan, p *restartPlan, members []workload.Member) (inPlace []string, _ error) {
	shown.Steps = []string{"Evict one pod at a time, so that disruption budgets hold, and wait until it is " + lo.Ternary(w.Source == "", "Ready.", "back and has caught up.")}
	// Replicas that restart first are fit to take over when the primary's turn comes.
	after := *w
	after.Members = lo.Map(w.Members, func(m workload.Member, _ int) workload.Member {
		if !m.Primary && slices.Contains(p.names(), m.Name) {
			m.Down, m.OutOfSync = "", false
		}
		return m
	})
	for i, m := range members {
		part := fmt.Sprintf("%d. restarts", i+1)
		switch switches, err := s.switchesFirst(ctx, &after, m, nil, p.Avoid); {
		case err != nil && members[0].Down == "" && !members[0].OutOfSync:
			return nil, err
		case switches:
			part = fmt.Sprintf("%d. hands over, then restarts", i+1)
		case m.Primary && m.RestartLoss != "" && !p.AcceptLoss:
			return nil, fmt.Errorf("%s Turn on persistence, or pass --accept-loss", m.RestartLoss)
		case m.Primary:
			inPlace = append(inPlace, m.Name)
			shown.Warnings = slices.Insert(shown.Warnings, 0, whyInPlace(w, m))
		case len(w.Members) == 1:
			shown.Warnings = slices.Insert(shown.Warnings, 0, fmt.Sprintf("%s is a single instance, so it is down while %s restarts.", w.Name, m.Name))
		}
		shown.Table = append(shown.Table, memberRow(m, part))
		shown.Warnings = lo.Uniq(lo.Compact(append(shown.Warnings, after.StopsWrites([]string{m.Name}))))
	}
	if slices.ContainsFunc(members, func(m workload.Member) bool { return m.Primary && !slices.Contains(inPlace, m.Name) }) {
		shown.Steps = append(shown.Steps, "A primary first hands over to a replica that will not restart again, and is evicted only once it follows that.")
	}
	if voters := len(w.Election.Voters); w.Election.ForWrites && !w.Sharded && voters > 1 && voters-1 < w.Election.Needed {
		shown.Warnings = append(shown.Warnings, fmt.Sprintf("%s needs the votes of all its %d members, so writes fail during each restart.", w.Name, voters))
	}
	return inPlace, nil
}

func whyInPlace(w *workload.Workload, m workload.Member) string {
	switch {
	case len(w.ReplicasOf(m.Name)) == 0 || w.Independent:
		return fmt.Sprintf("%s is a single instance, with no replica to take over: writes fail until it is back.", m.Name)
	case w.Source == "":
		return fmt.Sprintf("ballast cannot move the primary %s, so it goes last, and writes fail until its own operator replaces it or it is back.", m.Name)
	}
	return fmt.Sprintf("With no Sentinel the roles are fixed, so %s restarts as the primary, last, and writes fail until it is back.", m.Name)
}

// readPods reads the members' pods whole.
func (s *Controller) readPods(ctx context.Context, members []workload.Member) (pods []*corev1.Pod, _ error) {
	for _, m := range members {
		pod, err := s.Client.CoreV1().Pods(m.Pod.Namespace).Get(ctx, m.Name, metav1.GetOptions{})
		if err != nil {
			return nil, fmt.Errorf("cannot read pod %s: %w", m.Name, err)
		}
		pods = append(pods, pod)
	}
	return pods, nil
}
