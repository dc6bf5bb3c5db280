// Package incident drafts a postmortem from the timeline alone. It names no cause that the record lacks.
package incident

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
)

// Record is what a report is made from.
type Record struct {
	Context string
	Span    state.Span
	// Target is what was asked about, if not everything.
	Target string
	// Events are in order of time. Those before the span say how it began.
	Events []state.Event
	// Watched has, for each namespace that the report is about, when something followed it.
	Watched map[string][]state.Span
	// Workloads are those that are there now. UntilNow is true where the span reaches that far.
	Workloads []state.Workload
	UntilNow  bool
	// Stale is true where the workloads are as a mirror last had them.
	Stale bool
	// Unread lists the parts of the record that could not be read.
	Unread []string
}

// Report is what `report -o json` prints.
type Report struct {
	Context string    `json:"context"`
	Target  string    `json:"target,omitempty"`
	Since   time.Time `json:"since"`
	Until   time.Time `json:"until"`

	Outages   []Outage      `json:"outages"`
	Primaries []Term        `json:"primaries"`
	Findings  []Finding     `json:"findings"`
	Actions   []state.Event `json:"actions"`
	// Kubernetes has the cordons, evictions, restarts and rollouts.
	Kubernetes []state.Event `json:"kubernetes"`
	Unobserved []Unobserved  `json:"unobserved"`
	// Limits says what else the record lacks.
	Limits []string `json:"limits"`
}

// About names a workload, and a time in which an end that was not recorded is left out.
type About struct {
	Namespace string `json:"namespace"`
	Workload  string `json:"workload,omitempty"`
	state.Span
	// overBy is set where its end was not recorded, and the same thing began anew.
	overBy time.Time
}

// Outage is a time in which a database took no writes.
type Outage struct {
	About
	// Seconds is absent where its end was not recorded.
	Seconds *float64 `json:"seconds,omitempty"`
	// Seen is what was seen when it began, which need not be its cause.
	Seen string `json:"seen"`
	// BeganUnseen is true where it was already under way, and Interrupted where some of it was not observed.
	BeganUnseen bool `json:"beganUnseen,omitempty"`
	Interrupted bool `json:"partlyUnobserved,omitempty"`
}

// Term is a time in which a pod was a primary.
type Term struct {
	About
	Pod string `json:"pod"`
	// LeadsNow marks one that leads now, and whose start is not on record.
	LeadsNow bool `json:"leadsNow,omitempty"`
	// FoundLate is true where one of its times is when a change was found, after a gap.
	FoundLate bool `json:"partlyUnobserved,omitempty"`
}

// Finding is a time in which a check held.
type Finding struct {
	About
	Severity state.Severity `json:"severity"`
	Check    string         `json:"check"`
	Object   string         `json:"object"`
	Evidence string         `json:"evidence"`
}

// Unobserved is a time in which nothing watched a namespace, or a database could not be asked.
type Unobserved struct {
	About
	Why string `json:"why"`
}

func about(e state.Event) About {
	return About{Namespace: e.Namespace, Workload: e.Workload, Span: state.Span{From: e.Time.UTC()}}
}

// during reports whether it overlaps a span, as far as its ends are known.
func (a About) during(span state.Span) bool {
	end := lo.CoalesceOrEmpty(a.Until, a.overBy)
	return !a.From.After(span.Until) && (end.IsZero() || !end.Before(span.From))
}

// hasGap reports whether more than a moment went unwatched between two times.
func (r Record) hasGap(namespace string, from, until time.Time) bool {
	return slices.ContainsFunc(state.Span{From: from, Until: until}.Without(r.Watched[namespace]), func(gap state.Span) bool { return gap.Until.Sub(gap.From) > time.Second })
}

// Draft makes the report.
func Draft(record Record) Report {
	span, terms := record.Span, termsOf(record.Events)
	r := Report{
		Context: record.Context, Target: record.Target, Since: span.From.UTC(), Until: span.Until.UTC(),
		Findings:   slices.DeleteFunc(findingsOf(record), func(f Finding) bool { return !f.during(span) }),
		Primaries:  lo.Filter(terms, func(t Term, _ int) bool { return t.during(span) }),
		Actions:    []state.Event{},
		Kubernetes: []state.Event{},
		Unobserved: []Unobserved{},
		Limits:     append([]string{}, record.Unread...),
	}
	for _, namespace := range slices.Sorted(maps.Keys(record.Watched)) {
		for _, gap := range span.Without(record.Watched[namespace]) {
			r.Unobserved = append(r.Unobserved, Unobserved{About{Namespace: namespace, Span: state.Span{From: gap.From.UTC(), Until: gap.Until.UTC()}}, "nothing was watching, or its record had not been written yet"})
		}
	}
	for _, f := range r.Findings {
		if f.Severity == state.Unchecked {
			r.Unobserved = append(r.Unobserved, Unobserved{f.About, f.Evidence})
		}
	}
	r.Outages = slices.DeleteFunc(outagesOf(record), func(o Outage) bool { return !o.during(span) })
	for i, o := range r.Outages {
		r.Outages[i].Interrupted = o.Interrupted || record.hasGap(o.Namespace, o.From, lo.CoalesceOrEmpty(o.Until, span.Until))
		explained := slices.ContainsFunc(r.Unobserved, func(u Unobserved) bool {
			return u.Namespace == o.Namespace && cmp.Or(u.Workload, o.Workload) == o.Workload && u.during(o.Span)
		})
		if o.Interrupted && !explained {
			r.Unobserved = append(r.Unobserved, Unobserved{o.About, "for some of this outage, it was not known whether it took writes"})
		}
	}
	for _, e := range record.Events {
		if e.Time = e.Time.UTC(); span.Holds(e.Time) && e.System == state.SystemKubernetes {
			r.Kubernetes = append(r.Kubernetes, e)
		} else if span.Holds(e.Time) && e.System != state.SystemFindings && e.Kind != state.EventPrimary && e.Kind != state.EventPrimaryLost {
			r.Actions = append(r.Actions, e)
		}
	}
	var unasked []string
	for _, w := range record.Workloads {
		if !record.Stale {
			r.addPresent(w, terms, record.UntilNow)
		}
		if w.ReadinessOnly() {
			unasked = append(unasked, w.Namespace+"/"+w.Name)
		}
	}
	if len(unasked) > 0 {
		r.Limits = append(r.Limits, "Known by readiness alone, so no outage of theirs is recorded: "+state.JoinMax(unasked, 20))
	}
	return r
}

