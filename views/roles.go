package views

import (
	"fmt"
	"slices"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

var roleColumns = []listColumn[state.Role]{
	namespaceColumn(func(r state.Role) string { return r.Namespace }),
	{title: "WORKLOAD", position: 7, spare: 3, text: func(r state.Role) string { return r.Workload }},
	{title: "POD", position: 1, shrinks: 22, text: func(r state.Role) string { return r.Pod }},
	{title: "ROLE", position: 2, cell: roleCell, text: func(r state.Role) string { return r.Role }},
	{title: "PRIMARY", text: func(r state.Role) string { return fmt.Sprint(r.Primary) }},
	{title: "STATUS", position: 3, cell: statusCell, text: func(r state.Role) string { return r.Status }},
	{title: "SOURCE", wide: true, position: 4, shrinks: 18, style: faintOrDash, text: func(r state.Role) string { return r.Source }},
	{title: "SINCE", wide: true, position: 5, screenTitle: "AGE", cell: roleAge, text: func(r state.Role) string { return state.Timestamp(r.Since) }},
	{title: "RESTARTS", wide: true, position: 6, spare: 1, text: func(r state.Role) string { return fmt.Sprint(r.Restarts) }},
	{title: "NODE", wide: true, position: 8, spare: 2, style: faint, text: func(r state.Role) string { return r.Node }},
}

func rolesView(c canvas, snap *state.Snapshot) body {
	b := listBody(c, snap, snap.Roles, roleColumns, "No pod here belongs to a StatefulSet or carries a known role label. Try :ns all.", "pods")
	if role, ok := snap.Roles.Selected(); ok {
		b.title = role.Pod
		b.detail = slices.Concat(roleFacts(c, role, snap.Related), findingLines(c, snap.Related.Findings, false), faultLines(c, snap.Related.Chaos))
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
		origin := orDash(role.Role) + ", from " + role.Source
		if !role.Since.IsZero() {
			origin += ", since " + role.Since.In(c.now.Location()).Format("Jan 2 15:04:05")
		}
		fact("role", plain(origin))
	}
	fact("probe", plain(role.Reported))
	fact("paused by", bad(role.PausedBy))
	fact("node", plain(role.Node))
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
