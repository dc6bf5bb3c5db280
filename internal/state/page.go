package state

import (
	"sort"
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
	list := x.matching(filter)
	page := Page[T]{Total: list.Len(), Unfiltered: x.ordered.Len()}
	if page.Total == 0 {
		page.Cursor.ID = cursor.ID
		return page
	}
	position := cursor.Position
	if e := x.byID[cursor.ID]; e != nil {
		if at, shown := find(list, e); shown {
			position = at
		}
	}
	height = max(height, 1)
	position = max(0, min(position+cursor.Move, page.Total-1))
	top := max(0, position-height+1, min(cursor.Top, position, page.Total-height))
	page.Rows = window(list, top, height)
	page.Cursor = Cursor{ID: page.Rows[position-top].Key().ID, Position: position, Top: top}
	return page
}

// entries is a list in order: the whole tree, or the rows that match a filter.
type entries[T Row] interface {
	Len() int
	GetAt(position int) (*entry[T], bool)
}

// filtered is a slice, not a tree, since each keystroke builds it anew and a tree compares every row.
type filtered[T Row] []*entry[T]

func (f filtered[T]) Len() int                             { return len(f) }
func (f filtered[T]) GetAt(position int) (*entry[T], bool) { return f[position], true }

func (x *Index[T]) matching(filter string) entries[T] {
	if filter == "" {
		x.filter, x.matches, x.filtered = "", nil, nil
		return x.ordered
	}
	if filter != x.filter {
		x.filter, x.matches = filter, matcher(filter)
		// The rows lie all over the heap. In a loop of their own, the cache misses overlap.
		all := x.ordered.Items()
		texts := make([]string, len(all))
		for i, e := range all {
			texts[i] = e.search
		}
		x.filtered = x.filtered[:0]
		for i, text := range texts {
			if x.matches(text) {
				x.filtered = append(x.filtered, all[i])
			}
		}
	}
	return x.filtered
}

// find gives the position that a row has in a list, or would have.
func find[T Row](list entries[T], e *entry[T]) (position int, found bool) {
	return sort.Find(list.Len(), func(i int) int {
		other, _ := list.GetAt(i)
		return e.key.compare(&other.key)
	})
}

func window[T Row](list entries[T], top, height int) []T {
	rows := make([]T, max(0, min(height, list.Len()-top)))
	for i := range rows {
		e, _ := list.GetAt(top + i)
		rows[i] = e.row
	}
	return rows
}
