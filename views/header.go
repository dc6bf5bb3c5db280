package views

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

func header(c canvas, snap *state.Snapshot, b body) []line {
	lines := []line{statusLine(c, snap), tabs(c, snap, b)}
	status := snap.Status
	if past := status.Past; past.InGap {
		lines = append(lines, lineOf(bad(" gap: "), warn(past.Unobserved(c.now.Location()))))
	}
	if status.Link.State == state.Offline {
		text := status.Link.Reason
		if asOf := status.AsOf(); !asOf.IsZero() {
			text = "rows are " + c.age(asOf) + " old; " + text
		}
		banner := c.wrap(bad(" offline: "), warn(text))
		lines = append(lines, banner[:min(len(banner), 2)]...)
	}
	for _, ref := range status.Queued[:min(len(status.Queued), 1)] {
		text := " queued until the link is back: recover " + state.Sanitize(ref.String())
		if status.ReadOnly {
			text = " queued, for a run that is not read-only: recover " + state.Sanitize(ref.String())
		}
		if more := len(status.Queued) - 1; more > 0 {
			text += fmt.Sprintf(" and %d more", more)
		}
		lines = append(lines, lineOf(warn(text)))
	}
	if status.Mirror != "" {
		lines = append(lines, lineOf(warn(" "+status.Mirror)))
	}
	unsynced := slices.DeleteFunc(status.Notable(b.resources...), func(s state.Source) bool {
		if status.Link.State == state.Offline {
			return len(b.list) == 0
		}
		return s.State == state.Syncing || s.Catching
	})
	if len(unsynced) > 0 && (len(b.list) > 0 || len(unsynced) > 1) {
		text := unsynced[0].String()
		if len(unsynced) > 1 {
			text = fmt.Sprintf("%d sources are not live (press %s); %s", len(unsynced), c.keyOf("findings"), text)
		}
		lines = append(lines, lineOf(warn(" "+text)))
	}
	return lines
}

func statusLine(c canvas, snap *state.Snapshot) line {
	status := snap.Status
	namespaces := cmp.Or(strings.Join(status.Namespaces, ","), "all namespaces")
	right := lineOf(linkMark(c, status), plain("  "), findingCount(snap), plain(" "))
	if status.ReadOnly || !status.Past.At.IsZero() {
		right = lineOf(warn("read-only  ")).add(right.spans...)
	}
	// The end of a context's name tells it from its neighbours, as in an EKS ARN.
	context := status.Context
	if room := max(c.width-right.width()-15-min(widthOf(namespaces), 20), 8); len(context) > room && isASCII(context) {
		context = c.glyph("…", "~") + context[len(context)-room+1:]
	}
	left := lineOf(span{" ballast ", themes.Badge}, plain(" "), heading(context), faint(" / "), plain(namespaces))
	if !status.Past.At.IsZero() {
		left.spans[0] = span{lo.Ternary(status.Past.Recording, " REPLAY ", " PAST "), themes.Badge}
		return c.spread(left, right)
	}
	for _, text := range modeTexts(status.Modes) {
		if left.width()+widthOf(text)+right.width()+3 <= c.width {
			left = left.add(faint("  " + text))
			break
		}
	}
	return c.spread(left, right)
}

// modeTexts gives ever shorter ways to say who does the work.
func modeTexts(modes []state.Mode) []string {
	var reconciling, operators []string
	for _, system := range state.Systems() {
		for _, mode := range modes {
			if mode.System == system && mode.Operator != "" {
				operators = append(operators, mode.Operator)
			} else if mode.System == system && mode.Reconciling {
				reconciling = append(reconciling, system)
			}
		}
	}
	var long, short []string
	if len(reconciling) > 0 {
		long = append(long, "reconciling: "+strings.Join(reconciling, " "))
		short = append(short, fmt.Sprint("reconciling ", len(reconciling)))
		if len(reconciling) == len(state.Systems()) {
			short[0] = "reconciling all"
		}
	}
	if len(operators) > 0 {
		long = append(long, "beside: "+strings.Join(operators, ", "))
		short = append(short, "beside "+operators[0])
	}
	if len(long) == 0 {
		return []string{"watching"}
	}
	return []string{strings.Join(long, "  "), strings.Join(short, "  "), short[len(short)-1]}
}

func linkMark(c canvas, status state.Status) span {
	has := func(wanted state.SourceState) bool {
		return slices.ContainsFunc(status.Sources, func(s state.Source) bool { return s.State == wanted })
	}
	hollow := c.glyph("○ ", "o ")
	switch {
	case !status.Past.At.IsZero():
		return bad(c.glyph("◀ ", "< ") + status.Past.At.In(c.now.Location()).Format("Jan 2 15:04:05.0"))
	case status.Link.State == state.Offline:
		return bad(hollow + "offline " + c.age(status.Link.Since))
	case !status.AsOf().IsZero() && slices.ContainsFunc(status.Sources, func(s state.Source) bool { return s.Catching }):
		return warn(hollow + "mirror, " + c.age(status.AsOf()) + " old")
	case status.Link.State == state.Connecting:
		return warn(hollow + "connecting")
	case status.Link.Slow:
		return warn(hollow + "slow link")
	case has(state.Stale):
		return warn(hollow + "stale")
	case has(state.Syncing):
		return warn(hollow + "syncing")
	}
	return good(c.glyph("● ", "* ") + "live")
}

// findingCount never says "no problems" without saying what that leaves out.
func findingCount(snap *state.Snapshot) span {
	if snap.Problems > 0 {
		return bad(state.Count(snap.Problems, "problem"))
	}
	syncing := slices.ContainsFunc(snap.Status.Sources, func(s state.Source) bool { return s.State == state.Syncing || s.Catching })
	switch {
	case snap.Status.Past.InGap:
		return warn("not observed")
	case snap.Status.Link.State == state.Offline || snap.Status.Link.Slow:
		return warn(string(state.Unchecked))
	case slices.ContainsFunc(snap.Status.Sources, func(s state.Source) bool { return s.NeverSynced() && !s.Catching }):
		return warn(string(state.Unchecked))
	case syncing || snap.Pending > 0 || snap.Status.Link.State == state.Connecting:
		return faint("checking")
	}
	count := faint("no problems")
	if snap.Unchecked > 0 {
		count = warn(fmt.Sprint(snap.Unchecked, " ", state.Unchecked))
	} else if snap.Warnings > 0 {
		count = warn(state.Count(snap.Warnings, "warning"))
	}
	if snap.ReadinessOnly > 0 {
		count.text += fmt.Sprint(", ", snap.ReadinessOnly, " ", state.ClassReadinessOnly)
	}
	return count
}

func tabs(c canvas, snap *state.Snapshot, b body) line {
	var left, right line
	for _, view := range state.Views() {
		label := strings.TrimSpace(c.keyOf(string(view)) + " " + strings.ToUpper(string(view[:1])) + string(view[1:]))
		if view == snap.Query.View {
			left = left.add(accent("[" + label + "]"))
		} else if c.width < 72 {
			left = left.add(faint(" " + c.keyOf(string(view)) + " "))
		} else {
			left = left.add(faint(" " + label + " "))
		}
	}
	if b.total > 0 {
		right = lineOf(faint(fmt.Sprintf("%d/%d ", snap.Query.Cursor.Position+1, b.total)))
	}
	if left.width()+right.width() >= c.width {
		return left
	}
	return c.spread(left, right)
}
