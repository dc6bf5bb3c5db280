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
	EventEviction    EventKind = "eviction"
	EventDeletion    EventKind = "deletion"
	EventRestart     EventKind = "restart"
	EventRollout     EventKind = "rollout"
	EventCordon      EventKind = "cordon"
)

// CatchUp is how long after a gap the answers may still tell of what happened in it.
const CatchUp = 5 * time.Second

// The Event.System of findings and outages, and that of what Kubernetes does to a database.
const (
	SystemFindings   = "findings"
	SystemKubernetes = "kubernetes"
)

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
	// Severity is a finding's.
	Severity Severity `json:"severity,omitempty"`
	// Unseen marks an outage whose start was not observed, the end of one of which a part was not, and a
	// change of primary that was found after a gap.
	Unseen bool `json:"partlyUnobserved,omitempty"`
	// Seconds is how long an outage had lasted by then.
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

// StoredEvent is an Event in the mirror or in the cluster. It adds the fields that `get` does not print.
type StoredEvent struct {
	Event
	StoredID   string        `json:"id"`
	Alarms     bool          `json:"alarming,omitempty"`
	Elects     bool          `json:"newPrimary,omitempty"`
	TookOver   time.Duration `json:"failoverNanos,omitempty"`
	ReportedBy string        `json:"witness"`
}

// Stored gives the event as it is stored.
func (e Event) Stored() StoredEvent {
	return StoredEvent{e, e.ID, e.Alarming, e.NewPrimary, e.Failover, e.Witness}
}

// Restored undoes Event.Stored.
func (s StoredEvent) Restored() Event {
	s.ID, s.Alarming, s.NewPrimary, s.Failover, s.Witness = s.StoredID, s.Alarms, s.Elects, s.TookOver, s.ReportedBy
	return s.Event
}

// isSighting is true where each process dates the event by its own clock.
func (e Event) isSighting() bool {
	return e.System == SystemRoles || e.System == SystemFindings || e.System == SystemKubernetes
}

// Repeats reports whether another process has noted the same change.
func (e Event) Repeats(other Event) bool {
	return e.isSighting() && e.Workload == other.Workload && e.Severity == other.Severity && e.ID != other.ID && e.Witness != other.Witness && e.System == other.System && e.Object == other.Object &&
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
