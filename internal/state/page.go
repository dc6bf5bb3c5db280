package state

import (
	"sort"

	"github.com/tidwall/btree"
)

// Cursor is a place in a list.
type Cursor struct {
	// ID is the selected row. When that row is gone the cursor stays at Position.
	ID       string
	Position int
	// Top is the position of the first row in view.
	Top int
	// Move is a pending move by so many rows.
	Move int
}

// Page is the part of a list that is in view.
type Page[T Row] struct {
	Rows   []T
	Cursor Cursor
	// Total counts the rows that match the filter, Unfiltered all of them.
	Total, Unfiltered int
}

// Selected is the row under the cursor.
func (p Page[T]) Selected() (row T, found bool) {
	if len(p.Rows) == 0 {
		return row, false
	}
	return p.Rows[p.Cursor.Position-p.Cursor.Top], true
}

// Page resolves the cursor and copies the rows around it.
func (x *Index[T]) Page(cursor Cursor, height int, filter string) Page[T] {
	x.mu.Lock()
	defer x.mu.Unlock()
	tree := x.matching(filter)
	page := Page[T]{Total: tree.Len(), Unfiltered: x.ordered.Len()}
	if page.Total == 0 {
		page.Cursor.ID = cursor.ID
		return page
	}
	position := cursor.Position
	if e := x.byID[cursor.ID]; e != nil {
		if _, shown := tree.Get(e); shown {
			position = sort.Search(page.Total, func(i int) bool {
				at, _ := tree.GetAt(i)
				return !tree.Less(at, e)
			})
		}
	}
	height = max(height, 1)
	position = max(0, min(position+cursor.Move, page.Total-1))
	top := max(0, position-height+1, min(cursor.Top, position, page.Total-height))
	page.Rows = window(tree, top, height)
	page.Cursor = Cursor{ID: page.Rows[position-top].Key().ID, Position: position, Top: top}
	return page
}

func (x *Index[T]) matching(filter string) *btree.BTreeG[*entry[T]] {
	if filter == "" {
		x.filter, x.filtered = "", nil
		return x.ordered
	}
	if filter != x.filter {
		x.filter, x.matches, x.filtered = filter, matcher(filter), newTree[T]()
		x.ordered.Scan(func(e *entry[T]) bool {
			if x.matches(e.search) {
				x.filtered.Load(e)
			}
			return true
		})
	}
	return x.filtered
}

func window[T Row](tree *btree.BTreeG[*entry[T]], top, height int) []T {
	rows := make([]T, 0, max(0, min(height, tree.Len()-top)))
	if first, ok := tree.GetAt(top); ok && height > 0 {
		tree.Ascend(first, func(e *entry[T]) bool {
			rows = append(rows, e.row)
			return len(rows) < height
		})
	}
	return rows
}
