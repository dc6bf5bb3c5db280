package views

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

func overviewView(c canvas, snap *state.Snapshot) body {
	columns := []column{
		{title: "WORKLOAD", shrinks: 16}, {title: "READY"}, {title: "PRIMARY", shrinks: 14}, {title: "FAULTS", shrinks: 11},
		{title: "VOLUMES", shrinks: 14}, {title: "SLOTS", shrinks: 11}, {title: "FINDINGS", spare: 1},
	}
	b := body{
		empty: "No stateful workload here. Try :ns all, or another context with :ctx.",
		total: snap.Workloads.Total, unfiltered: snap.Workloads.Unfiltered,
		list: list(c, snap, snap.Workloads, columns, workloadCells),
	}
	related := snap.Related
	if len(b.list) > 0 {
		b.title = related.Workload.Name
		b.detail = slices.Concat(findingLines(c, related.Findings, false), memberLines(c, related), faultLines(c, related.Chaos))
	}
	others := slices.DeleteFunc(slices.Clone(snap.Findings), func(f state.Finding) bool {
		return len(b.list) > 0 && f.Namespace == related.Workload.Namespace && f.Workload == related.Workload.Name
	})
	if len(others) > 0 {
		title := fmt.Sprintf("other findings (%s lists all)", c.keyOf("findings"))
		b.detail = slices.Concat(b.detail, []line{c.rule(title)}, findingLines(c, others, false))
	}
	return b
}

func workloadCells(w state.Workload) (string, []span) {
	name, findings := plain(w.Name), faint("-")
	if w.Problems > 0 {
		name, findings = bad(w.Name), bad(state.Count(w.Problems, "problem"))
	} else if w.Warnings > 0 {
		findings = warn(state.Count(w.Warnings, "warning"))
	}
	primary := faint("-")
	switch {
	case len(w.Primaries) == 1:
		primary = span{w.Primaries[0], themes.Primary}
	case len(w.Primaries) > 1:
		primary = span{fmt.Sprint(len(w.Primaries), " primaries"), themes.Primary}
	case w.HasRoles:
		primary = bad("none")
	}
	faults := faint("-")
	if len(w.Faults) > 0 {
		faults = bad(strings.Join(w.Faults, ","))
	}
	volumes := plain(orDash(w.Volumes))
	if w.VolumePhase != "" && w.VolumePhase != state.VolumeModified {
		volumes = span{string(w.VolumePhase) + " " + w.Volumes, phaseTone(w.VolumePhase)}
	}
	return w.Namespace, []span{name, ratio(w.Ready, w.Desired), primary, faults, volumes, plain(orDash(w.Slots)), findings}
}

// memberLines puts each pod's role, slots and volumes side by side.
func memberLines(c canvas, related state.Related) []line {
	if len(related.Roles) == 0 {
		return nil
	}
	slots := map[string]int{}
	for _, cluster := range related.Redis {
		for _, node := range cluster.Nodes {
			slots[node.Pod] += node.Slots
		}
	}
	columns := []column{{title: "POD", shrinks: 16}, {title: "ROLE"}, {title: "STATUS"}, {title: "SLOTS"}, {title: "VOLUMES", shrinks: 16}, {title: "NODE", spare: 1}}
	if len(slots) == 0 {
		columns[3].title = ""
	}
	var rows [][]span
	for _, role := range related.Roles {
		owned := plain("")
		if slots[role.Pod] > 0 {
			owned.text = fmt.Sprint(slots[role.Pod])
		}
		rows = append(rows, []span{plain(role.Pod), roleCell(c, role), statusCell(role), owned, volumesOfPod(related.Volumes, role.Pod), faint(role.Node)})
	}
	return c.table(columns, rows, -1)
}

func volumesOfPod(volumes []state.Volume, pod string) span {
	var parts []string
	tone := themes.Plain
	for _, volume := range volumes {
		if volume.Pod != pod {
			continue
		}
		parts = append(parts, strings.TrimSpace(volume.Template+" "+orDash(volume.Capacity)+" "+string(volume.Phase)))
		if volume.Phase != state.VolumeModified {
			tone = phaseTone(volume.Phase)
		}
	}
	return span{orDash(strings.Join(parts, ", ")), tone}
}

// faultLines shows the records of the experiments that are not over.
func faultLines(c canvas, experiments []state.Experiment) []line {
	var lines []line
	for _, e := range experiments {
		if !e.InForce {
			continue
		}
		l := lineOf(bad("   " + e.Action + " "))
		for _, record := range e.Records[:min(len(e.Records), 3)] {
			l = l.add(plain(c.shorten(strings.TrimPrefix(record.ID, e.Namespace+"/"), c.width*2/5)+" "), recordPhase(record), plain("  "))
		}
		lines = append(lines, l.add(timeLeft(c, e)))
	}
	return lines
}
