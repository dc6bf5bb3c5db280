package kube

import (
	"context"
	"encoding/json"
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ballast-ops/ballast/internal/state"
)

// Subset is the part of a resource that one list covers. An empty namespace means all.
type Subset struct {
	Resource       schema.GroupVersionResource
	Namespace      string
	Labels, Fields string
}

// Recollection is what became of a subset when it was last read. The zero value means never.
type Recollection struct {
	// State is Live for a subset that was listed, or else Forbidden or NotInstalled.
	State state.SourceState
	AsOf  time.Time
	// Only names the namespaces that were listed, where all were asked for.
	Only []string
}

// Memory keeps what informers see beyond the life of the process.
type Memory interface {
	// Recall hands over the JSON of each stored object.
	Recall(ctx context.Context, subset Subset, each func(body []byte)) Recollection
	// Follow stores a subset. present gives all its objects, at any moment after Listed.
	Follow(subset Subset, present func() []metav1.Object) Follower
}

// Follower is told what happens to a subset. No method blocks.
type Follower interface {
	// Listed says that a list, which began at begun, is complete.
	Listed(version string, begun time.Time)
	Put(object metav1.Object)
	Delete(object metav1.Object)
	// Absent says that the subset is Forbidden or NotInstalled.
	Absent(why state.SourceState)
	// Watching says whether changes are arriving.
	Watching(live bool)
}

// Recalls says when informers are filled from the Memory.
type Recalls int32

// The choices. In every case an informer that has been listed once recalls nothing.
const (
	RecallNever Recalls = iota
	RecallOffline
	RecallAtStart
)

// Remember gives the cache a memory. Call it before the first informer starts.
func (c *Cache) Remember(memory Memory) { c.memory = memory }

// Recall sets when informers draw on the memory.
func (c *Cache) Recall(when Recalls) { c.recalls.Store(int32(when)) }

// recall fills a feed that has had no answer yet, once.
func (f *feed[T]) recall(ctx context.Context, occasion Recalls) {
	if f.answered || f.recalled != nil || Recalls(f.cache.recalls.Load()) < occasion {
		return
	}
	f.informer.edit(f.namespace, func(s *standing) { s.mirrored = true })
	kind := reflect.TypeFor[T]().Elem()
	f.recalled = new(f.cache.memory.Recall(ctx, f.subset(), func(body []byte) {
		object := reflect.New(kind).Interface().(T)
		if json.Unmarshal(body, object) != nil {
			return
		}
		// The first pages of a list that broke off are newer.
		if _, known := f.informer.View().Get(object.GetNamespace(), object.GetName()); !known {
			f.informer.put(f.trimmed(object), true)
		}
	}))
	if f.recalled.State == state.Live {
		f.asOf = f.recalled.AsOf
	} else {
		f.informer.edit(f.namespace, func(s *standing) { s.mirrored = false })
	}
}

type forgetful struct{}

func (forgetful) Recall(context.Context, Subset, func([]byte)) Recollection { return Recollection{} }
func (forgetful) Follow(Subset, func() []metav1.Object) Follower            { return forgetful{} }
func (forgetful) Listed(string, time.Time)                                  {}
func (forgetful) Put(metav1.Object)                                         {}
func (forgetful) Delete(metav1.Object)                                      {}
func (forgetful) Absent(state.SourceState)                                  {}
func (forgetful) Watching(bool)                                             {}
