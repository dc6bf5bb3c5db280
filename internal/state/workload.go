package state

import (
	"strings"

	"github.com/samber/lo"
)

// Answer is what is known of a question about a database.
type Answer string

// The answers. An empty one means that the question was not asked.
const (
	Yes     Answer = "yes"
	No      Answer = "no"
	Unknown Answer = "unknown"
)

// Verdict is an answer, with its reason unless it is yes.
type Verdict struct {
	Answer Answer `json:"answer"`
	Why    string `json:"why,omitempty"`
}

func (v Verdict) String() string { return strings.TrimSuffix(string(v.Answer)+": "+v.Why, ": ") }

// Survival says whether a database would go on taking writes, by itself, after each kind of loss.
type Survival struct {
	Primary Verdict `json:"primary"`
	Node    Verdict `json:"node"`
	Zone    Verdict `json:"zone"`
}

// Workload is one line of the Overview: a database, or a StatefulSet that no driver knows.
type Workload struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Target is how to name it in a command.
	Target Ref `json:"target"`
	// Parts are the StatefulSets, or other groups of pods, that it is made of.
	Parts []Name `json:"-"`
	// Driver is empty where only labels and readiness are known.
	Driver  string `json:"driver,omitempty"`
	Ready   int    `json:"ready"`
	Desired int    `json:"desired"`
	// Outdated counts the pods that do not run their StatefulSet's current template.
	Outdated int `json:"outdated,omitempty"`
	// Primaries are the primary pods; HasRoles is true when there should be one.
	Primaries []string `json:"primaries,omitempty"`
	HasRoles  bool     `json:"-"`
	// Writable and Survives come from the database, so they are empty with no driver.
	Writable Verdict  `json:"writable,omitzero"`
	Survives Survival `json:"survives,omitzero"`
	// Standby follows a database elsewhere, and takes no writes by design.
	Standby bool `json:"standby,omitempty"`
	// Planned names the planned work that is under way.
	Planned string `json:"planned,omitempty"`
	// Faults names the faults in force.
	Faults []string `json:"-"`
	// Volumes sums up the sizes. Unsettled counts the PVCs in VolumePhase, the least settled phase.
	Volumes     string      `json:"-"`
	VolumePhase VolumePhase `json:"-"`
	Unsettled   int         `json:"-"`
	// Resizing is true while its claims are expected to differ.
	Resizing bool `json:"-"`
	// Slots sums up a Redis Cluster's slots.
	Slots     string `json:"-"`
	Problems  int    `json:"problems"`
	Warnings  int    `json:"warnings"`
	Unchecked int    `json:"unchecked"`
}

// ClassReadinessOnly is the Key.Class of a workload that has pods, and no driver.
const ClassReadinessOnly = "readiness only"

// ReadinessOnly reports whether its pods are judged by their labels and readiness alone.
func (w Workload) ReadinessOnly() bool { return w.Driver == "" && w.Desired > 0 }

// Key implements Row. The ID is that of the first part, which does not change with the name.
func (w Workload) Key() Key {
	return Key{
		ID: w.Workloads()[0].String(), Troubled: w.Problems > 0, Namespace: w.Namespace, Name: w.Name,
		Class: lo.Ternary(w.ReadinessOnly(), ClassReadinessOnly, ""),
	}
}

// Workloads implements Row.
func (w Workload) Workloads() []Name {
	if len(w.Parts) == 0 {
		return []Name{{w.Namespace, w.Name}}
	}
	return w.Parts
}

// SearchText implements Row.
func (w Workload) SearchText() string {
	text := w.Name + " " + w.Namespace + " " + w.Driver + " " + strings.Join(w.Faults, ", ")
	if w.Unsettled > 0 {
		text += " " + string(w.VolumePhase)
	}
	return text
}
