package state

import "slices"

// FleetRow is a line of the Overview of several contexts.
type FleetRow struct {
	Context string
	Workload
}

// NewFleet makes the list of such lines. notify is called at each change.
func NewFleet(notify func()) *Index[FleetRow] { return newIndex[FleetRow](notify) }

// Key implements Row. The worst is first.
func (r FleetRow) Key() Key {
	key := r.Workload.Key()
	key.ID, key.Namespace, key.Group = r.Context+"\x00"+key.ID, r.Context, r.Namespace
	key.Order = int64(slices.Index([]bool{r.Writable.Answer == No && r.Problems > 0, r.Problems > 0, r.Unchecked > 0, r.Warnings > 0, true}, true))
	return key
}

// SearchText implements Row.
func (r FleetRow) SearchText() string { return r.Context + " " + r.Workload.SearchText() }
