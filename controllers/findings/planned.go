package findings

import (
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

const (
	rollout = "rollout of "
	// rejoinTime is how long after a pod's start its database may still be taking it back in.
	rejoinTime = time.Minute
)

// plannedWork names what someone is doing to a workload on purpose. All that it reads is in the
// cluster, so every host gives the same answer.
func (r *report) plannedWork(related state.Related, sets []*appsv1.StatefulSet) string {
	for _, op := range related.Operations {
		if op.State == state.Running && op.Kind != state.OperationDrill && !op.Resizes() {
			return "ballast " + op.Command
		}
	}
	for _, database := range related.Databases {
		if database.Planned != "" {
			return database.Planned
		}
	}
	for _, set := range sets {
		// A rollout that is held at a partition lasts, so it counts only while it replaces a pod.
		replacing := lo.SomeBy(related.Roles, func(role state.Role) bool {
			return role.Status == "Terminating" || role.Revision == set.Status.UpdateRevision && !r.past(role.Created.Add(lo.Ternary(role.Ready, rejoinTime, plannedGrace)))
		})
		rolls := set.Spec.UpdateStrategy.Type != appsv1.OnDeleteStatefulSetStrategyType && set.Status.UpdateRevision != set.Status.CurrentRevision
		if rolls && (replacing || int(set.Status.Replicas) == kube.Replicas(set)-1) {
			return rollout + "sts/" + set.Name
		}
	}
	return ""
}

// expectedInPlannedWork are the checks that a member's planned absence sets off. A write that fails is never among them.
var expectedInPlannedWork = []string{
	"replica-not-in-sync", "no-replica", "no-failover", "role-disagreement", "sentinels-disagree", "nodes-disagree", "stale-addresses", "archiving-fails",
}

// amid names planned work on the findings so far, and makes warnings of those that it is bound to cause.
func (r *report) amid(w state.Workload, roles []state.Role) {
	if w.Planned == "" {
		return
	}
	// A new pod that is Ready may not have been asked since it came up.
	up := w.Ready + lo.CountBy(roles, func(role state.Role) bool {
		return role.Status == workload.NoAnswer && !r.past(role.Created.Add(rejoinTime))
	})
	for i := range r.findings {
		finding := &r.findings[i]
		finding.Planned = w.Planned
		stillServes := finding.Check == "majority-not-ready" && w.Ready > 0 && up >= w.Desired-1
		// In ballast's own hand-over the old primary is paused or stopping.
		handsOver := (finding.Check == "two-primaries" || finding.Check == "patroni-hangs") &&
			slices.ContainsFunc([]string{state.OperationSwitchover, state.OperationRestart}, func(kind string) bool { return strings.HasPrefix(w.Planned, "ballast "+kind) })
		if finding.Severity == state.Problem && (stillServes || handsOver || slices.Contains(expectedInPlannedWork, finding.Check)) {
			finding.Severity = state.Warning
		}
	}
}
