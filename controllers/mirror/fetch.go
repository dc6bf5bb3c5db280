package mirror

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// ObjectDeadline is how long the server gets for one object before the mirror answers.
const ObjectDeadline = 4 * time.Second

// Fetch reads one object by its route. asOf is zero where the server gave it.
func (m *Mirror) Fetch(ctx context.Context, client *kube.Client, resource schema.GroupVersionResource, name state.Name) (_ *unstructured.Unstructured, asOf time.Time, err error) {
	route := RouteOf(ReadOf(resource), client.Link.State())
	if route == Refused {
		return nil, asOf, client.Link.Check(ctx)
	}
	cause := kube.ErrOffline
	if route != MirrorOnly {
		asking, cancel := context.WithTimeout(ctx, ObjectDeadline)
		defer cancel()
		asked := time.Now()
		object, err := client.Dynamic.Resource(resource).Namespace(name.Namespace).Get(asking, name.Name, metav1.GetOptions{})
		if err == nil {
			m.Put(kube.Subset{Resource: resource}, copyOf(object.DeepCopy()))
		} else if apierrors.IsNotFound(err) {
			m.Missing(resource, name, asked)
		}
		if route == ServerOnly || !kube.IsOutage(err) {
			return object, asOf, err
		}
		cause = err
	}
	m.Flush(ctx)
	body, asOf, err := m.Get(ctx, resource, name)
	if errors.Is(err, ErrGone) {
		return nil, asOf, apierrors.NewNotFound(resource.GroupResource(), name.Name)
	} else if err != nil {
		return nil, asOf, fmt.Errorf("%w, and it was %w", cause, err)
	}
	object := &unstructured.Unstructured{}
	return object, asOf, object.UnmarshalJSON(body)
}
