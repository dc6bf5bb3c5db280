package mirror

import (
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// tracker stores one informer's subset. It holds no list of its own: whenever the store needs one,
// it takes what the informer has then.
type tracker struct {
	mirror  *Mirror
	subset  kube.Subset
	present func() []metav1.Object

	mu      sync.Mutex
	version string
	// begun is zero unless the informer holds a complete list.
	begun  time.Time
	unsent bool
	live   bool
	asOf   time.Time
}

// Track implements kube.Persister.
func (m *Mirror) Track(subset kube.Subset, present func() []metav1.Object) kube.Tracker {
	f := &tracker{mirror: m, subset: subset, present: present}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.trackers = append(m.trackers, f)
	return f
}

func (f *tracker) edit(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *tracker) Listed(version string, begun time.Time) {
	f.edit(func() { f.version, f.begun, f.asOf, f.unsent = version, begun, begun, true })
	f.mirror.Current(f.subset, begun)
}

func (f *tracker) Put(object metav1.Object) {
	f.edit(func() { f.version = object.GetResourceVersion() })
	f.mirror.Put(f.subset, copyOf(object))
}

func (f *tracker) Delete(object metav1.Object) {
	f.edit(func() { f.version = object.GetResourceVersion() })
	f.mirror.Delete(f.subset, copyOf(object))
}

func (f *tracker) Absent(why state.SourceState) {
	f.edit(func() { f.begun = time.Time{} })
	f.mirror.enqueue(change{verb: absent, subset: f.subset, at: time.Now(), why: why})
}

func (f *tracker) Watching(live bool) {
	f.edit(func() {
		if f.live && !live {
			f.asOf = f.mirror.config.Heard()
			f.mirror.Current(f.subset, f.asOf)
		}
		f.live = live
	})
}

// age is when a tracker's subset was last current.
type age struct {
	tracker *tracker
	asOf    time.Time
}

func (m *Mirror) ages() (ages []age) {
	m.mu.Lock()
	trackers := m.trackers
	m.mu.Unlock()
	for _, f := range trackers {
		f.edit(func() {
			if f.live {
				f.asOf = m.config.Heard()
			}
			if !f.begun.IsZero() {
				ages = append(ages, age{f, f.asOf})
			}
		})
	}
	return ages
}

// list gives the informer's contents, if the store lacks them.
func (f *tracker) list(stored bool) (list *List) {
	f.edit(func() {
		if (f.unsent || !stored) && !f.begun.IsZero() {
			list, f.unsent = &List{Version: f.version, Begun: f.begun}, false
			for _, object := range f.present() {
				list.Objects = append(list.Objects, copyOf(object))
			}
		}
	})
	return list
}
