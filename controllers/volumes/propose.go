package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

var listHint = state.Ballast("get volumes -o wide")

// draft is a plan in the making, with the live objects that it was made from.
type draft struct {
	request ResizeRequest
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
	// remains says what is left for the user to do, in sentences.
	remains []string
	// journals are the namespace's, the newest first.
	journals []*runner.Journal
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
func (s *Controller) Propose(ctx context.Context, request ResizeRequest) (*runner.Proposal, error) {
	return s.propose(ctx, request, false)
}

func (s *Controller) propose(ctx context.Context, request ResizeRequest, follows bool) (proposal *runner.Proposal, err error) {
	if err := request.Validate(); err != nil {
		return nil, err
	}
	d := &draft{request: request, plan: plan{Asked: request.Size.String(), Parallel: request.Parallel}}
	// Whoever may not list journals is told so, with all else that an operation needs.
	if d.journals, err = s.Runner.List(ctx, request.Target.Namespace); kube.IsTransient(err) {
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
	d.plan.Remains = strings.TrimSuffix(strings.Join(d.remains, " "), ".")
	if !d.plan.Recreate && !d.plan.Discard && !d.editsTarget && !slices.ContainsFunc(d.claims, func(c *claim) bool { return outstanding(c, d.plan.Goal) }) {
		if at := slices.IndexFunc(d.claims, d.plan.Goal.unasked); at >= 0 && !follows {
			return nil, unboundError(d.claims[at])
		}
		return runner.Nothing(d.nothingToDo()), nil
	}
	if err := s.checkWrites(ctx, d); err != nil {
		return nil, err
	}
	s.describe(ctx, d)
	return &runner.Proposal{Plan: d.shown, Task: new(d.spec())}, nil
}

func (d *draft) spec() runner.Operation {
	spec := runner.Operation{Kind: operationKind, System: state.SystemVolumes, Request: d.request, Workloads: []string{d.workload}, Plan: d.plan}
	if d.target != nil {
		spec.TargetUID = d.target.GetUID()
	}
	return spec
}

func (d *draft) setGoal() {
	d.plan.Goal = goal{Class: d.request.Class, AttributesClass: d.request.AttributesClass, AllowSlower: d.request.AllowSlower}
	if !d.request.Size.IsZero() {
		d.plan.Goal.Size = d.request.Size.From(baseSize(d.claims, d.template))
	}
}

func (s *Controller) draftClaim(ctx context.Context, d *draft) error {
	target := d.request.Target
	c, err := s.Client.CoreV1().PersistentVolumeClaims(target.Namespace).Get(ctx, target.Name, metav1.GetOptions{})
	if err != nil {
		return kube.ReadError(err, target, listHint)
	}
	if !isBound(c) {
		return unboundError(c)
	}
	d.target, d.claims, d.plan.Claim, d.plan.UID = c, []*claim{c}, c.Name, c.UID
	d.setGoal()
	set, err := s.setOfClaim(ctx, c, d.journals)
	d.workload = cmp.Or(set, "pvc-"+c.Name)
	if set != "" {
		d.warn("The template of sts/%s stays as it is; %s covers all its claims.", set, resizeCommand(state.KindStatefulSet, c.Namespace, set).Hint())
	}
	if err != nil {
		return err
	}
	return s.Runner.CheckConflicts(ctx, d.spec())
}

func unboundError(c *claim) error {
	return fmt.Errorf("pvc/%s cannot change: %s; %s says why",
		c.Name, statusOf(c, "", time.Now()).reason, state.Kubectl("describe").With("pvc/"+c.Name).In(c.Namespace).Hint())
}

// setOfClaim finds the StatefulSet whose lock covers a claim, even while it is being re-created.
func (s *Controller) setOfClaim(ctx context.Context, c *claim, journals []*runner.Journal) (string, error) {
	stem, ordinal := kube.SplitOrdinal(c.Name)
	if ordinal < 0 {
		return "", nil
	}
	for _, journal := range journals {
		if p, ok := planOf(journal); ok && !journal.State.Final() && p.Set != "" && p.covers(c.Name) {
			return p.Set, nil
		}
	}
	sets, err := s.Client.AppsV1().StatefulSets(c.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", fmt.Errorf("cannot tell which StatefulSet's lock covers pvc/%s: %w", c.Name, err)
	}
	set, _ := lo.Find(sets.Items, func(set appsv1.StatefulSet) bool { return templateWithStem(&set, stem) != nil })
	return set.Name, nil
}

func templateWithStem(set *appsv1.StatefulSet, stem string) *claim {
	if volume, ok := strings.CutSuffix(stem, "-"+set.Name); ok {
		return templateOf(set, volume)
	}
	return nil
}

func (s *Controller) draftSet(ctx context.Context, d *draft) error {
	err := s.readSet(ctx, d, d.request.Target.Name, d.request.Volume)
	if errors.Is(err, errSetMissing) {
		return s.draftRestore(ctx, d)
	} else if err != nil {
		return err
	}
	d.target = d.set
	d.draftTemplate(managerOf(d.set.StatefulSet))
	return s.draftDiscard(ctx, d)
}

var errSetMissing = errors.New("the StatefulSet does not exist")

// readSet fills in a StatefulSet, one of its templates, that template's claims, and the goal.
func (s *Controller) readSet(ctx context.Context, d *draft, name, volume string) (err error) {
	ref := state.Ref{Kind: state.KindStatefulSet, Namespace: d.request.Target.Namespace, Name: name}
	set := state.Name{Namespace: ref.Namespace, Name: name}
	// An operation in the way explains a missing or half-changed StatefulSet, so it is named first.
	d.workload = name
	if err := s.Runner.CheckConflicts(ctx, d.spec()); state.IsRefusal(err) {
		return err
	}
	d.set, err = (&recreation{client: s.Client, set: set}).read(ctx)
	if apierrors.IsNotFound(err) {
		return errSetMissing
	} else if err != nil {
		return kube.ReadError(err, ref, listHint)
	}
	if d.set.DeletionTimestamp != nil {
		return fmt.Errorf("%s is being deleted; resize a claim that it leaves with pvc/NAME", ref)
	}
	return s.readTemplate(ctx, d, volume)
}

func (s *Controller) readTemplate(ctx context.Context, d *draft, volume string) (err error) {
	if d.template, err = chooseTemplate(d.set.StatefulSet, volume); err != nil {
		return err
	}
	if d.claims, err = s.Client.ClaimsOf(ctx, kube.NameOf(d.set), d.template.Name); err != nil {
		return err
	}
	d.plan.Set, d.plan.UID, d.plan.Volume = d.set.Name, d.set.UID, d.template.Name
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
