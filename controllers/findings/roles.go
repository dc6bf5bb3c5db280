package findings

import (
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/state"
)

const (
	flapWindow  = 10 * time.Minute
	flapChanges = 4
)

func (r *report) roles(w state.Workload, related state.Related, changes []state.Event) {
	a := r.about(w.Target, w.Workloads())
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
			if role.FromDatabase && w.Target.Kind == state.KindRedis {
				f = workload.Fix{Command: state.Ballast("--no-ui --manage redis").In(role.Namespace), Action: "manage"}
			} else if role.Reported != "" && role.Reported != role.LabelRole && len(w.Primaries) <= 1 && !role.FromDatabase {
				f = workload.Fix{Command: state.Ballast("--no-ui --manage roles").In(role.Namespace), Action: "manage"}
			}
			pod.Add(state.Problem, "role-disagreement", f, "%s", role.Disagreement)
		}
		if role.BadReport != "" {
			pod.Add(state.Warning, "bad-role-report", workload.Run(state.Kubectl("events --for").With("pod/"+role.Pod).In(role.Namespace)), "its last role report was ignored: %s", role.BadReport)
		}
	}
	look := lookAt(w, slices.Concat(labelled, down))
	refuses := slices.ContainsFunc(related.Databases, func(d state.Database) bool {
		return slices.ContainsFunc(d.Members, func(m state.DatabaseMember) bool { return m.Refuses != "" && !m.Down })
	})
	if w.HasRoles && w.Desired > 0 {
		switch {
		case refuses && len(labelled) == 1: // that is the cause, and has its own finding
		case slices.ContainsFunc(related.Databases, func(d state.Database) bool { return d.RelayedBy != "" }):
			a.Add(state.Problem, "no-primary", look, "it takes writes only %s", w.Writable.Why)
		case len(w.Primaries) == 0 && strings.HasSuffix(w.Writable.Why, answersUnready):
			a.Add(state.Problem, "no-primary", look, "%s", w.Writable.Why)
		case len(w.Primaries) == 0 && len(labelled) > 0:
			a.Add(state.Problem, "no-primary", look, "no primary: %s does not serve, and none has taken over", state.JoinMax(labelled, 3))
		case len(w.Primaries) == 0:
			a.Add(state.Problem, "no-primary", look, "no primary among %s", state.Count(len(related.Roles), "pod"))
		case len(labelled) > 1 && !related.Roles[0].SeveralPrimaries:
			a.Add(state.Problem, "two-primaries", lookAt(w, labelled), "%d pods claim to be primary: %s", len(labelled), state.JoinMax(labelled, 4))
		}
	}
	if w.Desired > 0 && w.Ready*2 <= w.Desired && w.Ready < w.Desired {
		a.Add(state.Problem, "majority-not-ready", lookAt(w, down), "only %d of %d pods are ready", w.Ready, w.Desired)
	}
	recent := lo.CountBy(changes, func(event state.Event) bool { return !r.past(event.Time.Add(flapWindow)) })
	// Each shard may well change once, as when a node is lost.
	if recent >= flapChanges*max(1, len(w.Primaries)) {
		a.Add(state.Problem, "flapping", workload.Run(state.Ballast("get timeline --since 10m").In(w.Namespace)), "its primary changed %d times in %s, outside planned work", recent, state.FormatDuration(flapWindow))
	}
}

// lookAt points at the first suspect: only the database's own operator can elect or restart.
func lookAt(w state.Workload, suspects []string) workload.Fix {
	if len(suspects) > 0 {
		return workload.Run(state.Kubectl("describe pod").With(suspects[0]).In(w.Namespace))
	}
	return describeWorkload(w)
}

// unplannedChanges picks the changes of primary that nobody asked for. It leaves out those that only
// this host's mirror knows of, so that the answer does not depend on whose machine gives it.
func unplannedChanges(timeline []state.Event, operations []state.Operation, witnessed func(state.Event) bool) []state.Event {
	const aftermath = 2 * time.Minute
	changes := lo.Filter(timeline, func(event state.Event, _ int) bool {
		if !event.NewPrimary || event.Planned || !event.Shared && !witnessed(event) {
			return false
		}
		inOperation := slices.ContainsFunc(operations, func(op state.Operation) bool {
			return !op.Resizes() && event.Time.After(op.Started) && (op.State == state.Running || event.Time.Before(op.Updated.Add(5*time.Second)))
		})
		afterFault := slices.ContainsFunc(timeline, func(other state.Event) bool {
			return other.System == state.SystemChaos && !other.Time.After(event.Time) && event.Time.Sub(other.Time) < aftermath
		})
		return !inOperation && !afterFault
	})
	// A pod's own report and another process's sighting tell of one change.
	return slices.CompactFunc(changes, func(a, b state.Event) bool { return a.Object == b.Object && a.Witness != b.Witness })
}
