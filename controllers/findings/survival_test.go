package findings

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
)

// Each pod is written as its kind and its node: P leads, r could take over, x could not, and s is a Sentinel. Nodes 1 and 2 share a zone.
func TestWhatADatabaseSurvives(t *testing.T) {
	p := placement{zones: 2, zoneOf: func(node string) string { return lo.Ternary(node < "3", "east", "west") }}
	for name, c := range map[string]struct {
		pods   string
		quorum bool
		want   string
	}{
		"spread":                       {"P1 r2 r3", false, "yes yes yes"},
		"one zone":                     {"P1 r2", false, "yes yes no same-zone"},
		"one node":                     {"P1 r1", false, "yes no no same-host"},
		"alone":                        {"P1", false, "no no no"},
		"only a stale copy elsewhere":  {"P1 r1 x3", false, "yes no no same-host"},
		"etcd in two zones":            {"P3 r1 r2", true, "yes yes no same-zone"},
		"etcd with two on a node":      {"P3 r1 r1", true, "yes no no same-host"},
		"etcd of two":                  {"P1 r3", true, "no no no"},
		"Sentinels beside the primary": {"P1 r3 s1 s1 s3", false, "yes no no same-host"},
		"Sentinels beside the replica": {"P1 r3 s1 s3 s3", false, "yes yes yes"},
	} {
		d := state.Database{Driver: "test", Replicated: true, Election: state.Election{ForWrites: c.quorum}}
		var roles []state.Role
		for i, word := range strings.Fields(c.pods) {
			pod := fmt.Sprint("db-", i)
			roles = append(roles, state.Role{Workload: "db", Pod: pod, Node: word[1:], Ready: true})
			if word[0] != 's' {
				d.Members = append(d.Members, state.DatabaseMember{Pod: pod, Primary: word[0] == 'P', CanTakeOver: word[0] == 'r'})
			}
			if word[0] == 's' || c.quorum {
				d.Election.Voters = append(d.Election.Voters, state.Voter{Pod: pod, Up: true})
				d.Election.Needed = len(d.Election.Voters)/2 + 1
			}
		}
		r, w := &report{}, summarise([]state.Name{{Name: "db"}}, nil, state.Related{Roles: roles, Databases: []state.Database{d}}, p)
		r.placement(w, d, p)
		got := fmt.Sprint(w.Survives.Primary.Answer, " ", w.Survives.Node.Answer, " ", w.Survives.Zone.Answer, " ", append(r.findings, state.Finding{})[0].Check)
		if strings.TrimSpace(got) != c.want {
			t.Errorf("%s: got %q, want %q: %+v", name, got, c.want, w.Survives)
		}
	}
}

func TestOnlyUnplannedChangesThatEveryHostKnowsAreFlapping(t *testing.T) {
	change := func(text string, ago time.Duration) state.Event {
		return state.Event{Text: text, Time: now.Add(-ago), NewPrimary: true, Shared: text != "in this host's mirror", Planned: text == "planned"}
	}
	timeline := []state.Event{
		change("by itself", time.Minute), change("planned", time.Minute), change("in this host's mirror", time.Minute), change("in a drill", 3*time.Minute),
		change("after a fault", 8*time.Minute), {System: state.SystemChaos, Time: now.Add(-9 * time.Minute)},
	}
	drill := state.Operation{Kind: state.OperationDrill, State: state.Done, Started: now.Add(-4 * time.Minute), Updated: now.Add(-2 * time.Minute)}
	if got := unplannedChanges(timeline, []state.Operation{drill}, func(state.Event) bool { return false }); len(got) != 1 || got[0].Text != "by itself" {
		t.Errorf("got %+v", got)
	}
}

func TestPlannedWorkExcusesAMissingCopyAndNeverAnOutage(t *testing.T) {
	r := &report{findings: []state.Finding{{Severity: state.Problem, Check: "no-replica"}, {Severity: state.Problem, Check: "no-primary"}}}
	r.amid(state.Workload{Planned: "ballast restart sts/db"}, nil)
	if r.findings[0].Severity != state.Warning || r.findings[1].Severity != state.Problem || r.findings[1].During() != "ballast restart sts/db (planned)" {
		t.Errorf("got %+v", r.findings)
	}
}

func TestAPrimaryThatIsDeletedIsAnOutageOnlyOnceItHasBeenAskedAgain(t *testing.T) {
	deleted, began := []state.Role{{Workload: "db", Pod: "db-0", Leaving: true}, {Workload: "db", Pod: "db-1", Ready: true}}, time.Now()
	rowOf := func(roles []state.Role, members ...state.DatabaseMember) state.Workload {
		d := state.Database{Driver: "test", Replicated: true, Members: members}
		return state.Workload{Parts: []state.Name{{Name: "db"}}, Driver: "test", Desired: 2, Writable: writable(d, roles)}
	}
	leads := state.DatabaseMember{Pod: "db-0", Primary: true}
	for want, again := range map[string]state.DatabaseMember{"": {Pod: "db-1", Primary: true}, "writes stopped: it has no primary": {Pod: "db-0", Down: true}} {
		store := state.NewStore(state.Status{})
		r, rows := newRecorder(store, awake), []state.Workload{rowOf(nil, leads), rowOf(deleted, leads), rowOf(deleted, again)}
		r.writes(rows[0], rows[1], nil, began)
		r.writes(rows[1], rows[2], nil, began.Add(200*time.Millisecond))
		if got := lo.FirstOrEmpty(store.Timeline.All()).Text; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
