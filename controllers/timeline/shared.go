// Package timeline adds to the timeline what Kubernetes does to the databases, and what a --no-ui
// on any host has seen.
package timeline

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// The ConfigMap, in each namespace, that holds the team's history of that namespace.
const (
	recordName    = "ballast-timeline"
	recordLabel   = "ballast.ops/timeline"
	recordKey     = "timeline.json"
	recordVersion = 1

	keepFor  = 7 * 24 * time.Hour
	maxBytes = 512 << 10
	maxSpans = 200
	// readEvery paces a process that stays up.
	readEvery = 30 * time.Second
)

// record is what that ConfigMap holds.
type record struct {
	Version int `json:"version"`
	// Watched has the times at which a --no-ui followed the namespace, and of which no event has been dropped.
	Watched []state.Span        `json:"watched"`
	Events  []state.StoredEvent `json:"events"`
}

var errNewer = errors.New("it was written by a newer ballast")

func decode(stored *corev1.ConfigMap) (r record, _ error) {
	err := json.Unmarshal([]byte(cmp.Or(stored.Data[recordKey], "{}")), &r)
	if r.Version > recordVersion {
		return record{}, errNewer
	} else if err != nil {
		return record{}, errors.New("it is damaged")
	}
	// Whoever may write one namespace's record can speak of no other.
	for i := range r.Events {
		r.Events[i].Namespace = stored.Namespace
	}
	state.SanitizeAll(&r)
	return r, nil
}

// merge adds what one process has seen, and then drops the oldest of what is past the bounds.
func (r *record) merge(events []state.Event, watched []state.Span, now time.Time) []byte {
	for _, event := range events {
		at := slices.IndexFunc(r.Events, func(other state.StoredEvent) bool { return other.StoredID == event.ID })
		if at >= 0 {
			r.Events[at] = event.Stored()
		} else if !slices.ContainsFunc(r.Events, func(other state.StoredEvent) bool { return event.Repeats(other.Restored()) }) {
			r.Events = append(r.Events, event.Stored())
		}
	}
	slices.SortStableFunc(r.Events, func(a, b state.StoredEvent) int { return a.Time.Compare(b.Time) })
	r.Version, r.Watched = recordVersion, append(r.Watched, watched...)
	for oldest := now.Add(-keepFor); ; oldest = r.Events[len(r.Events)/10].Time {
		r.Events = slices.DeleteFunc(r.Events, func(event state.StoredEvent) bool { return !event.Time.After(oldest) })
		kept := state.Span{From: oldest, Until: now}
		r.Watched = kept.Without(kept.Without(r.Watched))
		r.Watched = lo.Subset(r.Watched, -maxSpans, maxSpans)
		if text := lo.Must(json.Marshal(r)); len(text) <= maxBytes || len(r.Events) == 0 {
			return text
		}
	}
}

// Config is what the package works with.
type Config struct {
	Client  *kube.Client
	Cache   *kube.Cache
	Store   *state.Store
	Workers *worker.Group
	Log     *slog.Logger
	// WorkloadOf is empty for a pod that belongs to no database.
	WorkloadOf func(*corev1.Pod) string
}

// Shared reads the team's history.
type Shared struct {
	Config

	mu sync.Mutex
	// watched and unread are by namespace, and versions has each record as it was last taken in.
	watched  map[string][]state.Span
	unread   map[string]string
	versions map[string]string
}

// NewShared reads nothing yet.
func NewShared(config Config) *Shared {
	return &Shared{Config: config, watched: map[string][]state.Span{}, unread: map[string]string{}, versions: map[string]string{}}
}

// Load puts the team's history on the timeline, and with again keeps doing so. Settle waits for the first time.
func (s *Shared) Load(again bool) {
	queue := worker.NewQueue(s.Workers, "shared timeline", 4, func(ctx context.Context, namespace string) (time.Duration, error) {
		s.read(ctx, namespace)
		return lo.Ternary(again, readEvery, 0), nil
	})
	for _, namespace := range lo.CoalesceSliceOrEmpty(s.Cache.Scope.Namespaces, []string{""}) {
		queue.Add(namespace)
	}
}

func (s *Shared) read(ctx context.Context, namespace string) {
	list, err := &corev1.ConfigMapList{}, s.Client.Link.Check(ctx)
	if err == nil {
		list, err = s.Client.CoreV1().ConfigMaps(namespace).List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + recordName})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.unread, namespace); err != nil {
		s.unread[namespace] = lo.Ternary(apierrors.IsForbidden(err), "listing ConfigMaps is forbidden", kube.Briefly(err))
		return
	}
	for _, stored := range list.Items {
		r, err := decode(&stored)
		if delete(s.unread, stored.Namespace); err != nil {
			s.unread[stored.Namespace] = fmt.Sprintf("configmap/%s: %v", recordName, err)
		} else if s.versions[stored.Namespace] != stored.ResourceVersion {
			s.versions[stored.Namespace], s.watched[stored.Namespace] = stored.ResourceVersion, r.Watched
			s.takeIn(r)
		}
	}
}

func (s *Shared) takeIn(r record) {
	for _, stored := range r.Events {
		event := stored.Restored()
		if known, found := s.Store.Timeline.Get(event.ID); !found || !known.Shared {
			event.Shared, event.Logged = true, true
			s.Store.Record(event)
		}
	}
}

// Watched gives the times at which a --no-ui followed each namespace.
func (s *Shared) Watched() map[string][]state.Span {
	s.mu.Lock()
	defer s.mu.Unlock()
	return lo.Assign(s.watched)
}

// Unread says which records could not be read, and why.
func (s *Shared) Unread() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(slices.Values(lo.MapToSlice(s.unread, func(namespace, why string) string {
		return state.Sanitize(fmt.Sprintf("the team's timeline of %s was not read: %s", cmp.Or(namespace, "all namespaces"), why))
	})))
}
