package findings

import (
	"testing"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
)

func awake(time.Time) bool { return false }

func answering(answer state.Answer) state.Workload {
	return state.Workload{Parts: []state.Name{{Name: "db"}}, Driver: "test", Desired: 2, Primaries: []string{"db-0"}, Writable: state.Verdict{Answer: answer}}
}

func TestTheLengthOfAnOutage(t *testing.T) {
	found := time.Now()
	for name, c := range map[string]struct {
		silent string
		woke   time.Duration
		want   string
	}{
		"the primary hangs":          {"db-0", -time.Hour, "writes are back after 13.0 s"},
		"a replica hangs as well":    {"db-1", -time.Hour, "writes are back after 10.0 s"},
		"ballast had just woken":     {"db-0", -4 * time.Second, "writes are back after at least 10.0 s"},
		"ballast slept in its midst": {"db-1", 8 * time.Second, "writes are back, 10.0 s after they were seen to stop; part of that time was not observed"},
	} {
		store, now := state.NewStore(state.Status{}), found
		r := newRecorder(store, func(at time.Time) bool { return found.Add(c.woke).After(at) && found.Add(c.woke).Before(now) })
		databases := []state.Database{{Members: []state.DatabaseMember{{Pod: c.silent, Down: true, SilentSince: found.Add(-3 * time.Second)}}}}
		r.writes(answering(state.Yes), answering(state.No), databases, now)
		now = found.Add(10 * time.Second)
		r.writes(answering(state.No), answering(state.Yes), nil, now)
		if got := lo.FirstOrEmpty(store.Timeline.All()).Text; got != c.want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestAFindingThatWorseTroubleHidesIsNotCalledCleared(t *testing.T) {
	for answer, want := range map[state.Answer]string{
		state.Yes: "cleared: imbalance", state.No: "no longer shown: imbalance, while it takes no writes",
		state.Unknown: "no longer shown: imbalance, while it is not known to take writes",
	} {
		store, w := state.NewStore(state.Status{}), answering(answer)
		r := newRecorder(store, awake)
		r.findings("db", w, []state.Finding{{Severity: state.Warning, Check: "imbalance", Object: w.Target.String()}}, time.Now())
		r.findings("db", w, nil, time.Now().Add(time.Second))
		if got := lo.FirstOrEmpty(store.Timeline.All()).Text; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
