package cli

import "github.com/ballast-ops/ballast/internal/state"

func listVolumes(store *state.Store) listing {
	return tabulate(store.Volumes.All(), "persistentvolumeclaims", "NAMESPACE CLAIM PHASE REQUESTED CAPACITY REASON | WORKLOAD CLASS SINCE", func(v state.Volume) []string {
		return []string{v.Namespace, v.Claim, string(v.Phase), v.Requested, v.Capacity, v.Reason, v.Workload, v.Class, clock(v.Since)}
	})
}
