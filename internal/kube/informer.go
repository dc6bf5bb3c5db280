package kube

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ballast-ops/ballast/internal/state"
)

// Object is a pointer to an API object.
type Object interface {
	comparable
	metav1.Object
	runtime.Object
}

// Informer is a live copy of one resource. Its objects are trimmed and shared: never change one,
// and never send one back in an update. Objects from the mirror are seen only through its View, and
// by handlers, which only queue work.
type Informer[T Object] struct {
	// notifying keeps handlers in the order of the changes, and one at a time.
	notifying sync.Mutex
	handlers  []func(before, after T)
	onState   []func()

	mu      sync.RWMutex
	objects map[string]map[string]T
	// mirrored marks the objects that come from an earlier run.
	mirrored map[T]bool
	// sources is keyed by namespace, empty for cluster-wide.
	sources map[string]syncState
	changed chan struct{}
}

// syncState is how one namespace's watch is doing.
type syncState struct {
	state state.SourceState
	// pending lasts until the server has answered, or the link has failed.
	pending bool
	// mirrored lasts while the objects come from the Persister and no list has replaced them.
	mirrored bool
}

func newInformer[T Object]() *Informer[T] {
	return &Informer[T]{objects: map[string]map[string]T{}, mirrored: map[T]bool{}, sources: map[string]syncState{}, changed: make(chan struct{})}
}

// Get finds an object. The namespace of a cluster-scoped one is empty.
func (i *Informer[T]) Get(namespace, name string) (object T, found bool) {
	i.mu.RLock()
	defer i.mu.RUnlock()
	if stored, found := i.objects[namespace][name]; found && !i.mirrored[stored] {
		return stored, true
	}
	return object, false
}

// List gives the objects of a namespace, or of all when it is empty, in no order.
func (i *Informer[T]) List(namespace string) []T {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return slices.DeleteFunc(i.list(namespace), func(object T) bool { return i.mirrored[object] })
}

func (i *Informer[T]) list(namespace string) (all []T) {
	if namespace != "" {
		return slices.Collect(maps.Values(i.objects[namespace]))
	}
	for _, objects := range i.objects {
		all = slices.AppendSeq(all, maps.Values(objects))
	}
	return all
}

// OnChange calls handle for each present object and then for each change; before or after is nil
// for an object that came or went. An object replaced by a namesake goes, then comes.
// Handlers must not block: they queue work.
func (i *Informer[T]) OnChange(handle func(before, after T)) {
	i.notifying.Lock()
	defer i.notifying.Unlock()
	i.handlers = append(i.handlers, handle)
	var none T
	for _, object := range i.View().List("") {
		handle(none, object)
	}
}

// OnState calls handle whenever the resource turns live, stale, forbidden or not installed.
func (i *Informer[T]) OnState(handle func()) {
	i.notifying.Lock()
	defer i.notifying.Unlock()
	i.onState = append(i.onState, handle)
}

// State says how far the objects of a namespace can be trusted.
func (i *Informer[T]) State(namespace string) state.SourceState {
	i.mu.RLock()
	defer i.mu.RUnlock()
	if source, ok := i.sources[namespace]; ok {
		return source.state
	}
	if source, ok := i.sources[""]; ok {
		return source.state
	}
	return state.Forbidden
}

// Live reports whether the objects of a namespace are complete and current. Only then does
// absence from the informer mean absence from the cluster.
func (i *Informer[T]) Live(namespace string) bool { return i.State(namespace) == state.Live }

func (i *Informer[T]) some(test func(syncState) bool) (found bool, changed <-chan struct{}) {
	i.mu.RLock()
	defer i.mu.RUnlock()
	for _, source := range i.sources {
		found = found || test(source)
	}
	return found, i.changed
}

