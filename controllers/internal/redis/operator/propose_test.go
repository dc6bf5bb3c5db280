package operator

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/ballast-ops/ballast/internal/state"
)

func TestEachStepIsSaidOnceWhileAnotherHoldsTheLock(t *testing.T) {
	var lines []string
	n := narrator{report: func(p state.Progress) { lines = append(lines, p.Detail) }}
	for _, step := range []string{"create", "create", "join", "join"} {
		n.say(state.Progress{Detail: step})
		n.held(errors.New("a console holds the lock"))
	}
	if want := []string{"create", "Waiting and watching: a console holds the lock", "join"}; !slices.Equal(lines, want) {
		t.Errorf("got %q, want %q", lines, want)
	}
}

func TestOnlyTheSameRecentGrowthIsARepeat(t *testing.T) {
	const recorded = `{"version":1,"asked":"+1Gi","to":"2Gi","at":"2025-01-01T00:00:00Z"}`
	then := time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		recorded, asked string
		later           time.Duration
		repeat          bool
	}{
		{recorded, "+1Gi", time.Minute, true},
		{recorded, "+2Gi", time.Minute, false},
		{recorded, "+1Gi", repeatWindow, false},
		{"", "+1Gi", time.Minute, false},
	} {
		if why := (growth{Asked: c.asked, At: then.Add(c.later)}).repeats(c.recorded); (why != "") != c.repeat {
			t.Errorf("%+v: got %q", c, why)
		}
	}
}
