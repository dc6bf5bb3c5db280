package views

import (
	"time"

	"github.com/ballast-ops/ballast/internal/state"
)

var timelineColumns = []listColumn[state.Event]{
	namespaceColumn(func(e state.Event) string { return e.Namespace }),
	{title: "TIME", position: 1, cell: eventTime, text: func(e state.Event) string { return state.Timestamp(e.Time) }},
	{title: "SYSTEM", position: 2, spare: 1, style: faint, text: func(e state.Event) string { return e.System }},
	{title: "OBJECT", position: 3, shrinks: 16, text: func(e state.Event) string { return e.Object }},
	{title: "WHAT", position: 4, shrinks: 44, cell: eventText, text: func(e state.Event) string { return e.Text }},
	{title: "WORKLOAD", wide: true, text: func(e state.Event) string { return e.Workload }},
}

func eventTime(c canvas, e state.Event) span {
	layout := time.TimeOnly
	if c.now.Sub(e.Time) > 20*time.Hour {
		layout = "Jan 2 15:04"
	}
	return faint(e.Time.In(c.now.Location()).Format(layout))
}

func eventText(_ canvas, e state.Event) span {
	if e.Alarming {
		return bad(e.Text)
	}
	return plain(e.Text)
}

func timelineView(c canvas, snap *state.Snapshot) body {
	b := listBody(c, snap, snap.Timeline, timelineColumns, "Nothing has happened yet. Faults, changes of primary and operations appear here.")
	if event, ok := snap.Timeline.Selected(); ok {
		b.title = event.Time.In(c.now.Location()).Format("2006-01-02 15:04:05.000 MST") + "  " + event.Object
		b.detail = c.wrap(plain("   "), plain(event.Text))
	}
	return b
}
