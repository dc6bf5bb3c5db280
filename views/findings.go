package views

import "github.com/ballast-ops/ballast/internal/state"

const briefLines = 3

// findingLines shows each finding in brief with its key, or in full with the command that fixes it.
func findingLines(c canvas, findings []state.Finding, full bool) []line {
	var lines []line
	for _, finding := range findings {
		mark := warn(" warning ")
		switch finding.Severity {
		case state.Problem:
			mark = bad(" problem ")
		case state.Unchecked:
			mark = warn(" unchecked ")
		}
		text := finding.Summary()
		if during := finding.During(); during != "" && (full || finding.Severity == state.Problem) {
			text += " (during " + during + ")"
		}
		if full {
			lines = append(lines, c.wrap(mark, plain(text))...)
			if finding.Detail != "" {
				lines = append(lines, c.wrap(faint("  detail "), plain(finding.Detail))...)
			}
			if lead := faint("     fix "); finding.Runnable {
				lines = append(lines, c.command(lead, c.hints.Line(finding.Fix))...)
			} else {
				lines = append(lines, c.wrap(lead, accent(finding.Fix))...)
			}
			continue
		}
		var remedy line
		if key := c.keyOf(finding.Action); key != "" {
			remedy = lineOf(accent(key), faint(" "+finding.Action+" "))
		}
		narrower := c
		narrower.width -= remedy.width()
		brief := narrower.wrap(mark, plain(text))
		if len(brief) > briefLines && finding.Fault != "" {
			brief = narrower.wrap(mark, plain(finding.Summary()+" (during a fault)"))
		}
		if len(brief) > briefLines {
			brief = brief[:briefLines]
			brief[briefLines-1] = brief[briefLines-1].add(plain(c.glyph("…", "~")))
		}
		if remedy.spans != nil {
			brief[0] = c.spread(brief[0], remedy)
		}
		lines = append(lines, brief...)
	}
	if len(lines) == 0 && full {
		return c.wrap(plain(""), good(`No finding. A workload marked "readiness only" was not asked how it is.`))
	}
	return lines
}
