package workload

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
)

// Disruption is a way to take members out of service.
type Disruption int

const (
	// Fault may hit a database in any state, short of losing data.
	Fault Disruption = iota
	// Injection is a Fault at the moment that it is sent, when the same experiment may have taken replicas down.
	Injection
	// Drill fails a primary of a healthy database that can replace it.
	Drill
	// Switchover hands primaries over to their replicas.
	Switchover
	// Maintenance restarts members of a healthy database, or moves work off them.
	Maintenance
	// Restart is Maintenance of a database that must also keep its primary, and its means to replace that.
	Restart
)

// Change is what is about to be done to some members.
type Change struct {
	Disruption Disruption
	Members    []string
	// Restarts is true where the members' processes end. AcceptLoss is --accept-loss.
	Restarts, AcceptLoss bool
}

// Gate is the health gate. It says why a change must not be made now, or is nil. Ask it before the
// change is planned, and again just before each step.
func (w *Workload) Gate(change Change) error {
	hit := w.where(func(m Member) bool { return slices.Contains(change.Members, m.Name) })
	var refusal error
	switch change.Disruption {
	case Fault, Injection:
		if w.mayHitPrimary(change.Members) {
			refusal = cmp.Or(w.Migrating, change.risk(w.checkStandbys(hit, change.Disruption == Injection)))
		}
	case Drill:
		refusal = cmp.Or(w.Migrating, explain(w.Serving(), "and a drill needs full health; "+state.Ballast("check").In(w.Namespace).Hint()+" shows what is wrong"),
			w.checkElection(), explain(w.checkHasReplica(hit), "so a drill would only be an outage; add one first"),
			change.risk(cmp.Or(w.checkSuccessors(hit, change.Members), explain(w.Healthy(), "and a drill needs full health"))))
	case Switchover:
		refusal = cmp.Or(w.Unavailable, w.Migrating, w.Disagreement, w.NoFailover, w.checkLeaders(), w.checkSuccessors(hit, change.Members))
	case Restart:
		refusal = cmp.Or(w.checkOthers(change.Members), w.Unavailable, w.Migrating, w.Disagreement, w.Unchecked, w.NoFailover, w.checkLeaders(), w.checkVoters(change.Members))
	case Maintenance:
		refusal = cmp.Or(w.checkMembers(change.Members), w.Unavailable, w.Migrating, w.Disagreement, w.Unchecked)
	}
	for _, m := range hit {
		if refusal == nil && change.Restarts && !change.AcceptLoss && m.RestartLoss != "" {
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

// risk turns a danger of loss into a refusal, unless the user has accepted it.
func (c Change) risk(danger error) error {
	if danger == nil || c.AcceptLoss {
		return nil
	}
	return fmt.Errorf("%w; fix that first, or pass --accept-loss to risk lost writes and a long outage", danger)
}

// Serving says why the database does not take writes from all of its primaries, or is nil.
func (w *Workload) Serving() error {
	primaries := w.Primaries()
	for _, m := range primaries {
		if m.Down != "" {
			return fmt.Errorf("%s is %s", m.Name, m.Down)
		} else if m.Refuses != "" {
			return fmt.Errorf("%s %s", m.Name, m.Refuses)
		}
	}
	if err := cmp.Or(w.Unavailable, w.Disagreement); err != nil {
		return err
	} else if len(primaries) != 1 && !w.Sharded {
		return cmp.Or(w.Unchecked, fmt.Errorf("it has %d primaries", len(primaries)))
	}
	return nil
}

// Healthy says why the database is not in full health, or is nil. What was not read is not healthy.
func (w *Workload) Healthy() error {
	return cmp.Or(w.checkMembers(nil), w.Unchecked, w.Serving(), w.checkFailover())
}

// checkFailover says why no replica that is in sync would be promoted, or is nil. It leaves out what
// follows from a member that is down or behind.
func (w *Workload) checkFailover() error {
	if w.NoFailover != nil || w.Sharded || len(w.Members) < 2 {
		return w.NoFailover
	}
	replicas := w.where(func(m Member) bool { return !m.Primary })
	if len(replicas) == 0 || slices.ContainsFunc(replicas, func(m Member) bool { return m.Unfit == "" || m.Down != "" || m.OutOfSync }) {
		return nil
	}
	return errors.New(joinReasons(lo.Map(replicas, func(m Member, _ int) string { return m.WhyNoSuccessor() })))
}

// checkStandbys is for a fault on primaries that are meant to have a replica. With onlyStale it
// looks only for a replica that is up and behind, whose promotion is what loses writes.
func (w *Workload) checkStandbys(hit []Member, onlyStale bool) error {
	for _, m := range hit {
		replicas := w.ReplicasOf(m.Name)
		stale := slices.ContainsFunc(replicas, func(r Member) bool { return r.OutOfSync && r.Down == "" })
		unasked := w.Unchecked != nil && (w.Source == "" || m.Unread != nil) && (m.Primary || m.Role == "")
		if unasked && m.Down == "" && len(w.Members) > 1 && !onlyStale {
			return fmt.Errorf("whether a replica could take over from %s is not known: %w", m.Name, w.Unchecked)
		} else if !m.Primary || m.Down != "" || w.Source == "" || w.Independent || len(replicas) == 0 || onlyStale && !stale {
			continue
		}
		if _, err := w.Successor(m.Name, nil); err != nil {
			return err
		} else if w.NoFailover != nil && !onlyStale {
			return fmt.Errorf("no replica would take over from %s: %w", m.Name, w.NoFailover)
		}
	}
	return nil
}

func (w *Workload) checkHasReplica(hit []Member) error {
	for _, m := range hit {
		if len(w.ReplicasOf(m.Name)) == 0 {
			return fmt.Errorf("%s has no replica that could take over", m.Name)
		}
	}
	return nil
}

// checkMembers lets the members that are leaving lag.
func (w *Workload) checkMembers(leaving []string) error {
	for _, m := range w.Members {
		if m.Down != "" {
			return fmt.Errorf("%s is %s", m.Name, m.Down)
		} else if m.OutOfSync && !slices.Contains(leaving, m.Name) {
			return errors.New(m.WhyNoSuccessor())
		}
	}
	return w.checkCount()
}

func (w *Workload) checkCount() error {
	if len(w.Members) < w.Desired {
		return fmt.Errorf("only %d of %d pods exist", len(w.Members), w.Desired)
	}
	return nil
}

// checkOthers is checkMembers, where a member that is leaving may be down: its going takes no copy away.
func (w *Workload) checkOthers(leaving []string) error {
	others := *w
	others.Members = w.where(func(m Member) bool { return m.Primary || !slices.Contains(leaving, m.Name) })
	others.Desired = 0
	return lo.Ternary(len(w.Members) == 1 && len(leaving) == 1, nil, cmp.Or(others.checkMembers(nil), w.checkCount()))
}

// checkLeaders passes a primary that refuses writes, since a restart or a switchover may be the cure.
func (w *Workload) checkLeaders() error {
	primaries := len(w.Primaries())
	elects := w.Source != "" && !w.Sharded && !w.Independent && !w.PrimaryElsewhere
	if len(w.Members) > 1 && (elects && primaries != 1 || w.Source == "" && w.Elects && primaries == 0) {
		return fmt.Errorf("it has %d primaries", primaries)
	}
	return nil
}

func (w *Workload) checkVoters(leaving []string) error {
	for _, voter := range w.Election.Voters {
		if !voter.Up && !slices.Contains(leaving, voter.Pod) {
			return fmt.Errorf("%s could not vote in a failover", cmp.Or(voter.Pod, "a member that has no pod"))
		}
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
	warnings = append(warnings, lo.Compact([]string{w.StopsWrites(hit)})...)
	shards, voters := len(w.Primaries()), len(w.where(func(m Member) bool { return m.Primary && stays(m) }))
	if w.Sharded && shards > 0 && voters*2 <= shards {
		warn("%s would lose its majority: %d of %d masters stay, too few to elect a replica.", w.Name, voters, shards)
	}
	return warnings
}

// LabelsOnlyNote is for the plan of a change to a database that no driver has asked. It is otherwise empty.
func (w *Workload) LabelsOnlyNote() string {
	if w.Source != "" {
		return ""
	}
	return fmt.Sprintf("Replication was not checked: ballast knows %s by its labels and readiness alone.", w.Name)
}

// StopsWrites says how the absence of some members leaves a primary with too few replicas, or is empty.
func (w *Workload) StopsWrites(absent []string) string {
	for _, primary := range w.Primaries() {
		shard := append(w.ReplicasOf(primary.Name), primary)
		left := lo.CountBy(shard, func(m Member) bool { return m.Down == "" && !slices.Contains(absent, m.Name) })
		if primary.NeedsReplicas > 0 && left <= primary.NeedsReplicas {
			return fmt.Sprintf("Each write to %s needs %s, so writes stop while a member is away.", w.Name, state.Count(primary.NeedsReplicas, "replica"))
		}
	}
	return ""
}
