package state

import (
	"fmt"
	"time"
)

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
	Zone     string `json:"zone,omitempty"`
	// State is the database's own word for how the member is doing, such as "streaming".
	State string `json:"state,omitempty"`
	// A replica's lag is in bytes, or for etcd in entries. It is absent where it is not known.
	LagBytes   *int64 `json:"lagBytes,omitempty"`
	LagEntries *int64 `json:"lagEntries,omitempty"`
	// Timeline is PostgreSQL's timeline, or etcd's term.
	Timeline    int64 `json:"timeline,omitempty"`
	Synchronous bool  `json:"synchronous,omitempty"`
	// Follows names a replica's primary. Unwell is true where the database finds fault with the member.
	Follows string `json:"follows,omitempty"`
	Unwell  bool   `json:"-"`
	// Down says why the pod does not serve. It is the zero value while it does.
	Down Downtime `json:"-"`

	// LabelRole is the role in the pod's label, and Reported the last one that its probe sent.
	LabelRole string `json:"labelRole,omitempty"`
	Reported  string `json:"reportedRole,omitempty"`
	// Disagreement says how the label differs from the probe or the server.
	Disagreement string `json:"disagreement,omitempty"`
	// BadReport says why the pod's last report could not be read.
	BadReport string `json:"-"`
	// Elects is true when the workload should have exactly one primary, or with SeveralPrimaries at least one.
	Elects           bool `json:"-"`
	SeveralPrimaries bool `json:"-"`
	// PausedBy is the owner of the fault that holds the pod's images.
	PausedBy string `json:"pausedBy,omitempty"`
	// Created and Revision are the pod's. Outdated is true where its StatefulSet has a newer template.
	Created  time.Time `json:"-"`
	Revision string    `json:"-"`
	Outdated bool      `json:"outdated,omitempty"`
	// Leaving is true in a clean shutdown, as in a switchover.
	Leaving bool `json:"-"`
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
	return r.Pod + " " + r.Namespace + " " + r.Workload + " " + r.Role + " " + r.Status + " " + r.State + " " + r.Node + " " + r.Zone
}

// Serving reports whether the pod is up and not held by a fault.
func (r Role) Serving() bool { return r.Ready && r.PausedBy == "" }

// Lag writes how far a replica is behind, or is empty.
func (r Role) Lag() string {
	if r.LagEntries != nil {
		return fmt.Sprint(*r.LagEntries)
	} else if r.LagBytes != nil {
		return MemorySize(*r.LagBytes)
	}
	return ""
}

// Downtime is why a pod does not serve.
type Downtime struct {
	// Reason follows the pod's name. Detail is what the kubelet or the scheduler added.
	Reason, Detail string
	// Container is the one at fault, and Crashed is true if it has an earlier run whose log tells why.
	Container string
	Crashed   bool
	// Since is when it stopped serving, and Grace how long that may last before it is a problem.
	Since time.Time
	Grace time.Duration
	// Fix is set where the database's driver knows one.
	Fix Finding
}
