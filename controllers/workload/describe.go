package workload

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
)

// Describe gives what the views and the findings show of a database. Its findings are those of its
// driver, and those that are the same for every driver.
func (w *Workload) Describe() state.Database {
	database := state.Database{
		ID: w.Namespace + "/" + w.Parts[0], Namespace: w.Namespace, Name: w.Name, Target: w.Target, Driver: w.Source, Product: w.Product,
		Parts:   lo.Map(w.Parts, func(part string, _ int) state.Name { return state.Name{Namespace: w.Namespace, Name: part} }),
		Desired: w.Declared, Sharded: w.Sharded, Replicated: !w.Sharded && !w.Independent && !w.PrimaryElsewhere, Standby: w.Standby,
		Unreachable: w.NothingRead(), Planned: state.Sanitize(w.Planned), ManualFailover: w.ManualFailover, FailoverUnseen: w.FailoverUnseen, Election: w.Election,
		RelayedBy: w.RelayedBy, Members: lo.Map(w.Members, func(m Member, _ int) state.DatabaseMember { return w.describeMember(m) }),
	}
	if w.Unavailable != nil {
		database.Unavailable = state.ErrorText(w.Unavailable)
	}
	if err := w.checkFailover(); err != nil {
		database.NoFailover = state.ErrorText(err)
	}
	a := About(&database.Findings, w.Target, database.Parts)
	for _, c := range w.Conditions {
		a.Add(c.Severity, c.Check, c.Fix, "%s", c.Evidence)
		database.Findings[len(database.Findings)-1].Detail = state.Sanitize(c.Detail)
	}
	if len(w.PendingRestart) > 0 {
		a.Add(state.Warning, "pending-restart", RunAction(state.Ballast("restart").On(w.Target)), "a changed setting waits for a restart of %s", state.JoinMax(w.PendingRestart, 3))
	}
	if w.Unchecked != nil && !slices.ContainsFunc(w.Conditions, func(c Condition) bool { return c.Severity == state.Unchecked }) {
		a.Add(state.Unchecked, "database-unread", Run(state.Ballast("get roles -o wide").In(w.Namespace)), "%s was not fully checked: %s", w.Product, state.ErrorText(w.Unchecked))
	}
	w.addWriteFindings(a)
	w.addReplicaFindings(a)
	if database.NoFailover != "" {
		a.Add(state.Problem, "no-failover", w.fixOr(w.FailoverFix, w.Members), "no replica would take over from a primary that failed: %s", database.NoFailover)
	}
	return database
}

func (w *Workload) describeMember(m Member) state.DatabaseMember {
	shown := state.DatabaseMember{
		Pod: m.Name, Role: state.Sanitize(m.Role), State: state.Sanitize(m.State), Writable: m.Role != "" && !m.Replica, Primary: m.Primary, Follows: m.Follows,
		Down: m.Down != "", Unread: m.Unread != nil, Starting: m.CatchingUp, Stopping: m.Stopping, OutOfSync: m.OutOfSync, Reason: state.Sanitize(m.Reason), Refuses: state.Sanitize(m.Refuses),
		CanTakeOver: m.Replica && m.WhyNoSuccessor() == "", Synchronous: m.Synchronous, Timeline: m.Timeline, Volatile: m.RestartLoss != "",
		NeedsReplicas: m.NeedsReplicas,
	}
	if m.Fix.IsSet() {
		m.Fix.ApplyTo(&shown.Fix)
	}
	if m.LagKnown && w.LagInEntries {
		shown.LagEntries = &m.Lag
	} else if m.LagKnown {
		shown.LagBytes = &m.Lag
	}
	return shown
}

// fixOr points at the log of the first of some members where there is no better fix.
func (w *Workload) fixOr(fix Fix, members []Member) Fix {
	switch {
	case fix.IsSet():
		return fix
	case len(members) == 0:
		return Run(state.Ballast("get roles").In(w.Namespace))
	case members[0].Fix.IsSet():
		return members[0].Fix
	}
	return ReadLog(w.Namespace, members[0].Name, members[0].Container)
}

func (w *Workload) addWriteFindings(a Subject) {
	if refusing := w.where(func(m Member) bool { return m.Refuses != "" && m.Down == "" && !m.Collateral }); len(refusing) > 0 {
		reasons := lo.Map(refusing, func(m Member, _ int) string { return m.Name + " " + m.Refuses })
		a.Add(state.Problem, "writes-refused", w.fixOr(Fix{}, refusing), "writes are refused: %s", joinReasons(reasons))
	}
}

// addReplicaFindings says nothing of replicas whose primary is gone, since that is the cause.
func (w *Workload) addReplicaFindings(a Subject) {
	var behind []Member
	severity, alone := state.Warning, false
	for _, primary := range w.where(func(m Member) bool { return m.Primary && m.Down == "" }) {
		unsynced := lo.Filter(w.ReplicasOf(primary.Name), func(m Member, _ int) bool { return m.OutOfSync && m.Down == "" })
		_, lacking := w.Successor(primary.Name, nil)
		alone = alone || len(unsynced) > 0 && lacking != nil
		if alone || slices.ContainsFunc(unsynced, func(m Member) bool { return !m.CatchingUp }) {
			severity = state.Problem
		}
		behind = append(behind, unsynced...)
	}
	if behind = lo.UniqBy(behind, func(m Member) string { return m.Name }); len(behind) == 0 {
		return
	}
	evidence := joinReasons(lo.Map(behind, func(m Member, _ int) string { return m.WhyNoSuccessor() }))
	if alone {
		evidence += "; no other replica could take over"
	}
	a.Add(severity, "replica-not-in-sync", w.fixOr(Fix{}, behind), "%s", evidence)
}

func joinReasons(reasons []string) string {
	if len(reasons) > 3 {
		reasons = append(reasons[:3], fmt.Sprintf("and %d more", len(reasons)-3))
	}
	return strings.Join(reasons, "; ")
}
