package views

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

var workloadColumns = []listColumn[state.Workload]{
	namespaceColumn(func(w state.Workload) string { return w.Namespace }),
	{title: "WORKLOAD", position: 1, shrinks: 16, cell: workloadName},
	{title: "READY", position: 2, cell: func(_ canvas, w state.Workload) span { return ratio(w.Ready, w.Desired) }},
	{title: "PRIMARY", position: 3, shrinks: 14, cell: workloadPrimary},
	{title: "WRITES", position: 4, spare: 1, cell: workloadWrites},
	{title: "FAULTS", position: 5, shrinks: 11, spare: 2, style: bad, absent: func(w state.Workload) bool { return len(w.Faults) == 0 }, text: func(w state.Workload) string { return strings.Join(w.Faults, ",") }},
	{title: "VOLUMES", position: 6, shrinks: 14, spare: 3, cell: workloadVolumes},
	{title: "SLOTS", position: 7, spare: 4, style: plainOrDash, text: func(w state.Workload) string { return w.Slots }},
	{title: "CURRENT", position: 8, spare: 5, cell: func(_ canvas, w state.Workload) span { return ratio(w.Desired-w.Outdated, w.Desired) }},
	{title: "FINDINGS", position: 9, cell: workloadFindings},
}

func overviewView(c canvas, snap *state.Snapshot) body {
	page, related := snap.Workloads, snap.Related
	if snap.Status.Link.State == state.Offline {
		page.Rows, related.Workload = lo.Map(page.Rows, unasked), unasked(related.Workload, 0)
	}
	b := listBody(c, snap, page, workloadColumns, "No stateful workload here. Try :ns all, or another context with :ctx.")
	if len(b.list) > 0 {
		b.title = related.Workload.Name
		b.detail = slices.Concat(findingLines(c, related.Findings, false), faultLines(c, related.Chaos), memberLines(c, related),
			verdictLines(c, related.Workload), diagnosisLines(c, related.Diagnoses, ""))
	}
	others := slices.DeleteFunc(slices.Clone(snap.Findings), func(f state.Finding) bool {
		return len(b.list) > 0 && slices.Contains(related.Workload.Workloads(), state.Name{Namespace: f.Namespace, Name: f.Workload})
	})
	if len(others) > 0 {
		title := fmt.Sprintf("other findings (%s lists all)", c.keyOf("findings"))
		b.detail = slices.Concat(b.detail, []line{c.rule(title)}, findingLines(c, others, false))
	}
	return b
}

// unasked keeps a database's last answer from standing as its present one.
func unasked(w state.Workload, _ int) state.Workload {
	if w.Writable.Answer != state.Unknown {
		w.Writable = state.Verdict{Answer: state.Unknown, Why: "the link is down; its last answer was " + w.Writable.String()}
	}
	return w
}

func workloadName(_ canvas, w state.Workload) span {
	if w.Problems > 0 {
		return bad(w.Name)
	}
	return plain(w.Name)
}

func workloadPrimary(_ canvas, w state.Workload) span {
	switch {
	case len(w.Primaries) == 1:
		return span{w.Primaries[0], themes.Primary}
	case len(w.Primaries) > 1:
		return span{fmt.Sprint(len(w.Primaries), " primaries"), themes.Primary}
	case w.HasRoles:
		return bad("none")
	}
	return faint("-")
}

func workloadWrites(_ canvas, w state.Workload) span {
	switch {
	case w.Driver == "" || w.Desired == 0:
		return faint("-")
	case w.Standby:
		return plain("standby")
	case w.Writable.Answer == state.Unknown:
		return warn("?")
	}
	return verdictSpan(w.Writable, string(w.Writable.Answer), false)
}

func workloadVolumes(_ canvas, w state.Workload) span {
	if w.Unsettled > 0 {
		return span{fmt.Sprintf("%d %s", w.Unsettled, w.VolumePhase), phaseTone(w.VolumePhase)}
	}
	return plainOrDash(w.Volumes)
}

func workloadFindings(_ canvas, w state.Workload) span {
	switch {
	case w.Problems > 0:
		return bad(state.Count(w.Problems, "problem"))
	case w.Unchecked > 0:
		return warn(string(state.Unchecked))
	case w.Warnings > 0:
		return warn(state.Count(w.Warnings, "warning"))
	case w.ReadinessOnly():
		return faint(state.ClassReadinessOnly)
	}
	return faint("-")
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
	columns := []column{
		{title: "POD", shrinks: 16}, {title: "ROLE"}, {title: "STATUS"}, {title: "STATE"}, {title: "LAG"}, {title: "SLOTS"},
		{title: "VOLUMES", shrinks: 16, spare: 2}, {title: "NODE", spare: 1}, {title: "ZONE", spare: 3},
	}
	var rows [][]span
	for _, role := range related.Roles {
		owned := plain("")
		if slots[role.Pod] > 0 {
			owned.text = fmt.Sprint(slots[role.Pod])
		}
		rows = append(rows, []span{
			plain(role.Pod), roleCell(c, role), statusCell(c, role), stateSpan(role), plain(role.Lag()), owned,
			volumesOfPod(related.Volumes, role.Pod), faint(role.Node), faint(role.Zone),
		})
	}
	for i := range columns {
		if !slices.ContainsFunc(rows, func(row []span) bool { return row[i].text != "" }) {
			columns[i].title = ""
		}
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
		part := volume.Template + " " + orDash(volume.Capacity)
		if volume.Phase != state.VolumeModified {
			part, tone = part+" "+string(volume.Phase), phaseTone(volume.Phase)
		}
		parts = append(parts, strings.TrimSpace(part))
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
