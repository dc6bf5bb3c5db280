package operator

import (
	"testing"
	"time"

	"github.com/ballast-ops/ballast/internal/state"
)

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
		{recorded, "+1Gi", state.RepeatWindow, false},
		{"", "+1Gi", time.Minute, false},
	} {
		if why := (growth{Asked: c.asked, At: then.Add(c.later)}).repeats(c.recorded); (why != "") != c.repeat {
			t.Errorf("%+v: got %q", c, why)
		}
	}
}
