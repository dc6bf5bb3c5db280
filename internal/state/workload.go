package state

import "strings"

// Workload is one line of the Overview.
type Workload struct {
	Namespace, Name string
	// StatefulSet is true when a StatefulSet of this name exists.
	StatefulSet    bool
	Ready, Desired int
	// Primaries are the primary pods; HasRoles is true when there should be one.
	Primaries []string
	HasRoles  bool
	// Faults names the faults in force.
	Faults []string
	// Volumes sums up the sizes, and VolumePhase is the least settled phase.
	Volumes     string
	VolumePhase VolumePhase
	// Resizing is true while its claims are expected to differ.
	Resizing bool
	// Slots sums up the Redis that the workload is part of.
	Slots              string
	Problems, Warnings int
}

// Key implements Row.
func (w Workload) Key() Key {
	return Key{ID: Name{w.Namespace, w.Name}.String(), Troubled: w.Problems > 0, Namespace: w.Namespace, Name: w.Name}
}

// Workloads implements Row.
func (w Workload) Workloads() []Name { return named(w.Namespace, w.Name) }

// SearchText implements Row.
func (w Workload) SearchText() string {
	return w.Name + " " + w.Namespace + " " + string(w.VolumePhase) + " " + strings.Join(w.Faults, ", ")
}
