package kube

import (
	"maps"
	"slices"
	"sync"

	"github.com/ballast-ops/ballast/internal/state"
)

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
