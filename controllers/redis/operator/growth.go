package operator

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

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
		// A request that no claim has followed, such as one over quota, may be taken back.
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
			record, err := json.Marshal(g)
			if err != nil {
				return err
			}
			if err := unstructured.SetNestedField(object.Object, string(record), "metadata", "annotations", growthAnnotation); err != nil {
				return err
			}
		}
		return unstructured.SetNestedField(object.Object, g.To.String(), storageSizePath...)
	})
	if err == nil && size.Relative() {
		proposal.Plan.NeedsPerson = g.repeats(live.GetAnnotations()[growthAnnotation])
	}
	return proposal, err
}

func largestRequest(objects *owned, claims []*corev1.PersistentVolumeClaim) (largest resource.Quantity) {
	consider := func(claim *corev1.PersistentVolumeClaim) {
		if size := claim.Spec.Resources.Requests.Storage(); size.Cmp(largest) > 0 {
			largest = *size
		}
	}
	for _, set := range objects.sets {
		if templates := set.Spec.VolumeClaimTemplates; len(templates) > 0 {
			consider(&templates[0])
		}
	}
	for _, claim := range claims {
		consider(claim)
	}
	return largest
}

// growingClaims returns the claims of the StatefulSets that ask for less than the spec.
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

// checkGrowth refuses a larger size for claims whose class is known not to expand.
func (o *Operator) checkGrowth(ctx context.Context, r *redisResource, claims []*corev1.PersistentVolumeClaim) error {
	checked := map[string]bool{"": true}
	for _, claim := range claims {
		name := ptr.Deref(claim.Spec.StorageClassName, "")
		if checked[name] {
			continue
		}
		checked[name] = true
		if class, err := o.Client.StorageV1().StorageClasses().Get(ctx, name, metav1.GetOptions{}); err == nil && !ptr.Deref(class.AllowVolumeExpansion, false) {
			return fmt.Errorf("cannot grow the volumes of redis/%s: storage class %q does not allow expansion", r.Name, name)
		}
	}
	return nil
}

// describeGrowth adds to a plan what a size does to each claim.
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