// WaitSynced blocks until every namespace has had its first outcome, which may be a failure.
func (i *Informer[T]) WaitSynced(ctx context.Context) error {
	for {
		pending, changed := i.some(func(s syncState) bool { return s.pending })
		if !pending {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (i *Informer[T]) edit(namespace string, change func(*syncState)) {
	i.notifying.Lock()
	defer i.notifying.Unlock()
	i.mu.Lock()
	source := i.sources[namespace]
	change(&source)
	same := i.sources[namespace].state == source.state && (source.mirrored || !i.sources[namespace].mirrored)
	i.sources[namespace] = source
	changed := i.changed
	i.changed = make(chan struct{})
	i.mu.Unlock()
	if !same {
		for _, handle := range i.onState {
			handle()
		}
	}
	close(changed)
}

func (i *Informer[T]) put(object T, mirrored bool) {
	i.notifying.Lock()
	defer i.notifying.Unlock()
	var none T
	namespace, name := object.GetNamespace(), object.GetName()
	before, existed := i.View().Get(namespace, name)
	if existed && before.GetUID() != object.GetUID() {
		i.drop(before)
		before = none
	} else if existed && before.GetResourceVersion() == object.GetResourceVersion() && !i.mirrored[before] {
		// A mirrored copy lacks some fields, so it gives way even to the same version.
		return
	}
	i.mu.Lock()
	if i.objects[namespace] == nil {
		i.objects[namespace] = map[string]T{}
	}
	i.objects[namespace][name] = object
	if mirrored {
		i.mirrored[object] = true
	}
	i.mu.Unlock()
	i.notify(before, object)
}

func (i *Informer[T]) remove(object T) {
	i.notifying.Lock()
	defer i.notifying.Unlock()
	if before, ok := i.View().Get(object.GetNamespace(), object.GetName()); ok && before.GetUID() == object.GetUID() {
		i.drop(before)
	}
}

func (i *Informer[T]) drop(object T) {
	i.mu.Lock()
	objects := i.objects[object.GetNamespace()]
	delete(objects, object.GetName())
	if len(objects) == 0 {
		delete(i.objects, object.GetNamespace())
	}
	i.mu.Unlock()
	var none T
	i.notify(object, none)
}

func (i *Informer[T]) notify(before, after T) {
	for _, handle := range i.handlers {
		handle(before, after)
	}
	// Until the handlers have run, a Groups may still hold the old object.
	if i.mirrored[before] {
		i.mu.Lock()
		defer i.mu.Unlock()
		delete(i.mirrored, before)
	}
}

// NameOf gives an object's namespaced name.
func NameOf(object metav1.Object) state.Name {
	return state.Name{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// View is an informer's objects together with those that the mirror stands in with, which may be
// days old. It is for rows alone: no reconciler or plan reads it.
type View[T Object] struct{ informer *Informer[T] }

// View gives what is to be shown of the resource.
func (i *Informer[T]) View() View[T] { return View[T]{i} }

// Get finds an object.
func (v View[T]) Get(namespace, name string) (T, bool) {
	v.informer.mu.RLock()
	defer v.informer.mu.RUnlock()
	object, found := v.informer.objects[namespace][name]
	return object, found
}

// List gives the objects of a namespace, or of all when it is empty, in no order.
func (v View[T]) List(namespace string) []T {
	v.informer.mu.RLock()
	defer v.informer.mu.RUnlock()
	return v.informer.list(namespace)
}

// Mirrored reports whether some objects come from an earlier run.
func (v View[T]) Mirrored() bool {
	mirrored, _ := v.informer.some(func(s syncState) bool { return s.mirrored })
	return mirrored
}

// GroupsView is to Groups what View is to an Informer.
type GroupsView[K comparable, T Object] struct{ groups *Groups[K, T] }

// View gives what is to be shown of the groups.
func (g *Groups[K, T]) View() GroupsView[K, T] { return GroupsView[K, T]{g} }

// Get lists the objects under a key, by name.
func (v GroupsView[K, T]) Get(key K) []T { return v.groups.get(key, func(T) bool { return false }) }

// Names lists the names of objects.
func Names[T metav1.Object](objects []T) []string {
	return lo.Map(objects, func(object T, _ int) string { return object.GetName() })
}

// Groups is a secondary index over an informer, kept up to date ahead of handlers added later.
type Groups[K comparable, T Object] struct {
	informer *Informer[T]
	mu       sync.RWMutex
	members  map[K][]T
}

// GroupBy indexes an informer's objects under the keys that keysOf gives.
func GroupBy[K comparable, T Object](informer *Informer[T], keysOf func(T) []K) *Groups[K, T] {
	g := &Groups[K, T]{informer: informer, members: map[K][]T{}}
	informer.OnChange(func(before, after T) {
		var none T
		g.mu.Lock()
		defer g.mu.Unlock()
		if before != none {
			for _, key := range keysOf(before) {
				rest := slices.DeleteFunc(g.members[key], func(member T) bool { return member == before })
				g.members[key] = rest
				if len(rest) == 0 {
					delete(g.members, key)
				}
			}
		}
		if after != none {
			for _, key := range keysOf(after) {
				g.members[key] = append(g.members[key], after)
			}
		}
	})
	return g
}

// Keys lists the keys, in no order.
func (g *Groups[K, T]) Keys() []K {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return slices.Collect(maps.Keys(g.members))
}

// Get lists the objects under a key, by name.
func (g *Groups[K, T]) Get(key K) []T {
	g.informer.mu.RLock()
	defer g.informer.mu.RUnlock()
	return g.get(key, func(object T) bool { return g.informer.mirrored[object] })
}

func (g *Groups[K, T]) get(key K, leaveOut func(T) bool) []T {
	g.mu.RLock()
	members := slices.DeleteFunc(slices.Clone(g.members[key]), leaveOut)
	g.mu.RUnlock()
	slices.SortFunc(members, func(a, b T) int { return state.CompareNames(a.GetName(), b.GetName()) })
	return members
}
