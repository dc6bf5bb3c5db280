package views

import (
	"fmt"

	"github.com/ballast-ops/ballast/internal/state"
)

// ReportLines is a report as plain text.
func ReportLines(report state.Report) (lines []string) {
	for _, fact := range report.Facts() {
		lines = append(lines, state.Sanitize(fmt.Sprintf("%-14s %s", fact[0], fact[1])))
	}
	return lines
}
