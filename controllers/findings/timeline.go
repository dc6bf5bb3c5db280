package findings

import (
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
)

const (
	// firstLook is how long after its start a process is still meeting what was wrong before.
	firstLook = 10 * time.Second
	// betweenAnswers is a doubt too short to count as time that was not observed.
	betweenAnswers = time.Second
)

// recorder puts findings and outages on the timeline. It belongs to the one worker of the queue.
type recorder struct {
	store   *state.Store
	started time.Time
	// blindSince reports whether this process was stopped, or lost its link, after a time.
	blindSince func(time.Time) bool
	// raised holds the findings of each subject as they were last recorded.
	raised  map[string][]state.Finding
	outages map[state.Name]*outage
	// unsure holds since when a database that took writes has not been known to.
	unsure map[state.Name]time.Time
}

type outage struct {
	// since is before seen where the primary fell silent.
	since, seen time.Time
	// atLeast is true where its start was not seen, and gaps where some of it was not.
	atLeast, gaps bool
}

func newRecorder(store *state.Store, blindSince func(time.Time) bool) *recorder {
	return &recorder{store: store, started: time.Now(), blindSince: blindSince, raised: map[string][]state.Finding{}, outages: map[state.Name]*outage{}, unsure: map[state.Name]time.Time{}}
}

// findings records the evidence, and never the detail, since the timeline is stored. w is the
// database that they are about, if any.
func (r *recorder) findings(subject string, w state.Workload, current []state.Finding, now time.Time) {
	record := func(f state.Finding, kind state.EventKind, text string) {
		// These are judged only in full health, so any trouble would seem to clear them.
		if slices.Contains([]string{"same-host", "same-zone", "needs-every-member"}, f.Check) {
			return
		}
		r.store.Record(state.Event{
			Time: now, Namespace: f.Namespace, Workload: f.Workload, System: state.SystemFindings, Object: f.Object, Kind: kind, Check: f.Check, Text: text,
			Severity: f.Severity,
			Alarming: kind == state.EventFinding && f.Severity == state.Problem, Logged: true,
		})
	}
	for _, f := range r.raised[subject] {
		if !slices.ContainsFunc(current, func(other state.Finding) bool { return other.Key().ID == f.Key().ID }) {
			record(f, state.EventCleared, clearing(f, w))
		}
	}
	for _, f := range current {
		if slices.ContainsFunc(r.raised[subject], func(old state.Finding) bool { return old.Key().ID == f.Key().ID && old.Severity == f.Severity }) {
			continue
		}
		text := fmt.Sprintf("%s %s: %s", f.Severity, f.Check, f.Evidence)
		if during := f.During(); during != "" {
			text += " (during " + during + ")"
		}
		record(f, state.EventFinding, text+lo.Ternary(now.Sub(r.started) < firstLook, " (found at start)", ""))
	}
	if r.raised[subject] = current; len(current) == 0 {
		delete(r.raised, subject)
	}
}

// clearing does not say "cleared" of what may only be hidden by worse trouble.
func clearing(f state.Finding, w state.Workload) string {
	switch {
	case w.Driver == "" || w.Standby || w.Desired == 0 || f.Object != w.Target.String() || f.Severity == state.Unchecked:
	case w.Writable.Answer == state.No:
		return "no longer shown: " + f.Check + ", while it takes no writes"
	case w.Writable.Answer == state.Unknown:
		return "no longer shown: " + f.Check + ", while it is not known to take writes"
	}
	return "cleared: " + f.Check
}

// writes records when a database stops taking writes, and when it takes them again. before is its last row.
func (r *recorder) writes(before, w state.Workload, databases []state.Database, now time.Time) {
	name := w.Workloads()[0]
	event := state.Event{Time: now, Namespace: w.Namespace, Workload: name.Name, System: state.SystemFindings, Object: w.Target.String()}
	silence := lo.Max(lo.Map(before.Primaries, func(pod string, _ int) time.Duration { return state.SilenceOf(databases, pod, now) }))
	afterGap := r.blindSince(now.Add(-silence - state.CatchUp))
	if afterGap {
		silence = 0
	}
	justWrote := !afterGap && (before.Writable.Answer == state.Yes || now.Add(-silence).Sub(r.unsure[name]) < betweenAnswers)
	if w.Writable.Answer != state.Unknown {
		delete(r.unsure, name)
	} else if before.Writable.Answer == state.Yes {
		r.unsure[name] = now
	}
	switch open := r.outages[name]; {
	case w.Driver == "" || w.Standby || w.Desired == 0:
		delete(r.outages, name)
	case w.Writable.Answer == state.Unknown && open != nil:
		open.gaps = true
	case w.Writable.Answer == state.No && open == nil:
		r.outages[name] = &outage{since: now.Add(-silence), seen: now, atLeast: !justWrote}
		event.Kind, event.Alarming, event.Unseen = state.EventOutage, true, r.outages[name].atLeast
		event.Text = lo.Ternary(r.outages[name].atLeast, "it takes no writes: ", "writes stopped: ") + w.Writable.Why
		if silence > 0 {
			event.Seconds = *state.Seconds(silence)
			event.Text += fmt.Sprintf(" (silent for %.1f s)", event.Seconds)
		}
		r.store.Record(event)
	case w.Writable.Answer == state.Yes && open != nil:
		delete(r.outages, name)
		open.gaps = open.gaps || r.blindSince(open.seen)
		event.Kind, event.Seconds, event.Unseen = state.EventWritable, *state.Seconds(now.Sub(open.since)), open.gaps
		event.Text = fmt.Sprintf("writes are back after %s%.1f s", lo.Ternary(open.atLeast && !open.gaps, "at least ", ""), event.Seconds)
		if open.gaps {
			event.Text = fmt.Sprintf("writes are back, %.1f s after they were seen to stop; part of that time was not observed", event.Seconds)
		}
		r.store.Record(event)
	}
}

// blind notes that nothing is being observed of a workload.
func (r *recorder) blind(name state.Name) {
	if open := r.outages[name]; open != nil {
		open.gaps = true
	}
}
