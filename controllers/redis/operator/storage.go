package operator

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/ballast-ops/ballast/controllers/volumes"
	"github.com/ballast-ops/ballast/internal/kube"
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

// growStorage grows the claims of one StatefulSet, and then deletes it without its
// pods. The next look makes it again from the spec, so no copy has to be saved.
func growStorage(r *redisResource, objects *owned, v verdict) verdict {
	sets := objects.tooSmall(r)
	if len(sets) == 0 {
		return v
	}
	set := sets[0]
	v.phase = phaseUpdating
	return v.doing(&write{text: fmt.Sprintf("Grow the claims of %s to %s", set.Name, r.storageSize()), run: func(ctx context.Context, c *kube.Client) error {
		claims, err := volumes.ClaimsOf(ctx, c, kube.NameOf(set), set.Spec.VolumeClaimTemplates[0].Name)
		if err != nil {
			return err
		}
		switch waiting, err := volumes.Grow(ctx, c, claims, *r.storageSize()); {
		case err != nil && !kube.IsTransient(err) && !apierrors.IsConflict(err):
			return refusal{err}
		case err != nil:
			return err
		case waiting != "":
			return notYet(waiting)
		}
		return deleteKeepingPods(ctx, c, set)
	}})
}

func deleteKeepingPods(ctx context.Context, c *kube.Client, set *appsv1.StatefulSet) error {
	options := metav1.NewPreconditionDeleteOptions(string(set.UID))
	options.PropagationPolicy = ptr.To(metav1.DeletePropagationOrphan)
	return c.AppsV1().StatefulSets(set.Namespace).Delete(ctx, set.Name, *options)
}

// notYet is a write that has done what it can for now, and says what it waits for.
type notYet string

func (n notYet) Error() string { return string(n) }
