package findings

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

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
	wayBack := workload.Advise("apply its manifest again, with the size that its claims have")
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

// resizeFlags name a pod's first claim template, with the size that its claim has.
func (w *watcher) resizeFlags(pod *corev1.Pod) []string {
	for _, volume := range pod.Spec.Volumes {
		if claim, found := w.claims.View().Get(pod.Namespace, volume.Name+"-"+pod.Name); found {
			return []string{"--size", claim.Spec.Resources.Requests.Storage().String(), "--volume", volume.Name}
		}
	}
	return nil
}
