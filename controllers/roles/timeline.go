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
	last []lastRole
	// losses are the primaries that went and have no successor yet, the oldest first.
	losses []loss
	// follows remembers each replica's primary, which it no longer names once it is down or promoted.
	follows map[string]string
	// twins pairs two primaries that lead side by side. The going of either is no outage.
	twins map[string]string
	// elects outlives the label of an operator that marks only its primary.
	elects bool
	// afterGap is true while a change may have happened at any time in a gap that has just ended.
	afterGap bool
}

const foundAfterGap = "; found after a time that was not observed"

// lastRole is the little of a row that is kept for every pod.
type lastRole struct {
	UID, Pod, Role, Source               string
	Since                                time.Time
	Primary, Leads, FromDatabase, Elects bool
}

func lastRoleOf(row state.Role, _ int) lastRole {
	return lastRole{row.UID, row.Pod, row.Role, row.Source, row.Since, row.Primary, leads(row), row.FromDatabase, row.Elects}
}

type loss struct {
	pod     string
	at      time.Time
	planned bool
	unseen  bool
}

// recordChanges compares rows with the last ones: it dates changes of role, and puts changes of primary on
// the timeline, together with those of the past.
func (s *Controller) recordChanges(name state.Name, rows []state.Role, past []state.Event, databases []state.Database, now time.Time) {
	st := s.histories[name]
	if st == nil {
		st = &roleHistory{}
		s.histories[name] = st
	}
	st.afterGap = s.Workers.SleptSince(now.Add(-state.CatchUp)) || s.Store.CutSince(now.Add(-state.CatchUp))
	events := st.advance(rows, databases, now)
	for i := range events {
		events[i].Planned = events[i].NewPrimary && (events[i].Planned || slices.ContainsFunc(databases, func(d state.Database) bool { return d.Planned != "" }))
	}
	for _, event := range append(events, past...) {
		event.Namespace, event.Workload, event.System = name.Namespace, name.Name, state.SystemRoles
		s.Store.Record(event)
	}
}

func leads(row state.Role) bool { return row.Primary && row.Serving() }

// awaitsDatabase reports whether the primaries that the database last named all still run, so that its
// silence changes nothing. st may be nil.
func (st *roleHistory) awaitsDatabase(rows []state.Role) bool {
	if st == nil || !slices.ContainsFunc(st.last, func(old lastRole) bool { return old.FromDatabase }) {
		return false
	}
	return !slices.ContainsFunc(st.last, func(old lastRole) bool {
		return old.Leads && !slices.ContainsFunc(rows, func(row state.Role) bool { return row.UID == old.UID && row.Serving() })
	})
}

func (st *roleHistory) advance(rows []state.Role, databases []state.Database, now time.Time) []state.Event {
	sharded := slices.ContainsFunc(databases, func(d state.Database) bool { return d.Sharded })
	events := st.noteLosses(rows, databases, now)
	before := lo.KeyBy(st.last, func(old lastRole) string { return old.UID })
	st.elects = st.elects || slices.ContainsFunc(rows, func(row state.Role) bool { return row.Elects })
	unlabelled := !slices.ContainsFunc(rows, func(row state.Role) bool { return row.Source != "" })
	for i := range rows {
		row := &rows[i]
		row.Elects = row.Elects || st.elects && unlabelled
		old, seen := before[row.UID]
		if seen && row.Since.IsZero() {
			row.Since = old.Since
			if old.Role != row.Role && old.Role != "" && old.Source == row.Source {
				row.Since = now
			}
		}
		// Learning a role for the first time is no change of primary.
		if leads(*row) && !old.Leads && (len(st.losses) > 0 || old.Role != "" && !old.Primary && old.Source == row.Source) {
			events = append(events, st.gain(row.Pod, rows, sharded, now))
		}
		if row.Follows != "" {
			st.follows = lo.Assign(st.follows, map[string]string{row.Pod: row.Follows})
		}
	}
	// A master that has given its slots away waits for no successor.
	st.losses = slices.DeleteFunc(st.losses, func(l loss) bool {
		return sharded && slices.ContainsFunc(rows, func(row state.Role) bool {
			return row.Pod == l.pod && row.Serving() && !row.Primary && row.Role == state.RedisMaster
		})
	})
	st.last = lo.Map(rows, lastRoleOf)
	for i := 0; st.afterGap && i < len(events); i++ {
		events[i].Text, events[i].Unseen = events[i].Text+foundAfterGap, true
	}
	return events
}

