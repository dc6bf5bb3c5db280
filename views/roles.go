package views

import (
	"fmt"
	"slices"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

func rolesView(c canvas, snap *state.Snapshot) body {
	columns := []column{
		{title: "POD", shrinks: 22}, {title: "ROLE"}, {title: "STATUS"}, {title: "SOURCE", shrinks: 18}, {title: "AGE"},
		{title: "RESTARTS", spare: 1}, {title: "WORKLOAD", spare: 3}, {title: "NODE", spare: 2},
	}
	b := body{
		empty:     "No pod here belongs to a StatefulSet or carries a known role label. Try :ns all.",
		resources: []string{"pods"}, total: snap.Roles.Total, unfiltered: snap.Roles.Unfiltered,
		list: list(c, snap, snap.Roles, columns, func(r state.Role) (string, []span) {
			return r.Namespace, []span{
				plain(r.Pod), roleCell(c, r), statusCell(r), faint(orDash(r.Source)), plain(c.age(r.Since)),
				plain(fmt.Sprint(r.Restarts)), plain(r.Workload), faint(r.Node),
			}
		}),
	}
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
			lines = append(lines, c.wrap(faint(fmt.Sprintf("   %-10s", name)), value)...)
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

func statusCell(role state.Role) span {
	if role.Serving() {
		return good(role.Status)
	}
	return bad(role.Status)
}
