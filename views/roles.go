package views

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

var roleColumns = []listColumn[state.Role]{
	namespaceColumn(func(r state.Role) string { return r.Namespace }),
	{title: "WORKLOAD", position: 11, spare: 5, text: func(r state.Role) string { return r.Workload }},
	{title: "POD", position: 1, shrinks: 22, text: func(r state.Role) string { return r.Pod }},
	{title: "ROLE", position: 2, cell: roleCell, text: func(r state.Role) string { return r.Role }},
	{title: "PRIMARY", text: func(r state.Role) string { return fmt.Sprint(r.Primary) }},
	{title: "STATUS", position: 3, cell: statusCell, text: func(r state.Role) string { return r.Status }},
	{title: "SOURCE", wide: true, position: 8, spare: 3, shrinks: 18, style: faintOrDash, text: func(r state.Role) string { return r.Source }},
	{title: "SINCE", wide: true, position: 9, spare: 4, screenTitle: "AGE", cell: roleAge, text: func(r state.Role) string { return state.Timestamp(r.Since) }},
	{title: "RESTARTS", wide: true, position: 10, spare: 6, text: func(r state.Role) string { return fmt.Sprint(r.Restarts) }},
	{title: "NODE", position: 6, spare: 1, shrinks: 10, style: faint, text: func(r state.Role) string { return r.Node }},
	{title: "ZONE", position: 7, spare: 2, style: faintOrDash, text: func(r state.Role) string { return r.Zone }},
	{title: "STATE", position: 4, cell: stateCell, text: stateText},
	{title: "LAG", position: 5, style: plainOrDash, text: state.Role.Lag},
}

func rolesView(c canvas, snap *state.Snapshot) body {
	b := listBody(c, snap, snap.Roles, roleColumns, "No pod here belongs to a StatefulSet or carries a known role label. Try :ns all.", "pods")
	if role, ok := snap.Roles.Selected(); ok {
		b.title = role.Pod
		b.detail = slices.Concat(roleFacts(c, role, snap.Related), findingLines(c, snap.Related.Findings, false), faultLines(c, snap.Related.Chaos),
			diagnosisLines(c, snap.Related.Diagnoses, role.Pod))
	}
	return b
}

func roleFacts(c canvas, role state.Role, related state.Related) []line {
	var lines []line
	fact := func(name string, value span) {
		if value.text != "" {
			lines = append(lines, c.wrap(factLabel(name), value)...)
		}
	}
	workload := related.Workload
	fact("workload", plain(fmt.Sprintf("%s, %d/%d ready, primary: %s", role.Workload, workload.Ready, workload.Desired, orDash(state.JoinMax(workload.Primaries, 4)))))
	if role.Source != "" {
		origin := orDash(role.Role) + ", " + originOf(role)
		if !role.Since.IsZero() {
			origin += ", since " + role.Since.In(c.now.Location()).Format("Jan 2 15:04:05")
		}
		fact("role", plain(origin))
	}
	fact("differs", bad(role.Disagreement))
	if role.Timeline > 0 {
		fact(lo.Ternary(role.Source == "etcd", "term", "timeline"), plain(fmt.Sprint(role.Timeline)))
	}
	fact("follows", plain(role.Follows))
	fact("template", warn(lo.Ternary(role.Outdated, "not the current one: a restart would change the pod", "")))
	fact("probe", plain(role.Reported))
	fact("paused by", bad(role.PausedBy))
	fact("node", plain(strings.TrimSuffix(role.Node+" in "+role.Zone, " in ")))
	return lines
}

func roleCell(c canvas, role state.Role) span {
	switch {
	case role.Primary:
		return span{c.glyph("★ ", "* ") + role.Role, themes.Primary}
	case role.Role == "":
		return faint("  -")
	}
	return plain("  " + role.Role)
}

func roleAge(c canvas, role state.Role) span { return plain(c.age(role.Since)) }

func statusCell(_ canvas, role state.Role) span {
	if role.Serving() {
		return good(role.Status)
	}
	return bad(role.Status)
}

func originOf(role state.Role) string {
	if role.FromDatabase {
		return "as " + role.Source + " says"
	} else if role.Source == "probe" {
		return "as its probe says"
	}
	return "by the label " + role.Source
}

// stateText also marks a label that says otherwise, which the detail explains.
func stateText(role state.Role) string {
	return strings.Join(lo.Compact([]string{role.State, lo.Ternary(role.Synchronous, "sync", ""), lo.Ternary(role.Disagreement != "", "label differs", "")}), ", ")
}

func stateSpan(role state.Role) span {
	if role.Unwell || role.Disagreement != "" {
		return bad(stateText(role))
	}
	return plain(stateText(role))
}

func stateCell(_ canvas, role state.Role) span {
	return lo.Ternary(stateText(role) == "", faint("-"), stateSpan(role))
}
