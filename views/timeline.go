package views

import (
	"time"

	"github.com/ballast-ops/ballast/internal/state"
)

func timelineView(c canvas, snap *state.Snapshot) body {
	columns := []column{{title: "TIME"}, {title: "SYSTEM", spare: 1}, {title: "OBJECT", shrinks: 16}, {title: "WHAT", shrinks: 44}}
	b := body{
		empty: "Nothing has happened yet. Faults, changes of primary and operations appear here.",
		total: snap.Timeline.Total, unfiltered: snap.Timeline.Unfiltered,
		list: list(c, snap, snap.Timeline, columns, func(e state.Event) (string, []span) {
			layout, text := time.TimeOnly, plain(e.Text)
			if c.now.Sub(e.Time) > 20*time.Hour {
				layout = "Jan 2 15:04"
			}
			if e.Alarming {
				text = bad(e.Text)
			}
			return e.Namespace, []span{faint(e.Time.In(c.now.Location()).Format(layout)), faint(e.System), plain(e.Object), text}
		}),
	}
	if event, ok := snap.Timeline.Selected(); ok {
		b.title = event.Time.In(c.now.Location()).Format("2006-01-02 15:04:05.000 MST") + "  " + event.Object
		b.detail = c.wrap(plain("   "), plain(event.Text))
	}
	return b
}
