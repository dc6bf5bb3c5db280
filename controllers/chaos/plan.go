package chaos

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/manifest"
	"github.com/ballast-ops/ballast/internal/state"
)

// Applier plans experiments and Schedules, stores them, and stays with them while they last.
type Applier struct {
	*Config
	api       *resources
	mesh      *mesh
	selector  *podSelector
	recoverer *Recoverer
	// reconciler starts it, if need be.
	reconciler func() *reconciler
}

// ProposeApply plans experiments and Schedules.
func (c *Applier) ProposeApply(ctx context.Context, documents []manifest.Document, request state.ApplyRequest) (*runner.Proposal, error) {
	operator, err := c.mesh.defersToOperator(ctx, documents[0].Name.Namespace)
	if err != nil {
		return nil, err
	}
	drafts := make([]*draft, len(documents))
	for i, document := range documents {
		if other, err := c.mesh.defersToOperator(ctx, document.Name.Namespace); err != nil || other != operator {
			return nil, document.Wrap(cmp.Or(err, errors.New("Chaos Mesh serves only some of these namespaces; apply each by itself"))) //nolint:staticcheck // it begins with a name
		}
		if drafts[i], err = c.readDocument(document, operator != ""); err != nil {
			return nil, document.Wrap(err)
		}
	}
	return c.propose(ctx, drafts, operator, request)
}

// ProposeFault plans the one-pod experiment of the console's form.
func (c *Applier) ProposeFault(ctx context.Context, request FaultRequest) (*runner.Proposal, error) {
	pod, err := c.Client.CoreV1().Pods(request.Pod.Namespace).Get(ctx, request.Pod.Name, metav1.GetOptions{})
	if err != nil {
		return nil, kube.ReadError(err, request.Pod, state.Ballast("get roles"))
	}
	if duration, err := time.ParseDuration(request.Duration); err != nil || duration < time.Second {
		return nil, fmt.Errorf("%q is not a duration: write one such as 30s, 5m or 1h", request.Duration)
	}
	common := spec.Common{Duration: request.Duration}
	common.Pin([]*corev1.Pod{pod})
	e := spec.Experiment{Pod: &spec.Pod{Common: common, Action: request.Action}}
	switch request.Action {
	case spec.Partition:
		e = spec.Experiment{Network: &spec.Network{Common: common, Action: spec.Partition, Direction: "both"}}
	case spec.ContainerKill:
		e.Pod.ContainerNames, e.Pod.Duration = []string{pod.Spec.Containers[0].Name}, ""
	case spec.PodKill:
		e.Pod.Duration = ""
	}
	name := fmt.Sprintf("%s-%s", strings.TrimRight(pod.Name[:min(len(pod.Name), 40)], "-."), strings.ToLower(rand.Text()[:4]))
	d := &draft{
		kind: e.Kind(), experiment: e, wrap: func(err error) error { return err },
		meta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: name, Annotations: map[string]string{}},
	}
	operator, err := c.mesh.defersToOperator(ctx, pod.Namespace)
	if err == nil {
		err = c.checkDraft(d, operator != "")
	}
	if err != nil {
		return nil, err
	}
	proposal, err := c.propose(ctx, []*draft{d}, operator, state.ApplyRequest{AcceptLoss: request.AcceptLoss})
	if err == nil {
		proposal.Plan.Target = request.Pod
	}
	return proposal, err
}

func (c *Applier) propose(ctx context.Context, drafts []*draft, operator meshPresence, request state.ApplyRequest) (*runner.Proposal, error) {
	plan := state.Plan{Table: [][]string{{"EXPERIMENT", "FAULT", "POD", "ROLE", "STATUS"}}}
	var pending []*draft
	for _, d := range drafts {
		notes, wanted, err := c.prepare(ctx, d, operator != "")
		if err != nil {
			return nil, d.wrap(err)
		}
		plan.Steps = append(plan.Steps, notes...)
		if wanted {
			pending = append(pending, d)
		}
	}
	if len(pending) == 0 {
		return runner.Nothing(strings.Join(plan.Steps, " ")), nil
	}
	if err := checkOverlap(pending); err != nil {
		return nil, err
	}
	targets, warnings, err := c.checkDrafts(ctx, pending, request.AcceptLoss)
	if err != nil {
		return nil, err
	}
	for _, d := range pending {
		if request.AcceptLoss {
			d.meta.Annotations[acceptLossAnnotation] = "true"
		}
	}
	var paused []*corev1.Pod
	if operator == "" {
		paused = podsOf(pending, spec.PodFailure)
	}
	steps, pauseWarnings := c.Injector.DescribePause(ctx, paused)
	plan.Steps, plan.Warnings = append(plan.Steps, steps...), append(warnings, pauseWarnings...)
	c.describe(ctx, &plan, pending, targets, operator)
	return &runner.Proposal{Plan: plan, Task: runner.TaskFunc(func(ctx context.Context, run *runner.Run) (state.Outcome, error) {
		// The question may have been open for long, and Chaos Mesh checks nothing of this.
		if _, _, err := c.checkDrafts(ctx, pending, request.AcceptLoss); err != nil {
			return state.Outcome{}, state.Refuse("%w", err)
		}
		if err := c.Injector.RequireRestorer(ctx, paused); err != nil {
			return state.Outcome{}, err
		}
		return c.run(ctx, pending, request.Detach, run.Progress)
	})}, nil
}

