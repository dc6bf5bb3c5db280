package volumes

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// restorePlan brings back a StatefulSet whose resize has lost its journal.
type restorePlan struct {
	// Checksum is that of the saved copy that the user was shown.
	Checksum string `json:"seal"`
	// AsSaved keeps the old template, for a set that something else manages.
	AsSaved bool `json:"asSaved,omitempty"`
}

// draftRestore plans to create a missing StatefulSet from its saved copy, if it has left pods or PVCs.
func (s *Controller) draftRestore(ctx context.Context, d *draft) (err error) {
	target := d.request.Target
	r := &recreation{client: s.Client, set: state.Name{Namespace: target.Namespace, Name: target.Name}}
	orphans, err := s.orphansOf(ctx, r.set)
	if err != nil && !apierrors.IsForbidden(err) {
		return err
	}
	d.set, err = r.load(ctx)
	if len(orphans) == 0 && (errors.Is(err, errNoCopy) || errors.Is(err, errForeignCopy) || apierrors.IsForbidden(err)) {
		return state.Refuse("%s not found in namespace %q: check the name and -n; %s lists what is there", target, target.Namespace, listHint.In(target.Namespace).Hint())
	}
	if err == nil {
		// A set that was deleted on purpose took its ControllerRevision with it, so it fails here.
		err = errors.Join(r.verify(ctx, d.set), keepsPods(d.set, orphans))
	}
	still, adoption := "", "None of its pods is left, so it starts new ones on the PVCs."
	if len(orphans) > 0 {
		still, adoption = ", though "+state.JoinMax(orphans, 3)+" still run", "It adopts "+state.JoinMax(orphans, 3)+"."
	}
	if err != nil {
		return fmt.Errorf("%s not found%s, and ballast cannot bring it back: %w; apply its own manifest, with the size that its PVCs have, then run this command again", target, still, err)
	}
	if err := s.readTemplate(ctx, d, d.request.Volume); err != nil {
		return err
	}
	if len(orphans) == 0 && len(d.claims) == 0 {
		return state.Refuse("%s not found, and it has left no pods or PVCs; remove its saved copy with %s", target, r.deleteSavedHint())
	}
	d.target = d.set
	d.draftTemplate(managerOf(d.set.StatefulSet))
	d.plan.Restore = &restorePlan{Checksum: d.set.checksum(), AsSaved: !d.plan.Recreate}
	d.plan.Recreate = true
	images := lo.Map(d.set.Spec.Template.Spec.Containers, func(container corev1.Container, _ int) string {
		return container.Image
	})
	d.say("%s is missing. Create it again from secret/%s, with %s of %s. %s", target, r.secretName(),
		state.Count(kube.Replicas(d.set.StatefulSet), "replica"), strings.Join(images, ", "), adoption)
	return nil
}

// draftDiscard plans to remove a saved copy that has outlived its journal. A re-creation replaces it anyway.
func (s *Controller) draftDiscard(ctx context.Context, d *draft) error {
	if d.plan.Recreate {
		return nil
	}
	r := s.recreationOf(d.request.Target.Namespace, d.plan)
	switch _, err := r.load(ctx); {
	case kube.IsTransient(err):
		return err
	case err != nil: // there is none, or this user may not see it
	case s.Client.Require(ctx, r.set.Namespace, kube.Permission{Verb: "delete", Resource: "secrets"}) != nil:
		d.remains = append(d.remains, fmt.Sprintf("An earlier resize left secret/%s, which you may not delete.", r.secretName()))
	default:
		d.plan.Discard = true
		d.say("Delete secret/%s, a copy of the StatefulSet that an earlier resize left.", r.secretName())
	}
	return nil
}

func (s *Controller) orphansOf(ctx context.Context, set state.Name) ([]string, error) {
	pods, err := s.Client.CoreV1().Pods(set.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return lo.FilterMap(pods.Items, func(pod corev1.Pod, _ int) (string, bool) { return pod.Name, kube.MissingOwner(&pod) == set.Name }), nil
}

// keepsPods stands in for the lost journal's checksum: with fewer replicas, a set deletes pods and may
// delete PVCs.
func keepsPods(set manifest, pods []string) error {
	for _, pod := range pods {
		if !wantsPod(set.StatefulSet, pod) {
			return fmt.Errorf("the saved copy has no place for pod/%s, and would delete it", pod)
		}
	}
	return nil
}

func ordinalOf(name string) int {
	_, ordinal := kube.SplitOrdinal(name)
	return ordinal
}

// rehearseRestore lets the server judge the create.
func (r *recreation) rehearseRestore(ctx context.Context, saved manifest) error {
	next, err := saved.successor(r.volume, r.goal)
	var admitted manifest
	if err == nil {
		admitted, err = r.dryCreate(ctx, next)
	}
	if err == nil {
		err = saved.survives(admitted)
	}
	if err != nil {
		return fmt.Errorf("sts/%s could not be created from its saved copy: %w; fix that, or apply its own manifest", r.set.Name, err)
	}
	return nil
}
