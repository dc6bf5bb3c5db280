package roles

import (
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/internal/state"
)

// roleHistory is what this process has seen of one workload.
type roleHistory struct {
	last []state.Role
	// losses are the primaries that went and have no successor yet, the oldest first.
	losses []loss
	// elects outlives the label of an operator that marks only its primary.
	elects bool
}

type loss struct {
	pod string
	at  time.Time
}

// recordChanges compares rows with the last ones: it dates changes of role, and puts changes of primary on
// the timeline.
func (s *Controller) recordChanges(name state.Name, rows []state.Role, p *parent, events []*corev1.Event, now time.Time) {
	st := s.histories[name]
	if st == nil {
		st = &roleHistory{}
		s.histories[name] = st
	}
	record := func(event state.Event) {
		event.Namespace, event.Workload, event.System = name.Namespace, name.Name, state.SystemRoles
		s.Store.Record(event)
	}
	for _, event := range st.advance(rows, now) {
		record(event)
	}
	if p != nil {
		for _, event := range pastHandovers(p, events, s.started) {
			record(event)
		}
	}
}

func leads(row state.Role) bool { return row.Primary && row.Serving() }

// awaitsDatabase reports whether the primaries that the database last named all still run, so that its
// silence changes nothing. st may be nil.
func (st *roleHistory) awaitsDatabase(rows []state.Role) bool {
	if st == nil || !slices.ContainsFunc(st.last, func(old state.Role) bool { return old.FromDatabase }) {
		return false
	}
	return !slices.ContainsFunc(st.last, func(old state.Role) bool {
		return leads(old) && !slices.ContainsFunc(rows, func(row state.Role) bool { return row.UID == old.UID && row.Serving() })
	})
}

func (st *roleHistory) advance(rows []state.Role, now time.Time) (events []state.Event) {
	before := make(map[string]state.Role, len(st.last))
	for _, old := range st.last {
		before[old.UID] = old
		at := slices.IndexFunc(rows, func(row state.Role) bool { return row.UID == old.UID })
		if !leads(old) || at >= 0 && (leads(rows[at]) || rows[at].Source != old.Source && rows[at].FromDatabase) {
			continue
		}
		why, steppedDown := "deleted", at >= 0 && rows[at].Serving()
		if at >= 0 {
			why = lo.Ternary(steppedDown, "stepped down", rows[at].Status)
		}
		st.losses = append(st.losses, loss{old.Pod, now})
		events = append(events, state.Event{Time: now, Object: "pod/" + old.Pod, Text: fmt.Sprintf("primary lost: %s (%s)", old.Pod, why), Alarming: !steppedDown})
	}
	st.elects = st.elects || slices.ContainsFunc(rows, func(row state.Role) bool { return row.Elects })
	unlabelled := !slices.ContainsFunc(rows, func(row state.Role) bool { return row.Source != "" })
	for i := range rows {
		row := &rows[i]
		row.Elects = row.Elects || st.elects && unlabelled
		old, seen := before[row.UID]
		if seen && row.Since.IsZero() {
			row.Since = old.Since
			if old.Role != row.Role && old.Role != "" {
				row.Since = now
			}
		}
		// Learning a role for the first time is no change of primary.
		if leads(*row) && !leads(old) && (len(st.losses) > 0 || old.Role != "" && !old.Primary && old.Source == row.Source) {
			events = append(events, st.gain(row.Pod, now))
		}
	}
	st.last = slices.Clone(rows)
	return events
}

func (st *roleHistory) gain(pod string, now time.Time) state.Event {
	// The microsecond keeps it after a loss that was seen in the same reconcile.
	event := state.Event{Time: now.Add(time.Microsecond), Object: "pod/" + pod, Text: "new primary: " + pod, NewPrimary: true}
	if len(st.losses) == 0 {
		return event
	}
	at := max(0, slices.IndexFunc(st.losses, func(l loss) bool { return l.pod == pod }))
	lost := st.losses[at]
	st.losses = slices.Delete(st.losses, at, at+1)
	took := now.Sub(lost.at)
	if lost.pod == pod {
		event.Text, event.NewPrimary = fmt.Sprintf("primary %s is back after %.1f s", pod, took.Seconds()), false
	} else {
		event.Text, event.Failover = fmt.Sprintf("new primary: %s, %.1f s after %s was lost", pod, took.Seconds(), lost.pod), took
	}
	return event
}

// pastHandovers finds in the Events the changes of primary from before this process began.
func pastHandovers(p *parent, events []*corev1.Event, until time.Time) (handovers []state.Event) {
	var claims []report
	for _, event := range events {
		reports, _ := parseEvent(event) // a malformed one is a finding already
		for _, r := range reports {
			if declared, _ := p.find(r.versionedRole.Role); declared.primary && r.versionedRole.At < until.UnixMicro() {
				claims = append(claims, r)
			}
		}
	}
	slices.SortFunc(claims, func(a, b report) int { return a.versionedRole.compareTime(b.versionedRole) })
	for i, claim := range claims {
		if i > 0 && claim.pod != claims[i-1].pod {
			handovers = append(handovers, state.Event{
				ID: fmt.Sprint("handover/", claim.uid, claim.pod, claim.versionedRole.At), Time: time.UnixMicro(claim.versionedRole.At),
				Object: "pod/" + state.Sanitize(claim.pod), NewPrimary: true, Text: fmt.Sprintf("new primary: %s, by its own report", claim.pod),
			})
		}
	}
	return handovers
}
