package workload

import (
	"errors"
	"slices"
	"strings"
	"testing"
)

func replicated() *Workload {
	return &Workload{Desired: 3, Topology: Topology{Name: "db", Source: "redis", Members: []Member{
		{Name: "db-0", Primary: true},
		{Name: "db-1", Replica: true, Follows: "db-0", Lag: 900},
		{Name: "db-2", Replica: true, Follows: "db-0", Lag: 10},
	}}}
}

// sharded has the primaries db-0 to db-2, and then a replica of each.
func sharded() *Workload {
	w := &Workload{Desired: 6, Topology: Topology{Name: "db", Source: "redis", Sharded: true}}
	for _, name := range []string{"db-0", "db-1", "db-2"} {
		w.Members = append(w.Members, Member{Name: name, Primary: true, Share: "5461 slots"})
	}
	for i, name := range []string{"db-3", "db-4", "db-5"} {
		w.Members = append(w.Members, Member{Name: name, Replica: true, Follows: w.Members[i].Name})
	}
	return w
}

func TestGate(t *testing.T) {
	migrating := func(w *Workload) { w.Migrating = errors.New("slots are open") }
	unchecked := func(w *Workload) { w.Unchecked = errors.New("db-2 was not read") }
	down := func(i int) func(*Workload) { return func(w *Workload) { w.Members[i].Down = "NotReady" } }
	behind := func(members ...int) func(*Workload) {
		return func(w *Workload) {
			for _, i := range members {
				w.Members[i].OutOfSync = true
			}
		}
	}
	volatile := func(w *Workload) { w.Members[0].RestartLoss = "db-0 keeps nothing on disk." }
	healthy := func(*Workload) {}
	on := func(disruption Disruption, members ...string) Change {
		return Change{Disruption: disruption, Members: members}
	}
	for name, c := range map[string]struct {
		workload *Workload
		edit     func(*Workload)
		change   Change
		refusal  string
	}{
		"a fault on a degraded database":             {replicated(), down(1), on(Fault, "db-2"), ""},
		"a fault on a primary in a move":             {sharded(), migrating, on(Fault, "db-0"), "slots are open"},
		"a fault on a replica in a move":             {sharded(), migrating, on(Fault, "db-3"), ""},
		"a fault on an unknown pod in a move":        {sharded(), migrating, on(Fault, "db-9"), "slots are open"},
		"a fault that would lose data":               {replicated(), volatile, Change{Fault, []string{"db-0"}, true, false}, "--accept-loss"},
		"a fault whose loss is accepted":             {replicated(), volatile, Change{Fault, []string{"db-0"}, true, true}, ""},
		"a fault on a primary with no good replica":  {replicated(), behind(1, 2), on(Fault, "db-0"), "without loss (db-1 is not in sync; db-2 is not in sync)"},
		"a fault on a primary with one good replica": {replicated(), behind(1), on(Fault, "db-0"), ""},
		"a fault on a primary that nothing replaces": {replicated(), func(w *Workload) { w.NoFailover = errors.New("it is paused") }, on(Fault, "db-0"), "it is paused"},
		"a fault on a shard with a stale replica":    {sharded(), behind(3), on(Injection, "db-0"), "db-3 is not in sync"},
		"the last pod of a fault on all":             {sharded(), down(3), on(Injection, "db-0"), ""},
		"a drill whose loss is accepted":             {replicated(), behind(1, 2), Change{Drill, []string{"db-0"}, true, true}, ""},
		"a drill on a primary that refuses":          {replicated(), func(w *Workload) { w.Members[0].Refuses = "is full" }, Change{Drill, []string{"db-0"}, true, true}, "db-0 is full"},
		"a drill":                                    {replicated(), healthy, on(Drill, "db-0"), ""},
		"a drill with a member down":                 {replicated(), down(2), on(Drill, "db-0"), "db-2 is NotReady"},
		"a drill with a member missing":              {replicated(), func(w *Workload) { w.Desired = 4 }, on(Drill, "db-0"), "only 3 of 4 pods exist"},
		"a drill with a replica behind":              {replicated(), behind(1), on(Drill, "db-0"), "db-1 is not in sync"},
		"a drill on what was not read":               {replicated(), unchecked, on(Drill, "db-0"), "db-2 was not read"},
		"a drill with two primaries":                 {replicated(), func(w *Workload) { w.Members[1].Primary = true }, on(Drill, "db-0"), "it has 2 primaries"},
		"a drill with no replica":                    {replicated(), func(w *Workload) { w.Members, w.Desired = w.Members[:1], 1 }, on(Drill, "db-0"), "no replica that could take over"},
		"a drill while members disagree":             {sharded(), func(w *Workload) { w.Disagreement = errors.New("views differ") }, on(Drill, "db-0"), "views differ"},
		"a drill in a move":                          {sharded(), migrating, on(Drill, "db-0"), "slots are open"},
		"a drill on two shards":                      {sharded(), func(w *Workload) { w.Members[2].Primary = false }, on(Drill, "db-0"), "needs three shards"},
		"a fault on a primary that was not asked":    {replicated(), func(w *Workload) { w.Source, w.Unchecked = "", errors.New("forbidden") }, on(Fault, "db-0"), "is not known: forbidden"},
		"a switchover with one replica down":         {replicated(), down(1), on(Switchover, "db-0"), ""},
		"a switchover with no replica in sync":       {replicated(), behind(1, 2), on(Switchover, "db-0"), "db-2 is not in sync"},
		"a switchover to a replica that leaves":      {sharded(), healthy, on(Switchover, "db-0", "db-3"), "db-0 has no replica"},
		"a switchover while members disagree":        {sharded(), func(w *Workload) { w.Disagreement = errors.New("views differ") }, on(Switchover, "db-0"), "views differ"},
		"a restart of the replica that lags":         {replicated(), behind(1), on(Maintenance, "db-1"), ""},
		"a restart beside a replica that lags":       {replicated(), behind(1), on(Maintenance, "db-2"), "db-1 is not in sync"},
		"a restart beside a member that is down":     {replicated(), down(1), on(Maintenance, "db-2"), "db-1 is NotReady"},
		"a restart of what was not read":             {replicated(), unchecked, on(Maintenance, "db-1"), "db-2 was not read"},
	} {
		t.Run(name, func(t *testing.T) {
			c.edit(c.workload)
			err := c.workload.Gate(c.change)
			if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
				t.Errorf("got %v, want %q", err, c.refusal)
			}
		})
	}
}

