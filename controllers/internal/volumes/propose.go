package volumes

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/internal/operation"
	"github.com/ballast-ops/ballast/controllers/internal/system"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

const listHint = "ballast get volumes -o wide"

// draft is a plan in the making, with the live objects that it was made from.
type draft struct {
	request state.ResizeRequest
	plan    plan
	shown   state.Plan

	target metav1.Object
	// workload is the name that is locked.
	workload string
	claims   []*claim
	// set and template are nil for a single claim.
	set      manifest
	template *claim
	// editsTarget is true when a TidbCluster is to be patched.
	editsTarget bool
	// journals are the namespace's, the newest first.
	journals []*operation.Journal
}

func (d *draft) warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(d.shown.Warnings, warning) {
		d.shown.Warnings = append(d.shown.Warnings, warning)
	}
}

func (d *draft) say(format string, args ...any) {
	d.shown.Steps = append(d.shown.Steps, fmt.Sprintf(format, args...))
}

// Propose plans the resize of a claim, a StatefulSet or a TidbCluster from live state.
func (s *System) Propose(ctx context.Context, request state.ResizeRequest) (*system.Proposal, error) {
	return s.propose(ctx, request, false)
}

func (s *System) propose(ctx context.Context, request state.ResizeRequest, follows bool) (proposal *system.Proposal, err error) {
	if err := request.Validate(); err != nil {
		return nil, err
	}
	d := &draft{request: request, plan: plan{Asked: request.Size.String(), Parallel: request.Parallel}}
	// Whoever may not list journals is told so, with all else that an operation needs.
	if d.journals, err = s.env.Operations.List(ctx, request.Target.Namespace); kube.IsTransient(err) {
		return nil, err
	}
	switch request.Target.Kind {
	case state.KindClaim:
		err = s.draftClaim(ctx, d)
	case state.KindStatefulSet:
		err = s.draftSet(ctx, d)
	case state.KindTidb:
		err = s.draftCluster(ctx, d, follows)
	default:
		err = fmt.Errorf("%s has no volumes that ballast can resize: name its sts/NAME", request.Target)
	}
	if err == nil {
		err = s.checkClaims(ctx, d)
	}
	if err != nil {
		return nil, err
	}
	if !d.plan.Recreate && !d.editsTarget && !slices.ContainsFunc(d.claims, func(c *claim) bool { return outstanding(c, d.plan.Goal) }) {
		return system.Nothing(d.nothingToDo()), nil
	}
	if err := s.checkWrites(ctx, d); err != nil {
		return nil, err
	}
	s.describe(ctx, d)
	spec := d.spec()
	return &system.Proposal{Plan: d.shown, Operation: &spec}, nil
}

func (d *draft) spec() operation.Spec {
	spec := operation.Spec{Kind: operationKind, System: state.SystemVolumes, Request: d.request, Workloads: []string{d.workload}, Plan: d.plan}
	if d.target != nil {
		spec.TargetUID = d.target.GetUID()
	}
	return spec
}

func (d *draft) setGoal() {
	d.plan.Goal = goal{Class: d.request.Class, AttributesClass: d.request.AttributesClass}
	if !d.request.Size.IsZero() {
		d.plan.Goal.Size = d.request.Size.From(baseSize(d.claims, d.template))
	}
}

func (s *System) draftClaim(ctx context.Context, d *draft) error {
	target := d.request.Target
	c, err := s.env.Client.CoreV1().PersistentVolumeClaims(target.Namespace).Get(ctx, target.Name, metav1.GetOptions{})
	if err != nil {
		return kube.ReadError(err, target, listHint)
	}
	if !isBound(c) {
		return fmt.Errorf("%s cannot change: %s; `kubectl describe %s` says why", target, standingOf(c, "", time.Now()).reason, target.Args())
	}
	d.target, d.claims, d.plan.Claim, d.plan.UID = c, []*claim{c}, c.Name, c.UID
	d.setGoal()
	set, err := s.setOfClaim(ctx, c, d.journals)
	if d.workload = set; set == "" {
		d.workload = "pvc-" + c.Name
	} else {
		d.warn("The template of sts/%s stays as it is; `ballast resize sts/%s -n %s` changes it with all its claims.", set, set, c.Namespace)
	}
	if err != nil {
		return err
	}
	return s.env.Operations.Check(ctx, d.spec())
}

// setOfClaim finds the StatefulSet whose lock covers a claim, even while it is being re-created.
func (s *System) setOfClaim(ctx context.Context, c *claim, journals []*operation.Journal) (string, error) {
	stem, _, ok := splitOrdinal(c.Name)
	if !ok {
		return "", nil
	}
	for _, journal := range journals {
		if p, ok := planOf(journal); ok && !journal.State.Final() && p.Set != "" && p.covers(c.Name) {
			return p.Set, nil
		}
	}
	sets, err := s.env.Client.AppsV1().StatefulSets(c.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", fmt.Errorf("cannot tell which StatefulSet's lock covers pvc/%s: %w", c.Name, err)
	}
	for i := range sets.Items {
		if templateWithStem(&sets.Items[i], stem) != nil {
			return sets.Items[i].Name, nil
		}
	}
	return "", nil
}

func templateWithStem(set *appsv1.StatefulSet, stem string) *claim {
	if volume, ok := strings.CutSuffix(stem, "-"+set.Name); ok {
		return templateOf(set, volume)
	}
	return nil
}

