// Package workload is the model of a database: its members with their roles, lag and placement, as
// a driver reads them live, and the health gate that whatever stops, fails or moves a member asks.
package workload

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// Driver reads one kind of database.
type Driver interface {
	// Detect reports whether the pods may be such a database. It asks nobody.
	Detect(pods []*corev1.Pod) bool
	// Observe reads live. With no members, it leaves the roles to the next driver.
	Observe(ctx context.Context, name state.Name, pods []*corev1.Pod) (Topology, error)
}

// MemberReader is a Driver that can ask one member alone, so that a silent one delays no other.
type MemberReader interface {
	// ReadMember gives the member's own word. It says nothing of how the member stands to the others.
	ReadMember(ctx context.Context, pod *corev1.Pod) Member
}

// Relayer is a Driver whose replicas pass writes on, so that a primary may take them and answer nobody.
type Relayer interface {
	// Relays reports whether a replica reaches the primary of a timeline now.
	Relays(ctx context.Context, pod *corev1.Pod, timeline int64) bool
}

// Declarer is a Driver whose databases have a resource of their own, and so exist even with no pod.
type Declarer interface {
	Declares(name state.Name) bool
	// OnDeclared calls changed for each such resource, and then for each change. changed must not block.
	OnDeclared(changed func(state.Name))
}

// Topology is what a driver has read.
type Topology struct {
	// Name is what messages call the database, and Target what commands do.
	Name   string
	Target state.Ref
	// Source names the driver, and Product the program that it asked. Both are empty where nothing was asked.
	Source, Product string
	// Operator names another project's operator that decides about the pods.
	Operator string
	// MovesOnCordon is true where that operator moves a primary off a cordoned node by itself.
	MovesOnCordon bool
	// Parts name its StatefulSets, or other groups of pods. An operation locks them all.
	Parts   []string
	Members []Member
	// Declared is how many members its own resource asks for, if it has one.
	Declared int
	// Sharded means that each primary holds a share of the data, and Independent that no member follows another.
	Sharded, Independent bool
	// Elects is true where labels alone say that there should be a primary.
	Elects bool
	// Standby follows a database elsewhere, and takes no writes by design. With PrimaryElsewhere no member leads.
	Standby, PrimaryElsewhere bool
	LagInEntries              bool
	// RelayedBy names a replica that passes writes on to a primary which does not answer itself.
	RelayedBy string
	// Planned names work that its operator is doing on purpose.
	Planned string
	// Unavailable says why it does not serve all its data.
	Unavailable error
	// Migrating says what data is on its way from one shard to another.
	Migrating error
	// Disagreement says how its members differ about who holds what.
	Disagreement error
	// Unchecked says what could not be read.
	Unchecked error
	// NoFailover says why no replica would be promoted, however good it is, and FailoverFix what to do.
	NoFailover  error
	FailoverFix Fix
	// FailoverUnseen says why it is not known whether anything would promote a replica.
	FailoverUnseen string
	// ManualFailover is true where nothing is known that would promote a replica.
	ManualFailover bool
	Election       state.Election
	// PendingRestart names the members with a changed setting that is not in force yet.
	PendingRestart []string
	// Conditions are the findings that only this driver knows.
	Conditions []Condition
}

// Condition is a finding about a database.
type Condition struct {
	Severity                state.Severity
	Check, Evidence, Detail string
	Fix                     Fix
}

// NoAnswer is the status of a member whose pod runs, and whose server does not serve.
const NoAnswer = "NoAnswer"

// Progress is how far a member's copy of the data has come.
type Progress struct {
	// Positions can be compared within one History, and from there up to the point where another forks.
	History  string
	Position int64
	// Changes, if not zero, changes only with the data, where the position also moves without it.
	Changes int64
	// ForkedAt is the position up to which a promoted member shares the History named by ForkedFrom.
	ForkedFrom string
	ForkedAt   int64
	// Consensus means that a member which lags still gets every confirmed write before it leads.
	Consensus bool
}

// Member is one server of a database.
type Member struct {
	// Name is that of its pod. Role is empty where it is not known.
	Name, Role string
	// State is the database's word for how it is doing, such as "streaming".
	State string
	// Primary takes the writes, of the database or of one shard.
	Primary bool
	// Refuses says why a primary takes no writes. Collateral is true where another finding names the cause.
	Refuses    string
	Collateral bool
	// NeedsReplicas is how many replicas a primary needs in order to take a write.
	NeedsReplicas int
	// Share words the data of a shard's primary, such as "5461 slots".
	Share string
	// Replica is true only by the database's own word. Follows names its primary, where that is known.
	Replica     bool
	Follows     string
	Synchronous bool
	OutOfSync   bool
	// Unfit says why a replica is never promoted, even when it is in sync.
	Unfit    string
	Lag      int64
	LagKnown bool
	Timeline int64
	Progress
	// Down is the status of a member that does not serve, such as "NotReady". Unread says why one could not be asked.
	Down   string
	Unread error
	// Reason says why it is down or out of sync, and Fix what to do about that or about Refuses.
	Reason string
	Fix    Fix
	// CatchingUp is true where it is on its way back by itself, and Stopping in a clean shutdown.
	CatchingUp, Stopping bool
	// RestartLoss says what data its restart can lose, and RestartNote what else follows from one.
	RestartLoss, RestartNote string
	// Pod has its placement. It is nil for a member that has no pod now.
	Pod       *corev1.Pod
	Container string
}

