package views

import (
	"fmt"
	"strings"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

// planLines puts the warnings ahead of the table, so that a long table cannot push them out of view.
func planLines(c canvas, plan *state.Plan) []line {
	lines := c.wrap(plain(""), heading(plan.Title))
	var where []string
	for _, part := range [][2]string{{"context", plan.Context}, {"namespace", plan.Target.Namespace}} {
		if part[1] != "" {
			where = append(where, part[0]+" "+part[1])
		}
	}
	if plan.Target.Name != "" {
		where = append(where, "target "+plan.Target.String())
	}
	lines = append(lines, c.wrap(plain(""), accent(strings.Join(where, ", ")))...)
	for _, warning := range append([]string{plan.NeedsPerson}, plan.Warnings...) {
		if warning != "" {
			lines = append(lines, c.wrap(warn("! "), warn(warning))...)
		}
	}
	// An empty row parts one table from the next.
	for rows := plan.Table; len(rows) > 0; {
		end := 1
		for end < len(rows) && len(rows[end]) > 0 {
			end++
		}
		lines = append(append(lines, line{}), planTable(c, rows[:end])...)
		rows = rows[min(end+1, len(rows)):]
	}
	if len(plan.Steps) > 0 {
		lines = append(lines, line{})
	}
	for _, step := range plan.Steps {
		lines = append(lines, c.wrap(faint("- "), plain(step))...)
	}
	return lines
}

func planTable(c canvas, rows [][]string) []line {
	columns := lo.Map(rows[0], func(title string, _ int) column { return column{title: title, shrinks: 16} })
	cells := make([][]span, len(rows)-1)
	for r, row := range rows[1:] {
		for _, text := range row[:min(len(row), len(columns))] {
			cells[r] = append(cells[r], plain(text))
		}
	}
	return c.table(columns, cells, -1)
}

// PlanText is a plan as a subcommand prints it.
func PlanText(plan *state.Plan, hints state.Hints, width int) string {
	c := canvas{theme: &themes.Theme{Unicode: true}, width: width, hints: hints}
	var out strings.Builder
	for _, l := range planLines(c, plan) {
		out.WriteString(c.draw(l) + "\n")
	}
	return out.String()
}

// ReportLines is a report as plain text.
func ReportLines(report state.Report) (lines []string) {
	for _, fact := range report.Facts() {
		lines = append(lines, state.Sanitize(fmt.Sprintf("%-14s %s", fact[0], fact[1])))
	}
	return lines
}
