package kube

import (
	"context"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const rediscoverEvery = 10 * time.Second

// discovery knows which custom resources are served. However many are absent, a round costs two
// requests at most: the groups, and in turn one installed group that lacks some.
type discovery struct {
	client  *Client
	workers *worker.Group
	polling sync.Once
	refresh chan struct{}

	// asking lets one caller ask for all.
	asking    sync.Mutex
	groups    []string
	resources map[schema.GroupVersion][]string
	// asked holds the keys of resources, the oldest first.
	asked []schema.GroupVersion

	mu        sync.Mutex
	nextRound chan struct{}
}

func newDiscovery(client *Client, workers *worker.Group) *discovery {
	return &discovery{
		client: client, workers: workers, refresh: make(chan struct{}, 1), nextRound: make(chan struct{}),
		resources: map[schema.GroupVersion][]string{},
	}
}

// serves answers from this round's knowledge. When it cannot tell it says yes, so that the list
// which follows shows the real error.
func (d *discovery) serves(ctx context.Context, resource schema.GroupVersionResource) bool {
	d.asking.Lock()
	defer d.asking.Unlock()
	server, version := d.client.Discovery().RESTClient(), resource.GroupVersion()
	if d.groups == nil {
		var list metav1.APIGroupList
		if server.Get().AbsPath("/apis").Do(ctx).Into(&list) != nil {
			return true
		}
		for _, group := range list.Groups {
			for _, served := range group.Versions {
				d.groups = append(d.groups, served.GroupVersion)
			}
		}
	}
	if !slices.Contains(d.groups, version.String()) {
		return false
	}
	if _, known := d.resources[version]; !known {
		var list metav1.APIResourceList
		if err := server.Get().AbsPath("/apis", version.String()).Do(ctx).Into(&list); err != nil {
			return !apierrors.IsNotFound(err)
		}
		d.resources[version], d.asked = nil, append(d.asked, version)
		for _, served := range list.APIResources {
			d.resources[version] = append(d.resources[version], served.Name)
		}
	}
	return slices.Contains(d.resources[version], resource.Resource)
}

// forget notes that a resource has answered 404.
func (d *discovery) forget(resource schema.GroupVersionResource) {
	d.asking.Lock()
	defer d.asking.Unlock()
	delete(d.resources, resource.GroupVersion())
}

// await blocks until the next round.
func (d *discovery) await(ctx context.Context) {
	d.polling.Do(func() { d.workers.GoSupport("discovery", d.rounds) })
	d.mu.Lock()
	next := d.nextRound
	d.mu.Unlock()
	select {
	case <-next:
	case <-ctx.Done():
	}
}

// Rediscover looks for new CRDs now rather than at the next round.
func (c *Cache) Rediscover() {
	worker.Wake(c.discovery.refresh)
}

func (d *discovery) rounds(ctx context.Context) {
	for {
		refresh := false
		select {
		case <-ctx.Done():
			return
		case <-d.refresh:
			refresh = true
		case <-time.After(rediscoverEvery):
		}
		d.asking.Lock()
		d.groups = nil
		for len(d.asked) > 0 {
			delete(d.resources, d.asked[0])
			d.asked = d.asked[1:]
			if !refresh {
				break
			}
		}
		d.asking.Unlock()
		d.mu.Lock()
		close(d.nextRound)
		d.nextRound = make(chan struct{})
		d.mu.Unlock()
	}
}

// CRDResource is the resource of CustomResourceDefinitions.
var CRDResource = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

type crdOwner struct {
	ours    bool
	expires time.Time
}

// OwnsCRD reports whether a resource's CRD came from `ballast install`. If it may not be read, it did
// not. A no is soon asked again, since an install may follow.
func (c *Client) OwnsCRD(ctx context.Context, resource schema.GroupResource) (bool, error) {
	if known, found := c.crdOwners.Load(resource); found && time.Now().Before(known.(crdOwner).expires) {
		return known.(crdOwner).ours, nil
	}
	crd, err := c.Metadata.Resource(CRDResource).Get(ctx, resource.String(), metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
		return false, err
	}
	answer := crdOwner{expires: time.Now().Add(2 * time.Second)}
	if err == nil && crd.Labels[ManagedByLabel] == FieldManager {
		answer = crdOwner{true, time.Now().Add(presenceLifetime)}
	}
	c.crdOwners.Store(resource, answer)
	return answer.ours, nil
}

var resourcesByKind = map[string]schema.GroupVersionResource{
	state.KindNamespace:   {Version: "v1", Resource: "namespaces"},
	state.KindNode:        {Version: "v1", Resource: "nodes"},
	state.KindPod:         {Version: "v1", Resource: "pods"},
	state.KindClaim:       {Version: "v1", Resource: "persistentvolumeclaims"},
	state.KindStatefulSet: {Group: "apps", Version: "v1", Resource: "statefulsets"},
	state.KindRedis:       {Group: "operators.cloud.tencent.com", Version: "v1alpha1", Resource: "redis"},
	state.KindTidb:        {Group: "pingcap.com", Version: "v1alpha1", Resource: "tidbclusters"},
	state.KindCluster:     {Group: "postgresql.cnpg.io", Version: "v1", Resource: "clusters"},
	"schedule":            {Group: "chaos-mesh.org", Version: "v1alpha1", Resource: "schedules"},
}

var apiKinds = map[string]string{
	state.KindPod: "Pod", state.KindClaim: "PersistentVolumeClaim", state.KindStatefulSet: "StatefulSet", state.KindRedis: "Redis", state.KindTidb: "TidbCluster",
	state.KindCluster: "Cluster", state.KindNode: "Node",
}

// ResourceOf gives the resource behind a kind of target. A kind of experiment is its own plural.
func ResourceOf(kind string) schema.GroupVersionResource {
	if resource, listed := resourcesByKind[kind]; listed {
		return resource
	}
	return schema.GroupVersionResource{Group: "chaos-mesh.org", Version: "v1alpha1", Resource: kind}
}
