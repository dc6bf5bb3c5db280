package findings

import (
	"fmt"
	"strings"
	"time"

	"github.com/ballast-ops/ballast/internal/state"
)

// report gathers the findings about one subject. Its rules are pure.
type report struct {
	now      time.Time
	findings []state.Finding
	// recheck is how soon the passing of time alone could change them.
	recheck time.Duration
}

// about is where a group of findings belongs.
type about struct {
	report   *report
	workload string
	object   state.Ref
}

func (r *report) about(object state.Ref, workloads []state.Name) about {
	a := about{report: r, object: object}
	if len(workloads) > 0 && workloads[0].Namespace == object.Namespace {
		a.workload = workloads[0].Name
	}
	return a
}

// fix is a command, and the console's action that does the same.
type fix struct{ command, action string }

func fixWith(action, format string, args ...any) fix {
	return fix{fmt.Sprintf(format, args...), action}
}

func (a about) add(severity state.Severity, check string, f fix, format string, args ...any) {
	a.report.findings = append(a.report.findings, state.Finding{
		Severity: severity, Check: check, Namespace: a.object.Namespace, Workload: a.workload, Object: a.object.String(),
		Evidence: state.Sanitize(strings.TrimSpace(fmt.Sprintf(format, args...))), Fix: state.Sanitize(f.command), Action: f.action,
	})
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
	end  fix
}

// during names a fault on the findings so far. Ending it comes before any other cure of a problem.
func (r *report) during(c cause) {
	for i := range r.findings {
		finding := &r.findings[i]
		if finding.Fault = c.name; c.name != "" && finding.Severity == state.Problem {
			finding.Fix, finding.Action = c.end.command, c.end.action
		}
	}
}
