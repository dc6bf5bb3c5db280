package kube

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// Scope is the namespaces that are watched.
type Scope struct {
	// Namespaces is empty for all.
	Namespaces []string
	// Home is watched instead where a cluster-wide list is forbidden.
	Home string
}

// Covers reports whether a namespace is in scope.
func (s Scope) Covers(namespace string) bool {
	return len(s.Namespaces) == 0 || slices.Contains(s.Namespaces, namespace)
}

// Cache holds the informers. Each starts when it is first asked for, so a command reads only
// what it needs.
type Cache struct {
	Scope      Scope
	client     *Client
	workers    *worker.Group
	publish    func(state.Source)
	discovery  *discovery
	persister  Persister
	loadPolicy atomic.Int32

	mu        sync.Mutex
	informers map[string]syncer
}

type syncer interface {
	WaitSynced(ctx context.Context) error
}

// NewCache makes a cache that reports the state of each source to publish.
func NewCache(client *Client, scope Scope, workers *worker.Group, publish func(state.Source)) *Cache {
	return &Cache{
		Scope: scope, client: client, workers: workers, publish: publish,
		discovery: newDiscovery(client, workers), informers: map[string]syncer{}, persister: nopPersister{},
	}
}

// Watch gives the informer of a resource, and starts it if need be.
func Watch[T Object](c *Cache, resource Resource[T]) *Informer[T] {
	if resource.Name == "" {
		resource.Name = resource.Resource
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if existing, ok := c.informers[resource.Name]; ok {
		return existing.(*Informer[T])
	}
	informer := newInformer[T]()
	c.informers[resource.Name] = informer
	start := func(namespace string, fallBack func()) {
		f := &reflectorStore[T]{cache: c, informer: informer, resource: resource, namespace: namespace, client: resource.Client(namespace)}
		f.tracker = c.persister.Track(f.subset(), f.present)
		f.set(state.Syncing, "")
		c.workers.GoSupport("watching "+resource.Name, func(ctx context.Context) { f.run(ctx, fallBack) })
	}
	switch {
	case resource.ClusterScoped:
		start("", nil)
	case len(c.Scope.Namespaces) == 0:
		start("", func() { start(c.Scope.Home, nil) })
	default:
		for _, namespace := range c.Scope.Namespaces {
			start(namespace, nil)
		}
	}
	return informer
}

// WaitSynced blocks until every informer started so far has had its first outcome.
func (c *Cache) WaitSynced(ctx context.Context) error {
	c.mu.Lock()
	informers := slices.Collect(maps.Values(c.informers))
	c.mu.Unlock()
	for _, informer := range informers {
		if err := informer.WaitSynced(ctx); err != nil {
			return err
		}
	}
	return nil
}

// LacksNamespace is false also where that cannot be told.
func (c *Cache) LacksNamespace(ctx context.Context, name string) bool {
	_, err := c.client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsForbidden(err) {
		// Kubernetes puts this ConfigMap in every namespace.
		_, err = c.client.CoreV1().ConfigMaps(name).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
	}
	return apierrors.IsNotFound(err)
}

// Serves reports whether a custom resource exists, or may.
func (c *Cache) Serves(ctx context.Context, resource schema.GroupVersionResource) bool {
	return c.discovery.serves(ctx, resource)
}

// Pods are trimmed by trimPod: read a pod live for its arguments, environment or probes.
func (c *Cache) Pods() *Informer[*corev1.Pod] {
	return Watch(c, Resource[*corev1.Pod]{
		GroupVersionResource: corev1.SchemeGroupVersion.WithResource("pods"), Trim: trimPod,
		Client: Reader(c.client.CoreV1().Pods),
	})
}

// StatefulSets keep of their pod template only its labels and its containers' names, images and ports.
func (c *Cache) StatefulSets() *Informer[*appsv1.StatefulSet] {
	return Watch(c, Resource[*appsv1.StatefulSet]{
		GroupVersionResource: appsv1.SchemeGroupVersion.WithResource("statefulsets"), Trim: trimStatefulSet,
		Client: Reader(c.client.AppsV1().StatefulSets),
	})
}

// Claims are whole.
func (c *Cache) Claims() *Informer[*corev1.PersistentVolumeClaim] {
	return Watch(c, Resource[*corev1.PersistentVolumeClaim]{
		GroupVersionResource: corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims"),
		Client:               Reader(c.client.CoreV1().PersistentVolumeClaims),
	})
}

// Locks are the Leases that ballast made.
func (c *Cache) Locks() *Informer[*coordinationv1.Lease] {
	return Watch(c, Resource[*coordinationv1.Lease]{
		GroupVersionResource: coordinationv1.SchemeGroupVersion.WithResource("leases"),
		LabelSelector:        ManagedByLabel + "=" + FieldManager,
		Client:               Reader(c.client.CoordinationV1().Leases),
	})
}

// Custom watches a namespaced custom resource whose CRD may be absent. trim may be nil.
func (c *Cache) Custom(resource schema.GroupVersionResource, trim func(*unstructured.Unstructured) *unstructured.Unstructured) *Informer[*unstructured.Unstructured] {
	return Watch(c, Resource[*unstructured.Unstructured]{
		GroupVersionResource: resource, Optional: true, Trim: trim,
		Client: Reader(c.client.Dynamic.Resource(resource).Namespace),
	})
}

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

// Reader adapts the method that gives a typed or dynamic client for a namespace, such as CoreV1().Pods.
func Reader[L runtime.Object, C interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}](in func(namespace string) C) func(string) ListWatcher {
	return func(namespace string) ListWatcher {
		list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return in(namespace).List(ctx, options)
		}
		return ListWatcher{list, in(namespace).Watch}
	}
}
