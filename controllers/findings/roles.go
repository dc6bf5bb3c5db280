package findings

import (
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/state"
)

const (
	flapWindow  = 10 * time.Minute
	flapChanges = 4
)

func refOf(w state.Workload) state.Ref {
	if w.StatefulSet {
		return state.Ref{Kind: state.KindStatefulSet, Namespace: w.Namespace, Name: w.Name}
	}
	return state.Ref{Kind: "workload", Namespace: w.Namespace, Name: w.Name}
}

func (r *report) roles(w state.Workload, related state.Related, events []state.Event) {
	a := r.about(refOf(w), w.Workloads())
	var labelled, down []string
	for _, role := range related.Roles {
		pod := r.about(state.Ref{Kind: state.KindPod, Namespace: role.Namespace, Name: role.Pod}, w.Workloads())
		if role.Primary {
			labelled = append(labelled, role.Pod)
		}
		if !role.Serving() {
			down = append(down, role.Pod)
		}
		if role.Disagreement != "" {
			f := lookAt(w, []string{role.Pod})
			if role.Reported != "" && role.Reported != role.LabelRole && len(w.Primaries) <= 1 && !role.FromDatabase {
				f = workload.Fix{Command: state.Ballast("--no-ui --manage roles").In(role.Namespace), Action: "manage"}
			}
			pod.Add(state.Problem, "role-disagreement", f, "%s", role.Disagreement)
		}
		if role.BadReport != "" {
			pod.Add(state.Warning, "bad-role-report", workload.Run(state.Kubectl("events --for").With("pod/"+role.Pod).In(role.Namespace)), "its last role report was ignored: %s", role.BadReport)
		}
	}
	look := lookAt(w, slices.Concat(labelled, down))
	if slices.ContainsFunc(related.Roles, func(role state.Role) bool { return role.Elects }) && w.Desired > 0 {
		switch {
		case len(w.Primaries) == 0 && len(labelled) > 0:
			a.Add(state.Problem, "no-primary", look, "no primary: %s is not ready, and none has taken over", state.JoinMax(labelled, 3))
		case len(w.Primaries) == 0:
			a.Add(state.Problem, "no-primary", look, "no primary among %s", state.Count(len(related.Roles), "pod"))
		case len(labelled) > 1:
			a.Add(state.Problem, "two-primaries", lookAt(w, labelled), "%d pods claim to be primary: %s", len(labelled), state.JoinMax(labelled, 4))
		}
	}
	if w.Desired > 0 && w.Ready*2 <= w.Desired && w.Ready < w.Desired {
		a.Add(state.Problem, "majority-not-ready", lookAt(w, down), "only %d of %d pods are ready", w.Ready, w.Desired)
	}
	changes := lo.CountBy(events, func(event state.Event) bool { return event.NewPrimary && !r.past(event.Time.Add(flapWindow)) })
	// Each shard may well change once, as when a node is drained.
	if changes >= flapChanges*max(1, len(w.Primaries)) {
		a.Add(state.Problem, "flapping", workload.Run(state.Ballast("get timeline --since 10m").In(w.Namespace)), "its primary changed %d times in %s", changes, state.FormatDuration(flapWindow))
	}
}

// lookAt points at the first suspect: only the database's own operator can elect or restart.
func lookAt(w state.Workload, suspects []string) workload.Fix {
	if len(suspects) > 0 {
		return workload.Run(state.Kubectl("describe pod").With(suspects[0]).In(w.Namespace))
	} else if w.StatefulSet {
		return workload.Run(state.Kubectl("describe").On(refOf(w)))
	}
	return workload.Run(state.Ballast("get roles -o wide").In(w.Namespace))
}
