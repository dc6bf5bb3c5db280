package views

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/incident"
	"github.com/ballast-ops/ballast/internal/state"
)

// markup is what Markdown, or a forge, would not show as it is: also a mention, a reference and a bare link.
var markup = regexp.MustCompile("[\\\\`*_\\[\\]<>|&~$]|(?:^|\\W)@|#\\d|://|www\\.")

// MarkdownText keeps text as text, in a line or a cell of Markdown.
func MarkdownText(text string) string {
	return markup.ReplaceAllStringFunc(state.Sanitize(text), strings.NewReplacer(
		"@", "&#64;", "#", "&#35;", "://", "&#58;//", "www.", "www&#46;", "<", "&lt;", ">", "&gt;", "&", "&amp;",
		`\`, `\\`, "`", "\\`", "*", `\*`, "_", `\_`, "[", `\[`, "]", `\]`, "|", `\|`, "~", `\~`, "$", `\$`,
	).Replace)
}

type markdown struct{ strings.Builder }

func (m *markdown) line(format string, args ...any) {
	m.WriteString(fmt.Sprintf(format, args...) + "\n")
}

func (m *markdown) table(title, none string, heading []string, rows [][]string) {
	if m.line("\n## %s\n", title); len(rows) == 0 {
		m.line("%s", none)
		return
	}
	m.line("| %s |\n|%s", strings.Join(heading, " | "), strings.Repeat("---|", len(heading)))
	for _, row := range rows {
		m.line("| %s |", strings.Join(lo.Map(row, func(cell string, _ int) string { return MarkdownText(cell) }), " | "))
	}
}

func moment(at time.Time) string {
	return lo.Ternary(at.IsZero(), "not recorded", at.UTC().Format("2006-01-02 15:04:05.0"))
}

func aboutCells(a incident.About, rest ...string) []string {
	return append([]string{strings.TrimSuffix(cmp.Or(a.Namespace, "other namespaces")+"/"+a.Workload, "/"), moment(a.From), moment(a.Until)}, rest...)
}

func outageLength(o incident.Outage) string {
	switch {
	case o.Seconds == nil:
		return "not known"
	case o.Interrupted:
		return fmt.Sprintf("%.1f s between these times, of which some was not observed", *o.Seconds)
	}
	return fmt.Sprintf("%s%.1f s", lo.Ternary(o.BeganUnseen, "at least ", ""), *o.Seconds)
}

// IncidentMarkdown writes a report.
func IncidentMarkdown(r incident.Report) string {
	var m markdown
	m.line("# Incident report: %s\n\nFrom %s to %s. All times are UTC.", MarkdownText(strings.TrimPrefix(r.Target+" in "+r.Context, " in ")), moment(r.Since), moment(r.Until))
	m.line("This draft holds only what was recorded. Things that happened together need not be cause and effect.")
	m.line("A time is when ballast saw it: about a second late, or several where a server fell silent. A silent primary's outage counts from the first unanswered question.")
	none := "None was recorded."
	if len(r.Unobserved)+len(r.Limits) > 0 {
		none = "None was recorded, but not everything was observed: see below."
	}
	m.table("Outages", none, []string{"Database", "Writes stopped", "Writes back", "Length", "Seen then"},
		lo.Map(r.Outages, func(o incident.Outage, _ int) []string { return aboutCells(o.About, outageLength(o), o.Seen) }))
	m.table("Who led", "No change of primary was recorded.", []string{"Database", "From", "Until", "Primary"},
		lo.Map(r.Primaries, func(t incident.Term, _ int) []string {
			return aboutCells(t.About, t.Pod+lo.Ternary(t.LeadsNow, " (leads now)", "")+lo.Ternary(t.FoundLate, " (a change was found only after a gap, so it came earlier)", ""))
		}))
	m.table("Findings", none, []string{"Database", "From", "Until", "Finding", "Object", "Evidence"},
		lo.Map(r.Findings, func(f incident.Finding, _ int) []string {
			return aboutCells(f.About, string(f.Severity)+" "+f.Check, f.Object, f.Evidence)
		}))
	event := func(e state.Event, _ int) []string { return []string{moment(e.Time), e.Namespace, e.Object, e.Text} }
	heading := []string{"Time", "Namespace", "Object", "What"}
	m.table("What people and ballast did", "Nothing was recorded.", heading, lo.Map(r.Actions, event))
	m.table("What Kubernetes did", "Nothing was recorded.", heading, lo.Map(r.Kubernetes, event))
	m.table("Not observed", lo.Ternary(len(r.Limits) > 0, "No time went unwatched, but the record has these limits.", "The whole time was watched."), []string{"Where", "From", "Until", "Why"},
		lo.Map(r.Unobserved, func(u incident.Unobserved, _ int) []string { return aboutCells(u.About, u.Why) }))
	for _, limit := range r.Limits {
		m.line("\n%s.", MarkdownText(limit))
	}
	return m.String()
}
