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

// SavedState is what became of a subset when it was last read. The zero value means never.
type SavedState struct {
	// State is Live for a subset that was listed, or else Forbidden or NotInstalled.
	State state.SourceState
	AsOf  time.Time
	// Only names the namespaces that were listed, where all were asked for.
	Only []string
}

// Persister keeps what informers see beyond the life of the process.
type Persister interface {
	// Load hands over the JSON of each stored object.
	Load(ctx context.Context, subset Subset, each func(body []byte)) SavedState
	// Track stores a subset. present gives all its objects, at any moment after Listed.
	Track(subset Subset, present func() []metav1.Object) Tracker
}

// Tracker is told what happens to a subset. No method blocks.
type Tracker interface {
	// Listed says that a list, which began at begun, is complete.
	Listed(version string, begun time.Time)
	Put(object metav1.Object)
	Delete(object metav1.Object)
	// Absent says that the subset is Forbidden or NotInstalled.
	Absent(why state.SourceState)
	// Watching says whether changes are arriving.
	Watching(live bool)
}

// LoadPolicy says when informers are filled from the Persister.
type LoadPolicy int32

// The choices. In every case an informer that has been listed once loads nothing.
const (
	LoadNever LoadPolicy = iota
	LoadOffline
	LoadAtStart
)

// SetPersister gives the cache a Persister. Call it before the first informer starts.
func (c *Cache) SetPersister(persister Persister) { c.persister = persister }

// SetLoadPolicy sets when informers load saved objects.
func (c *Cache) SetLoadPolicy(when LoadPolicy) { c.loadPolicy.Store(int32(when)) }

// loadSaved fills a store that has had no answer yet, once.
func (f *reflectorStore[T]) loadSaved(ctx context.Context, occasion LoadPolicy) {
	if f.answered || f.saved != nil || LoadPolicy(f.cache.loadPolicy.Load()) < occasion {
		return
	}
	f.informer.edit(f.namespace, func(s *syncState) { s.mirrored = true })
	kind := reflect.TypeFor[T]().Elem()
	f.saved = new(f.cache.persister.Load(ctx, f.subset(), func(body []byte) {
		object := reflect.New(kind).Interface().(T)
		if json.Unmarshal(body, object) != nil {
			return
		}
		// The first pages of a list that broke off are newer.
		if _, known := f.informer.View().Get(object.GetNamespace(), object.GetName()); !known {
			f.informer.put(f.trimmed(object), true)
		}
	}))
	if f.saved.State == state.Live {
		f.asOf = f.saved.AsOf
	} else {
		f.informer.edit(f.namespace, func(s *syncState) { s.mirrored = false })
	}
}

type nopPersister struct{}

func (nopPersister) Load(context.Context, Subset, func([]byte)) SavedState { return SavedState{} }
func (nopPersister) Track(Subset, func() []metav1.Object) Tracker          { return nopPersister{} }
func (nopPersister) Listed(string, time.Time)                              {}
func (nopPersister) Put(metav1.Object)                                     {}
func (nopPersister) Delete(metav1.Object)                                  {}
func (nopPersister) Absent(state.SourceState)                              {}
func (nopPersister) Watching(bool)                                         {}
