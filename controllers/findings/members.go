package findings

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// plannedGrace is how long planned work may keep a member down.
const plannedGrace = 5 * time.Minute

// members reports each member that is down: as a warning at first, and as a problem once it stays so.
func (r *report) members(w state.Workload, related state.Related, sets []*appsv1.StatefulSet) {
	for _, role := range related.Roles {
		// A paused pod is a fault in force, and has that finding when it lasts.
		if role.Down.Reason != "" && role.PausedBy == "" {
			r.memberDown(w, role, diagnosisOf(related, state.KindPod, role.Pod), sets)
		}
	}
	// The pods of a Deployment have no rows.
	for _, database := range related.Databases {
		for _, m := range database.Members {
			if m.Down && len(related.Roles) == 0 && len(sets) == 0 && !database.Mirrored {
				pod := state.Ref{Kind: state.KindPod, Namespace: w.Namespace, Name: m.Pod}
				r.about(pod, w.Workloads()).Add(state.Problem, "member-down", workload.Run(state.Kubectl("describe").On(pod)), "%s", cmp.Or(m.Reason, "it is not running"))
			}
		}
	}
	if missing := w.Desired - len(related.Roles); missing > 0 && len(related.Roles)+len(sets) > 0 || missing > 0 && w.Target.Kind == state.KindCluster {
		r.membersMissing(w, related, missing)
	}
}

func diagnosisOf(related state.Related, kind, name string) state.Diagnosis {
	return lo.FindOrElse(related.Diagnoses, state.Diagnosis{}, func(d state.Diagnosis) bool { return d.Object.Kind == kind && d.Object.Name == name })
}

func lastEvent(diagnosis state.Diagnosis, reasons ...string) (state.Warned, bool) {
	event, _, found := lo.FindLastIndexOf(diagnosis.Events, func(e state.Warned) bool { return slices.Contains(reasons, e.Reason) })
	return event, found
}

func (r *report) memberDown(w state.Workload, role state.Role, diagnosis state.Diagnosis, sets []*appsv1.StatefulSet) {
	down, pod := role.Down, state.Ref{Kind: state.KindPod, Namespace: role.Namespace, Name: role.Pod}
	if event, found := lastEvent(diagnosis, "FailedMount", "FailedAttachVolume", "FailedMapVolume"); found && strings.HasPrefix(down.Reason, "has not started") {
		down.Reason, down.Detail, down.Grace = "cannot mount a volume", event.Message, min(down.Grace, 30*time.Second)
	} else if event, found := lastEvent(diagnosis, "Unhealthy", "FailedCreatePodSandBox", "FailedPostStartHook"); found && down.Detail == "" && !event.Last.Before(down.Since.Add(-time.Minute)) {
		if down.Detail = event.Message; down.Crashed && !strings.HasPrefix(event.Message, "Readiness") && event.Reason == "Unhealthy" {
			down.Reason += ", after a failed liveness or startup probe"
		}
	}
	// CloudNativePG restarts an old primary in a way that reads as a crash.
	if w.Planned != "" && down.Fix.Fix == "" && (down.Grace > 0 || !strings.HasPrefix(w.Planned, rollout)) {
		down.Grace = max(down.Grace, plannedGrace)
	}
	severity, check := state.Warning, "member-down"
	if down.Grace == 0 || down.Grace < math.MaxInt64 && r.past(down.Since.Add(down.Grace)) {
		severity = state.Problem
	}
	fix := workload.Run(state.Kubectl("describe").On(pod))
	if down.Crashed || role.Status == workload.NoAnswer {
		fix = workload.ReadLog(pod.Namespace, pod.Name, cmp.Or(down.Container, role.Container))
		fix.Command = fix.Command.WithIf(down.Crashed && role.Restarts > 0, "--previous")
	}
	evidence := "it " + down.Reason
	if why, cure := stuckRollout(role, sets); why != "" && severity == state.Problem {
		check, evidence, fix = "rollout-stuck", evidence+"; "+why, cure
	}
	r.about(pod, w.Workloads()).Add(severity, check, fix, "%s", evidence)
	finding := &r.findings[len(r.findings)-1]
	if finding.Detail = down.Detail; down.Fix.Fix != "" {
		finding.Fix, finding.Runnable = down.Fix.Fix, down.Fix.Runnable
	}
}

// stuckRollout says why the StatefulSet controller will wait for this pod for ever, or is empty.
func stuckRollout(role state.Role, sets []*appsv1.StatefulSet) (why string, fix workload.Fix) {
	stem, _ := kube.SplitOrdinal(role.Pod)
	set, found := lo.Find(sets, func(set *appsv1.StatefulSet) bool { return set.Name == stem })
	if !found || set.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType || role.Revision == "" || role.Status == workload.NoAnswer || role.Status == "Terminating" {
		return "", fix
	}
	ref := state.Ref{Kind: state.KindStatefulSet, Namespace: set.Namespace, Name: set.Name}
	replace := state.Kubectl("delete --wait=false").On(state.Ref{Kind: state.KindPod, Namespace: role.Namespace, Name: role.Pod})
	switch {
	case role.Revision != set.Status.UpdateRevision && role.Revision != set.Status.CurrentRevision:
		return fmt.Sprintf("it runs a template that %s has given up, and the controller does not replace a pod that is not Ready", ref), workload.Run(replace)
	case role.Revision == set.Status.UpdateRevision && set.Status.UpdateRevision != set.Status.CurrentRevision && int(set.Status.UpdatedReplicas) < kube.Replicas(set):
		return fmt.Sprintf("it runs the new template, so the rollout of %s cannot go on", ref), workload.Fix{Command: state.Kubectl("rollout undo").On(ref), Then: []state.Command{replace}}
	}
	return "", fix
}

// membersMissing is a problem only where the controller says that it cannot make a pod, or where none is left.
func (r *report) membersMissing(w state.Workload, related state.Related, missing int) {
	severity, detail := state.Warning, ""
	for _, part := range w.Workloads() {
		if event, found := lastEvent(diagnosisOf(related, state.KindStatefulSet, part.Name), "FailedCreate"); found {
			severity, detail = state.Problem, event.Message
		}
	}
	// An ordered StatefulSet waits for the pod before, which has its own finding.
	if severity == state.Warning && slices.ContainsFunc(related.Roles, func(role state.Role) bool { return role.Down.Reason != "" }) {
		return
	}
	if w.Target.Kind == state.KindCluster && w.Planned == "" {
		severity = state.Problem
	}
	r.about(w.Target, w.Workloads()).Add(severity, "member-missing", describeWorkload(w), "%d of its %d pods %s not exist", missing, w.Desired, state.ByNumber(missing, "does", "do"))
	r.findings[len(r.findings)-1].Detail = detail
}

func describeWorkload(w state.Workload) workload.Fix {
	switch w.Target.Kind {
	case state.KindWorkload:
		return workload.Run(state.Ballast("get roles -o wide").In(w.Namespace))
	case state.KindCluster:
		return workload.Run(state.Kubectl("describe").With("clusters.postgresql.cnpg.io/" + w.Target.Name).In(w.Namespace))
	}
	return workload.Run(state.Kubectl("describe").On(w.Target))
}
