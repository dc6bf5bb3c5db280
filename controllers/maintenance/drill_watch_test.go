package maintenance

import (
	"fmt"
	"testing"
	"time"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/state"
)

func TestWhatAFailoverLogMakesOfItsAnswers(t *testing.T) {
	primary := func(name, history string, position int64) workload.Member {
		return workload.Member{Name: name, Primary: true, Progress: workload.Progress{History: history, Position: position}}
	}
	replica := func(name string, position int64) workload.Member {
		return workload.Member{Name: name, Replica: true, Progress: workload.Progress{History: "1", Position: position}}
	}
	redis := func(m workload.Member, changes, forkedAt int64) workload.Member {
		m.Changes, m.ForkedFrom, m.ForkedAt = changes, "1", forkedAt
		return m
	}
	down := workload.Member{Name: "a", Down: workload.NoAnswer}
	// The answers are a second apart.
	for name, c := range map[string]struct {
		answers []workload.Member
		want    string
	}{
		"a clean failover":        {[]workload.Member{primary("a", "1", 100), replica("b", 100), down, replica("b", 100), primary("b", "2", 500)}, "b outage 2 two 0 behind 0"},
		"new writes hide no loss": {[]workload.Member{primary("a", "1", 100), replica("b", 60), down, replica("b", 60), primary("b", "2", 500)}, "b outage 2 two 0 behind 40"},
		"the old primary is back beside the new": {
			[]workload.Member{primary("a", "1", 100), replica("b", 100), down, primary("b", "2", 100), primary("a", "3", 0), primary("a", "3", 0), replica("a", 100)},
			"b outage 1 two 2 behind 0",
		},
		"a ping is no write": {
			[]workload.Member{redis(primary("a", "1", 100), 7, 0), replica("b", 100), redis(primary("a", "1", 114), 7, 0), redis(primary("b", "2", 100), 1, 100), replica("a", 100)},
			"b outage 0 two 1 behind 0",
		},
		"a write to the old primary after the fork is lost": {
			[]workload.Member{redis(primary("a", "1", 100), 7, 0), replica("b", 100), redis(primary("b", "2", 100), 1, 100), redis(primary("a", "1", 130), 8, 0), replica("a", 100)},
			"b outage 0 two 2 behind 30",
		},
	} {
		log, began := newFailoverLog("a"), time.Date(2026, 1, 1, 3, 0, 0, 0, time.UTC)
		for i, m := range c.answers {
			log.note(m, began.Add(time.Duration(i)*time.Second))
		}
		report := &state.DrillReport{OldPrimary: "a", FailoverSeconds: new(1.0), ExpectWithinSeconds: 60}
		report.NewPrimary, _ = log.successor(began)
		log.fillIn(report, began.Add(time.Minute))
		judge(report, nil)
		got := fmt.Sprint(report.NewPrimary, " outage ", *report.OutageSeconds, " two ", *report.TwoPrimariesSeconds, " behind ", report.Behind)
		if got != c.want || report.Passed != (report.Behind == 0) {
			t.Errorf("%s: got %q, with %q", name, got, report.Verdict)
		}
	}
}
