package findings

import (
	"time"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/state"
)

// report gathers the findings about one subject. Its rules are pure.
type report struct {
	now      time.Time
	findings []state.Finding
	// recheck is how soon the passing of time alone could change them.
	recheck time.Duration
}

func (r *report) about(object state.Ref, workloads []state.Name) workload.Subject {
	return workload.About(&r.findings, object, workloads)
}

// past reports whether a moment has passed, and otherwise asks to be run again then.
func (r *report) past(moment time.Time) bool {
	wait := moment.Sub(r.now)
	if wait >= 0 && (r.recheck == 0 || wait < r.recheck) {
		r.recheck = wait + time.Millisecond
	}
	return wait < 0
}

// cause is a running fault, with the way to end it.
type cause struct {
	name string
	end  workload.Fix
}

// during names a fault on the findings so far. Ending it comes before any other cure of a problem.
func (r *report) during(c cause) {
	for i := range r.findings {
		finding := &r.findings[i]
		finding.Fault = c.name
		if c.name != "" && finding.Severity == state.Problem {
			c.end.ApplyTo(finding)
		}
	}
}
