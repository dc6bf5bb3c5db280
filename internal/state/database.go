package state

import (
	"time"

	"github.com/samber/lo"
)

// Database is what a database last said of itself, as its driver shows it. It may be old, so it is
// for rows and findings alone; decisions read a workload.Workload.
type Database struct {
	ID, Namespace, Name string
	// Target is how to name it in a command.
	Target Ref
	// Driver is the source of its roles, such as "redis". Product is for sentences, such as "Redis".
	Driver, Product string
	// Parts are the workloads that its pods belong to.
	Parts   []Name
	Members []DatabaseMember
	// Desired is how many members its operator asks for, where no StatefulSet says so.
	Desired int
	// Replicated is true where exactly one member should lead, and Sharded where several do.
	Replicated, Sharded bool
	// Standby follows a database elsewhere, and takes no writes by design.
	Standby bool
	// Pending means that it has not been asked yet, Unreachable that it could not be, and Mirrored
	// that an earlier run asked it.
	Pending, Unreachable, Mirrored bool
	// Overdue means that this is its last answer, and the next one is late.
	Overdue bool
	// Busy is true while ballast is changing it.
	Busy bool
	// Planned names work that its operator, or ballast, is doing on purpose.
	Planned string
	// Slots sums up a Redis Cluster's slots.
	Slots string
	// Unavailable says why it takes no writes, where no one member is the cause.
	Unavailable string
	// RelayedBy names a replica that passes writes on to a primary which does not answer itself.
	RelayedBy string `json:",omitempty"`
	// NoFailover says why no replica would be promoted. ManualFailover is true where none is meant to be.
	NoFailover     string
	ManualFailover bool
	// FailoverUnseen says why it is not known whether anything would promote a replica.
	FailoverUnseen string
	Election       Election
	Findings       []Finding
}

// DatabaseMember is one server.
type DatabaseMember struct {
	// NeedsReplicas is how many replicas a primary needs in order to take a write.
	NeedsReplicas int
	// Role is empty where it is not known. State is the database's word for how the member is doing.
	Pod, Role, State string
	// Writable follows no other server. Primary is a writable one that holds data.
	Writable, Primary bool
	// Follows names a replica's primary, where that is known.
	Follows string
	// Down is true by the server's own word or silence, and Unread where it could not be asked.
	Down, Unread bool
	// SilentSince is when the first question was put that found it down, if it had answered the one before.
	SilentSince time.Time
	// Starting is true for one that is down, but on its way up. Stopping is true in a clean shutdown.
	Starting, Stopping bool
	OutOfSync          bool
	// Reason says why it is down, and Fix what to do about that, where its driver knows.
	Reason string
	Fix    Finding
	// Refuses says why a primary takes no writes.
	Refuses string
	// CanTakeOver is true for a replica that is in sync and may be promoted.
	CanTakeOver, Synchronous bool
	// A lag is nil where it does not apply or is not known.
	LagBytes, LagEntries *int64
	// Timeline is PostgreSQL's timeline, or etcd's term.
	Timeline int64
	// Volatile means that its restart can lose data.
	Volatile bool
}

// Election says whose votes a failover needs. It is empty where an operator decides alone.
type Election struct {
	Voters []Voter
	Needed int
	// ForWrites is true where every write needs those votes too.
	ForWrites bool
}

// Voter is a member that votes, or a Sentinel.
type Voter struct {
	Pod, Node string
	Up        bool
}

// DateSilences sets each SilentSince. A server that hangs is found only a timeout after it was asked.
func (d Database) DateSilences(before Database, asked time.Time) {
	for i, m := range d.Members {
		if was, known := lo.Find(before.Members, func(was DatabaseMember) bool { return was.Pod == m.Pod }); known && m.Down && !was.Unread {
			d.Members[i].SilentSince = lo.Ternary(was.Down, was.SilentSince, asked)
		}
	}
}

// SilenceOf gives how long a pod had been silent by the time that this was found, if that is worth saying.
func SilenceOf(databases []Database, pod string, now time.Time) time.Duration {
	for _, d := range databases {
		for _, m := range d.Members {
			if m.Pod == pod && !m.SilentSince.IsZero() && now.Sub(m.SilentSince) >= time.Second {
				return now.Sub(m.SilentSince)
			}
		}
	}
	return 0
}

// ClassPending is the Key.Class of a database whose answer is awaited.
const ClassPending = "pending"

// Key implements Row.
func (d Database) Key() Key {
	return Key{ID: d.ID, Namespace: d.Namespace, Class: lo.Ternary(d.Pending || d.Overdue, ClassPending, "")}
}

// Workloads implements Row.
func (d Database) Workloads() []Name { return d.Parts }

// SearchText implements Row.
func (d Database) SearchText() string { return "" }

// Diagnosis is what Kubernetes and its own log say of a pod that is down, or of a StatefulSet that
// lacks pods. Programs write this text, so it is never stored.
type Diagnosis struct {
	Object   Ref
	Workload string
	// Events are the latest warnings, the newest last.
	Events []Warned
	// Log is the end of a container's log, and LogOf says which.
	Log   []string
	LogOf string
	// Unread says what could not be read.
	Unread []string
}

// Warned is a Kubernetes Event of type Warning.
type Warned struct {
	Reason, Message string
	Last            time.Time
}

// Key implements Row.
func (d Diagnosis) Key() Key {
	return Key{ID: d.Object.Namespace + "/" + d.Object.String(), Namespace: d.Object.Namespace, Name: d.Object.Name}
}

// Workloads implements Row.
func (d Diagnosis) Workloads() []Name { return named(d.Object.Namespace, d.Workload) }

// SearchText implements Row.
func (d Diagnosis) SearchText() string { return "" }