// Leads reports whether the member takes writes now.
func (m Member) Leads() bool { return m.Primary && m.Down == "" && m.Refuses == "" && m.Unread == nil }

// WhyNoSuccessor says why the member could not take over without loss, or is empty.
func (m Member) WhyNoSuccessor() string {
	switch {
	case m.Down == NoAnswer && m.State == "fenced":
		return m.Name + " is fenced"
	case m.Down != "":
		return m.Name + " is " + m.Down
	case m.Unread != nil:
		return m.Name + " could not be asked"
	case m.OutOfSync:
		return m.Name + " " + cmp.Or(m.Reason, "is not in sync")
	case m.Unfit != "":
		return m.Name + " " + m.Unfit
	}
	return ""
}

// NothingRead reports whether a driver knows the pods, and could ask none of those that run.
func (t Topology) NothingRead() bool {
	return t.Unchecked != nil && !slices.ContainsFunc(t.Members, func(m Member) bool { return m.Role != "" })
}

// Workload is a database as it was read live. Nothing in it comes from rows or from the mirror.
type Workload struct {
	Topology
	Namespace string
	// Desired is how many members its parts should have.
	Desired int
	// Driver gave the members. It is nil where none could.
	Driver Driver
}

// Member finds a member by name.
func (w *Workload) Member(name string) (Member, bool) {
	return lo.Find(w.Members, func(m Member) bool { return m.Name == name })
}

func (w *Workload) where(keep func(Member) bool) []Member {
	return slices.DeleteFunc(slices.Clone(w.Members), func(m Member) bool { return !keep(m) })
}

// On lists the members that run on a node.
func (w *Workload) On(node string) []Member {
	return w.where(func(m Member) bool { return m.Pod != nil && m.Pod.Spec.NodeName == node })
}

// Pods lists the members' pods, as the cache has them.
func (w *Workload) Pods() []*corev1.Pod {
	return lo.FilterMap(w.Members, func(m Member, _ int) (*corev1.Pod, bool) { return m.Pod, m.Pod != nil })
}

// HasRoles reports whether the role of any member is known.
func (w *Workload) HasRoles() bool {
	return slices.ContainsFunc(w.Members, func(m Member) bool { return m.Role != "" })
}

// Primaries lists the members that take writes.
func (w *Workload) Primaries() []Member { return w.where(func(m Member) bool { return m.Primary }) }

// ReplicasOf lists the members that could stand in for a primary.
func (w *Workload) ReplicasOf(primary string) []Member {
	return w.where(func(m Member) bool { return m.Name != primary && (!w.Sharded || m.Follows == primary) })
}

// Successor chooses the best replica to take over from a primary, among those that are not leaving:
// a synchronous one, and then the one that lags least.
func (w *Workload) Successor(primary string, leaving []string) (Member, error) {
	replicas := slices.DeleteFunc(w.ReplicasOf(primary), func(m Member) bool { return m.Primary || slices.Contains(leaving, m.Name) })
	fit := slices.DeleteFunc(slices.Clone(replicas), func(m Member) bool { return m.WhyNoSuccessor() != "" })
	if len(replicas) == 0 {
		return Member{}, fmt.Errorf("%s has no replica that could take over", primary)
	} else if len(fit) == 0 {
		reasons := lo.Map(replicas, func(m Member, _ int) string { return m.WhyNoSuccessor() })
		return Member{}, fmt.Errorf("%s has no replica that could take over without loss (%s)", primary, joinReasons(reasons))
	}
	return slices.MinFunc(fit, func(a, b Member) int {
		return cmp.Or(cmp.Compare(lo.Ternary(a.Synchronous, 0, 1), lo.Ternary(b.Synchronous, 0, 1)), cmp.Compare(a.Lag, b.Lag))
	}), nil
}

// Names lists the names of members.
func Names(members []Member) []string {
	return lo.Map(members, func(m Member, _ int) string { return m.Name })
}

// PodStatus is a pod's state in a word, as kubectl shows it, or "Paused" with the fault's owner.
func PodStatus(pod *corev1.Pod) (status, pausedBy string) {
	if pause, paused := fault.PauseOf(pod); paused {
		return "Paused", pause.Owner.String()
	}
	status = state.Sanitize(kube.PodStatus(pod))
	if status == string(corev1.PodRunning) && !kube.PodReady(pod) {
		return "NotReady", ""
	}
	return status, ""
}

// WhyDown gives the status of a pod that does not serve, and is otherwise empty.
func WhyDown(pod *corev1.Pod) string {
	if status, pausedBy := PodStatus(pod); pausedBy != "" || !kube.PodReady(pod) {
		return status
	}
	return ""
}

// IsPaused reports whether a fault holds a pod's images.
func IsPaused(pod *corev1.Pod) bool {
	_, paused := fault.PauseOf(pod)
	return paused
}

// Writer is a Driver that can write to a database during a failover, as a client would.
type Writer interface {
	// StartWrites writes to one record, which expires after ttl. The first of pods leads, and the others may take over.
	StartWrites(ctx context.Context, pods []*corev1.Pod, key string, ttl time.Duration) (Writes, error)
}

// Writes is a client at work.
type Writes interface {
	// Count stops writing, and looks for each acknowledged write on the primary.
	Count(ctx context.Context, primary string) (*state.DrillWrites, error)
	Close()
}
