package roles

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	labeldriver "github.com/ballast-ops/ballast/controllers/driver/labels"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// labelGrace is how long a reconciler may take over a report before the label counts as wrong.
const labelGrace = 5 * time.Second

// publish makes the rows of a whole database, since a primary may fail over to another StatefulSet.
func (s *Controller) publish(_ context.Context, name state.Name) (again time.Duration, err error) {
	parts, now := s.Store.PartsOf(name), time.Now()
	if parts[0] != name {
		delete(s.histories, name)
		name = parts[0]
	}
	databases := s.Store.Databases.OfAll(parts)
	var rows []state.Role
	var past []state.Event
	for _, part := range parts {
		partRows, handovers, wait := s.rowsOf(part, len(databases) > 0, now)
		rows, past, again = append(rows, partRows...), append(past, handovers...), max(again, wait)
	}
	mirrored, unread := s.pods.View().Mirrored(), false
	for _, database := range databases {
		addLiveRoles(rows, database)
		if database.Mirrored && !s.pods.View().Mirrored() {
			for i := range rows {
				rows[i].Disagreement = "" // old roles beside live labels prove nothing
			}
		}
		mirrored = mirrored || database.Mirrored || database.Pending
		unread = unread || database.Unreachable || slices.ContainsFunc(database.Members, func(m state.DatabaseMember) bool { return m.Unread })
	}
	// What changed since an earlier run did not change just now.
	if len(rows) == 0 || mirrored {
		delete(s.histories, name)
	} else if !unread || !s.histories[name].awaitsDatabase(rows) {
		s.recordChanges(name, rows, past, databases, now)
	}
	troubled := isTroubled(rows) && s.pods.State(name.Namespace) != state.Syncing
	for i := range rows {
		rows[i].Troubled = troubled
	}
	for _, part := range parts {
		s.Store.Roles.Replace(part.String(), lo.Filter(rows, func(row state.Role, _ int) bool { return row.Workload == part.Name })...)
	}
	return again, nil
}

// rowsOf reads what Kubernetes knows of one group of pods, with the changes of primary that their Events tell of.
func (s *Controller) rowsOf(name state.Name, isDatabase bool, now time.Time) (rows []state.Role, past []state.Event, again time.Duration) {
	pods, p := s.members.View().Get(name), s.shown.parentOf(name)
	if p == nil && !isDatabase {
		pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return s.Labels.WorkloadOf(pod) == "" })
	}
	rows = labelRows(name, pods, s.Labels)
	for i, pod := range pods {
		row, wait := &rows[i], time.Duration(0)
		row.Zone = cmp.Or(pod.Labels[corev1.LabelTopologyZone], s.Zones.Of(row.Node))
		row.Down, wait = workload.DowntimeOf(pod, now)
		again = max(again, wait)
		if stem, _ := kube.SplitOrdinal(pod.Name); row.Revision != "" {
			set, found := s.sets.View().Get(pod.Namespace, stem)
			row.Outdated = found && set.Status.UpdateRevision != "" && set.Status.UpdateRevision != row.Revision
		}
	}
	if p != nil {
		events := s.eventsOf(pods)
		again = max(again, addReports(rows, p, decide(p, pods, events, false, now), now))
		past = pastHandovers(p, events, pods, s.started)
	}
	return rows, past, again
}

// labelRows reads what the pods say of themselves.
func labelRows(name state.Name, pods []*corev1.Pod, driver *labeldriver.Driver) []state.Role {
	rows := make([]state.Role, len(pods))
	for i, role := range driver.Roles(pods) {
		pod := pods[i]
		row := state.Role{
			UID: string(pod.UID), Namespace: pod.Namespace, Workload: name.Name, Pod: pod.Name,
			Role: role.Name, Primary: role.Primary, Source: role.Label, Elects: role.Elects,
			Ready: kube.PodReady(pod), Restarts: kube.PodRestarts(pod), Node: pod.Spec.NodeName,
			Created: pod.CreationTimestamp.Time, Revision: pod.Labels[appsv1.StatefulSetRevisionLabel], Leaving: pod.DeletionTimestamp != nil,
		}
		row.Status, row.PausedBy = workload.PodStatus(pod)
		if role.Current {
			row.LabelRole = role.Name
		}
		if len(pod.Spec.Containers) > 0 {
			row.Container = pod.Spec.Containers[0].Name
		}
		if version, ok := parseVersion(pod.Annotations[versionAnnotation]); ok && version.At != 0 && row.Role != "" {
			row.Since = time.UnixMicro(version.At)
		}
		rows[i] = row
	}
	return rows
}

