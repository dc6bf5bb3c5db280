package roles

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/chaos/fault"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// labelGrace is how long a reconciler may take over a report before the label counts as wrong.
const labelGrace = 5 * time.Second

func (s *System) publish(_ context.Context, workload state.Name) (again time.Duration, err error) {
	pods, p, now := s.members.Get(workload), s.parentOf(workload), time.Now()
	servers := s.env.Store.Redis.Of(workload)
	if p == nil && len(servers) == 0 {
		pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return s.WorkloadOf(pod) == "" })
	}
	rows := labelRows(workload, pods, s.conventions)
	var events []*corev1.Event
	if p != nil {
		events = s.eventsOf(pods)
		again = addReports(rows, p, decide(p, pods, events, false, now), now)
	}
	mirrored, unheard := s.pods.Mirrored(), false
	for _, cluster := range servers {
		addLiveRoles(rows, cluster)
		if cluster.Mirrored && !s.pods.Mirrored() {
			for i := range rows {
				rows[i].Disagreement = "" // old roles beside live labels prove nothing
			}
		}
		mirrored, unheard = mirrored || cluster.Mirrored, unheard || cluster.State == state.RedisUnreachable
	}
	// What changed since an earlier run did not change just now.
	if len(rows) == 0 || mirrored {
		delete(s.stories, workload)
	} else if !unheard || !s.stories[workload].awaitsRedis(rows) {
		s.tell(workload, rows, p, events, now)
	}
	troubled := isTroubled(rows) && s.pods.State(workload.Namespace) != state.Syncing
	for i := range rows {
		rows[i].Troubled = troubled
	}
	s.env.Store.Roles.Replace(workload.String(), rows...)
	return again, nil
}

// labelRows reads what the pods say of themselves.
func labelRows(workload state.Name, pods []*corev1.Pod, known []convention) []state.Role {
	var shared *convention
	for _, pod := range pods {
		if c := conventionOf(pod, known); c != nil && (shared == nil || len(shared.Primary) == 0) {
			shared = c
		}
	}
	rows := make([]state.Role, len(pods))
	for i, pod := range pods {
		row := podRow(workload, pod)
		if c := cmp.Or(conventionOf(pod, known), shared); c != nil {
			row.Role, row.Primary = c.read(pod)
			if row.Role != "" {
				row.Source = c.Label
			}
			if !c.fixed {
				row.LabelRole = row.Role
				row.Elects = pod.Labels["redis_setup_type"] != "cluster" && (c.Label != roleLabel || row.Primary || slices.Contains(followerNames, row.Role))
			}
		}
		if version, ok := parseVersion(pod.Annotations[versionAnnotation]); ok && version.At != 0 && row.Role != "" {
			row.Since = time.UnixMicro(version.At)
		}
		rows[i] = row
	}
	return rows
}

// followerNames imply a leader. Without its parent, any other KubeBlocks role may not.
var followerNames = []string{"follower", "secondary", "slave", "replica", "learner", "candidate"}

func podRow(workload state.Name, pod *corev1.Pod) state.Role {
	row := state.Role{
		UID: string(pod.UID), Namespace: pod.Namespace, Workload: workload.Name, Pod: pod.Name,
		Ready: kube.PodReady(pod), Status: state.Sanitize(kube.PodStatus(pod)), Restarts: kube.PodRestarts(pod), Node: pod.Spec.NodeName,
	}
	if len(pod.Spec.Containers) > 0 {
		row.Container = pod.Spec.Containers[0].Name
	}
	if row.Status == string(corev1.PodRunning) && !row.Ready {
		row.Status = "NotReady"
	}
	if pause, paused := fault.PauseOf(pod); paused {
		row.PausedBy, row.Status = pause.Owner.String(), "Paused"
	}
	return row
}

// addReports sets the probes' word beside the labels. rows and d.members are in the same order.
func addReports(rows []state.Role, p *parent, d decision, now time.Time) (again time.Duration) {
	elects := slices.ContainsFunc(p.roles, func(r role) bool { return r.primary })
	for i, m := range d.members {
		row, latest := &rows[i], m.memory.Reports.latest()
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

// addLiveRoles lets Redis's own word stand over any label.
func addLiveRoles(rows []state.Role, cluster state.RedisCluster) {
	if cluster.State == state.RedisUnreachable {
		return
	}
	sharded := cluster.Mode == state.RedisClusterMode
	for _, node := range cluster.Nodes {
		at := slices.IndexFunc(rows, func(row state.Role) bool { return row.Pod == node.Pod })
		if at < 0 || node.Role == "" {
			continue
		}
		row, master := &rows[at], node.Role == state.RedisMaster
		if row.LabelRole != "" && row.Primary != master && !node.Down && row.Disagreement == "" {
			row.Disagreement = fmt.Sprintf("its label says %s but Redis says %s", row.LabelRole, node.Role)
		}
		if row.Primary != master {
			row.Since = time.Time{}
		}
		row.Role, row.Primary, row.Source = node.Role, master && (!sharded || node.Slots > 0), "redis"
		if node.Down && row.Serving() {
			row.Ready, row.Status = false, "NoAnswer"
		}
	}
	// The other half of a primary and its replicas may be another workload.
	for i := range rows {
		rows[i].Elects = cluster.Mode != state.RedisClusterMode && len(cluster.Members) == 1 && (rows[i].Elects || cluster.Mode == state.RedisReplication)
	}
}

func isTroubled(rows []state.Role) bool {
	primaries, elects := 0, false
	for _, row := range rows {
		if !row.Serving() || row.Disagreement != "" || row.BadReport != "" {
			return true
		}
		if elects = elects || row.Elects; row.Primary {
			primaries++
		}
	}
	return elects && primaries != 1
}
