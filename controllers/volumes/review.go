package volumes

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// review says what a journal would do to the PVCs as they are now.
func (s *Controller) review(ctx context.Context, journal *runner.Journal) (state.Plan, error) {
	p, readable := planOf(journal)
	if !readable {
		return state.Plan{}, fmt.Errorf("%w, and its plan cannot be read", runner.ErrJournalEdited)
	}
	j := &job{Controller: s, plan: p, target: journal.Target}
	if err := j.checkIdentity(ctx, journal); err != nil {
		return state.Plan{}, err
	}
	claims, err := j.listClaims(ctx)
	if err != nil {
		return state.Plan{}, err
	}
	if !asksFor(journal, p, claims) {
		return state.Plan{}, fmt.Errorf("%w: it would take %s to %s, which is not what %q asks for", runner.ErrJournalEdited, p.subject(), p.Goal, journal.Command)
	}
	d := &draft{request: ResizeRequest{Target: journal.Target}, plan: p, claims: claims}
	// Past that point, the set is not deleted again.
	d.plan.Recreate = p.Recreate && journal.Step != stepFinish
	if err := s.reviewRecreation(ctx, d, journal.Critical); err != nil {
		return state.Plan{}, err
	}
	s.describeClaims(ctx, d)
	d.describeSteps()
	d.shown.Steps = append(d.shown.Steps, d.remains...)
	if p.Remains != "" {
		d.say("%s.", p.Remains)
	}
	return d.shown, nil
}

// reviewRecreation keeps the delete in the plan only if it is still to come.
func (s *Controller) reviewRecreation(ctx context.Context, d *draft, critical bool) error {
	p := &d.plan
	if !p.Recreate {
		return nil
	}
	set, err := s.Client.AppsV1().StatefulSets(d.request.Target.Namespace).Get(ctx, p.Set, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("cannot read sts/%s: %w", p.Set, err)
	}
	switch gone := err != nil || set.DeletionTimestamp != nil; {
	case gone && (critical || p.Restore != nil):
		p.Recreate = false
		d.say("sts/%s is deleted. Create it again from secret/%s%[1]s. That step cannot be cancelled.", p.Set, savedPrefix)
	case gone || set.UID != p.UID:
		p.Recreate = false
	case p.Tidb != nil && p.Forced:
		d.warnOfManager("A GitOps tool")
	case p.Tidb != nil || managerOf(set) == nil:
	case p.Forced:
		d.warnOfManager(managerName(set))
	default:
		p.Recreate, d.remains = false, managerOf(set).remains(d.request.Target, "", *p)
	}
	return nil
}

func (p plan) subject() string {
	if p.Claim != "" {
		return "pvc/" + p.Claim
	}
	return fmt.Sprintf("volume %s of sts/%s", p.Volume, p.Set)
}

// checkIdentity passes a StatefulSet that the operation itself may have deleted or replaced.
func (j *job) checkIdentity(ctx context.Context, journal *runner.Journal) error {
	target := j.target
	live, err := j.Client.Metadata.Resource(kube.ResourceOf(target.Kind)).Namespace(target.Namespace).Get(ctx, target.Name, metav1.GetOptions{})
	ownDoing := journal.Critical || target.Kind == state.KindStatefulSet && (journal.Step == stepFinish || j.plan.Restore != nil)
	switch {
	case err != nil && !apierrors.IsNotFound(err):
		return fmt.Errorf("cannot read %s: %w", target, err)
	case ownDoing || err == nil && live.UID == journal.TargetUID:
		return nil
	}
	return fmt.Errorf("%s %w", target, runner.ErrTargetReplaced)
}

// asksFor reports whether a journal's command could have given its plan.
func asksFor(journal *runner.Journal, p plan, claims []*claim) bool {
	words := strings.Fields(journal.Command)
	value := func(flag string) string {
		if at := slices.Index(words, flag); at >= 0 && at+1 < len(words) {
			return words[at+1]
		}
		return ""
	}
	target, g := journal.Target, p.Goal
	sameTarget := map[string]bool{
		state.KindClaim:       p.Claim == target.Name && p.Set == "",
		state.KindStatefulSet: p.Set == target.Name && p.Claim == "" && p.Tidb == nil && slices.Contains([]string{"", p.Volume}, value("--volume")),
		state.KindTidb:        p.Tidb != nil && p.Set == target.Name+"-"+p.Tidb.Member && p.Claim == "",
	}[target.Kind]
	sameFlags := g.Class == value("--class") && g.AttributesClass == value("--attributes-class") &&
		(!p.Forced || slices.Contains(words, "--recreate")) && (!g.AllowSlower || slices.Contains(words, "--allow-slower"))
	if !sameTarget || !sameFlags || value("resize") != target.String() {
		return false
	}
	asked, err := state.ParseSize(value("--size"))
	switch {
	case err != nil:
		return g.Size.IsZero()
	case !asked.Relative():
		return g.Size.Cmp(asked.From(g.Size)) == 0
	}
	// PVCs never shrink, so the size that was added to is at most the present one.
	return len(claims) == 0 || g.Size.Cmp(asked.From(baseSize(claims, nil))) <= 0
}
