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
	// set and template are nil for a single PVC.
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

// Propose plans the resize of a PVC, a StatefulSet or a TidbCluster from live state.
func (s *Controller) Propose(ctx context.Context, request ResizeRequest) (*runner.Proposal, error) {
	return s.propose(ctx, request, false)
}

func (s *Controller) propose(ctx context.Context, request ResizeRequest, follows bool) (proposal *runner.Proposal, err error) {
	if err := request.Validate(); err != nil {
		return nil, err
	}
	if request.Target.Kind == state.KindCluster {
		return s.proposeCNPG(ctx, request)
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
	if cluster, volume := cnpgVolumeOf(c); cluster != "" {
		d.workload = cluster
		d.warn("cluster/%s keeps its own size, and its other PVCs stay as they are; %s covers them all.", cluster, resizeCommand(state.KindCluster, c.Namespace, cluster).With("--volume", volume).Hint())
	}
	if set != "" {
		d.warn("The template of sts/%s stays as it is; %s covers all its PVCs.", set, resizeCommand(state.KindStatefulSet, c.Namespace, set).Hint())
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

// setOfClaim finds the StatefulSet whose lock covers a PVC, even while it is being re-created.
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

// readSet fills in a StatefulSet, one of its templates, that template's PVCs, and the goal.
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
		return fmt.Errorf("%s is being deleted; resize a PVC that it leaves with pvc/NAME", ref)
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
		return nil, fmt.Errorf("sts/%s has no claim template; resize a PVC that its pods mount with pvc/NAME", set.Name)
	case volume == "":
		return nil, fmt.Errorf("sts/%s has several volumes; choose one of: %s", set.Name, strings.Join(choices, ", "))
	}
	return nil, fmt.Errorf("sts/%s has no volume %q; choose one of: %s", set.Name, volume, strings.Join(choices, ", "))
}

func (d *draft) nothingToDo() string {
	if d.plan.Remains == "" {
		return fmt.Sprintf("%s already satisfies %s: nothing to do.", d.request.Target, d.plan.Goal)
	}
	return fmt.Sprintf("%s: nothing to do for the PVCs that ballast can bring to %s. %s.", d.request.Target, d.plan.Goal, d.plan.Remains)
}

func (s *Controller) describe(ctx context.Context, d *draft) {
	p, target := d.plan, d.request.Target
	d.shown.Title = fmt.Sprintf("Resize %s to %s", target, p.Goal)
	if p.Volume != "" {
		d.shown.Title = fmt.Sprintf("Resize volume %s of %s to %s", p.Volume, target, p.Goal)
	}
	s.describeClaims(ctx, d)
	if d.request.Size.Relative() {
		d.shown.NeedsPerson = repeats(p, d.claims, d.journals, time.Now())
	}
	// A set that is left alone still agrees with its source.
	if source := sourceOf(d.target); source != "" && !p.Forced && p.Restore == nil && (p.Recreate || d.editsTarget || p.Claim != "") {
		d.warn("%s still holds the old value: change it there too, or its next sync will fail or undo this.", source)
	}
	d.describeSteps()
	d.shown.Steps = append(d.shown.Steps, d.remains...)
}

func (s *Controller) describeClaims(ctx context.Context, d *draft) {
	p, target := d.plan, d.request.Target
	mounted := s.mountedClaims(ctx, target.Namespace)
	d.shown.Table = [][]string{{"CLAIM", "FROM", "TO", ""}}
	for _, c := range d.claims {
		d.shown.Table = append(d.shown.Table, planRow(c, p.Goal, mounted == nil || mounted[c.Name]))
		if isBound(c) && p.Goal.changesRequest(c) {
			d.warn("Growth cannot be undone: a volume never shrinks.")
		}
		if isLargeGrowth(c, p.Goal) && d.shown.TypedName == "" {
			d.shown.TypedName = target.Name
			d.warn("%s is more than %d times the present %s.", &p.Goal.Size, state.TypedAbove, capacityOf(c))
		}
	}
}

func (d *draft) describeSteps() {
	p := d.plan
	switch {
	case p.watches():
		d.say("Watch the operator change the PVCs.")
	case p.Claim != "":
		d.say("Change the PVC, and wait for its driver. No pod restarts.")
	case len(d.claims) > 0:
		d.say("Change the PVCs, %s. No pod restarts.", p.pace())
	}
	if p.Recreate && p.Restore == nil {
		d.say("Save sts/%s, delete it without its pods or PVCs, and create it with the new template. That step cannot be cancelled.", p.Set)
	}
}

// mountedClaims is nil when pods cannot be read.
func (s *Controller) mountedClaims(ctx context.Context, namespace string) map[string]bool {
	pods, err := s.Client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{})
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
