package cmd

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/samber/lo"
	"sigs.k8s.io/yaml"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/views"
)

// document is what -o json and -o yaml print.
type document struct {
	Stale bool      `json:"stale"`
	AsOf  time.Time `json:"asOf"`
	Items any       `json:"items"`
	// Unread lists the sources that are missing from the items or out of date.
	Unread []state.Source `json:"unread,omitempty"`
	// Queued lists the recovers that wait for the link.
	Queued []state.Ref `json:"queuedRecovers,omitempty"`
}

func newDocument(items any, status state.Status) document {
	doc := document{Items: items, AsOf: time.Now().UTC(), Unread: status.UnsyncedSources(), Queued: status.Queued}
	doc.Stale = status.Link.State == state.Offline || slices.ContainsFunc(doc.Unread, func(s state.Source) bool { return s.State == state.Stale })
	doc.Stale = doc.Stale || !status.Past.At.IsZero()
	if asOf := cmp.Or(status.AsOf(), status.Past.At); !asOf.IsZero() {
		doc.AsOf = asOf.UTC()
	}
	return doc
}

// encode prints one document. In a stream, JSON takes one line and YAML begins with a separator.
func encode(doc any, format string, stream bool, hints state.Hints) error {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if !stream {
		encoder.SetIndent("", "  ")
	}
	err := encoder.Encode(doc)
	text := hints.JSON(encoded.Bytes())
	if err == nil && format == "yaml" {
		text, err = yaml.JSONToYAML(text)
		if stream {
			text = append([]byte("---\n"), text...)
		}
	}
	if err == nil {
		_, err = os.Stdout.Write(text)
	}
	return err
}

func printTable(rows [][]string, hints state.Hints) error {
	out := tabwriter.NewWriter(os.Stdout, 8, 0, 3, ' ', 0)
	for _, row := range rows {
		cells := lo.Map(row, func(cell string, _ int) string { return hints.Text(state.Sanitize(cmp.Or(cell, "-"))) })
		_, _ = fmt.Fprintln(out, strings.Join(cells, "\t"))
	}
	return out.Flush()
}

func printReport(report state.Report, output string, hints state.Hints) error {
	switch output {
	case "json":
		return encode(report, output, false, hints)
	case "markdown":
		fmt.Printf("### %s\n\n| | |\n|---|---|\n", report.Heading())
		for _, fact := range report.Facts() {
			fmt.Printf("| %s | %s |\n", fact[0], views.MarkdownText(hints.Text(fact[1])))
		}
	default:
		fmt.Println(hints.Text(strings.Join(views.ReportLines(report), "\n")))
	}
	return nil
}
