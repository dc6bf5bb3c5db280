package findings

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/state"
)

// placement says where pods run.
type placement struct {
	zoneOf func(node string) string
	// zones is how many the cluster has.
	zones int
}

func no(format string, args ...any) state.Verdict {
	return state.Verdict{Answer: state.No, Why: fmt.Sprintf(format, args...)}
}

func unknown(why string) state.Verdict { return state.Verdict{Answer: state.Unknown, Why: why} }

var yes = state.Verdict{Answer: state.Yes}

// answersUnready is no outage for certain: it depends on how clients find the primary.
const answersUnready = "answers as the primary but is not Ready, so a Service that goes by readiness leads no client to it"

// writable answers "can it take a write now?".
func writable(d state.Database, roles []state.Role) state.Verdict {
	switch {
	case d.Pending || d.Mirrored || d.Unreachable:
		return unknown("it was not asked")
	case d.Overdue:
		return unknown("its answer is overdue")
	case len(d.Members) == 0 && d.Planned != "":
		return no("it has no pods (%s)", d.Planned)
	case d.Standby:
		return no("it is a standby of a database elsewhere")
	case d.Unavailable != "":
		return no("%s", d.Unavailable)
	}
	if d.RelayedBy != "" {
		return state.Verdict{Answer: state.Yes, Why: "through " + d.RelayedBy + "; its primary does not answer clients"}
	}
	answer := no("it has no primary")
	for _, m := range d.Members {
		role, hasRow := lo.Find(roles, func(role state.Role) bool { return role.Pod == m.Pod })
		switch serves := !hasRow || role.Serving(); {
		case m.Primary && !m.Down && m.Refuses != "":
			return no("%s %s", m.Pod, m.Refuses)
		case m.Unread && serves && (answer.Answer == state.No || m.Primary):
			answer = unknown(m.Pod + " could not be asked")
		case m.Primary && !m.Down && !m.Unread && (serves || d.Sharded) && (answer.Answer == state.No || !d.Sharded):
			answer = yes
		case m.Primary && !m.Down && !m.Unread && role.Status == "NotReady" && answer.Answer == state.No:
			answer = unknown(m.Pod + " " + answersUnready)
		case m.Primary && !m.Down && !m.Stopping && role.Leaving && answer.Answer == state.No:
			// Its answer may be older than a hand-over, and the deletion has it asked again.
			answer = unknown(m.Pod + " is being deleted, and still answered as the primary")
		case m.Primary && answer.Answer == state.No:
			answer = no("%s %s", m.Pod, cmp.Or(role.Down.Reason, "does not serve"))
		}
	}
	if answer.Answer == state.No && !d.Replicated && !slices.ContainsFunc(d.Members, func(m state.DatabaseMember) bool { return m.Down }) && len(d.Members) > 0 && !d.Sharded {
		return unknown("its primary runs outside these pods")
	}
	return answer
}

// survival answers "would it survive losing its primary, a node or a zone?".
func (p placement) survival(d state.Database, roles []state.Role, now state.Verdict) state.Survival {
	if now.Answer != state.Yes && !d.Standby {
		answer := lo.Ternary(now.Answer == state.No, no("it takes no writes now"), now)
		return state.Survival{Primary: answer, Node: answer, Zone: answer}
	}
	if d.RelayedBy != "" {
		answer := unknown("its primary does not answer")
		return state.Survival{Primary: answer, Node: answer, Zone: answer}
	}
	nodeOf := lo.SliceToMap(roles, func(role state.Role) (string, string) { return role.Pod, role.Node })
	for _, voter := range d.Election.Voters {
		nodeOf[voter.Pod] = cmp.Or(nodeOf[voter.Pod], voter.Node)
	}
	zoneOf := lo.MapValues(nodeOf, func(node, _ string) string { return p.zoneOf(node) })
	all := state.Survival{Primary: yes}
	for _, m := range d.Members {
		if m.Primary && all.Primary.Answer != state.No {
			if answer := survives(d, func(pod string) bool { return pod == m.Pod }); answer != yes {
				all.Primary = answer
			}
		}
	}
	all.Node, all.Zone = survivesAny(d, nodeOf, "node"), survivesAny(d, zoneOf, "zone")
	return all
}

