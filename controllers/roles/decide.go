package roles

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
)

// snapshotGrace is how long a snapshot stays unmarked for a pod that the cache may yet deliver.
const snapshotGrace = 30 * time.Second

// member is a pod with what has been reported of it.
type member struct {
	pod         *corev1.Pod
	reportState reportState
	// role is what the pod should be labelled; empty for no label.
	role string
	// lostTo names the pod whose claim to the same exclusive role is newer.
	lostTo string
	// badReport is why its newest Event could not be read.
	badReport string
}

// decision is the outcome of one look at a workload. It depends only on the set of reports.
type decision struct {
	members []*member
	// handled are the Events to mark; deferred is true when some must wait.
	handled  []*corev1.Event
	deferred bool
}

// decide folds events into what the pods remember. With unhandledOnly it skips marked Events.
func decide(p *parent, pods []*corev1.Pod, events []*corev1.Event, unhandledOnly bool, now time.Time) decision {
	var d decision
	byName := make(map[string]*member, len(pods))
	for _, pod := range pods {
		m := &member{pod: pod, reportState: loadReports(pod, p.exclusive)}
		d.members, byName[pod.Name] = append(d.members, m), m
	}
	events = slices.SortedFunc(slices.Values(events), func(a, b *corev1.Event) int { return timeOf(a).Compare(timeOf(b)) })
	for _, event := range events {
		if reporter := byName[event.InvolvedObject.Name]; reporter != nil && (!unhandledOnly || !isHandled(event)) {
			d.applyEvent(p, event, reporter, byName, now)
		}
	}
	for _, m := range d.members {
		if _, declared := p.find(m.reportState.Reports.latest().Role); declared {
			m.role = m.reportState.Reports.latest().Role
		}
	}
	for _, r := range p.roles {
		if r.exclusive {
			d.resolveClaims(strings.ToLower(r.label))
		}
	}
	return d
}

func (d *decision) applyEvent(p *parent, event *corev1.Event, reporter *member, byName map[string]*member, now time.Time) {
	young := now.Sub(event.CreationTimestamp.Time) < snapshotGrace
	if event.InvolvedObject.UID != reporter.pod.UID {
		// It may be from a successor that the cache has yet to see, unless it is older than this pod.
		if young && !event.CreationTimestamp.Before(&reporter.pod.CreationTimestamp) {
			d.deferred = true
		} else {
			d.handled = append(d.handled, event)
		}
		return
	}
	reports, err := parseEvent(event)
	if err != nil {
		reporter.badReport = fmt.Sprintf("Event %s: %v", event.Name, err)
	} else if len(reports) > 0 {
		reporter.badReport = ""
	}
	complete := true
	for _, r := range reports {
		switch m := byName[r.pod]; {
		case m == nil || r.uid != "" && r.uid != m.pod.UID:
			complete = false
		case r.uid == "" && m.pod.CreationTimestamp.After(timeOf(event)) && m.pod.CreationTimestamp.After(event.CreationTimestamp.Time):
			// The snapshot spoke of an earlier pod of that name.
		default:
			if isHandled(event) {
				r.versionedRole.Seq = 0 // marking moved its resourceVersion
			}
			m.reportState.add(r.versionedRole, p.exclusive)
		}
	}
	if !complete && young {
		d.deferred = true
	} else {
		d.handled = append(d.handled, event)
	}
}

// resolveClaims leaves an exclusive role with at most one holder.
func (d *decision) resolveClaims(role string) {
	var claimants []*member
	var claims history
	for _, m := range d.members {
		if m.role == role {
			claimants, claims = append(claimants, m), claims.add(m.reportState.Reports.latest())
		}
	}
	if len(claimants) == 0 {
		return
	}
	best := claims.latest()
	winner := claimants[slices.IndexFunc(claimants, func(m *member) bool { return m.reportState.Reports.latest() == best })]
	for _, m := range claimants {
		// Labels with no report behind them give no ground to prefer one.
		if m != winner && best.known() {
			m.lose(competitor{winner.pod.UID, best}, winner.pod.Name)
		}
	}
	// A claim that a later one has beaten does not revive when that is withdrawn or its pod goes:
	// its pod may be dead. A repeated report restores it.
	beats := func(claim versionedRole) bool {
		return claim.compareTime(best) > 0 && history{best}.add(claim).latest() == claim
	}
	for _, m := range d.members {
		for _, claim := range m.reportState.Claims[role] {
			if m != winner && beats(claim) && !slices.Contains(claimants, m) {
				winner.lose(competitor{m.pod.UID, claim}, "")
			}
		}
	}
	if r := winner.reportState.Competitor; r != nil && r.Claim.Role == role && beats(r.Claim) &&
		!slices.ContainsFunc(d.members, func(m *member) bool { return m.pod.UID == r.UID }) {
		winner.role = ""
	}
}