// addReports sets the probes' word beside the labels. rows and d.members are in the same order.
func addReports(rows []state.Role, p *parent, d decision, now time.Time) (again time.Duration) {
	elects := slices.ContainsFunc(p.roles, func(r role) bool { return r.primary })
	for i, m := range d.members {
		row, latest := &rows[i], m.reportState.Reports.latest()
		label := m.pod.Labels[roleLabel]
		declared, _ := p.find(label)
		row.Role, row.LabelRole, row.Primary, row.Elects, row.Source = label, label, declared.primary, elects, ""
		row.SeveralPrimaries = !slices.ContainsFunc(p.roles, func(r role) bool { return r.exclusive })
		row.BadReport = state.Sanitize(m.badReport)
		if label != "" {
			row.Source = roleLabel
		}
		if latest.At == 0 {
			continue
		}
		row.Reported, row.Since = latest.Role, time.UnixMicro(latest.At)
		if label == "" && m.role != "" {
			// Nobody writes the label, but the probe is still worth showing.
			declared, _ = p.find(m.role)
			row.Role, row.Primary, row.Source = declared.label, declared.primary, "probe"
		}
		age := now.Sub(row.Since)
		switch {
		case m.lostTo != "" && row.Serving():
			row.Disagreement = fmt.Sprintf("its probe also claims %s, but the claim of %s is newer", latest.Role, m.lostTo)
		case !strings.EqualFold(label, m.role) && m.lostTo == "":
			row.Disagreement = fmt.Sprintf("its label says %s but its probe says %s", cmp.Or(label, "nothing"), cmp.Or(latest.Role, "nothing"))
		}
		if row.Disagreement != "" && age.Abs() < labelGrace {
			row.Disagreement, again = "", time.Second
		}
	}
	return again
}

// addLiveRoles lets the database's own word stand over any label.
func addLiveRoles(rows []state.Role, database state.Database) {
	if database.Unreachable || database.Pending {
		return
	}
	members := lo.KeyBy(database.Members, func(m state.DatabaseMember) string { return m.Pod })
	led := slices.ContainsFunc(database.Members, func(m state.DatabaseMember) bool { return m.Primary && !m.Down })
	mayLead := false
	for i := range rows {
		row := &rows[i]
		member, isMember := members[row.Pod]
		if !isMember {
			if slices.ContainsFunc(database.Election.Voters, func(voter state.Voter) bool { return voter.Pod == row.Pod }) {
				row.Role, row.Primary, row.Source, row.FromDatabase = "sentinel", false, database.Driver, true
			}
			continue
		}
		mayLead = mayLead || member.Unread && row.Serving()
		addMember(row, member, database)
		// The label of a primary that is down stays until its pod is back.
		if row.Primary && led && !database.Sharded && (member.Down || member.Unread && !row.Serving()) {
			row.Role, row.Primary = "", false
		}
	}
	for i := range rows {
		rows[i].Elects = database.Replicated && (led || !mayLead)
	}
}

func addMember(row *state.Role, member state.DatabaseMember, database state.Database) {
	row.State, row.LagBytes, row.LagEntries, row.Timeline = member.State, member.LagBytes, member.LagEntries, member.Timeline
	row.Follows, row.Synchronous, row.Leaving = member.Follows, member.Synchronous, row.Leaving || member.Stopping
	row.Unwell = member.Down || member.OutOfSync || member.Refuses != ""
	if member.Role != "" {
		if row.LabelRole != "" && row.Primary != member.Writable && !member.Down && !member.Unread && row.Disagreement == "" {
			row.Disagreement = fmt.Sprintf("its label says %s but %s says %s", row.LabelRole, database.Product, member.Role)
		}
		if row.Primary != member.Writable {
			row.Since = time.Time{}
		}
		row.Role, row.Primary, row.Source, row.FromDatabase = member.Role, member.Primary, database.Driver, true
	}
	// With no reason the pod was not running when it was last asked, which its own status tells better.
	if !member.Down || member.Reason == "" {
		return
	}
	if row.Serving() {
		row.Ready, row.Status = false, workload.NoAnswer
		row.Down = state.Downtime{Reason: "is Ready, but " + member.Reason, Since: row.Created}
		if member.Starting {
			row.Down.Grace = math.MaxInt64
		}
	} else if row.Down.Grace > 0 && row.PausedBy == "" && (member.Stopping || !row.Leaving) {
		row.Down.Reason += ": " + member.Reason
	}
	if member.Fix.Fix != "" {
		row.Down.Fix, row.Down.Grace = member.Fix, 0
	}
}

func isTroubled(rows []state.Role) bool {
	unwell := slices.ContainsFunc(rows, func(row state.Role) bool {
		return !row.Serving() || row.Unwell || row.Disagreement != "" || row.BadReport != ""
	})
	elects := slices.ContainsFunc(rows, func(row state.Role) bool { return row.Elects })
	primaries := lo.CountBy(rows, func(row state.Role) bool { return row.Primary })
	return unwell || elects && (primaries == 0 || primaries > 1 && !rows[0].SeveralPrimaries)
}
