package state

import (
	"slices"
	"strings"
)

// Severity is how much a finding matters.
type Severity string

// The severities. Only a problem fails `check`.
const (
	Problem Severity = "problem"
	Warning Severity = "warning"
	// Unchecked stands for something that could not be read.
	Unchecked Severity = "unchecked"
)

// Finding is one thing that is wrong.
type Finding struct {
	Severity Severity `json:"severity"`
	// Check names the rule, such as "no-primary".
	Check     string `json:"check"`
	Namespace string `json:"namespace"`
	Workload  string `json:"workload,omitempty"`
	Object    string `json:"object"`
	Evidence  string `json:"evidence"`
	// Detail is what a program said of it, such as a probe's output. It is shown, and never stored.
	Detail string `json:"detail,omitempty"`
	// Fix is a command line if Runnable, and otherwise advice. Action is the console's action that
	// does the same, if one does.
	Fix      string `json:"fix"`
	Runnable bool   `json:"-"`
	Action   string `json:"-"`
	// Fault names a running fault that the finding coincides with.
	Fault string `json:"fault,omitempty"`
	// Planned names planned work that it coincides with.
	Planned string `json:"planned,omitempty"`
}

// Summary names the object once, and gives the evidence.
func (f Finding) Summary() string {
	if f.Severity == Unchecked && strings.HasPrefix(f.Evidence, f.Object) {
		return f.Evidence
	}
	return f.Object + ": " + f.Evidence
}

// Key implements Row.
func (f Finding) Key() Key {
	return Key{
		ID: f.Namespace + "/" + f.Object + "/" + f.Check, Troubled: f.Severity == Problem, Class: string(f.Severity),
		Order: int64(slices.Index([]Severity{Problem, Warning, Unchecked}, f.Severity)), Namespace: f.Namespace, Group: f.Object, Name: f.Check,
	}
}

// Workloads implements Row.
func (f Finding) Workloads() []Name { return named(f.Namespace, f.Workload) }

// SearchText implements Row.
func (f Finding) SearchText() string { return f.Object + " " + f.Check }

// During names the fault or the planned work that the finding coincides with, or is empty.
func (f Finding) During() string {
	if f.Fault == "" && f.Planned != "" {
		return f.Planned + " (planned)"
	}
	return f.Fault
}
