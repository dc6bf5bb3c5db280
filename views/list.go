package views

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
)

// listColumn is one column of a list, for both `get` and the console. A list declares its columns
// in the order of `get`, the namespace first.
type listColumn[T any] struct {
	title string
	// text is what `get` prints, with -o wide only if wide is set. It is nil for a column of the console alone.
	text func(T) string
	wide bool

	// position counts the console's columns after the namespace from 1. It is 0 for a column of `get` alone.
	position int
	// screenTitle replaces title in the console. spare and shrinks are as in column.
	screenTitle    string
	spare, shrinks int
	// The console shows cell if that is set, else text in style, else plain text.
	cell  func(canvas, T) span
	style func(string) span
	// absent reports a value that does not apply or could not be read, which the console must not show as zero.
	absent func(T) bool
}

func namespaceColumn[T any](text func(T) string) listColumn[T] {
	return listColumn[T]{title: "NAMESPACE", text: text, position: -1, shrinks: 12, style: faint}
}

func faintOrDash(text string) span { return faint(orDash(text)) }
func plainOrDash(text string) span { return plain(orDash(text)) }

func (col listColumn[T]) draw(c canvas, row T) span {
	switch {
	case col.absent != nil && col.absent(row):
		return faint("-")
	case col.cell != nil:
		return col.cell(c, row)
	case col.style != nil:
		return col.style(col.text(row))
	}
	return plain(col.text(row))
}

// inScope drops the namespace column where only one namespace is in scope.
func inScope[T any](columns []listColumn[T], status state.Status) []listColumn[T] {
	if len(status.Namespaces) == 1 {
		columns = columns[1:]
	}
	return slices.Clone(columns)
}

// listBody lays out a page for the console. The caller adds the detail of the selected row.
func listBody[T state.Row](c canvas, snap *state.Snapshot, page state.Page[T], columns []listColumn[T], empty string, resources ...string) body {
	b := body{empty: empty, resources: resources, total: page.Total, unfiltered: page.Unfiltered}
	if len(page.Rows) == 0 {
		return b
	}
	columns = slices.DeleteFunc(inScope(columns, snap.Status), func(col listColumn[T]) bool { return col.position == 0 })
	slices.SortFunc(columns, func(a, b listColumn[T]) int { return a.position - b.position })
	layout, rows := make([]column, len(columns)), make([][]span, len(page.Rows))
	for i, col := range columns {
		layout[i] = column{title: cmp.Or(col.screenTitle, col.title), spare: col.spare, shrinks: col.shrinks}
		for r, row := range page.Rows {
			rows[r] = append(rows[r], col.draw(c, row))
		}
	}
	b.list = c.table(layout, rows, page.Cursor.Position-page.Cursor.Top)
	return b
}

// ListQuery says how `get` wants a list.
type ListQuery struct {
	Store *state.Store
	Wide  bool
	// WithNamespace keeps that column even where one namespace is in scope.
	WithNamespace bool
	// Events are those that the timeline lists.
	Events []state.Event
}

// Listing is a list as `get` prints it.
type Listing struct {
	// Items is a slice of rows, for an encoder.
	Items any
	// Table has a heading in its first row.
	Table [][]string
	// Needs are the resources without which an empty list means nothing.
	Needs []string
}

// Lists has the lists of `get`, by name.
var Lists = map[string]func(ListQuery) Listing{
	"roles": func(q ListQuery) Listing { return listing(q, q.Store.Roles.All(), roleColumns, "pods") },
	"chaos": func(q ListQuery) Listing { return listing(q, q.Store.Chaos.All(), chaosColumns, "podchaos") },
	"redis": func(q ListQuery) Listing {
		return listing(q, q.Store.Redis.All(), redisColumns, "pods", state.SourceRedis)
	},
	"volumes": func(q ListQuery) Listing {
		return listing(q, q.Store.Volumes.All(), volumeColumns(nil), "persistentvolumeclaims")
	},
	"operations": func(q ListQuery) Listing { return listing(q, q.Store.Operations.All(), operationColumns, "configmaps") },
	"timeline":   func(q ListQuery) Listing { return listing(q, q.Events, timelineColumns, "pods") },
}

func listing[T any](q ListQuery, items []T, columns []listColumn[T], needs ...string) Listing {
	table := make([][]string, 1+len(items))
	for _, col := range lo.Ternary(q.WithNamespace, columns, inScope(columns, q.Store.Status())) {
		if col.text == nil || col.wide && !q.Wide {
			continue
		}
		table[0] = append(table[0], col.title)
		for i, item := range items {
			table[1+i] = append(table[1+i], col.text(item))
		}
	}
	return Listing{Items: items, Table: table, Needs: needs}
}

// factLabel begins a line of a row's detail.
func factLabel(name string) span { return faint(fmt.Sprintf("   %-10s", name)) }
