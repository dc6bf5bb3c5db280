package state

import "time"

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

// repeats reports whether another process has noted the same change of role.
func (e Event) repeats(other Event) bool {
	return e.ID != other.ID && e.Witness != other.Witness && e.System == other.System && e.Object == other.Object &&
		e.Time.Sub(other.Time).Abs() < 3*time.Second && e.NewPrimary == other.NewPrimary && e.Alarming == other.Alarming
}

// Key implements Row. The newest event is first.
func (e Event) Key() Key { return Key{ID: e.ID, Order: -e.Time.UnixNano()} }

// Workloads implements Row.
func (e Event) Workloads() []Name { return named(e.Namespace, e.Workload) }

// SearchText implements Row.
func (e Event) SearchText() string {
	return e.Object + " " + e.Namespace + " " + e.Workload + " " + e.System + " " + e.Text
}
