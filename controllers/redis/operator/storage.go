package operator

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// tooSmall returns the StatefulSets whose claim template asks for less than the spec.
func (o *owned) tooSmall(r *redisResource) []*appsv1.StatefulSet {
	var sets []*appsv1.StatefulSet
	for _, role := range r.roles() {
		set := o.sets[role]
		if set != nil && r.Spec.Storage != nil && len(set.Spec.VolumeClaimTemplates) > 0 &&
			set.Spec.VolumeClaimTemplates[0].Spec.Resources.Requests.Storage().Cmp(*r.storageSize()) < 0 {
			sets = append(sets, set)
		}
	}
	return sets
}

// growStorage grows the PVCs of one StatefulSet, and then deletes it without its
// pods. The next reconcile makes it again from the spec, so no copy has to be saved.
func (o *Operator) growStorage(r *redisResource, objects *owned, v nextAction) nextAction {
	sets := objects.tooSmall(r)
	if len(sets) == 0 {
		return v
	}
	set := sets[0]
	v.phase = phaseUpdating
	return v.doing(&write{object: "statefulset/" + set.Name, text: fmt.Sprintf("Grow the PVCs of %s to %s", set.Name, r.storageSize()), run: func(ctx context.Context) error {
		claims, err := o.Client.ClaimsOf(ctx, kube.NameOf(set), set.Spec.VolumeClaimTemplates[0].Name)
		if err != nil {
			return err
		}
		err = o.Grow(ctx, claims, *r.storageSize())
		if err == nil {
			return objects.deleteToRecreate(ctx, r, set)
		} else if worker.IsWaiting(err) || kube.IsTransient(err) || apierrors.IsConflict(err) {
			return err
		}
		return worker.Terminal(err)
	}})
}

func (o *owned) deleteToRecreate(ctx context.Context, r *redisResource, set *appsv1.StatefulSet) error {
	role := strings.TrimPrefix(set.Name, r.Name+"-")
	next, err := runtime.DefaultUnstructuredConverter.ToUnstructured(r.statefulSet(role, *set.Spec.Replicas, o.current() != "", ""))
	if err != nil {
		return err
	}
	next["apiVersion"], next["kind"] = "apps/v1", "StatefulSet"
	rehearsed, err := workload.RehearseRecreation(ctx, o.client, set, &unstructured.Unstructured{Object: next})
	if err != nil {
		return fmt.Errorf("sts/%s could not be re-created, so it is left alone: %w", set.Name, err)
	}
	return rehearsed.Delete(ctx)
}

const (
	// growthAnnotation holds the last relative resize, since an edit of a resource leaves no journal.
	growthAnnotation = "ballast.ops/last-growth"
	growthVersion    = 1
)

// growth is a relative size, and what it came to.
type growth struct {
	Version int               `json:"version"`
	Asked   string            `json:"asked"`
	To      resource.Quantity `json:"to"`
	At      time.Time         `json:"at"`
}

// repeats says why a growth may be the recorded one, run again by mistake.
func (g growth) repeats(recorded string) string {
	var earlier growth
	if json.Unmarshal([]byte(recorded), &earlier) != nil || earlier.Asked != g.Asked || g.At.Sub(earlier.At) >= state.RepeatWindow {
		return ""
	}
	return fmt.Sprintf("%s was applied %s ago, for %s. To see that through, give --size %[3]s; to add %[1]s on top, --size %[4]s",
		g.Asked, state.FormatDuration(g.At.Sub(earlier.At)), &earlier.To, &g.To)
}

