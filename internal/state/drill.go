package state

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/samber/lo"
)

// DrillReport is what a drill measured. A time is absent when the thing did not happen.
type DrillReport struct {
	Context   string    `json:"context"`
	Namespace string    `json:"namespace"`
	Target    string    `json:"target"`
	Fault     string    `json:"fault"`
	AskedBy   string    `json:"askedBy"`
	Started   time.Time `json:"started"`
	// FaultAt is the moment that the times below count from.
	FaultAt time.Time `json:"faultAt,omitzero"`
	// FaultEndedEarly is true where the paused or partitioned pod went, and its fault with it.
	FaultEndedEarly bool `json:"faultEndedEarly,omitempty"`
	// Result is "failover", "restart" (the same pod leads again), "no failover" or "aborted".
	Result  string `json:"result"`
	Passed  bool   `json:"passed"`
	Verdict string `json:"verdict"`

	OldPrimary          string   `json:"oldPrimary"`
	NewPrimary          string   `json:"newPrimary,omitempty"`
	ExpectWithinSeconds float64  `json:"expectWithinSeconds"`
	FailoverSeconds     *float64 `json:"failoverSeconds,omitempty"`
	// HealthySeconds counts from the fault until every member is back.
	HealthySeconds *float64     `json:"healthySeconds,omitempty"`
	Writes         *DrillWrites `json:"writes,omitempty"`

	// Source is the driver that the times come from. It is empty where they come from labels and readiness.
	Source string `json:"source,omitempty"`
	// OutageSeconds is how long no member took writes, between WritesStoppedAt and WritesBackAt.
	WritesStoppedAt     time.Time `json:"writesStoppedAt,omitzero"`
	WritesBackAt        time.Time `json:"writesBackAt,omitzero"`
	OutageSeconds       *float64  `json:"outageSeconds,omitempty"`
	TwoPrimariesSeconds *float64  `json:"twoPrimariesSeconds,omitempty"`
	// Behind is how much of what the old primary had confirmed the new one lacks, in BehindUnit. It says something only if Compared.
	Behind     int64  `json:"behind,omitempty"`
	BehindUnit string `json:"behindUnit,omitempty"`
	Compared   bool   `json:"positionsCompared,omitempty"`
	// WroteBeside names a member that took writes beside the new primary.
	WroteBeside string `json:"wroteBeside,omitempty"`
	// ShutdownSeconds is how long the old primary took to stop, where that was longer than a failover may take.
	ShutdownSeconds *float64 `json:"shutdownSeconds,omitempty"`
}

// Seconds gives a time as a report holds it.
func Seconds(d time.Duration) *float64 { return new(math.Round(max(d, 0).Seconds()*1000) / 1000) }

// DrillWrites is what a Redis client saw during a drill.
type DrillWrites struct {
	Acknowledged  int64   `json:"acknowledged"`
	Failed        int64   `json:"failed"`
	Lost          int64   `json:"lost"`
	OutageSeconds float64 `json:"outageSeconds"`
}

// Facts implements Report.
func (r *DrillReport) Facts() [][2]string {
	seconds := func(value *float64, absent string) string {
		if value == nil {
			return absent
		}
		return fmt.Sprintf("%.1f s", *value)
	}
	facts := [][2]string{
		{"Verdict", r.Verdict},
		{"Target", fmt.Sprintf("%s in %s, context %s", r.Target, r.Namespace, r.Context)},
		{"Started", r.Started.UTC().Format(time.RFC3339) + " by " + r.AskedBy},
		{"Fault", r.Fault + " on " + r.OldPrimary},
		{"Result", r.Result},
		{"New primary", cmp.Or(r.NewPrimary, "none")},
		{"Failover", fmt.Sprintf("%s (expected within %g s)", seconds(r.FailoverSeconds, "none"), r.ExpectWithinSeconds)},
		{"Fully healthy", seconds(r.HealthySeconds, "not yet")},
	}
	if r.Source == "" {
		facts = append(facts, [2]string{"Timed by", "labels and readiness; replication was not checked"})
	} else if r.OutageSeconds != nil {
		facts = append(facts, [2]string{"No writes", r.outage()}, [2]string{"Two primaries", seconds(r.TwoPrimariesSeconds, "never")},
			[2]string{"Data", r.Loss()}, [2]string{"Timed by", "asking each member, through the " + r.Source + " driver"})
	}
	if w := r.Writes; w != nil {
		facts = append(facts,
			[2]string{"Write outage", fmt.Sprintf("%.1f s", w.OutageSeconds)},
			[2]string{"Writes", fmt.Sprintf("%d acknowledged, %d failed, %d acknowledged and lost", w.Acknowledged, w.Failed, w.Lost)})
	}
	return facts
}

func (r *DrillReport) outage() string {
	if r.WritesStoppedAt.IsZero() {
		return "too short to see"
	}
	const clock = "15:04:05.0"
	return fmt.Sprintf("%.1f s, from %s until %s", *r.OutageSeconds, r.WritesStoppedAt.Format(clock), lo.Ternary(r.WritesBackAt.IsZero(), "the drill ended", r.WritesBackAt.Format(clock)+" UTC"))
}

// Loss says how the new primary stands to what the old one had confirmed.
func (r *DrillReport) Loss() string {
	switch {
	case r.Behind > 0:
		return fmt.Sprintf("%s lacks %d %s that %s had confirmed", r.NewPrimary, r.Behind, r.BehindUnit, r.OldPrimary)
	case r.WroteBeside != "":
		return fmt.Sprintf("%s took writes beside %s, and those are lost", r.WroteBeside, r.NewPrimary)
	case r.Compared:
		return fmt.Sprintf("%s has all that %s was seen to confirm", r.NewPrimary, r.OldPrimary)
	}
	return "not compared"
}

// Title implements Report.
func (r *DrillReport) Title() string { return "Drill report" }

// Heading implements Report.
func (r *DrillReport) Heading() string { return "Failover drill: " + r.Target }
