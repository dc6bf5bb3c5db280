package views

import (
	"cmp"
	"fmt"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
)

// verdictLines answers the two questions about a database.
func verdictLines(c canvas, w state.Workload) (lines []line) {
	if w.Outdated > 0 {
		lines = c.wrap(factLabel("template"), warn(fmt.Sprintf("%d of %d pods run the current one", w.Desired-w.Outdated, w.Desired)))
	}
	if w.ReadinessOnly() {
		return append(lines, c.wrap(factLabel("checked"), faint("by labels and readiness only: no driver asks this database"))...)
	} else if w.Driver == "" {
		return lines
	}
	lines = append(lines, c.wrap(factLabel("writable"), verdictSpan(w.Writable, w.Writable.String(), w.Standby))...)
	survives := lineOf(factLabel("survives"))
	why := ""
	for _, loss := range Losses(w.Survives) {
		survives = survives.add(faint(loss.Name+" "), verdictSpan(loss.Verdict, string(loss.Answer)+"  ", false))
		why = cmp.Or(why, loss.Why)
	}
	if w.Writable.Answer == state.Yes {
		lines = append(lines, survives)
		if why != "" {
			lines = append(lines, c.wrap(factLabel(""), faint(why))...)
		}
	}
	if w.Planned != "" {
		lines = append(lines, c.wrap(factLabel("planned"), accent(w.Planned))...)
	}
	return lines
}

// Loss is something that a database may lose, and whether it would survive that.
type Loss struct {
	Name string
	state.Verdict
}

// Losses lists the answers of a survival in order.
func Losses(s state.Survival) []Loss {
	return []Loss{{"primary", s.Primary}, {"node", s.Node}, {"zone", s.Zone}}
}

func verdictSpan(verdict state.Verdict, text string, byDesign bool) span {
	switch {
	case verdict.Answer == state.Yes:
		return good(text)
	case verdict.Answer == state.No && !byDesign:
		return bad(text)
	}
	return warn(text)
}

// diagnosisLines shows the Events and the log of one pod, or with no name those of the first that has any.
func diagnosisLines(c canvas, diagnoses []state.Diagnosis, pod string) (lines []line) {
	d, found := lo.Find(diagnoses, func(d state.Diagnosis) bool {
		return d.Object.Name == cmp.Or(pod, d.Object.Name) && len(d.Events)+len(d.Log)+len(d.Unread) > 0
	})
	if !found {
		return nil
	}
	c.hints = state.Hints{} // no command in a program's own words is ours to complete
	if len(d.Events) > 0 {
		lines = append(lines, c.rule("Events of "+d.Object.Name))
	}
	for _, event := range d.Events {
		lines = append(lines, c.wrap(faint(fmt.Sprintf("   %-6s", c.age(event.Last))), plain(event.Reason+": "+event.Message))...)
	}
	if len(d.Log) > 0 {
		lines = append(lines, c.rule(d.LogOf+" in "+d.Object.Name))
	}
	for _, text := range d.Log {
		lines = append(lines, c.wrap(plain("   "), plain(text))...)
	}
	for _, text := range d.Unread {
		lines = append(lines, c.wrap(plain("   "), warn("not read: "+text))...)
	}
	return lines
}

// sentinelLines shows what each Sentinel believes.
func sentinelLines(c canvas, all *state.RedisSentinels) []line {
	if all == nil {
		return nil
	}
	rows := lo.Map(all.Members, func(s state.RedisSentinel, _ int) []span {
		return []span{plain(s.Pod), plainOrDash(s.Primary), plain(fmt.Sprintf("%d of %d", all.Needed, max(s.Voters, len(all.Members)))), bad(s.Problem)}
	})
	return c.table([]column{{title: "SENTINEL", shrinks: 18}, {title: "SEES PRIMARY", shrinks: 18}, {title: "VOTES NEEDED", spare: 1}, {title: "", shrinks: 10}}, rows, -1)
}
