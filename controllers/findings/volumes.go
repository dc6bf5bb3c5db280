package findings

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

const (
	resizeGrace = 15 * time.Minute
	nearlyFull  = 0.90
)

func bytesOf(quantity string) int64 {
	parsed, _ := state.ParseQuantity(quantity) // an unbound PVC has none, which reads as zero
	return parsed.Value()
}

func (r *report) volumes(w state.Workload, volumes []state.Volume) {
	for _, v := range volumes {
		r.volume(v)
	}
	byTemplate := lo.GroupBy(volumes, func(v state.Volume) string { return v.Workload + "/" + v.Template })
	for _, key := range slices.Sorted(maps.Keys(byTemplate)) {
		if template := byTemplate[key][0].Template; template != "" {
			r.template(w, template, byTemplate[key])
		}
	}
}

func (r *report) volume(v state.Volume) {
	claim := state.Ref{Kind: state.KindClaim, Namespace: v.Namespace, Name: v.Claim}
	a, describe := r.about(claim, v.Workloads()), workload.Run(state.Kubectl("describe").On(claim))
	switch {
	case v.Failed:
		a.Add(state.Problem, "resize-failed", describe, "its change to %s failed: %s", v.Requested, v.Reason)
	// A PVC that nothing mounts rightly waits for its next mount.
	case v.Phase == state.VolumeModifying && v.Pod != "" && !v.Since.IsZero() && r.past(v.Since.Add(resizeGrace)):
		a.Add(state.Problem, "resize-stuck", describe, "it has been going from %s to %s for over %s: %s", v.Capacity, v.Requested, state.FormatDuration(resizeGrace), v.Reason)
	}
	if v.TotalBytes > 0 && float64(v.UsedBytes) >= nearlyFull*float64(v.TotalBytes) {
		target := claim
		if v.Template != "" {
			target.Kind, target.Name = lo.Ternary(v.Cluster != "", state.KindCluster, state.KindStatefulSet), v.Workload
		}
		a.Add(state.Problem, "volume-nearly-full", resize(target, "+50%", v), "it is %d%% full, of %s", v.UsedBytes*100/v.TotalBytes, v.Capacity)
	}
}

func resize(target state.Ref, size string, v state.Volume) workload.Fix {
	return workload.RunAction(state.Ballast("resize").On(target).With("--size", size).WithIf(v.Template != "", "--volume", v.Template))
}

// template compares requests, not capacities, which a driver may round up.
func (r *report) template(w state.Workload, template string, volumes []state.Volume) {
	// A failed request is a finding of its own, and no size to bring the others up to.
	if w.Resizing || slices.ContainsFunc(volumes, func(v state.Volume) bool { return v.Failed }) {
		return
	}
	bySize := func(a, b state.Volume) int { return cmp.Compare(bytesOf(a.Requested), bytesOf(b.Requested)) }
	least, most := slices.MinFunc(volumes, bySize), slices.MaxFunc(volumes, bySize)
	size := most.Requested
	if bytesOf(most.TemplateSize) > bytesOf(size) {
		size = most.TemplateSize
	}
	set := state.Ref{Kind: state.KindStatefulSet, Namespace: w.Namespace, Name: most.Workload}
	if most.Cluster != "" {
		set.Kind = state.KindCluster
	}
	a, even := r.about(set, w.Workloads()), resize(set, size, most)
	// One object can have one finding of a kind, so a second template waits for the first to be fixed.
	found := func(check string) bool {
		return slices.ContainsFunc(r.findings, func(f state.Finding) bool { return f.Check == check && f.Object == set.String() })
	}
	switch {
	case bySize(least, most) != 0 && !found("uneven-volumes"):
		a.Add(state.Problem, "uneven-volumes", even, "its %s volumes differ: %s has %s, %s has %s", template, least.Claim, least.Requested, most.Claim, most.Requested)
	case bySize(least, most) != 0 || most.TemplateSize == "" || bytesOf(most.TemplateSize) == bytesOf(most.Requested) || found("template-differs"):
	case most.ManagedBy != "" && size == most.Requested:
		// This is how a safe resize leaves a managed set.
		a.Add(state.Warning, "template-differs", workload.Run(even.Command.With("--dry-run")), "its template for %s says %s but its PVCs have %s, so a new replica would differ. %s manages it; the fix prints how to change it safely",
			template, most.TemplateSize, most.Requested, most.ManagedBy)
	default:
		a.Add(state.Problem, "template-differs", even, "its template for %s says %s but its PVCs have %s, so a new replica would differ", template, most.TemplateSize, most.Requested)
	}
}

// missingSetOf names the StatefulSet that a pod has lost. pod may be nil.
func missingSetOf(pod *corev1.Pod) []state.Name {
	if pod == nil || kube.MissingOwner(pod) == "" {
		return nil
	}
	return []state.Name{{Namespace: pod.Namespace, Name: kube.MissingOwner(pod)}}
}

// orphans reports pods whose StatefulSet is gone. It goes by the pods alone, since the journal may
// be gone too.
func (w *watcher) orphans(r *report, set state.Name, related state.Related) {
	pods := w.orphaned.View().Get(set)
	atWork := slices.ContainsFunc(related.Databases, func(d state.Database) bool { return d.Busy }) ||
		slices.ContainsFunc(related.Operations, func(op state.Operation) bool { return op.Kind == state.OperationResize && op.State == state.Running })
	if len(pods) == 0 || atWork || !w.sets.Live(set.Namespace) {
		return
	}
	ref := state.Ref{Kind: state.KindStatefulSet, Namespace: set.Namespace, Name: set.Name}
	wayBack := workload.Advise("apply its manifest again, with the size that its PVCs have")
	if flags := w.resizeFlags(pods[0]); flags != nil {
		wayBack = workload.Advise("%s creates it from secret/ballast-saved-%s, if a resize saved that; otherwise %s",
			state.Ballast("resize").On(ref).With(flags...).Hint(), set.Name, wayBack.Advice)
	}
	for _, op := range related.Operations {
		if op.Kind == state.OperationResize && op.State == state.Interrupted {
			wayBack = finish(op)
		}
	}
	r.about(ref, []state.Name{set}).Add(state.Problem, "missing-statefulset", wayBack, "it does not exist, so nothing would replace %s", state.JoinMax(kube.Names(pods), 3))
}

// resizeFlags name a pod's first claim template, with the size that its PVC has.
func (w *watcher) resizeFlags(pod *corev1.Pod) []string {
	for _, volume := range pod.Spec.Volumes {
		if claim, found := w.claims.View().Get(pod.Namespace, volume.Name+"-"+pod.Name); found {
			return []string{"--size", claim.Spec.Resources.Requests.Storage().String(), "--volume", volume.Name}
		}
	}
	return nil
}
