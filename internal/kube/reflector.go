package kube

import (
	"context"
	"errors"
	"time"

	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	// A small first page puts rows on screen early.
	firstPageSize  = 150
	pageSize       = 1000
	forbiddenRetry = 2 * time.Minute
)

var relistBackoff = worker.Backoff{First: 200 * time.Millisecond, Max: 3 * time.Second, Factor: 2}

// reflectorStore fills an informer from one namespace. It is both the source and the store of a client-go
// reflector, so that it can show each page as it arrives and keep only trimmed objects.
type reflectorStore[T Object] struct {
	cache     *Cache
	informer  *Informer[T]
	resource  Resource[T]
	namespace string
	client    ListWatcher
	// asOf is when the store was last known to be current.
	asOf time.Time
	live bool
	// noNamespace is true while the namespace is known not to exist.
	noNamespace bool

	tracker Tracker
	// answered is true once the server has said what there is; saved is what the Persister had until then.
	answered bool
	saved    *SavedState
	// absent is true while the last answer was forbidden or not installed, which an outage does not change.
	absent bool
}

func (f *reflectorStore[T]) subset() Subset {
	return Subset{f.resource.GroupVersionResource, f.namespace, f.resource.LabelSelector, f.resource.FieldSelector}
}

func (f *reflectorStore[T]) present() []metav1.Object {
	objects := f.informer.List(f.namespace)
	return lo.Map(objects, func(object T, _ int) metav1.Object { return object })
}

func (f *reflectorStore[T]) set(source state.SourceState, detail string) {
	if f.live {
		f.asOf = f.cache.client.Link.LastHeard()
	}
	f.live = source == state.Live
	f.tracker.Watching(f.live)
	published := state.Source{Resource: f.resource.Name, Namespace: f.namespace, State: source, Detail: detail}
	if f.saved != nil && !f.answered {
		published = f.withSavedState(published)
	}
	if published.State == state.Stale {
		published.AsOf = f.asOf
	}
	if f.live && f.noNamespace {
		published.State = state.NoNamespace
	}
	f.cache.publish(published)
	f.informer.edit(f.namespace, func(s *syncState) {
		s.state = published.State
		if f.live {
			s.state = state.Live
		}
		s.pending, s.mirrored = source == state.Syncing, s.mirrored && !f.answered
	})
}

// withSavedState lets what was last known stand in for an answer.
func (f *reflectorStore[T]) withSavedState(source state.Source) state.Source {
	switch f.saved.State {
	case state.Live:
		source.Catching, source.State, source.Only = source.State == state.Syncing, state.Stale, state.JoinMax(f.saved.Only, 3)
	case state.NotInstalled:
		source.State, source.Detail = state.NotInstalled, ""
	case state.Forbidden:
		if source.State == state.Stale {
			source.State, source.Detail = state.Forbidden, f.missingPermission()
		}
	}
	return source
}

func (f *reflectorStore[T]) missingPermission() string {
	return "needs list and watch on " + f.resource.GroupResource().String()
}

// run keeps the store going. If it is forbidden and has a narrower store to fall back on, it starts
// that one and ends.
func (f *reflectorStore[T]) run(ctx context.Context, fallBack func()) {
	f.loadSaved(ctx, LoadAtStart)
	if f.saved != nil {
		f.set(state.Syncing, "")
	}
	// A plain LIST is asked for: a watch-list that never sends its bookmark would hang unseen.
	source := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{ListWithContextFunc: f.list, WatchFuncWithContext: f.watch}, noWatchList{})
	for failures := 0; ctx.Err() == nil; {
		if f.awaitLink(ctx) != nil {
			return
		}
		if f.resource.Optional && !f.cache.discovery.serves(ctx, f.resource.GroupVersionResource) {
			f.empty(state.NotInstalled)
			f.set(state.NotInstalled, "")
			f.cache.discovery.await(ctx)
			continue
		}
		started := time.Now()
		reflector := cache.NewReflectorWithOptions(source, nil, f, cache.ReflectorOptions{Name: f.resource.Name})
		err := reflector.ListAndWatchWithContext(ctx)
		if time.Since(started) > 10*time.Second {
			failures = 0
		}
		pause := relistBackoff.Delay(failures)
		failures++
		switch {
		case ctx.Err() != nil:
			return
		case apierrors.IsForbidden(err):
			f.empty(state.Forbidden)
			if fallBack != nil {
				fallBack()
			}
			f.set(state.Forbidden, f.missingPermission())
			if fallBack != nil {
				return
			}
			pause = forbiddenRetry
		case apierrors.IsNotFound(err) && f.resource.Optional:
			f.cache.discovery.forget(f.resource.GroupVersionResource)
		case f.cache.client.Link.State().State == state.Offline:
			pause = 0
		case err != nil:
			if IsOutage(err) {
				f.loadSaved(ctx, LoadOffline)
			}
			f.set(state.Stale, Briefly(err))
		}
		_ = worker.Sleep(ctx, pause)
	}
}

