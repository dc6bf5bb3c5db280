package state

import (
	"encoding/json"
	"time"
)

// A ConfigMap with JournalLabel holds an operation's journal under JournalKey.
const (
	JournalLabel = "ballast.ops/operation"
	JournalKey   = "journal.json"
)

// The kinds of operation that other systems take note of.
const (
	OperationResize     = "resize"
	OperationDrill      = "drill"
	OperationSwitchover = "switchover"
	OperationRestart    = "restart"
	OperationDrain      = "drain"
	// OperationResizeCluster is the resize of a CloudNativePG Cluster.
	OperationResizeCluster = "resize-cluster"
)

// OperationState is where an operation stands.
type OperationState string

// The states of an operation. The last three are final.
const (
	Running     OperationState = "running"
	Interrupted OperationState = "interrupted"
	Done        OperationState = "done"
	Failed      OperationState = "failed"
	Cancelled   OperationState = "cancelled"
)

// Final reports whether nothing is left to do.
func (s OperationState) Final() bool { return s == Done || s == Failed || s == Cancelled }

// Operation is a journalled piece of work.
type Operation struct {
	Namespace string         `json:"namespace"`
	Name      string         `json:"name"`
	Kind      string         `json:"kind"`
	Target    string         `json:"target"`
	State     OperationState `json:"state"`
	Command   string         `json:"command"`
	Step      string         `json:"step,omitempty"`
	Message   string         `json:"message,omitempty"`
	Progress  Progress       `json:"progress,omitzero"`
	AskedBy   string         `json:"askedBy"`
	// Holder is the process at work on it.
	Holder  string    `json:"holder,omitempty"`
	Started time.Time `json:"started"`
	Updated time.Time `json:"updated"`
	// Report is what the work measured, as its command printed it with -o json.
	Report  json.RawMessage `json:"report,omitempty"`
	Touches []Name          `json:"-"`
}

// Finished reports whether nothing is left to do.
func (o Operation) Finished() bool { return o.State.Final() }

// Ref names the operation as the target of resume or cancel.
func (o Operation) Ref() Ref { return Ref{Kind: KindOperation, Namespace: o.Namespace, Name: o.Name} }

// Key implements Row.
func (o Operation) Key() Key {
	return Key{
		ID: Name{o.Namespace, o.Name}.String(), Troubled: !o.Finished(), Order: -o.Started.UnixNano(),
		Namespace: o.Namespace, Name: o.Name,
	}
}

// Workloads implements Row.
func (o Operation) Workloads() []Name { return o.Touches }

// SearchText implements Row.
func (o Operation) SearchText() string { return o.Name + " " + o.Command + " " + string(o.State) }

// Resizes reports whether it changes volumes.
func (o Operation) Resizes() bool {
	return o.Kind == OperationResize || o.Kind == OperationResizeCluster
}