// podsOf gives the pods that drafts may hit with one of the actions, or with any if none is named.
func podsOf(drafts []*draft, actions ...string) (pods []*corev1.Pod) {
	for _, d := range drafts {
		for _, p := range d.picks {
			if len(actions) == 0 || slices.Contains(actions, d.action()) {
				pods = append(pods, p.pods...)
			}
		}
	}
	return pods
}

// checkDrafts refuses what would lose data, or end a pod for good.
func (c *Applier) checkDrafts(ctx context.Context, drafts []*draft, acceptLoss bool) (targets workload.Targets, warnings []string, err error) {
	for _, pod := range podsOf(drafts, spec.PodFailure) {
		if err := fault.CheckPausable(pod); err != nil {
			return nil, nil, err
		}
	}
	if targets, err = c.Workloads.Targets(ctx, podsOf(drafts)); err != nil {
		return nil, nil, err
	}
	if _, err := targets.GateFault(podsOf(drafts, spec.PodFailure, spec.PodKill, spec.ContainerKill), true, acceptLoss); err != nil {
		return nil, nil, err
	}
	warnings, err = targets.GateFault(podsOf(drafts), false, acceptLoss)
	return targets, warnings, err
}

// prepare sets a draft beside what the cluster has, and has the server check it.
func (c *Applier) prepare(ctx context.Context, d *draft, defersToOperator bool) (notes []string, wanted bool, err error) {
	ref := d.ref()
	if _, err := c.api.resource(ref).List(ctx, metav1.ListOptions{Limit: 1}); apierrors.IsNotFound(err) {
		return nil, false, fmt.Errorf("the CRD of %s is not installed: run `ballast install` (a drill needs none)", d.kind)
	}
	if d.existing, err = c.api.get(ctx, ref); err != nil && !apierrors.IsNotFound(err) {
		return nil, false, err
	}
	if old := d.existing; old != nil && d.kind != spec.KindSchedule {
		again := recoverHint(ref, "--delete")
		e, err := old.experiment()
		same := old.Annotations[manifestAnnotation] == d.meta.Annotations[manifestAnnotation] && !old.edited() || err == nil && sameSpec(e, d.experiment)
		switch {
		case !same:
			return nil, false, fmt.Errorf("it exists with another spec, and an experiment cannot be edited: remove it with %s, or rename this one", again)
		case old.over(time.Now()) && ranWithoutEffect(old):
			return nil, false, fmt.Errorf("it has ended without reaching its targets; to try again, first remove it with %s", again)
		case old.over(time.Now()):
			return []string{fmt.Sprintf("%s has already run; to run it again, first remove it with %s.", ref, again)}, false, nil
		case err == nil:
			// What is confirmed is the stored spec, so that is what the plan must show.
			d.experiment = e
			if len(old.records()) == 0 {
				d.picks, _ = c.selector.pickAll(ctx, ref.Namespace, e, false) // the reconciler reports a failure to select
			}
		}
		return []string{fmt.Sprintf("%s exists: go on with it as it is stored. %s", ref, state.JoinMax(old.unrecovered(), 5))}, true, nil
	}
	if notes, err = c.pinTargets(ctx, d); errors.Is(err, spec.ErrDrewNone) {
		return []string{fmt.Sprintf("%s: %v.", ref, err)}, false, nil
	} else if err != nil {
		return nil, false, err
	}
	if !defersToOperator && d.foreign == nil {
		if err := c.requirePermissions(ctx, d); err != nil {
			return nil, false, err
		}
	}
	_, err = c.api.store(ctx, d, []string{metav1.DryRunAll})
	return notes, true, err
}

func ranWithoutEffect(o *object) bool {
	return o.selectionReason() != spec.ErrDrewNone.Error() && !slices.ContainsFunc(o.records(), o.tookEffect)
}

func (c *Applier) requirePermissions(ctx context.Context, d *draft) error {
	permissions := []kube.Permission{
		{Verb: "patch", Group: resourceOf(d.kind).Group, Resource: resourceOf(d.kind).Resource},
		{Verb: "watch", Group: resourceOf(d.kind).Group, Resource: resourceOf(d.kind).Resource},
		{Verb: "create", Group: "coordination.k8s.io", Resource: "leases"},
	}
	if err := c.Client.Require(ctx, d.meta.Namespace, permissions...); err != nil {
		return err
	}
	for _, choice := range d.experiment.Choices() {
		for _, namespace := range choice.Selector.Scope() {
			if err := c.Client.Require(ctx, namespace, podPermissions(d.action())...); err != nil {
				return err
			}
		}
	}
	return nil
}

func podPermissions(action string) []kube.Permission {
	switch action {
	case spec.PodKill:
		return fault.KillPermissions
	case spec.ContainerKill:
		return []kube.Permission{{Verb: "create", Resource: "pods"}, {Verb: "delete", Resource: "pods"}}
	case spec.PodFailure:
		return fault.PausePermissions
	}
	return fault.HelperPermissions
}

// checkOverlap refuses a second pod-failure on one pod.
func checkOverlap(drafts []*draft) error {
	taken := map[state.Name]string{}
	for _, d := range drafts {
		if d.action() != spec.PodFailure || d.schedule != nil || d.existing != nil {
			continue
		}
		for _, pod := range d.picks[0].pods {
			if note, paused := fault.PauseOf(pod); paused {
				return d.wrap(fmt.Errorf("pod %s is already paused by %s; recover that first", pod.Name, note.Owner))
			} else if other := taken[kube.NameOf(pod)]; other != "" {
				return d.wrap(fmt.Errorf("%s pauses pod %s too; apply them one after the other", other, pod.Name))
			}
			taken[kube.NameOf(pod)] = d.meta.Name
		}
	}
	return nil
}
