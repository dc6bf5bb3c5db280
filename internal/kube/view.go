package kube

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
	mirrored, _ := v.informer.some(func(s standing) bool { return s.mirrored })
	return mirrored
}

// GroupsView is to Groups what View is to an Informer.
type GroupsView[K comparable, T Object] struct{ groups *Groups[K, T] }

// View gives what is to be shown of the groups.
func (g *Groups[K, T]) View() GroupsView[K, T] { return GroupsView[K, T]{g} }

// Get lists the objects under a key, by name.
func (v GroupsView[K, T]) Get(key K) []T { return v.groups.get(key, func(T) bool { return false }) }
