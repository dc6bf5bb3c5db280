package operator

import (
	"context"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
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

// growStorage grows the claims of one StatefulSet, and then deletes it without its
// pods. The next look makes it again from the spec, so no copy has to be saved.
func (o *Operator) growStorage(r *redisResource, objects *owned, v nextAction) nextAction {
	sets := objects.tooSmall(r)
	if len(sets) == 0 {
		return v
	}
	set := sets[0]
	v.phase = phaseUpdating
	return v.doing(&write{object: "statefulset/" + set.Name, text: fmt.Sprintf("Grow the claims of %s to %s", set.Name, r.storageSize()), run: func(ctx context.Context, c *kube.Client) error {
		claims, err := c.ClaimsOf(ctx, kube.NameOf(set), set.Spec.VolumeClaimTemplates[0].Name)
		if err != nil {
			return err
		}
		err = o.Grow(ctx, claims, *r.storageSize())
		if err == nil {
			return objects.deleteToRecreate(ctx, c, r, set)
		} else if worker.IsWaiting(err) || kube.IsTransient(err) || apierrors.IsConflict(err) {
			return err
		}
		return worker.Terminal(err)
	}})
}

func (o *owned) deleteToRecreate(ctx context.Context, c *kube.Client, r *redisResource, set *appsv1.StatefulSet) error {
	role := strings.TrimPrefix(set.Name, r.Name+"-")
	next, err := runtime.DefaultUnstructuredConverter.ToUnstructured(r.statefulSet(role, *set.Spec.Replicas, o.current() != "", ""))
	if err != nil {
		return err
	}
	next["apiVersion"], next["kind"] = "apps/v1", "StatefulSet"
	rehearsed, err := workload.RehearseRecreation(ctx, c, set, &unstructured.Unstructured{Object: next})
	if err != nil {
		return fmt.Errorf("sts/%s could not be re-created, so it is left alone: %w", set.Name, err)
	}
	return rehearsed.Delete(ctx)
}