func (s *System) draftSet(ctx context.Context, d *draft) error {
	if err := s.readSet(ctx, d, d.request.Target.Name, d.request.Volume); err != nil {
		return err
	}
	d.target = d.set
	if d.plan.Goal.changesTemplate(d.template) {
		d.plan.Remains = ownersEdit(d.set.StatefulSet)
		d.plan.Recreate = d.plan.Remains == ""
	}
	return nil
}

// readSet fills in a StatefulSet, one of its templates, that template's claims, and the goal.
func (s *System) readSet(ctx context.Context, d *draft, name, volume string) (err error) {
	ref := state.Ref{Kind: state.KindStatefulSet, Namespace: d.request.Target.Namespace, Name: name}
	set := state.Name{Namespace: ref.Namespace, Name: name}
	// An operation in the way explains a missing or half-changed StatefulSet, so it is named first.
	d.workload = name
	if err := s.env.Operations.Check(ctx, d.spec()); state.IsRefusal(err) {
		return err
	}
	if d.set, err = (&recreation{client: s.env.Client, set: set}).read(ctx); err != nil {
		return kube.ReadError(err, ref, listHint)
	}
	if d.set.DeletionTimestamp != nil {
		return fmt.Errorf("%s is being deleted; resize a claim that it leaves with pvc/NAME", ref)
	}
	if d.template, err = chooseTemplate(d.set.StatefulSet, volume); err != nil {
		return err
	}
	if d.claims, err = ClaimsOf(ctx, s.env.Client, set, d.template.Name); err != nil {
		return err
	}
	d.plan.Set, d.plan.UID, d.plan.Volume = name, d.set.UID, d.template.Name
	d.setGoal()
	return nil
}

func chooseTemplate(set *appsv1.StatefulSet, volume string) (*claim, error) {
	templates := set.Spec.VolumeClaimTemplates
	var choices []string
	for i, template := range templates {
		if template.Name == volume || volume == "" && len(templates) == 1 {
			return &templates[i], nil
		}
		choices = append(choices, fmt.Sprintf("--volume %s (%s)", template.Name, requestOf(&template)))
	}
	switch {
	case len(templates) == 0:
		return nil, fmt.Errorf("sts/%s has no claim template; resize a claim that its pods mount with pvc/NAME", set.Name)
	case volume == "":
		return nil, fmt.Errorf("sts/%s has several volumes; choose one of: %s", set.Name, strings.Join(choices, ", "))
	}
	return nil, fmt.Errorf("sts/%s has no volume %q; choose one of: %s", set.Name, volume, strings.Join(choices, ", "))
}

func (d *draft) nothingToDo() string {
	text := fmt.Sprintf("%s already satisfies %s: nothing to do.", d.request.Target, d.plan.Goal)
	for _, c := range d.claims {
		if !isBound(c) {
			text += fmt.Sprintf(" %s is waiting to bind, and cannot change until then.", c.Name)
		}
	}
	if d.plan.Remains != "" {
		text += " " + d.plan.Remains + "."
	}
	return text
}

func (s *System) describe(ctx context.Context, d *draft) {
	p, target := d.plan, d.request.Target
	d.shown.Title = fmt.Sprintf("Resize %s to %s", target, p.Goal)
	if p.Volume != "" {
		d.shown.Title = fmt.Sprintf("Resize volume %s of %s to %s", p.Volume, target, p.Goal)
	}
	mounted := s.mountedClaims(ctx, target.Namespace)
	d.shown.Table = [][]string{{"CLAIM", "FROM", "TO", ""}}
	for _, c := range d.claims {
		d.shown.Table = append(d.shown.Table, planRow(c, p.Goal, mounted == nil || mounted[c.Name]))
		if isBound(c) && p.Goal.changesRequest(c) {
			d.warn("Growth cannot be undone: a volume never shrinks.")
		}
		if leaps(c, p.Goal) && d.shown.TypedName == "" {
			d.shown.TypedName = target.Name
			d.warn("%s is more than %d times the present %s.", &p.Goal.Size, TypedAbove, capacityOf(c))
		}
	}
	if d.request.Size.Relative() {
		d.shown.NeedsPerson = repeats(p, d.claims, d.journals, time.Now())
	}
	if keeper := keeperOf(d.target); keeper != "" {
		d.warn("%s still holds the old value: change it there too, or its next sync will fail or undo this.", keeper)
	}
	switch {
	case p.watches():
		d.say("Watch the operator change the claims.")
	case p.Claim != "":
		d.say("Change the claim, and wait for its driver. No pod restarts.")
	case len(d.claims) > 0:
		d.say("Change the claims, %s. No pod restarts.", p.pace())
	}
	if p.Recreate {
		d.say("Save sts/%s, delete it without its pods or claims, and create it with the new template. That step cannot be cancelled.", p.Set)
	}
	if p.Remains != "" {
		d.warn("The StatefulSet is not re-created: %s.", p.Remains)
	}
}

// mountedClaims is nil when pods cannot be read.
func (s *System) mountedClaims(ctx context.Context, namespace string) map[string]bool {
	pods, err := s.env.Client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil
	}
	mounted := map[string]bool{}
	for i := range pods.Items {
		for _, name := range claimNames(&pods.Items[i]) {
			mounted[name] = mounted[name] || mounts(&pods.Items[i], name)
		}
	}
	return mounted
}