// survivesAny tries the loss of each place in turn.
func survivesAny(d state.Database, placeOf map[string]string, kind string) state.Verdict {
	if slices.ContainsFunc(d.Members, func(m state.DatabaseMember) bool { return !m.Down && placeOf[m.Pod] == "" }) {
		return unknown("the " + kind + " of a member is not known")
	}
	worst := yes
	for _, place := range slices.Sorted(slices.Values(lo.Compact(lo.UniqValues(placeOf)))) {
		answer := survives(d, func(pod string) bool { return placeOf[pod] == place })
		if answer.Answer == state.No {
			return no("without %s %s, %s", kind, place, answer.Why)
		} else if answer != yes {
			worst = answer
		}
	}
	return worst
}

// survives says whether a database would take writes again, by itself, after losing some pods.
func survives(d state.Database, lost func(pod string) bool) state.Verdict {
	answer, losesPrimary := yes, false
	for _, primary := range d.Members {
		stays := lo.CountBy(d.Members, func(m state.DatabaseMember) bool {
			return !lost(m.Pod) && !m.Down && !m.OutOfSync && (!d.Sharded || m.Pod == primary.Pod || m.Follows == primary.Pod)
		})
		if primary.Primary && primary.NeedsReplicas > 0 && stays <= primary.NeedsReplicas {
			return no("too few members would be left, since each write needs %s", state.Count(primary.NeedsReplicas, "replica"))
		} else if !primary.Primary || !lost(primary.Pod) {
			continue
		}
		losesPrimary = true
		left := lo.Filter(d.Members, func(m state.DatabaseMember, _ int) bool {
			return !m.Primary && !lost(m.Pod) && (!d.Sharded || m.Follows == primary.Pod)
		})
		if slices.ContainsFunc(left, func(m state.DatabaseMember) bool { return m.CanTakeOver }) {
			continue
		} else if !slices.ContainsFunc(left, func(m state.DatabaseMember) bool { return m.Unread }) {
			return no("no replica could take over from %s", primary.Pod)
		}
		answer = unknown("a replica of " + primary.Pod + " could not be asked")
	}
	votes := lo.CountBy(d.Election.Voters, func(voter state.Voter) bool { return voter.Up && !lost(voter.Pod) })
	switch {
	case losesPrimary && d.NoFailover != "":
		return no("%s", d.NoFailover)
	case (losesPrimary || d.Election.ForWrites) && votes < d.Election.Needed:
		return no("%d of the %d votes that it needs would be left", votes, d.Election.Needed)
	case losesPrimary && d.FailoverUnseen != "":
		return unknown(d.FailoverUnseen)
	case losesPrimary && d.ManualFailover:
		return unknown("no Sentinel watches it, so a replica takes over only if an operator promotes it")
	}
	return answer
}

// placement warns of a database that has the copies, and keeps them in one place.
func (r *report) placement(w state.Workload, d state.Database, p placement) {
	a := r.about(w.Target, w.Workloads())
	spread := func(key string) workload.Fix {
		return workload.Advise("spread its pods over %s with anti-affinity or topologySpreadConstraints; %s shows where they run", key, state.Ballast("get roles").In(w.Namespace).Hint())
	}
	switch {
	case w.Ready == w.Desired && w.Planned == "" && strings.Contains(w.Survives.Primary.Why, "each write needs"):
		a.Add(state.Warning, "needs-every-member", workload.Advise("add a replica, or lower the number that a write waits for"), "it would not survive losing any member: %s", w.Survives.Primary.Why)
	case w.Survives.Primary.Answer == state.No || w.Ready < w.Desired:
	case w.Survives.Node.Answer == state.No:
		a.Add(state.Warning, "same-host", spread(corev1.LabelHostname), "it would not survive losing a node: %s", w.Survives.Node.Why)
	case w.Survives.Zone.Answer == state.No && p.zones > 1:
		a.Add(state.Warning, "same-zone", spread(corev1.LabelTopologyZone), "it would not survive losing a zone: %s", w.Survives.Zone.Why)
	}
}
