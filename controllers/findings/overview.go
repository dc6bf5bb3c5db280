package findings

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// summarise makes the line of a database, less its counts of findings.
func summarise(parts []state.Name, sets []*appsv1.StatefulSet, related state.Related, p placement) state.Workload {
	name := parts[0]
	w := state.Workload{Namespace: name.Namespace, Name: name.Name, Parts: parts, Target: state.Ref{Kind: state.KindWorkload, Namespace: name.Namespace, Name: name.Name}}
	for _, set := range sets {
		w.Desired += kube.Replicas(set)
		w.Target.Kind = lo.Ternary(set.Name == name.Name, state.KindStatefulSet, w.Target.Kind)
	}
	for _, role := range related.Roles {
		stem, _ := kube.SplitOrdinal(role.Pod)
		if !slices.ContainsFunc(sets, func(set *appsv1.StatefulSet) bool { return set.Name == stem || set.Name == role.Workload }) {
			w.Desired++
		}
		w.Outdated += lo.Ternary(role.Outdated, 1, 0)
	}
	for _, role := range related.Roles {
		w.HasRoles = w.HasRoles || role.Elects
		if !role.Serving() {
			continue
		}
		w.Ready++
		if role.Primary {
			w.Primaries = append(w.Primaries, role.Pod)
		}
	}
	for _, e := range related.Chaos {
		if e.InForce && !slices.Contains(w.Faults, e.Action) {
			w.Faults = append(w.Faults, e.Action)
		}
	}
	for _, op := range related.Operations {
		w.Resizing = w.Resizing || op.Resizes() && !op.Finished()
		if op.Kind == state.OperationDrill && !op.Finished() {
			w.Faults = append(w.Faults, op.Kind)
		}
	}
	w.Volumes, w.VolumePhase = summariseVolumes(related.Volumes)
	w.Unsettled = lo.CountBy(related.Volumes, func(v state.Volume) bool { return v.Phase == w.VolumePhase && v.Phase != state.VolumeModified })
	w.Resizing = w.Resizing || slices.ContainsFunc(related.Volumes, func(v state.Volume) bool { return v.Phase == state.VolumePreparing })
	if len(related.Databases) > 0 {
		addDatabase(&w, related.Databases[0], related.Roles, p)
	}
	return w
}

func addDatabase(w *state.Workload, d state.Database, roles []state.Role, p placement) {
	w.Name, w.Target, w.Driver = cmp.Or(d.Name, w.Name), cmp.Or(d.Target, w.Target), cmp.Or(d.Driver, "unknown")
	w.Slots, w.Standby, w.Desired = d.Slots, d.Standby, cmp.Or(d.Desired, w.Desired)
	// The pods of a Deployment have no rows.
	if len(roles) == 0 && w.Desired == 0 {
		for _, m := range d.Members {
			w.Desired, w.Ready = w.Desired+1, w.Ready+lo.Ternary(m.Down, 0, 1)
			if m.Primary && !m.Down {
				w.Primaries = append(w.Primaries, m.Pod)
			}
		}
	}
	w.Writable = writable(d, roles)
	w.Survives = p.survival(d, roles, w.Writable)
}

func summariseVolumes(volumes []state.Volume) (sizes string, phase state.VolumePhase) {
	if len(volumes) == 0 {
		return "", ""
	}
	order := []state.VolumePhase{state.VolumeModified, state.VolumePending, state.VolumePreparing, state.VolumeModifying, state.VolumeCannotModify}
	phase = slices.MaxFunc(volumes, func(a, b state.Volume) int { return slices.Index(order, a.Phase) - slices.Index(order, b.Phase) }).Phase
	size := func(v state.Volume) string { return cmp.Or(v.Capacity, v.Requested) }
	bySize := func(a, b state.Volume) int { return cmp.Compare(bytesOf(size(a)), bytesOf(size(b))) }
	least, most := slices.MinFunc(volumes, bySize), slices.MaxFunc(volumes, bySize)
	sizes = size(least)
	if bySize(least, most) != 0 {
		sizes += "-" + size(most)
	}
	return fmt.Sprintf("%d x %s", len(volumes), sizes), phase
}
