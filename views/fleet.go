package views

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

// Fleet is the Overview of several contexts.
type Fleet struct {
	// Clusters have only their status and tally. Unusable says why other contexts could not be opened.
	Clusters []state.Snapshot
	Unusable []string
	Page     state.Page[state.FleetRow]
	Filter   string
	// Findings are those of the selected row.
	Findings []state.Finding
}

func (f *Fleet) clusterLines(height int) int { return min(len(f.Clusters)+len(f.Unusable), height/3) }

// ListHeight is how many rows fit in a window of that height.
func (f *Fleet) ListHeight(height int) int { return max(1, (height-f.clusterLines(height)-5)*2/3) }

// unchecked reports whether a cluster's count of findings may be too low.
func unchecked(cluster state.Snapshot) bool {
	return !cluster.Status.Observing() || cluster.Status.Link.Slow || cluster.Unchecked+cluster.Pending > 0
}

func (f *Fleet) header(c canvas, height int) []line {
	problems, unread := lo.SumBy(f.Clusters, func(s state.Snapshot) int { return s.Problems }), lo.CountBy(f.Clusters, unchecked)+len(f.Unusable)
	var right line
	if unread > 0 {
		right = lineOf(warn(fmt.Sprintf("%d unchecked  ", unread)))
	}
	if problems > 0 {
		right = right.add(bad(state.Count(problems, "problem") + " "))
	}
	lines := []line{c.spread(lineOf(span{" ballast ", themes.Badge}, plain(" "), heading(state.Count(len(f.Clusters)+len(f.Unusable), "context"))), right)}
	var each []line
	for _, why := range f.Unusable {
		each = append(each, lineOf(bad("   unchecked: "+why)))
	}
	rank := func(s state.Snapshot) int {
		return slices.Index([]bool{!s.Status.Observing(), s.Problems > 0, unchecked(s), true}, true)
	}
	width := min(c.width/3, lo.Max(lo.Map(f.Clusters, func(s state.Snapshot, _ int) int { return widthOf(s.Status.Context) })))
	for _, s := range slices.SortedStableFunc(slices.Values(f.Clusters), func(a, b state.Snapshot) int { return rank(a) - rank(b) }) {
		name, mark := c.shorten(s.Status.Context, width), linkMark(c, s.Status)
		about := cmp.Or(s.Status.Link.Reason, strings.Join(s.Status.Namespaces, ","), "all namespaces")
		each = append(each, lineOf(heading("   "+name+spaces(width+2-widthOf(name))), mark, plain(spaces(max(2, 14-widthOf(mark.text)))), findingCount(&s),
			warn(lo.Ternary(s.Status.ReadOnly, "  read-only", "")), faint("  "+about)))
	}
	if room := f.clusterLines(height); len(each) > room {
		each = append(each[:room-1], lineOf(faint(fmt.Sprintf("   and %d more; :ctx lists them", len(each)-room+1))))
	}
	return append(lines, each...)
}

func (f *Fleet) body(c canvas) body {
	live := lo.SliceToMap(f.Clusters, func(s state.Snapshot) (string, bool) { return s.Status.Context, s.Status.Observing() })
	columns := []listColumn[state.FleetRow]{{title: "CONTEXT", position: -2, shrinks: 10, text: func(r state.FleetRow) string { return r.Context }}}
	for _, column := range workloadColumns {
		columns = append(columns, listColumn[state.FleetRow]{
			title: column.title, position: column.position, spare: column.spare, shrinks: column.shrinks,
			cell: func(c canvas, r state.FleetRow) span {
				// A row of a cluster that is not being followed vouches for nothing.
				if !live[r.Context] && (column.title == "WRITES" || column.title == "FINDINGS") {
					return warn(lo.Ternary(column.title == "WRITES", "?", string(state.Unchecked)))
				}
				return column.draw(c, r.Workload)
			},
		})
	}
	b := listBody(c, &state.Snapshot{}, f.Page, columns, "No stateful workload has been read. -A looks in every namespace.")
	if row, selected := f.Page.Selected(); selected {
		b.title, b.detail = row.Context+" / "+row.Namespace+" / "+row.Name, slices.Concat(findingLines(c, f.Findings, false))
	}
	return b
}