func (m *member) lose(to competitor, holder string) {
	m.role, m.lostTo = "", holder
	// The holder's repeated reports need not be written to every loser.
	if r := m.reportState.Competitor; r == nil || r.UID != to.UID || r.Claim.compareTime(m.reportState.Reports.latest()) <= 0 {
		m.reportState.Competitor = &to
	}
}

// metadataPatch is a merge patch in which nil removes a key.
type metadataPatch struct {
	UID             string             `json:"uid,omitempty"`
	ResourceVersion string             `json:"resourceVersion,omitempty"`
	Labels          map[string]*string `json:"labels,omitempty"`
	Annotations     map[string]*string `json:"annotations,omitempty"`
}

func (p metadataPatch) encode() []byte {
	text, _ := json.Marshal(map[string]metadataPatch{"metadata": p}) // it holds only strings
	return text
}

// patch gives the write that the pod needs, guarded by its UID and version.
func (m *member) patch(p *parent) (metadataPatch, bool) {
	patch := metadataPatch{UID: string(m.pod.UID), ResourceVersion: m.pod.ResourceVersion, Labels: map[string]*string{}, Annotations: map[string]*string{}}
	latest := m.reportState.Reports.latest()
	if !latest.known() && m.reportState.Competitor == nil || m.reportState.Version > reportsVersion {
		return patch, false
	}
	set := func(changes map[string]*string, present map[string]string, key, value string) {
		if key != "" && present[key] != value {
			changes[key] = &value
			if value == "" {
				changes[key] = nil
			}
		}
	}
	declared, _ := p.find(m.role)
	set(patch.Labels, m.pod.Labels, roleLabel, declared.label)
	set(patch.Labels, m.pod.Labels, p.accessLabel, declared.accessMode)

	stored := m.reportState
	stored.Version, stored.Wrote = reportsVersion, [2]string{m.pod.Annotations[versionAnnotation], m.pod.Annotations[authorityAnnotation]}
	if r := stored.Competitor; m.role == "" && r != nil && r.Claim.Clock == byTime && latest.Clock == byTime {
		// KubeBlocks, should it return, must also take the loser's older reports for stale.
		latest.At = max(latest.At, r.Claim.At)
	}
	switch {
	case latest.Clock == byAuthority:
		stored.Wrote[1] = fmt.Sprint(latest.Number)
	case latest.Clock == byTerm:
		stored.Wrote[0] = fmt.Sprint(latest.Number)
	case latest.At == 0:
	case p.textTimes:
		stored.Wrote[0] = time.UnixMicro(latest.At).UTC().Format(time.RFC3339Nano)
	default:
		stored.Wrote[0] = fmt.Sprint(latest.At)
	}
	text, _ := json.Marshal(stored) // it holds only strings and numbers
	set(patch.Annotations, m.pod.Annotations, versionAnnotation, stored.Wrote[0])
	set(patch.Annotations, m.pod.Annotations, authorityAnnotation, stored.Wrote[1])
	// A label that KubeBlocks set and that is right needs no note of ours.
	if len(patch.Labels)+len(patch.Annotations) > 0 || m.pod.Annotations[reportsAnnotation] != "" || len(stored.Claims) > 0 && m.role == "" {
		set(patch.Annotations, m.pod.Annotations, reportsAnnotation, string(text))
	}
	return patch, len(patch.Labels)+len(patch.Annotations) > 0
}

// inWriteOrder puts the pods that take an exclusive role last, so that it never has two holders.
func (d *decision) inWriteOrder(p *parent) []*member {
	taking, others := lo.FilterReject(d.members, func(m *member, _ int) bool { return p.exclusive(m.role) })
	return append(others, taking...)
}
