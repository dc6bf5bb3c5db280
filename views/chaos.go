package views

import (
	"fmt"
	"strings"

	"github.com/ballast-ops/ballast/internal/state"
)

const recordsShown = 200

func chaosView(c canvas, snap *state.Snapshot) body {
	columns := []column{
		{title: "EXPERIMENT", shrinks: 24}, {title: "KIND", spare: 1}, {title: "ACTION"}, {title: "STATE"}, {title: "INJECTED"},
		{title: "TIME"}, {title: "AGE", spare: 2}, {title: "ASKED BY", spare: 3},
	}
	b := body{
		empty:     fmt.Sprintf("No experiment. Select a pod or workload and press %s.", c.keyOf("apply")),
		resources: []string{"podchaos", "networkchaos", "stresschaos", "schedules"}, total: snap.Chaos.Total, unfiltered: snap.Chaos.Unfiltered,
		list: list(c, snap, snap.Chaos, columns, func(e state.Experiment) (string, []span) {
			injected := plain(fmt.Sprintf("%d/%d", e.Injected(), len(e.Records)))
			if e.Cron != "" {
				injected = faint("-")
			}
			return e.Namespace, []span{
				plain(e.Name), faint(e.Kind), plain(orDash(e.Action)), experimentState(e), injected, timeLeft(c, e), plain(c.age(e.Created)), faint(orDash(e.AskedBy)),
			}
		}),
	}
	if !snap.Status.Installed("podchaos") {
		b.empty = c.hints.Text("The experiment CRDs are not installed. Run `ballast install`; a drill needs none.")
	}
	if e, ok := snap.Chaos.Selected(); ok {
		b.title, b.detail = e.Ref().String(), experimentDetail(c, e)
	}
	return b
}

func experimentState(e state.Experiment) span {
	switch e.State {
	case state.ChaosActive, state.ChaosStuck, state.ChaosFailed:
		return bad(e.State)
	case state.ChaosFinished, state.ChaosRecovered, state.ChaosPaused:
		return faint(e.State)
	}
	return warn(e.State)
}

func timeLeft(c canvas, e state.Experiment) span {
	switch {
	case !e.NextRun.IsZero():
		return plain("next in " + state.FormatDuration(e.NextRun.Sub(c.now)))
	case !e.InForce:
		return faint("-")
	case e.Deadline.IsZero():
		return warn("no end")
	case c.now.After(e.Deadline):
		return bad(state.FormatDuration(c.now.Sub(e.Deadline)) + " over")
	}
	return plain(state.FormatDuration(e.Deadline.Sub(c.now)) + " left")
}

func recordPhase(record state.Record) span {
	if record.EndedEarly {
		return warn("ended early")
	}
	switch record.Phase {
	case state.NotInjected:
		return plain(record.Phase)
	case state.Injected:
		return bad(record.Phase)
	}
	return warn(record.Phase)
}

func experimentDetail(c canvas, e state.Experiment) []line {
	var lines []line
	if e.Cron != "" {
		lines = append(lines, lineOf(faint("   schedule  "), plain(e.Cron)))
	}
	if e.Reason != "" {
		lines = append(lines, c.wrap(plain("   "), warn(e.Reason))...)
	}
	if len(e.Records) == 0 {
		return lines
	}
	records := e.Records[:min(len(e.Records), recordsShown)]
	var rows [][]span
	var events []line
	for _, record := range records {
		id := strings.TrimPrefix(record.ID, e.Namespace+"/")
		rows = append(rows, []span{plain(id), recordPhase(record), plain(fmt.Sprint(record.InjectedCount)), plain(fmt.Sprint(record.RecoveredCount)), faint(record.Note)})
		for _, event := range record.Events[max(0, len(record.Events)-3):] {
			text := plain(strings.TrimSpace(fmt.Sprintf("%s %s %s %s", id, event.Operation, strings.ToLower(event.Type), event.Message)))
			if event.Type == "Failed" {
				text = warn(text.text)
			}
			events = append(events, c.wrap(faint("   "+event.Timestamp.In(c.now.Location()).Format("15:04:05")+"  "), text)...)
		}
	}
	columns := []column{{title: "RECORD", shrinks: 20}, {title: "PHASE"}, {title: "APPLIED"}, {title: "RECOVERED"}, {shrinks: 12}}
	lines = append(lines, c.table(columns, rows, -1)...)
	if more := len(e.Records) - len(records); more > 0 {
		lines = append(lines, lineOf(faint(c.hints.In(e.Namespace).Text(fmt.Sprintf("   and %d more: `ballast get chaos -o json` has all", more)))))
	}
	return append(lines, events...)
}
