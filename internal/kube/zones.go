package kube

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// zonesLifetime bounds how often the nodes are listed.
const zonesLifetime = 30 * time.Second

// Zones knows the zone of each node. That needs a cluster-wide permission, so it is no source that
// must be live: without the permission there are simply no zones.
type Zones struct {
	client *Client
	queue  *worker.Queue[struct{}]

	mu       sync.Mutex
	byNode   map[string]string
	count    int
	listed   time.Time
	onChange []func()
}

// NewZones lists nothing until it is asked about a node.
func NewZones(client *Client, workers *worker.Group) *Zones {
	z := &Zones{client: client}
	z.queue = worker.NewQueue(workers, "zones", 1, z.list)
	return z
}

// Of does not block. It is empty for a node with no zone, and for one that has not been listed yet.
func (z *Zones) Of(node string) string {
	z.mu.Lock()
	defer z.mu.Unlock()
	zone, known := z.byNode[node]
	if !known && node != "" {
		z.queue.Add(struct{}{})
	}
	return zone
}

// Count is the number of zones in the cluster.
func (z *Zones) Count() int {
	z.mu.Lock()
	defer z.mu.Unlock()
	return z.count
}

// OnChange calls handle after a list that differs from the last. It must not block.
func (z *Zones) OnChange(handle func()) {
	z.mu.Lock()
	defer z.mu.Unlock()
	z.onChange = append(z.onChange, handle)
}

func (z *Zones) list(ctx context.Context, _ struct{}) (time.Duration, error) {
	if wait := zonesLifetime - time.Since(z.listed); wait > 0 {
		return wait, nil
	}
	nodes, err := z.client.Metadata.Resource(ResourceOf(state.KindNode)).List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if apierrors.IsForbidden(err) {
		z.listed = time.Now().Add(10 * zonesLifetime)
	}
	if err != nil {
		return lo.Ternary(apierrors.IsForbidden(err), 0, time.Second), nil
	}
	byNode := lo.SliceToMap(nodes.Items, func(node metav1.PartialObjectMetadata) (string, string) {
		return node.Name, node.Labels[corev1.LabelTopologyZone]
	})
	z.mu.Lock()
	handlers := lo.Ternary(maps.Equal(byNode, z.byNode), nil, z.onChange)
	z.byNode, z.count, z.listed = byNode, len(lo.Compact(lo.UniqValues(byNode))), time.Now()
	z.mu.Unlock()
	for _, handle := range handlers {
		handle()
	}
	return 0, nil
}
