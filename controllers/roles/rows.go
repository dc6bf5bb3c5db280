package roles

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	labeldriver "github.com/ballast-ops/ballast/controllers/driver/labels"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// labelGrace is how long a reconciler may take over a report before the label counts as wrong.
const labelGrace = 5 * time.Second

func (s *Controller) publish(_ context.Context, name state.Name) (again time.Duration, err error) {
	pods, p, now := s.members.View().Get(name), s.shown.parentOf(name), time.Now()
	databases := s.Store.Databases.Of(name)
	if p == nil && len(databases) == 0 {
		pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return s.Labels.WorkloadOf(pod) == "" })
	}
	rows := labelRows(name, pods, s.Labels)
	var events []*corev1.Event
	if p != nil {
		events = s.eventsOf(pods)
		again = addReports(rows, p, decide(p, pods, events, false, now), now)
	}
	mirrored, unreachable := s.pods.View().Mirrored(), false
	for _, database := range databases {
		addLiveRoles(rows, database)
		if database.Mirrored && !s.pods.View().Mirrored() {
			for i := range rows {
				rows[i].Disagreement = "" // old roles beside live labels prove nothing
			}
		}
		mirrored, unreachable = mirrored || database.Mirrored, unreachable || database.Unreachable
	}
	// What changed since an earlier run did not change just now.
	if len(rows) == 0 || mirrored {
		delete(s.histories, name)
	} else if !unreachable || !s.histories[name].awaitsDatabase(rows) {
		s.recordChanges(name, rows, p, events, now)
	}
	troubled := isTroubled(rows) && s.pods.State(name.Namespace) != state.Syncing
	for i := range rows {
		rows[i].Troubled = troubled
	}
	s.Store.Roles.Replace(name.String(), rows...)
	return again, nil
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
	if database.Unreachable {
		return
	}
	for _, member := range database.Members {
		at := slices.IndexFunc(rows, func(row state.Role) bool { return row.Pod == member.Pod })
		if at < 0 {
			continue
		}
		row := &rows[at]
		if row.LabelRole != "" && row.Primary != member.Writable && !member.Down && row.Disagreement == "" {
			row.Disagreement = fmt.Sprintf("its label says %s but %s says %s", row.LabelRole, database.Product, member.Role)
		}
		if row.Primary != member.Writable {
			row.Since = time.Time{}
		}
		row.Role, row.Primary, row.Source, row.FromDatabase = member.Role, member.Primary, database.Driver, true
		if member.Down && row.Serving() {
			row.Ready, row.Status = false, "NoAnswer"
		}
	}
	// The other half of a primary and its replicas may be another workload.
	for i := range rows {
		rows[i].Elects = !database.Sharded && len(database.Parts) == 1 && (rows[i].Elects || database.Replicated)
	}
}

func isTroubled(rows []state.Role) bool {
	unwell := slices.ContainsFunc(rows, func(row state.Role) bool { return !row.Serving() || row.Disagreement != "" || row.BadReport != "" })
	elects := slices.ContainsFunc(rows, func(row state.Role) bool { return row.Elects })
	return unwell || elects && lo.CountBy(rows, func(row state.Role) bool { return row.Primary }) != 1
}