func (f *reflectorStore[T]) empty(why state.SourceState) {
	f.tracker.Absent(why)
	f.prune(nil)
	f.answered, f.absent = true, true
}

// awaitLink also waits for the first probe, since a credential plugin that hangs would hold a
// request past any context.
func (f *reflectorStore[T]) awaitLink(ctx context.Context) error {
	link := f.cache.client.Link
	if err := link.Check(ctx); !state.IsRefusal(err) {
		return err
	}
	f.loadSaved(ctx, LoadOffline)
	if !f.absent {
		f.set(state.Stale, "offline")
	}
	return link.WaitOnline(ctx)
}

type noWatchList struct{}

func (noWatchList) IsWatchListSemanticsUnSupported() bool { return true }

// list stores every page itself, and hands the reflector only the version to watch from.
func (f *reflectorStore[T]) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	// The reflector lists with a background context, which would outlive a stop.
	ctx, cancel := f.cache.client.Link.WhileOnline(ctx)
	defer cancel()
	defer context.AfterFunc(f.cache.workers.SupportContext(), cancel)()

	options := metav1.ListOptions{LabelSelector: f.resource.LabelSelector, FieldSelector: f.resource.FieldSelector, Limit: firstPageSize}
	seen, begun := map[types.UID]bool{}, time.Now()
	for {
		page, err := f.client.list(ctx, options)
		if err != nil {
			return nil, err
		}
		err = meta.EachListItemWithAlloc(page, func(item runtime.Object) error {
			seen[item.(T).GetUID()] = true
			f.informer.put(f.trimmed(item.(T)), false)
			return nil
		})
		if err != nil {
			return nil, err
		}
		listed, err := meta.ListAccessor(page)
		if err != nil {
			return nil, err
		}
		if listed.GetContinue() == "" {
			f.prune(seen)
			f.answered, f.absent = true, false
			f.tracker.Listed(listed.GetResourceVersion(), begun)
			f.noNamespace = len(seen) == 0 && f.resource.Resource == "pods" && f.namespace != "" && f.cache.LacksNamespace(ctx, f.namespace)
			return &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: listed.GetResourceVersion()}}, nil
		}
		options.Continue, options.Limit = listed.GetContinue(), pageSize
	}
}

func (f *reflectorStore[T]) prune(keep map[types.UID]bool) {
	for _, object := range f.informer.View().List(f.namespace) {
		if !keep[object.GetUID()] {
			f.informer.remove(object)
		}
	}
}

// watch waits out a lost link and resumes from the same version, which spares a bad link a new list.
func (f *reflectorStore[T]) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.LabelSelector, options.FieldSelector = f.resource.LabelSelector, f.resource.FieldSelector
	for {
		if err := f.awaitLink(ctx); err != nil {
			return nil, err
		}
		watcher, err := f.client.watch(ctx, options)
		if err == nil {
			f.set(state.Live, "")
			return watcher, nil
		}
		if !IsTransient(err) {
			return nil, err
		}
		f.set(state.Stale, Briefly(err))
		if err := worker.Sleep(ctx, time.Second); err != nil {
			return nil, err
		}
	}
}

// Add implements cache.ReflectorStore.
func (f *reflectorStore[T]) Add(item any) error {
	object, ok := item.(T)
	if !ok {
		return errors.New("the server sent an object of another kind")
	}
	object = f.trimmed(object)
	f.informer.put(object, false)
	f.tracker.Put(object)
	if f.noNamespace && f.live {
		f.noNamespace = false
		f.set(state.Live, "")
	}
	return nil
}

func (f *reflectorStore[T]) trimmed(object T) T {
	trimMeta(object)
	if f.resource.Trim != nil {
		return f.resource.Trim(object)
	}
	return object
}

// Update implements cache.ReflectorStore.
func (f *reflectorStore[T]) Update(item any) error { return f.Add(item) }

// Delete implements cache.ReflectorStore.
func (f *reflectorStore[T]) Delete(item any) error {
	if object, ok := item.(T); ok {
		f.informer.remove(object)
		f.tracker.Delete(object)
	}
	return nil
}

// Replace implements cache.ReflectorStore; list has done its work.
func (f *reflectorStore[T]) Replace([]any, string) error { return nil }

// Resync implements cache.ReflectorStore; no resync period is set.
func (f *reflectorStore[T]) Resync() error { return nil }
