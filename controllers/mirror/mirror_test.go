package mirror

import (
	"errors"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

func TestChangesApplyInOrderAndOnlyToTheSameObject(t *testing.T) {
	put := func(text string) func(*Mirror) { return func(m *Mirror) { m.Put(in("a"), copyOf(pod(text))) } }
	remove := func(text string) func(*Mirror) { return func(m *Mirror) { m.Delete(in("a"), copyOf(pod(text))) } }
	list := func(version string, texts ...string) func(*Mirror) {
		return func(m *Mirror) { m.Listed(in("a"), listOf(version, texts...)) }
	}
	cached := func(version string, texts ...string) func(*Mirror) {
		old := listOf(version, texts...)
		old.Begun = time.Time{}
		return func(m *Mirror) { m.Listed(in("a"), old) }
	}
	notFound := func(m *Mirror) { m.Missing(pods, state.Name{Namespace: "a", Name: "p"}, time.Now()) }
	type steps = []func(*Mirror)
	for name, c := range map[string]struct {
		steps steps
		want  string
	}{
		"an update":                         {steps{put("a/p u1 101")}, "a/p u1 101"},
		"an older version comes late":       {steps{put("a/p u1 90")}, "a/p u1 100"},
		"versions compare as numbers":       {steps{put("a/p u1 1000"), put("a/p u1 999")}, "a/p u1 1000"},
		"a delete":                          {steps{remove("a/p u1 101")}, ""},
		"a delete of another UID":           {steps{remove("a/p u 101"), remove("a/p u11 102")}, "a/p u1 100"},
		"a copy comes after its delete":     {steps{remove("a/p u1 105"), put("a/p u1 103")}, ""},
		"a namesake, then a late delete":    {steps{remove("a/p u1 101"), put("a/p u2 102"), remove("a/p u1 101")}, "a/p u2 102"},
		"a namesake comes and goes":         {steps{remove("a/p u1 101"), put("a/p u2 102"), remove("a/p u2 103")}, ""},
		"a 404":                             {steps{notFound}, ""},
		"a list prunes":                     {steps{list("200", "a/q u3 150")}, "a/q u3 150"},
		"a page of a list prunes nothing":   {steps{put("a/q u3 150")}, "a/p u1 100, a/q u3 150"},
		"a list overrides after a restore":  {steps{put("a/q u3 150"), list("50", "a/p u1 40"), put("a/p u1 51")}, "a/p u1 51"},
		"a restore brings back the deleted": {steps{remove("a/p u1 101"), list("50", "a/p u1 40")}, "a/p u1 40"},
		"a list from a cache undoes nothing": {
			steps{put("a/q u3 150"), put("a/p u1 160"), cached("120", "a/p u1 100")}, "a/p u1 160, a/q u3 150",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t, configIn(t.TempDir()))
			s.Listed(in("a"), listOf("100", "a/p u1 100"))
			s.Listed(in("b"), listOf("100", "b/p u9 100"))
			for _, step := range c.steps {
				step(s.Mirror)
			}
			s.want(in("a"), c.want)
			s.want(in("b"), "b/p u9 100")
		})
	}
}

func TestADeleteWithNoUIDRemovesNothing(t *testing.T) {
	s := open(t, configIn(t.TempDir()))
	s.Listed(in("a"), listOf("100", "a/p u1 100"))
	nameless := pod("a/p u1 101")
	nameless.UID = ""
	s.Delete(in("a"), copyOf(nameless))
	s.want(in("a"), "a/p u1 100")
}

func TestNeverSyncedIsNotNone(t *testing.T) {
	s := open(t, configIn(t.TempDir()))
	s.Put(in("paged"), copyOf(pod("paged/p u1 1")))
	s.Listed(in("empty"), listOf("100"))
	s.Listed(in("a"), listOf("100", "a/p u2 100"))
	s.want(in("paged"), "never")
	s.want(in("other"), "never")
	s.want(in("empty"), "")
	s.want(in(""), "a/p u2 100")
	if known := s.Load(t.Context(), in(""), func([]byte) {}); !slices.Equal(known.Only, []string{"a", "empty"}) {
		t.Errorf("all namespaces are said to be covered by %v", known.Only)
	}
	for name, want := range map[state.Name]error{{Namespace: "paged", Name: "p"}: nil, {Namespace: "paged", Name: "q"}: errNeverSynced, {Namespace: "a", Name: "q"}: ErrGone} {
		if _, _, err := s.Get(t.Context(), pods, name); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", name, err, want)
		}
	}
	s.Listed(in(""), listOf("200", "a/p u2 100", "other/p u3 150"))
	s.want(in("other"), "other/p u3 150")
	s.want(in("paged"), "")
}

