// Package loop holds what the sandbox's stand-ins share: work queues, waiting, and one cache of the cluster.
package loop

import (
	"context"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/worker"
)

// Queue holds the keys, of the form namespace/name, that need work.
type Queue = *worker.Queue[string]

// NewQueue passes keys to reconcile until the group stops.
func NewQueue(group *worker.Group, name string, workers int, reconcile func(ctx context.Context, key string) error) Queue {
	return worker.NewQueue(group, name, workers, func(ctx context.Context, key string) (time.Duration, error) {
		return 0, reconcile(ctx, key)
	})
}

// Until calls check until it succeeds. When ctx ends first, it returns check's last error.
func Until(ctx context.Context, what string, check func() error) error {
	var last error
	for err := check(); err != nil; err = check() {
		if last == nil || ctx.Err() == nil {
			last = err
		}
		if cause := worker.Sleep(ctx, 25*time.Millisecond); cause != nil {
			return fmt.Errorf("wait for %s: %w (last seen: %w)", what, cause, last)
		}
	}
	return nil
}

const claimIndex = "claim"

// Watched is a cache of one resource, in all namespaces.
type Watched[T kube.Object] struct {
	informer cache.SharedIndexInformer
}

// Get returns the object with a key of the form namespace/name. It must not be changed.
func (w Watched[T]) Get(key string) (T, bool) {
	item, _, _ := w.informer.GetIndexer().GetByKey(key) // A store in memory cannot fail.
	object, found := item.(T)
	return object, found
}

// OnChange calls handle for every object now present, then on each change or deletion.
func (w Watched[T]) OnChange(handle func(key string, object T)) {
	notify := func(item any) {
		if gone, ok := item.(cache.DeletedFinalStateUnknown); ok {
			item = gone.Obj
		}
		if object, ok := item.(T); ok {
			handle(cache.MetaObjectToName(object).String(), object)
		}
	}
	// It fails only once the sandbox has stopped.
	_, _ = w.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    notify,
		UpdateFunc: func(_, item any) { notify(item) },
		DeleteFunc: notify,
	})
}

// Cluster is the stand-ins' view of the API server.
type Cluster struct {
	Client  kubernetes.Interface
	Pods    Watched[*corev1.Pod]
	Claims  Watched[*corev1.PersistentVolumeClaim]
	Volumes Watched[*corev1.PersistentVolume]
	Classes Watched[*storagev1.StorageClass]
}

// Watch starts the caches in group and waits until they are filled.
func Watch(ctx context.Context, group *worker.Group, client kubernetes.Interface) (*Cluster, error) {
	core := client.CoreV1().RESTClient()
	c := &Cluster{
		Client:  client,
		Pods:    watch(ctx, group, core, "pods", &corev1.Pod{}, cache.Indexers{claimIndex: indexByClaim}),
		Claims:  watch(ctx, group, core, "persistentvolumeclaims", &corev1.PersistentVolumeClaim{}, nil),
		Volumes: watch(ctx, group, core, "persistentvolumes", &corev1.PersistentVolume{}, nil),
		Classes: watch(ctx, group, client.StorageV1().RESTClient(), "storageclasses", &storagev1.StorageClass{}, nil),
	}
	return c, Until(ctx, "the stand-ins' caches", func() error {
		for _, informer := range []cache.SharedIndexInformer{c.Pods.informer, c.Claims.informer, c.Volumes.informer, c.Classes.informer} {
			if !informer.HasSynced() {
				return fmt.Errorf("a first list is still under way")
			}
		}
		return nil
	})
}

func watch[T kube.Object](ctx context.Context, group *worker.Group, client cache.Getter, resource string, example T, indexers cache.Indexers) Watched[T] {
	source := cache.NewListWatchFromClient(client, resource, corev1.NamespaceAll, fields.Everything())
	informer := cache.NewSharedIndexInformer(source, example, 0, indexers)
	// ctx has the logger that keeps client-go off the terminal.
	log := logr.FromContextOrDiscard(ctx)
	group.Go("watch of "+resource, func(ctx context.Context) { informer.RunWithContext(logr.NewContext(ctx, log)) })
	return Watched[T]{informer}
}

// PodsOfClaim returns the pods that name a claim, given by its key.
func (c *Cluster) PodsOfClaim(key string) []*corev1.Pod {
	items, _ := c.Pods.informer.GetIndexer().ByIndex(claimIndex, key) // The index exists.
	return lo.Map(items, func(item any, _ int) *corev1.Pod { return item.(*corev1.Pod) })
}

// ClaimKeys returns the keys of the claims that a pod names.
func ClaimKeys(pod *corev1.Pod) []string {
	var keys []string
	for _, volume := range pod.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			keys = append(keys, pod.Namespace+"/"+claim.ClaimName)
		}
	}
	return keys
}

func indexByClaim(pod any) ([]string, error) { return ClaimKeys(pod.(*corev1.Pod)), nil }
