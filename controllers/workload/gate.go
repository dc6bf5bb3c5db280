package workload

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ballast-ops/ballast/internal/state"
)

// Disruption is a way to take members out of service.
type Disruption int

const (
	// Fault may hit a database in any state, short of losing data.
	Fault Disruption = iota
	// Drill fails a primary of a healthy database that can replace it.
	Drill
	// Switchover hands primaries over to their replicas.
	Switchover
	// Maintenance restarts members of a healthy database, or moves work off them.
	Maintenance
)

// Change is what is about to be done to some members.
type Change struct {
	Disruption Disruption
	Members    []string
	// KeepData refuses the change if a restart of a member can lose data.
	KeepData bool
}

// Gate is the health gate. It says why a change must not be made now, or is nil. Ask it before the
// change is planned, and again just before each step.
func (w *Workload) Gate(change Change) error {
	hit := w.where(func(m Member) bool { return slices.Contains(change.Members, m.Name) })
	var refusal error
	switch change.Disruption {
	case Fault:
		if w.mayHitPrimary(change.Members) {
			refusal = w.Migrating
		}
	case Drill:
		refusal = cmp.Or(w.Migrating,
			explain(w.Healthy(), "and a drill needs full health; "+state.Ballast("get roles").In(w.Namespace).Hint()+" shows each pod"), w.checkElection(),
			explain(w.checkSuccessors(hit, change.Members), "so a drill would only be an outage; add one first"))
	case Switchover:
		refusal = cmp.Or(w.Unavailable, w.Migrating, w.Disagreement, w.checkSuccessors(hit, change.Members))
	case Maintenance:
		refusal = cmp.Or(w.checkMembers(change.Members), w.Unavailable, w.Migrating, w.Disagreement, w.Unchecked)
	}
	for _, m := range hit {
		if refusal == nil && change.KeepData && m.RestartLoss != "" {
			return fmt.Errorf("%s Turn on persistence, or pass --accept-loss", m.RestartLoss)
		}
	}
	return refusal
}

func explain(err error, consequence string) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w, %s", err, consequence)
}

// Healthy says why the database is not in full health, or is nil. What was not read is not healthy.
func (w *Workload) Healthy() error {
	if err := cmp.Or(w.checkMembers(nil), w.Unavailable, w.Disagreement, w.Unchecked); err != nil {
		return err
	}
	if primaries := len(w.Primaries()); primaries != 1 && !w.Sharded {
		return fmt.Errorf("it has %d primaries", primaries)
	}
	return nil
}

// checkMembers lets the members that are leaving lag.
func (w *Workload) checkMembers(leaving []string) error {
	for _, m := range w.Members {
		if m.Down != "" {
			return fmt.Errorf("%s is %s", m.Name, m.Down)
		} else if m.OutOfSync && !slices.Contains(leaving, m.Name) {
			return fmt.Errorf("%s is not in sync", m.Name)
		}
	}
	if len(w.Members) < w.Desired {
		return fmt.Errorf("only %d of %d pods exist", len(w.Members), w.Desired)
	}
	return nil
}

func (w *Workload) checkElection() error {
	if w.Sharded && len(w.Primaries()) < 3 {
		return fmt.Errorf("%s needs three shards to elect a replica; add shards first", w.Name)
	}
	return nil
}

func (w *Workload) checkSuccessors(hit []Member, leaving []string) error {
	for _, m := range hit {
		if _, err := w.Successor(m.Name, leaving); m.Primary && err != nil {
			return err
		}
	}
	return nil
}

// mayHitPrimary is false only where the database itself says that each pod is a replica.
func (w *Workload) mayHitPrimary(pods []string) bool {
	return slices.ContainsFunc(pods, func(name string) bool {
		m, _ := w.Member(name)
		return !m.Replica || m.Down != ""
	})
}

// Impact warns of what taking some members down at once would do.
func (w *Workload) Impact(hit []string) (warnings []string) {
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	stays := func(m Member) bool { return m.Down == "" && !slices.Contains(hit, m.Name) }
	members, left := max(len(w.Members), w.Desired), len(w.where(stays))
	down := Names(w.where(func(m Member) bool { return m.Down != "" }))
	if notReady := len(down) + members - len(w.Members); notReady > 0 {
		warn("%s is already degraded: %d of %d pods are not ready. %s", w.Name, notReady, members, state.JoinMax(down, 3))
	}
	if w.Desired > 0 && left*2 <= members && (!w.Sharded || left == 0) {
		warn("%s would lose its majority: %d of %d pods stay ready.", w.Name, left, members)
	}
	for _, m := range w.where(func(m Member) bool { return slices.Contains(hit, m.Name) }) {
		if _, lacking := w.Successor(m.Name, hit); w.Sharded && m.Primary && m.Down == "" && lacking != nil {
			warn("%s has no replica left to take over, so its %s would be down.", m.Name, m.Share)
		}
		if m.RestartLoss != "" {
			warn("%s", m.RestartLoss)
		}
	}
	shards, voters := len(w.Primaries()), len(w.where(func(m Member) bool { return m.Primary && stays(m) }))
	if w.Sharded && shards > 0 && voters*2 <= shards {
		warn("%s would lose its majority: %d of %d masters stay, too few to elect a replica.", w.Name, voters, shards)
	}
	return warnings
}