func TestTheSuccessorLagsLeastAndStays(t *testing.T) {
	w := replicated()
	if m, err := w.Successor("db-0", nil); m.Name != "db-2" {
		t.Errorf("got %q, %v", m.Name, err)
	}
	if m, err := w.Successor("db-0", []string{"db-2"}); m.Name != "db-1" {
		t.Errorf("with db-2 leaving: got %q, %v", m.Name, err)
	}
}

func TestImpact(t *testing.T) {
	unlinked := sharded()
	unlinked.Members[3].OutOfSync = true
	for _, c := range []struct {
		workload  *Workload
		hit, want []string
	}{
		{replicated(), []string{"db-0"}, nil},
		{replicated(), []string{"db-1", "db-2"}, []string{"db would lose its majority: 1 of 3 pods stay ready."}},
		{sharded(), []string{"db-3", "db-4", "db-5"}, nil},
		{sharded(), []string{"db-0", "db-3"}, []string{"db-0 has no replica left to take over, so its 5461 slots would be down."}},
		{unlinked, []string{"db-0"}, []string{"db-0 has no replica left to take over, so its 5461 slots would be down."}},
		{sharded(), []string{"db-0", "db-1"}, []string{"db would lose its majority: 1 of 3 masters stay, too few to elect a replica."}},
	} {
		if got := c.workload.Impact(c.hit); !slices.Equal(got, c.want) {
			t.Errorf("%v: got %q, want %q", c.hit, got, c.want)
		}
	}
}
