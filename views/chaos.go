package views

import (
	"fmt"
	"strings"

	"github.com/ballast-ops/ballast/internal/state"
)

const recordsShown = 200

var chaosColumns = []listColumn[state.Experiment]{
	namespaceColumn(func(e state.Experiment) string { return e.Namespace }),
	{title: "NAME", text: func(e state.Experiment) string { return e.Ref().String() }},
	{title: "EXPERIMENT", position: 1, shrinks: 24, cell: func(_ canvas, e state.Experiment) span { return plain(e.Name) }},
	{title: "KIND", position: 2, spare: 1, cell: func(_ canvas, e state.Experiment) span { return faint(e.Kind) }},
	{title: "ACTION", position: 3, style: plainOrDash, text: func(e state.Experiment) string { return e.Action }},
	{title: "STATE", position: 4, style: experimentState, text: func(e state.Experiment) string { return string(e.State) }},
	{title: "INJECTED", position: 5, absent: func(e state.Experiment) bool { return e.Cron != "" }, text: injectedCount},
	{title: "REASON", text: func(e state.Experiment) string { return e.Reason }},
	{title: "DESIRED", wide: true, text: func(e state.Experiment) string { return e.DesiredPhase }},
	{title: "DEADLINE", wide: true, position: 6, screenTitle: "TIME", cell: timeLeft, text: func(e state.Experiment) string { return state.Timestamp(e.Deadline) }},
	{title: "AGE", position: 7, spare: 2, cell: func(c canvas, e state.Experiment) span { return plain(c.age(e.Created)) }},
	{title: "ASKED-BY", wide: true, position: 8, screenTitle: "ASKED BY", spare: 3, style: faintOrDash, text: func(e state.Experiment) string { return e.AskedBy }},
	{title: "RECORDS", wide: true, text: recordPhases},
}

func chaosView(c canvas, snap *state.Snapshot) body {
	empty := fmt.Sprintf("No experiment. Select a pod or workload and press %s.", c.keyOf("apply"))
	b := listBody(c, snap, snap.Chaos, chaosColumns, empty, "podchaos", "networkchaos", "stresschaos", "schedules")
	if !snap.Status.Installed("podchaos") {
		b.empty = "The experiment CRDs are not installed. Run " + state.Ballast("install").Hint() + "; a drill needs none."
	}
	if e, ok := snap.Chaos.Selected(); ok {
		b.title, b.detail = e.Ref().String(), experimentDetail(c, e)
	}
	return b
}

func injectedCount(e state.Experiment) string {
	if e.Cron != "" {
		return ""
	}
	return fmt.Sprintf("%d/%d", e.Injected(), len(e.Records))
}

func recordPhases(e state.Experiment) string {
	phases := make([]string, len(e.Records))
	for i, record := range e.Records {
		phases[i] = record.ID + "=" + record.Phase
		if record.EndedEarly {
			phases[i] += " (ended early)"
		}
	}
	return state.JoinMax(phases, 5)
}

func experimentState(name string) span {
	switch state.ChaosState(name) {
	case state.ChaosActive, state.ChaosStuck, state.ChaosFailed:
		return bad(name)
	case state.ChaosFinished, state.ChaosRecovered, state.ChaosPaused:
		return faint(name)
	}
	return warn(name)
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
		all := state.Ballast("get chaos -o json").In(e.Namespace).Hint()
		lines = append(lines, c.wrap(plain("   "), faint(fmt.Sprintf("and %d more: %s has all", more, all)))...)
	}
	return append(lines, events...)
}
