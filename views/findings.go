package views

import "github.com/ballast-ops/ballast/internal/state"

// findingLines shows each finding on one line, or in full with the command that fixes it.
func findingLines(c canvas, findings []state.Finding, full bool) []line {
	var lines []line
	for _, finding := range findings {
		mark := warn(" warning ")
		switch finding.Severity {
		case state.Problem:
			mark = bad(" problem ")
		case state.Unchecked:
			mark = faint(" unread  ")
		case state.Warning:
		}
		text := finding.Object + ": " + finding.Evidence
		if finding.Fault != "" && (full || finding.Severity == state.Problem) {
			text += " (during " + finding.Fault + ")"
		}
		key := c.keyOf(finding.Action)
		if full {
			lines = append(lines, c.wrap(mark, plain(text))...)
			lines = append(lines, c.wrap(faint("     fix "), accent(finding.Fix))...)
		} else if key != "" {
			lines = append(lines, c.spread(lineOf(mark, plain(text)), lineOf(accent(key), faint(" "+finding.Action+" "))))
		} else {
			lines = append(lines, lineOf(mark, plain(text)))
		}
	}
	if len(lines) == 0 && full {
		return []line{lineOf(good("Nothing is wrong."))}
	}
	return lines
}
