// Package workload is the model of a database: its members with their roles, lag and placement, as
// a driver reads them live, and the health gate that whatever stops, fails or moves a member asks.
package workload

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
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

// Topology is what a driver has read.
type Topology struct {
	// Name is what messages call the database.
	Name string
	// Parts name its StatefulSets, or other groups of pods. An operation locks them all.
	Parts   []string
	Members []Member
	// Sharded means that each primary holds a share of the data.
	Sharded bool

	// Unavailable says why it does not serve all its data.
	Unavailable error
	// Migrating says what data is on its way from one shard to another.
	Migrating error
	// Disagreement says how its members differ about who holds what.
	Disagreement error
	// Unchecked says what could not be read.
	Unchecked error
}

// Member is one server of a database.
type Member struct {
	// Name is that of its pod. Role is empty where it is not known.
	Name, Role string
	// Primary takes the writes, of the database or of one shard.
	Primary bool
	// Share words the data of a shard's primary, such as "5461 slots".
	Share string
	// Replica is true only by the database's own word. Follows names its primary, where that is known.
	Replica   bool
	Follows   string
	OutOfSync bool
	LagBytes  int64
	// Down is the state of a member that does not serve, such as "NotReady".
	Down string
	// RestartLoss says what data its restart can lose, and RestartNote what else follows from one.
	RestartLoss, RestartNote string
	// Pod has its placement. It is nil for a member that has no pod now.
	Pod *corev1.Pod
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

// Primaries lists the members that take writes.
func (w *Workload) Primaries() []Member { return w.where(func(m Member) bool { return m.Primary }) }

// ReplicasOf lists the members that could stand in for a primary.
func (w *Workload) ReplicasOf(primary string) []Member {
	return w.where(func(m Member) bool { return m.Name != primary && (!w.Sharded || m.Follows == primary) })
}

// Successor chooses the replica that lags least behind a primary, among those that are not leaving.
func (w *Workload) Successor(primary string, leaving []string) (Member, error) {
	replicas := slices.DeleteFunc(w.ReplicasOf(primary), func(m Member) bool { return m.Down != "" || slices.Contains(leaving, m.Name) })
	if len(replicas) == 0 {
		return Member{}, fmt.Errorf("%s has no replica that could take over", primary)
	}
	inSync := slices.DeleteFunc(slices.Clone(replicas), func(m Member) bool { return m.OutOfSync })
	if len(inSync) == 0 {
		return Member{}, fmt.Errorf("%s is not in sync with %s", strings.Join(Names(replicas), ", "), primary)
	}
	return slices.MinFunc(inSync, func(a, b Member) int { return cmp.Compare(a.LagBytes, b.LagBytes) }), nil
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

// FailoverWatcher is a Driver that can time a failover more closely than Observe, and write during one.
type FailoverWatcher interface {
	WatchFailover(ctx context.Context, spec FailoverSpec) (Failover, error)
}

// FailoverSpec names a primary that is about to fail, and the pods that may take over.
type FailoverSpec struct {
	Namespace, Primary string
	Standbys           []string
	// WriteKey, if set, names a record that is written meanwhile, and that expires after WriteTTL.
	WriteKey string
	WriteTTL time.Duration
}

// Failover watches one primary and its standbys.
type Failover interface {
	// Promoted gives the first standby that was seen to take writes, if there is one yet.
	Promoted() (pod string, at time.Time)
	// Settled is nil once one of the pods leads and the others are in sync with it.
	Settled(ctx context.Context) error
	// CountWrites stops writing, and looks for each acknowledged write on the primary.
	CountWrites(ctx context.Context) (*state.DrillWrites, error)
	Close()
}