// ProposeStorage plans a larger storage request.
func (o *Operator) ProposeStorage(ctx context.Context, live *unstructured.Unstructured, size state.Size) (*runner.Proposal, error) {
	r, _ := decode(live)
	if r.Spec.Storage == nil {
		return nil, fmt.Errorf("redis/%s has no spec.storage, so it has no volume to grow", live.GetName())
	}
	g := growth{Version: growthVersion, Asked: size.String(), To: size.From(*r.storageSize())}
	if g.To.Cmp(*r.storageSize()) < 0 {
		// A request that no PVC has followed, such as one over quota, may be taken back.
		objects, err := readOwned(ctx, o.Client, r)
		if err != nil {
			return nil, err
		}
		claims, err := o.growingClaims(ctx, r, objects)
		if err != nil {
			return nil, err
		}
		if floor := largestRequest(objects, claims); g.To.Cmp(floor) < 0 {
			return nil, fmt.Errorf("the volumes of redis/%s cannot shrink from %s to %s; nothing was changed. To add space, give --size +%[3]s", live.GetName(), &floor, &g.To)
		}
	}
	proposal, err := o.proposeEdit(ctx, kube.NameOf(live), live, func(object *unstructured.Unstructured) error {
		if size.Relative() {
			g.At = time.Now()
			record, _ := json.Marshal(g) // It always encodes.
			object.SetAnnotations(labels.Merge(object.GetAnnotations(), labels.Set{growthAnnotation: string(record)}))
		}
		return unstructured.SetNestedField(object.Object, g.To.String(), storageSizePath...)
	})
	if err == nil && size.Relative() {
		proposal.Plan.NeedsPerson = g.repeats(live.GetAnnotations()[growthAnnotation])
	}
	return proposal, err
}

func largestRequest(objects *owned, claims []*corev1.PersistentVolumeClaim) (largest resource.Quantity) {
	claims = slices.Clone(claims)
	for _, set := range objects.sets {
		if templates := set.Spec.VolumeClaimTemplates; len(templates) > 0 {
			claims = append(claims, &templates[0])
		}
	}
	for _, claim := range claims {
		if size := claim.Spec.Resources.Requests.Storage(); size.Cmp(largest) > 0 {
			largest = *size
		}
	}
	return largest
}

// growingClaims returns the PVCs of the StatefulSets that ask for less than the spec.
func (o *Operator) growingClaims(ctx context.Context, r *redisResource, objects *owned) (all []*corev1.PersistentVolumeClaim, err error) {
	for _, set := range objects.tooSmall(r) {
		claims, err := o.Client.ClaimsOf(ctx, kube.NameOf(set), set.Spec.VolumeClaimTemplates[0].Name)
		if err != nil {
			return nil, err
		}
		all = append(all, claims...)
	}
	return all, nil
}

// checkGrowth refuses a larger size for PVCs whose class is known not to expand.
func (o *Operator) checkGrowth(ctx context.Context, r *redisResource, claims []*corev1.PersistentVolumeClaim) error {
	for _, name := range lo.Compact(lo.UniqMap(claims, func(c *corev1.PersistentVolumeClaim, _ int) string { return ptr.Deref(c.Spec.StorageClassName, "") })) {
		if class, err := o.Client.StorageV1().StorageClasses().Get(ctx, name, metav1.GetOptions{}); err == nil && !ptr.Deref(class.AllowVolumeExpansion, false) {
			return fmt.Errorf("cannot grow the volumes of redis/%s: storage class %q does not allow expansion", r.Name, name)
		}
	}
	return nil
}

// describeGrowth adds to a plan what a size does to each PVC.
func describeGrowth(plan *state.Plan, claims []*corev1.PersistentVolumeClaim, size *resource.Quantity) {
	plan.Table = [][]string{{"CLAIM", "FROM", "TO", ""}}
	var smallest *resource.Quantity
	for _, claim := range claims {
		from, to, note := claim.Status.Capacity.Storage(), size, ""
		switch {
		case claim.Status.Phase != corev1.ClaimBound:
			from = claim.Spec.Resources.Requests.Storage()
			to, note = from, "waiting to bind"
		case from.Cmp(*size) >= 0:
			to, note = from, "already satisfied"
		case smallest == nil || from.Cmp(*smallest) < 0:
			smallest = from
		}
		plan.Table = append(plan.Table, []string{claim.Name, from.String(), to.String(), note})
	}
	if smallest == nil {
		return
	}
	plan.Warnings = append(plan.Warnings, "Growth cannot be undone: a volume never shrinks.")
	if size.Value() > state.TypedAbove*smallest.Value() {
		plan.TypedName = plan.Target.Name
		plan.Warnings = append(plan.Warnings, fmt.Sprintf("%s is more than %d times the present %s.", size, state.TypedAbove, smallest))
	}
}
