package views

import (
	"slices"

	"github.com/samber/lo"
)

const columnGap = 2

// column describes one column of a table.
type column struct {
	title string
	// spare columns are dropped when the table is too wide, the highest number first.
	spare int
	// shrinks is the least width to which the column may be cut; zero means never.
	shrinks int
}

// table lays out a heading and rows of one span a cell. selected is -1 for none.
func (c canvas) table(columns []column, rows [][]span, selected int) []line {
	titles := lo.Map(columns, func(col column, _ int) span { return faint(col.title) })
	rows = slices.Concat([][]span{titles}, rows)
	for _, row := range rows {
		for i := range row {
			row[i].text = c.hints.Text(row[i].text)
		}
	}
	widths := fitColumns(columns, rows, c.width-3)
	lines := make([]line, len(rows))
	for r, row := range rows {
		l := line{selected: r > 0 && r-1 == selected, spans: append(make([]span, 0, len(row)+1), plain("   "))}
		if l.selected {
			l.spans[0] = accent(" > ")
		}
		for i, cell := range row {
			if widths[i] > 0 {
				text := c.shorten(cell.text, widths[i])
				l.spans = append(l.spans, span{text + spaces(min(widths[i]+columnGap, c.width-l.width())-widthOf(text)), cell.tone})
			}
		}
		lines[r] = l
	}
	return lines
}

func fitColumns(columns []column, rows [][]span, room int) []int {
	widths := make([]int, len(columns))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], widthOf(cell.text))
		}
	}
	excess := func(shrunk bool) int {
		total := -columnGap
		for i, width := range widths {
			if shrunk && columns[i].shrinks > 0 {
				width = min(width, columns[i].shrinks)
			}
			if width > 0 {
				total += width + columnGap
			}
		}
		return total - room
	}
	// best gives the column with the highest positive score, or -1.
	best := func(score func(i int) int) int {
		chosen := -1
		for i := range columns {
			if widths[i] > 0 && score(i) > 0 && (chosen < 0 || score(i) > score(chosen)) {
				chosen = i
			}
		}
		return chosen
	}
	for excess(true) > 0 {
		spare := best(func(i int) int { return columns[i].spare })
		if spare < 0 {
			break
		}
		widths[spare] = 0
	}
	for over := excess(false); over > 0; over-- {
		widest := best(func(i int) int {
			if columns[i].shrinks == 0 {
				return 0
			}
			return widths[i] - columns[i].shrinks
		})
		if widest < 0 {
			widest = best(func(i int) int { return widths[i] - 4 })
		}
		if widest < 0 {
			break
		}
		widths[widest]--
	}
	return widths
}
