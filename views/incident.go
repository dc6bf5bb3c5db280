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

func (m *markdown) table(title, none string, heading []string, rows [][]string) {
	if fmt.Fprintf(m, "\n## %s\n\n", title); len(rows) == 0 {
		fmt.Fprintln(m, none)
		return
	}
	fmt.Fprintf(m, "| %s |\n|%s\n", strings.Join(heading, " | "), strings.Repeat("---|", len(heading)))
	for _, row := range rows {
		fmt.Fprintf(m, "| %s |\n", strings.Join(lo.Map(row, func(cell string, _ int) string { return MarkdownText(cell) }), " | "))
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
	fmt.Fprintf(&m, "# Incident report: %s\n\nFrom %s to %s. All times are UTC.\n", MarkdownText(strings.TrimPrefix(r.Target+" in "+r.Context, " in ")), moment(r.Since), moment(r.Until))
	fmt.Fprintln(&m, "This draft holds only what was recorded. Things that happened together need not be cause and effect.")
	fmt.Fprintln(&m, "A time is when ballast saw it: about a second late, or several where a server fell silent.")
	none := "None was recorded."
	if len(r.Unobserved)+len(r.Limits) > 0 {
		none = "None was recorded, but not everything was observed: see below."
	}
	m.table("Outages", none, []string{"Database", "Writes stopped", "Writes back", "Length", "Seen then"},
		lo.Map(r.Outages, func(o incident.Outage, _ int) []string { return aboutCells(o.About, outageLength(o), o.Seen) }))
	m.table("Who led", "No change of primary was recorded.", []string{"Database", "From", "Until", "Primary"},
		lo.Map(r.Primaries, func(t incident.Term, _ int) []string {
			return aboutCells(t.About, t.Pod+lo.Ternary(t.Steady, " (leads now; the timeline has no change of primary)", ""))
		}))
	m.table("Findings", none, []string{"Database", "From", "Until", "Finding", "Object", "Evidence"},
		lo.Map(r.Findings, func(f incident.Finding, _ int) []string {
			return aboutCells(f.About, string(f.Severity)+" "+f.Check, f.Object, f.Evidence)
		}))
	event := func(e state.Event, _ int) []string { return []string{moment(e.Time), e.Namespace, e.Object, e.Text} }
	heading := []string{"Time", "Namespace", "Object", "What"}
	m.table("What people and ballast did", "Nothing was recorded.", heading, lo.Map(r.Actions, event))
	m.table("What Kubernetes did", "Nothing was recorded.", heading, lo.Map(r.Kubernetes, event))
	m.table("Not observed", "The whole time was watched.", []string{"Where", "From", "Until", "Why"},
		lo.Map(r.Unobserved, func(u incident.Unobserved, _ int) []string { return aboutCells(u.About, u.Why) }))
	for _, limit := range r.Limits {
		fmt.Fprintf(&m, "\n%s.\n", MarkdownText(limit))
	}
	return m.String()
}