func (st *roleHistory) noteLosses(rows []state.Role, databases []state.Database, now time.Time) (events []state.Event) {
	for _, old := range st.last {
		row, exists := lo.Find(rows, func(row state.Role) bool { return row.UID == old.UID })
		if !old.Leads || leads(row) || exists && row.Source != old.Source && row.FromDatabase {
			continue
		}
		event, why := state.Event{Time: now, Object: "pod/" + old.Pod, Kind: state.EventPrimaryLost}, "deleted"
		if exists {
			why = lo.Ternary(row.Serving(), "stepped down", row.Status)
		}
		silence := state.SilenceOf(databases, old.Pod, now)
		if st.afterGap && row.Serving() {
			why = "now " + row.Role
		} else if silence > 0 && !st.afterGap {
			why += fmt.Sprintf(", silent for %.1f s", silence.Seconds())
		}
		twin := st.twins[old.Pod]
		st.twins = lo.OmitByKeys(st.twins, []string{old.Pod, twin})
		if slices.ContainsFunc(rows, func(other state.Role) bool {
			return leads(other) && (other.Pod == twin || old.Elects && other.Pod != old.Pod && st.led(other))
		}) {
			event.Text = fmt.Sprintf("%s is no longer a primary (%s)", old.Pod, why)
		} else {
			st.losses = append(st.losses, loss{old.Pod, now.Add(-silence), !exists || row.Leaving || row.PausedBy != "", st.afterGap})
			event.Text, event.Alarming = fmt.Sprintf("primary lost: %s (%s)", old.Pod, why), !row.Serving()
		}
		events = append(events, event)
	}
	return events
}

// gain ends the loss that a new primary makes good, or notes the primary that it leads beside.
func (st *roleHistory) gain(pod string, rows []state.Role, sharded bool, now time.Time) state.Event {
	// The microsecond keeps it after a loss that was seen in the same reconcile.
	event := state.Event{Time: now.Add(time.Microsecond), Object: "pod/" + pod, Text: "new primary: " + pod, Kind: state.EventPrimary, NewPrimary: true}
	ofItsShard := func(other string) bool { return !sharded || other == pod || other == st.follows[pod] }
	at := slices.IndexFunc(st.losses, func(l loss) bool { return l.pod == pod })
	if at < 0 {
		at = slices.IndexFunc(st.losses, func(l loss) bool { return ofItsShard(l.pod) })
	}
	if at < 0 {
		if other, found := lo.Find(rows, func(row state.Role) bool {
			return leads(row) && row.Pod != pod && ofItsShard(row.Pod) && !row.SeveralPrimaries
		}); found {
			st.twins = lo.Assign(st.twins, map[string]string{other.Pod: pod, pod: other.Pod})
			event.Text += ", while " + other.Pod + " is still one"
		}
		return event
	}
	lost := st.losses[at]
	st.losses, event.Planned = slices.Delete(st.losses, at, at+1), lost.planned
	took := now.Sub(lost.at)
	if lost.unseen || st.afterGap {
		event.NewPrimary = lost.pod != pod
		event.Text = lo.Ternary(event.NewPrimary, fmt.Sprintf("new primary: %s, after %s", pod, lost.pod), "primary "+pod+" is back")
	} else if lost.pod == pod {
		event.Text, event.NewPrimary = fmt.Sprintf("primary %s is back after %.1f s", pod, took.Seconds()), false
	} else {
		event.Text, event.Failover = fmt.Sprintf("new primary: %s, %.1f s after %s was lost", pod, took.Seconds(), lost.pod), took
	}
	return event
}

// pastHandovers finds in the Events the changes of primary from before this process began.
func pastHandovers(p *parent, events []*corev1.Event, pods []*corev1.Pod, until time.Time) (handovers []state.Event) {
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
				Object: "pod/" + state.Sanitize(claim.pod), Kind: state.EventPrimary, NewPrimary: true, Shared: true, Text: fmt.Sprintf("new primary: %s, by its own report", claim.pod),
				// The old primary's pod has been replaced, as in a rollout or a drain.
				Planned: !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
					return pod.Name == claims[i-1].pod && (pod.UID == claims[i-1].uid || claims[i-1].uid == "")
				}),
			})
		}
	}
	return handovers
}

// led reports whether a pod was already a primary at the last look.
func (st *roleHistory) led(row state.Role) bool {
	return slices.ContainsFunc(st.last, func(old lastRole) bool { return old.UID == row.UID && old.Leads })
}
