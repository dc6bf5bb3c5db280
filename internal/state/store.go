package state

import (
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"
)

// TimelineLimit is how many events the timeline holds.
const TimelineLimit = 5000

// Store holds every row. The systems write to it, and the screen and `get` read from it.
type Store struct {
	Workloads  *Index[Workload]
	Roles      *Index[Role]
	Chaos      *Index[Experiment]
	Volumes    *Index[Volume]
	Redis      *Index[RedisCluster]
	Databases  *Index[Database]
	Diagnoses  *Index[Diagnosis]
	Operations *Index[Operation]
	Findings   *Index[Finding]
	// Timeline is written through Record.
	Timeline *Index[Event]

	// witness tells the events seen here from those of other processes.
	witness string

	mu     sync.Mutex
	status Status
	// cut is true from a loss of the link until the rows follow the cluster again, at regained.
	cut         bool
	regained    time.Time
	subscribers []chan struct{}
	onSource    []func(Source)
}

// NewStore makes an empty store.
func NewStore(status Status) *Store {
	s := &Store{status: status, witness: rand.Text()[:8]}
	s.Workloads = newIndex[Workload](s.notify)
	s.Roles = newIndex[Role](s.notify)
	s.Chaos = newIndex[Experiment](s.notify)
	s.Volumes = newIndex[Volume](s.notify)
	s.Redis = newIndex[RedisCluster](s.notify)
	s.Databases = newIndex[Database](s.notify)
	s.Diagnoses = newIndex[Diagnosis](s.notify)
	s.Operations = newIndex[Operation](s.notify)
	s.Findings = newIndex[Finding](s.notify)
	s.Timeline = newIndex[Event](s.notify)
	return s
}

// Subscribe gives a one-slot channel that every change signals, and a function that unsubscribes.
func (s *Store) Subscribe() (<-chan struct{}, func()) {
	changes := make(chan struct{}, 1)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subscribers = append(s.subscribers, changes)
	return changes, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.subscribers = slices.DeleteFunc(s.subscribers, func(other chan struct{}) bool { return other == changes })
	}
}

func (s *Store) notify() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, changes := range s.subscribers {
		select {
		case changes <- struct{}{}:
		default:
		}
	}
}

// Record adds to the timeline. An event with the ID of an earlier one replaces it, and a change of
// role that two processes saw is listed once.
func (s *Store) Record(event Event) {
	event.Text = Sanitize(event.Text)
	if event.ID == "" {
		event.ID = event.Time.String() + event.Namespace + event.Object + event.Text
	}
	if event.Witness == "" {
		event.Witness = s.witness
	}
	if event.isSighting() {
		for _, other := range s.Timeline.Of(Name{event.Namespace, event.Workload}) {
			if !event.Repeats(other) {
				continue
			} else if event.Failover == 0 || other.Failover > 0 {
				other.Shared = other.Shared || event.Shared
				s.Timeline.Put(other)
				return
			}
			event.Shared = event.Shared || other.Shared
			s.Timeline.Delete(other.ID)
		}
	}
	s.Timeline.Put(event)
	s.Timeline.keepFirst(TimelineLimit)
}

// EventsOf gives the timeline, the oldest first, and the workloads that are there now. With a target
// it keeps to that database, which may be gone by now.
func (s *Store) EventsOf(target Ref) ([]Event, []Workload, error) {
	events := s.Timeline.All()
	if slices.Reverse(events); target.Name == "" {
		return events, s.Workloads.All(), nil
	}
	related, found := s.Find(target)
	parts := lo.Ternary(found, related.Workload.Workloads(), []Name{{target.Namespace, target.Name}})
	events = slices.DeleteFunc(events, func(e Event) bool {
		return e.Namespace != target.Namespace || !slices.Contains(parts, Name{e.Namespace, e.Workload}) && e.Object != target.String()
	})
	if !found && len(events) == 0 {
		return nil, nil, Refuse("%s is not in namespace %q, nor on its timeline: check the name and -n", target, target.Namespace)
	}
	return events, lo.Ternary(found, []Workload{related.Workload}, nil), nil
}

// Witnessed reports whether an event was seen by this process.
func (s *Store) Witnessed(event Event) bool { return event.Witness == s.witness }

// Status gives the present status.
func (s *Store) Status() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.status
}

// SetStatus replaces the status whole, for rows of the past.
func (s *Store) SetStatus(status Status) { set(s, &s.status, status) }

// SetLink publishes the state of the link.
func (s *Store) SetLink(link Link) { set(s, &s.status.Link, link) }

func (s *Store) noteCut() {
	if s.status.Link.State == Offline {
		s.cut = true
	} else if s.cut && s.status.Observing() {
		s.cut, s.regained = false, time.Now()
	}
}

// CutSince reports whether a loss of the link has kept the rows behind the cluster after a time.
func (s *Store) CutSince(at time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cut || s.regained.After(at)
}

// SetMirror publishes what is wrong with the mirror, or "" once nothing is.
func (s *Store) SetMirror(problem string) { set(s, &s.status.Mirror, Sanitize(problem)) }

// SetQueued publishes the recovers that wait for the link.
func (s *Store) SetQueued(queued []Ref) {
	if !slices.Equal(s.Status().Queued, queued) {
		set(s, &s.status.Queued, queued)
	}
}

func set[T any](s *Store, field *T, value T) {
	s.mu.Lock()
	*field = value
	s.noteCut()
	s.mu.Unlock()
	s.notify()
}

// SetSource publishes the state of one resource in one namespace.
func (s *Store) SetSource(source Source) {
	source.Detail = Sanitize(source.Detail)
	setListed(s, &s.status.Sources, source, func(other Source) bool {
		return other.Resource == source.Resource && other.Namespace == source.Namespace
	})
	s.mu.Lock()
	listeners := s.onSource
	s.mu.Unlock()
	for _, listen := range listeners {
		listen(source)
	}
}

// OnSource calls listen after each SetSource. It must be quick.
func (s *Store) OnSource(listen func(Source)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onSource = append(s.onSource, listen)
}

// SetMode publishes who does a system's work.
func (s *Store) SetMode(mode Mode) {
	setListed(s, &s.status.Modes, mode, func(other Mode) bool { return other.System == mode.System })
}

// setListed writes to a copy of the list, since snapshots share the old one.
func setListed[T comparable](s *Store, list *[]T, item T, same func(T) bool) {
	s.mu.Lock()
	at := slices.IndexFunc(*list, same)
	changed := at < 0 || (*list)[at] != item
	if at < 0 {
		*list = append(slices.Clone(*list), item)
	} else if changed {
		*list = slices.Clone(*list)
		(*list)[at] = item
	}
	s.noteCut()
	s.mu.Unlock()
	if changed {
		s.notify()
	}
}
