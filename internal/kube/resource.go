package kube

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
)

// Resource says how to read one kind of object.
type Resource[T Object] struct {
	schema.GroupVersionResource
	// Name is shown to users and tells informers apart. It defaults to the plural.
	Name          string
	ClusterScoped bool
	// Optional resources come from a CRD, which may be absent or appear later.
	Optional                     bool
	LabelSelector, FieldSelector string
	Client                       func(namespace string) ListWatcher
	// Trim drops what ballast does not read. The metadata is trimmed already.
	Trim func(T) T
}

// ListWatcher is the reading half of a typed or dynamic client.
type ListWatcher struct {
	list  func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch func(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Reader adapts a typed or dynamic client, such as CoreV1().Pods(namespace).
func Reader[L runtime.Object](client interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
},
) ListWatcher {
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.List(ctx, options)
	}
	return ListWatcher{list, client.Watch}
}
