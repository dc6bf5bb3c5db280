package state

import "time"

// Role is one pod of a stateful workload.
type Role struct {
	UID       string `json:"-"`
	Namespace string `json:"namespace"`
	Workload  string `json:"workload"`
	Pod       string `json:"pod"`
	Role      string `json:"role"`
	Primary   bool   `json:"primary"`
	// Source says where the role was read: a label's key, or a driver's name for the database's own word.
	Source string `json:"source,omitempty"`
	// FromDatabase is true where Source is the database itself.
	FromDatabase bool `json:"-"`
	// Since is when the role was reported or seen to change; zero when that is not known.
	Since time.Time `json:"since,omitzero"`
	Ready bool      `json:"ready"`
	// Status is the pod's state in a word, as kubectl shows it, or "Paused" under a fault.
	Status   string `json:"status"`
	Restarts int32  `json:"restarts"`
	Node     string `json:"node,omitempty"`

	// LabelRole is the role in the pod's label, and Reported the last one that its probe sent.
	LabelRole string `json:"labelRole,omitempty"`
	Reported  string `json:"reportedRole,omitempty"`
	// Disagreement says how the label differs from the probe or the server.
	Disagreement string `json:"-"`
	// BadReport says why the pod's last report could not be read.
	BadReport string `json:"-"`
	// Elects is true when the workload should have exactly one primary.
	Elects bool `json:"-"`
	// PausedBy is the owner of the fault that holds the pod's images.
	PausedBy string `json:"pausedBy,omitempty"`
	// Container is the first container, for the kubectl lines.
	Container string `json:"-"`
	// Troubled is the same for all pods of a workload, so that they stay together.
	Troubled bool `json:"-"`
}

// Key implements Row.
func (r Role) Key() Key {
	return Key{ID: r.UID, Troubled: r.Troubled, Namespace: r.Namespace, Group: r.Workload, Name: r.Pod}
}

// Workloads implements Row.
func (r Role) Workloads() []Name { return named(r.Namespace, r.Workload) }

// SearchText implements Row.
func (r Role) SearchText() string {
	return r.Pod + " " + r.Namespace + " " + r.Workload + " " + r.Role + " " + r.Status + " " + r.Node
}

// Serving reports whether the pod is up and not held by a fault.
func (r Role) Serving() bool { return r.Ready && r.PausedBy == "" }