func TestASelectionPrunesOnlyItself(t *testing.T) {
	s, chosen := open(t, configIn(t.TempDir())), in("a")
	chosen.Labels = "role=leader"
	s.Listed(in("a"), listOf("100", "a/p u1 100", "a/q u2 100"))
	s.Listed(chosen, listOf("100", "a/q u2 100"))
	s.want(in("a"), "a/p u1 100, a/q u2 100")
	s.Listed(in("a"), listOf("200", "a/p u1 100"))
	s.want(chosen, "")
}

func TestWhatIsForbiddenNowIsNotKept(t *testing.T) {
	s := open(t, configIn(t.TempDir()))
	f := s.follow(in("a"), "a/p u1 1")
	s.want(in("a"), "a/p u1 1")
	f.Absent(state.Forbidden)
	s.want(in("a"), "never")
	if _, _, err := s.Get(t.Context(), pods, state.Name{Namespace: "a", Name: "p"}); !errors.Is(err, errNeverSynced) {
		t.Errorf("got %v", err)
	}
}

func TestTheAgeStopsWhenTheWatchDoes(t *testing.T) {
	config, heard := configIn(t.TempDir()), time.Now().Add(time.Minute)
	config.Heard = func() time.Time { return heard }
	s := open(t, config)
	f := s.follow(in("a"))
	f.Watching(true)
	f.Watching(false)
	want := heard
	heard = heard.Add(time.Minute)
	s.Flush(t.Context())
	if got := s.Load(t.Context(), in("a"), nil).AsOf; !got.Equal(want) {
		t.Errorf("as of %s, want %s", got, want)
	}
}

func TestRetentionDropsWhatIsNoLongerRead(t *testing.T) {
	config := configIn(t.TempDir())
	s := open(t, config)
	s.Listed(in("old"), listOf("1", "old/p u1 1"))
	s.Listed(in("read"), listOf("1", "read/p u2 1"))
	s.KeepEvent(state.Event{ID: "old", Time: time.Now().Add(-2 * time.Hour)})
	s.Flush(t.Context())
	if _, err := s.store.db.Exec("UPDATE objects SET seen = 1; UPDATE subsets SET as_of = 1 WHERE namespace = 'old'"); err != nil {
		t.Fatal(err)
	}
	later := open(t, config)
	later.want(in("old"), "never")
	later.want(in("read"), "read/p u2 1")
	var rows int
	if err := later.store.db.QueryRow("SELECT (SELECT count(*) FROM objects) + (SELECT count(*) FROM notes)").Scan(&rows); err != nil || rows != 1 {
		t.Errorf("%d rows are left, %v", rows, err)
	}
}

func TestTheTimelineAndRedisComeBackWhole(t *testing.T) {
	config := configIn(t.TempDir())
	event := state.Event{
		ID: "id", Time: time.Now().UTC().Truncate(time.Second), Namespace: "a", Workload: "db", System: "roles", Object: "pod/db-1", Text: "new primary",
		Alarming: true, NewPrimary: true, Failover: time.Second, Witness: "w",
	}
	row := state.RedisCluster{ID: "a/r", Name: "r", Nodes: []state.RedisNode{{Pod: "r-0", Slots: 5}}, Members: []state.Name{{Namespace: "a", Name: "r"}}, Troubled: true}
	s := open(t, config)
	s.KeepEvent(event)
	s.KeepRedis("a", []state.RedisCluster{row})
	s.Close(t.Context())
	later := open(t, config)
	if got := later.Events(t.Context()); !reflect.DeepEqual(got, []state.Event{event}) {
		t.Errorf("got %+v", got)
	}
	row.Mirrored = true
	if got, asOf := later.Redis(t.Context(), "a"); !reflect.DeepEqual(got, []state.RedisCluster{row}) || asOf.IsZero() {
		t.Errorf("got %+v as of %s", got, asOf)
	}
	if _, asOf := later.Redis(t.Context(), "b"); !asOf.IsZero() {
		t.Error("another namespace has rows")
	}
}

func TestChangesPastTheLimitAreMadeUpFromTheInformer(t *testing.T) {
	s, texts := open(t, configIn(t.TempDir())), []string{"a/p u1 1"}
	f := s.follow(in("a"), texts...)
	s.want(in("a"), "a/p u1 1")
	texts[0] = "a/q u2 1000002"
	f.Delete(pod("a/p u1 1000001"))
	f.Put(pod(texts[0]))
	for range maxPending {
		s.Current(kube.Subset{}, time.Now())
	}
	s.want(in("a"), texts[0])
}