// addPresent adds what holds of a workload now, where the record lacks its start.
func (r *Report) addPresent(w state.Workload, terms []Term, untilNow bool) {
	present := About{Namespace: w.Namespace, Workload: w.Name}
	isOfIt := func(a About) bool {
		return slices.Contains(w.Workloads(), state.Name{Namespace: a.Namespace, Name: a.Workload})
	}
	for _, pod := range w.Primaries {
		// A shard's change of primary says nothing of the other shards.
		if !slices.ContainsFunc(terms, func(t Term) bool {
			return isOfIt(t.About) && (t.Pod == pod && t.Until.IsZero() || !untilNow && (t.Pod == pod || len(w.Primaries) == 1))
		}) {
			r.Primaries = append(r.Primaries, Term{About: present, Pod: pod, LeadsNow: true})
		}
	}
	refuses := w.Writable.Answer == state.No && !w.Standby && w.Desired > 0
	if untilNow && refuses && !slices.ContainsFunc(r.Outages, func(o Outage) bool { return isOfIt(o.About) && o.Until.IsZero() && o.overBy.IsZero() }) {
		r.Outages = append(r.Outages, Outage{About: present, Seen: "it takes no writes now: " + w.Writable.Why, BeganUnseen: true})
	}
}

func outagesOf(record Record) []Outage {
	all, open := []Outage{}, map[state.Name]int{}
	for _, e := range record.Events {
		name := state.Name{Namespace: e.Namespace, Name: e.Workload}
		switch at, isOpen := open[name]; {
		// After a gap it may be another outage. After a time with writes it is.
		case e.Kind == state.EventOutage && (!isOpen || record.hasGap(e.Namespace, all[at].From, e.Time) || !e.Unseen && e.Time.Sub(all[at].From) > sameSighting):
			if isOpen {
				all[at].overBy = e.Time
			}
			open[name], all = len(all), append(all, Outage{About: about(e), Seen: e.Text, BeganUnseen: e.Unseen})
			all[open[name]].From = e.Time.UTC().Add(-time.Duration(e.Seconds * float64(time.Second)))
		case e.Kind == state.EventWritable && isOpen:
			all[at].Until, all[at].Seconds, all[at].Interrupted = e.Time.UTC(), state.Seconds(e.Time.Sub(all[at].From)), e.Unseen
			delete(open, name)
		}
	}
	return all
}

// sameSighting is how far apart two processes may see one thing.
const sameSighting = 10 * time.Second

func termsOf(events []state.Event) []Term {
	all, open := []Term{}, map[state.Name]int{}
	for _, e := range events {
		pod := state.Name{Namespace: e.Namespace, Name: strings.TrimPrefix(e.Object, "pod/")}
		switch at, known := open[pod]; {
		// Another process saw it as it happened.
		case e.Unseen && known && all[at].Until.IsZero() == (e.Kind == state.EventPrimary):
		case e.Kind == state.EventPrimary:
			open[pod], all = len(all), append(all, Term{About: about(e), Pod: pod.Name, FoundLate: e.Unseen})
		case e.Kind == state.EventPrimaryLost && known && all[at].Until.IsZero():
			all[at].Until, all[at].FoundLate = e.Time.UTC(), all[at].FoundLate || e.Unseen
		case e.Kind == state.EventPrimaryLost:
			open[pod], all = len(all), append(all, Term{About: About{Namespace: e.Namespace, Workload: e.Workload, Span: state.Span{Until: e.Time.UTC()}}, Pod: pod.Name, FoundLate: e.Unseen})
		}
	}
	return all
}

func findingsOf(record Record) []Finding {
	all, open := []Finding{}, map[[3]string]int{}
	for _, e := range record.Events {
		key := [3]string{e.Namespace, e.Object, e.Check}
		at, isOpen := open[key]
		if isOpen && e.Kind == state.EventFinding && record.hasGap(e.Namespace, all[at].From, e.Time) {
			all[at].overBy, isOpen = e.Time, false
		} else if isOpen && (e.Kind == state.EventCleared || e.Kind == state.EventFinding && e.Severity != all[at].Severity) {
			all[at].Until, isOpen = e.Time.UTC(), false
			delete(open, key)
		}
		if e.Kind == state.EventFinding && !isOpen {
			_, evidence, _ := strings.Cut(e.Text, ": ")
			open[key], all = len(all), append(all, Finding{about(e), e.Severity, e.Check, e.Object, evidence})
		}
	}
	return all
}
