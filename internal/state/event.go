package state

import "time"

// EventKind is a sort of event.
type EventKind string

// The kinds of event.
const (
	EventPrimary     EventKind = "primary"
	EventPrimaryLost EventKind = "primary-lost"
	EventFinding     EventKind = "finding"
	EventCleared     EventKind = "cleared"
	EventOutage      EventKind = "outage"
	EventWritable    EventKind = "writable"
)

// SystemFindings is the Event.System of findings and outages.
const SystemFindings = "findings"

// Event is one line of the timeline.
type Event struct {
	// ID makes recording the same fact twice harmless. Record derives one when it is empty.
	ID        string    `json:"-"`
	Time      time.Time `json:"time"`
	Namespace string    `json:"namespace"`
	Workload  string    `json:"workload,omitempty"`
	System    string    `json:"system"`
	Object    string    `json:"object"`
	Text      string    `json:"text"`
	// Kind says what sort of fact it is, where a program may want to know. Check is a finding's rule.
	Kind  EventKind `json:"kind,omitempty"`
	Check string    `json:"check,omitempty"`
	// Seconds is the length of the outage that it ends.
	Seconds float64 `json:"seconds,omitempty"`
	// Planned marks a change of primary that someone asked for.
	Planned bool `json:"planned,omitempty"`
	// Shared marks a fact that the cluster holds, so that every host knows it.
	Shared bool `json:"-"`
	// Alarming marks a loss or a failure.
	Alarming bool `json:"-"`
	// Logged marks a decision of this process, which has its line in the log already.
	Logged bool `json:"-"`
	// NewPrimary marks a change of primary.
	NewPrimary bool `json:"-"`
	// Failover is how long a workload had no primary, on the event that ends that.
	Failover time.Duration `json:"-"`
	// Witness is the process that saw it.
	Witness string `json:"-"`
}

// repeats reports whether another process has noted the same change.
func (e Event) repeats(other Event) bool {
	return e.ID != other.ID && e.Witness != other.Witness && e.System == other.System && e.Object == other.Object &&
		e.Time.Sub(other.Time).Abs() < 3*time.Second && e.NewPrimary == other.NewPrimary && e.Alarming == other.Alarming &&
		e.Kind == other.Kind && e.Check == other.Check
}

// Key implements Row. The newest event is first.
func (e Event) Key() Key { return Key{ID: e.ID, Order: -e.Time.UnixNano()} }

// Workloads implements Row.
func (e Event) Workloads() []Name { return named(e.Namespace, e.Workload) }

// SearchText implements Row.
func (e Event) SearchText() string {
	return e.Object + " " + e.Namespace + " " + e.Workload + " " + e.System + " " + e.Text
}
