package findings

import (
	"cmp"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/ballast-ops/ballast/internal/state"
)

// summarise makes a workload's line, less its counts of findings. set may be nil.
func summarise(name state.Name, set *appsv1.StatefulSet, related state.Related) state.Workload {
	w := state.Workload{Namespace: name.Namespace, Name: name.Name, StatefulSet: set != nil, Desired: len(related.Roles)}
	if set != nil && set.Spec.Replicas != nil {
		w.Desired = int(*set.Spec.Replicas)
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
		w.Resizing = w.Resizing || op.Kind == state.OperationResize && !op.Finished()
		if op.Kind == state.OperationDrill && !op.Finished() {
			w.Faults = append(w.Faults, op.Kind)
		}
	}
	w.Volumes, w.VolumePhase = summariseVolumes(related.Volumes)
	w.Resizing = w.Resizing || slices.ContainsFunc(related.Volumes, func(v state.Volume) bool { return v.Phase == state.VolumePreparing })
	for _, database := range related.Databases {
		w.Slots = database.Summary
	}
	return w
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
