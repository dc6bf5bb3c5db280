package workload

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// Recreation is the one way to replace a StatefulSet while its pods run: rehearse, delete, and
// create the next one from what the caller has stored of it.
type Recreation struct {
	sets dynamic.ResourceInterface
	live *appsv1.StatefulSet
}

// RehearseRecreation finds out, while live still exists, that next could be created in its place.
func RehearseRecreation(ctx context.Context, client *kube.Client, live *appsv1.StatefulSet, next *unstructured.Unstructured) (*Recreation, error) {
	if len(live.Finalizers) > 0 {
		return nil, worker.Terminalf("it has the finalizer %s, whose owner may clean up after a delete", live.Finalizers[0])
	}
	r := &Recreation{client.Dynamic.Resource(kube.ResourceOf(state.KindStatefulSet)).Namespace(live.Namespace), live}
	dryRun := []string{metav1.DryRunAll}
	err := r.delete(ctx, metav1.DeleteOptions{DryRun: dryRun})
	if err == nil {
		_, err = r.sets.Create(ctx, next, metav1.CreateOptions{DryRun: dryRun})
	}
	// The name is checked last, so AlreadyExists means that all else has passed.
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, err
	}
	return r, nil
}

// Delete deletes the StatefulSet as it was rehearsed, but not its pods or PVCs.
func (r *Recreation) Delete(ctx context.Context) error {
	return r.delete(ctx, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &r.live.UID, ResourceVersion: &r.live.ResourceVersion}})
}

func (r *Recreation) delete(ctx context.Context, options metav1.DeleteOptions) error {
	// Any other policy deletes the pods, and under whenDeleted: Delete the data.
	options.PropagationPolicy = new(metav1.DeletePropagationOrphan)
	return r.sets.Delete(ctx, r.live.Name, options)
}
