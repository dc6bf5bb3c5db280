package cmd

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ballast-ops/ballast/internal/state"
)

func (g *getter) lists() map[string]func(*state.Store, state.Hints) listing {
	return map[string]func(*state.Store, state.Hints) listing{
		"roles": listRoles, "chaos": listChaos, "volumes": listVolumes, "redis": listRedis,
		"operations": listOperations, "timeline": g.listTimeline,
	}
}

// tabulate makes a listing. In heading, columns are parted by spaces, and those after "|" are for
// -o wide. The first is the namespace.
func tabulate[T any](hints state.Hints, items []T, needs, heading string, cells func(T) []string) listing {
	items = state.WithHints(hints, items)
	narrow, wide, _ := strings.Cut(heading, "|")
	list := listing{items: items, needs: needs, narrow: len(strings.Fields(narrow)), table: [][]string{strings.Fields(narrow + wide)}}
	for _, item := range items {
		list.table = append(list.table, cells(item))
	}
	return list
}

// clock gives a time of day, which unlike an age does not change under --watch.
func clock(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.DateTime)
}

func listRoles(store *state.Store, hints state.Hints) listing {
	return tabulate(hints, store.Roles.All(), "pods", "NAMESPACE WORKLOAD POD ROLE PRIMARY STATUS | SOURCE SINCE RESTARTS NODE", func(r state.Role) []string {
		return []string{r.Namespace, r.Workload, r.Pod, r.Role, fmt.Sprint(r.Primary), r.Status, r.Source, clock(r.Since), fmt.Sprint(r.Restarts), r.Node}
	})
}

func listChaos(store *state.Store, hints state.Hints) listing {
	return tabulate(hints, store.Chaos.All(), "podchaos", "NAMESPACE NAME ACTION STATE INJECTED REASON | DESIRED DEADLINE ASKED-BY RECORDS", func(e state.Experiment) []string {
		var records []string
		for _, record := range e.Records {
			phase := record.Phase
			if record.EndedEarly {
				phase += " (ended early)"
			}
			records = append(records, record.ID+"="+phase)
		}
		injected := fmt.Sprintf("%d/%d", e.Injected(), len(e.Records))
		if e.Cron != "" {
			injected = ""
		}
		return []string{
			e.Namespace, e.Ref().String(), e.Action, e.State, injected, e.Reason,
			e.DesiredPhase, clock(e.Deadline), e.AskedBy, state.JoinMax(records, 5),
		}
	})
}

func listOperations(store *state.Store, hints state.Hints) listing {
	return tabulate(hints, store.Operations.All(), "configmaps", "NAMESPACE NAME KIND TARGET STATE STARTED ASKED-BY | COMMAND PROGRESS MESSAGE", func(o state.Operation) []string {
		return []string{o.Namespace, o.Name, o.Kind, o.Target, string(o.State), clock(o.Started), o.AskedBy, o.Command, o.Progress.String(), o.Message}
	})
}

// listTimeline is oldest first, as a story is read.
func (g *getter) listTimeline(store *state.Store, hints state.Hints) listing {
	events := slices.DeleteFunc(store.Timeline.All(), func(e state.Event) bool { return g.since > 0 && time.Since(e.Time) > g.since })
	slices.Reverse(events)
	return tabulate(hints, events, "pods", "NAMESPACE TIME SYSTEM OBJECT WHAT | WORKLOAD", func(e state.Event) []string {
		return []string{e.Namespace, clock(e.Time), e.System, e.Object, e.Text, e.Workload}
	})
}

func listRedis(store *state.Store, hints state.Hints) listing {
	return tabulate(hints, store.Redis.All(), "pods", "NAMESPACE NAME STATE SHARDS KEYS MEMORY SLOTS REASON | TARGET MODE SERVER MASTERS", func(c state.RedisCluster) []string {
		var masters []string
		for _, node := range c.Nodes {
			if name := cmp.Or(node.Pod, node.Address); node.Slots > 0 {
				masters = append(masters, fmt.Sprintf("%s=%d", name, node.Slots))
			} else if node.Role == state.RedisMaster {
				masters = append(masters, name)
			}
		}
		return []string{
			c.Namespace, c.Name, c.State, fmt.Sprint(c.Shards), fmt.Sprint(c.Keys), state.MemorySize(c.MemoryBytes), c.Coverage(), c.Reason,
			c.Target.String(), c.Mode, c.Server, strings.Join(masters, ","),
		}
	})
}

func listVolumes(store *state.Store, hints state.Hints) listing {
	heading := "NAMESPACE CLAIM PHASE REQUESTED CAPACITY REASON | WORKLOAD CLASS USED POD SINCE"
	return tabulate(hints, store.Volumes.All(), "persistentvolumeclaims", heading, func(v state.Volume) []string {
		used := ""
		if v.TotalBytes > 0 {
			used = fmt.Sprintf("%d%%", v.UsedPercent())
		}
		return []string{v.Namespace, v.Claim, string(v.Phase), v.Requested, v.Capacity, v.Reason, v.Workload, v.Class, used, v.Pod, clock(v.Since)}
	})
}
