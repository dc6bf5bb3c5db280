package incident

import (
	"fmt"
	"testing"
	"time"

	"github.com/ballast-ops/ballast/internal/state"
)

func at(second int) time.Time { return time.Unix(1e9+int64(second), 0).UTC() }

func event(second int, kind state.EventKind, object string) state.Event {
	return state.Event{Time: at(second), Namespace: "shop", Workload: "db", System: state.SystemFindings, Kind: kind, Object: object}
}

func unseen(e state.Event) state.Event { e.Unseen = true; return e }

func TestOutagesAreAsRecorded(t *testing.T) {
	stop, back := state.EventOutage, state.EventWritable
	for name, c := range map[string]struct {
		events []state.Event
		want   string
	}{
		"whole":                    {[]state.Event{event(110, stop, ""), event(115, back, "")}, "5 false false;"},
		"before the span":          {[]state.Event{event(10, stop, ""), event(15, back, "")}, ""},
		"into the span":            {[]state.Event{event(90, stop, ""), event(105, back, "")}, "15 false false;"},
		"seen by two":              {[]state.Event{event(110, stop, ""), event(114, stop, ""), event(120, back, ""), event(124, back, "")}, "10 false false;"},
		"found under way":          {[]state.Event{unseen(event(110, stop, "")), event(115, back, "")}, "5 true false;"},
		"across a gap":             {[]state.Event{event(190, stop, ""), unseen(event(300, stop, "")), event(310, back, "")}, "open false true;10 true false;"},
		"ended while none watched": {[]state.Event{event(190, stop, ""), event(350, stop, ""), event(352, back, "")}, "open false true;2 false false;"},
	} {
		got := ""
		report := Draft(Record{Span: state.Span{From: at(100), Until: at(400)}, Events: c.events, Watched: map[string][]state.Span{"shop": {{From: at(0), Until: at(200)}, {From: at(300), Until: at(400)}}}})
		for _, o := range report.Outages {
			length := "open"
			if o.Seconds != nil {
				length = fmt.Sprint(*o.Seconds)
			}
			got += fmt.Sprintf("%s %t %t;", length, o.BeganUnseen, o.Interrupted)
		}
		if got != c.want || len(report.Unobserved) != 1 || report.Unobserved[0].Span != (state.Span{From: at(200), Until: at(300)}) {
			t.Errorf("%s: %s, not observed %v", name, got, report.Unobserved)
		}
	}
}

func TestWhoLedAndWhatCouldNotBeAsked(t *testing.T) {
	unread := event(120, state.EventFinding, "sts/db")
	unread.Severity, unread.Text = state.Unchecked, "unchecked database-unread: the password is wrong"
	span := state.Span{From: at(100), Until: at(400)}
	report := Draft(Record{Span: span, Watched: map[string][]state.Span{"shop": {span}}, Events: []state.Event{
		event(110, state.EventPrimaryLost, "pod/db-0"), event(113, state.EventPrimary, "pod/db-1"), unread, event(130, state.EventCleared, "sts/db"),
	}, Workloads: []state.Workload{{Namespace: "shop", Name: "db", Primaries: []string{"db-1"}}, {Namespace: "shop", Name: "calm", Primaries: []string{"calm-0"}}}})
	terms := []Term{{About{Namespace: "shop", Workload: "db", Span: state.Span{Until: at(110)}}, "db-0", false, false}, {About{Namespace: "shop", Workload: "db", Span: state.Span{From: at(113)}}, "db-1", false, false}}
	terms = append(terms, Term{About{Namespace: "shop", Workload: "calm"}, "calm-0", true, false})
	blind := []Unobserved{{About{Namespace: "shop", Workload: "db", Span: state.Span{From: at(120), Until: at(130)}}, "the password is wrong"}}
	if fmt.Sprint(report.Primaries, report.Unobserved) != fmt.Sprint(terms, blind) {
		t.Errorf("%+v", report)
	}
}

func TestAChangeOfPrimaryThatWasFoundAfterAGapCountsOnlyIfNobodySawIt(t *testing.T) {
	seen := []state.Event{event(110, state.EventPrimaryLost, "pod/db-0"), event(111, state.EventPrimary, "pod/db-1")}
	found := []state.Event{unseen(event(300, state.EventPrimaryLost, "pod/db-0")), unseen(event(300, state.EventPrimary, "pod/db-1"))}
	if terms := termsOf(append(seen, found...)); len(terms) != 2 || terms[0].Until != at(110) || terms[1].FoundLate {
		t.Errorf("%+v", terms)
	}
	if terms := termsOf(found); len(terms) != 2 || !terms[0].FoundLate || !terms[1].FoundLate {
		t.Errorf("%+v", terms)
	}
}

func TestWhatHoldsNowIsReportedThoughItsStartIsNotOnRecord(t *testing.T) {
	refusing := state.Workload{Namespace: "shop", Name: "db", Desired: 6, Primaries: []string{"db-0", "db-4"}, Writable: state.Verdict{Answer: state.No, Why: "it is full"}}
	record := Record{Span: state.Span{From: at(100), Until: at(400)}, Workloads: []state.Workload{refusing}, Events: []state.Event{event(110, state.EventPrimary, "pod/db-4")}}
	for untilNow, outages := range map[bool]int{false: 0, true: 1} {
		record.UntilNow = untilNow
		if report := Draft(record); len(report.Outages) != outages || len(report.Primaries) != 2 || report.Primaries[1].Pod != "db-0" {
			t.Errorf("until now %t: %+v", untilNow, report)
		}
	}
	record.UntilNow, record.Events = true, []state.Event{event(120, state.EventOutage, "")}
	if outages := Draft(record).Outages; len(outages) != 1 || outages[0].From != at(120) {
		t.Errorf("an outage on record is listed as %+v", outages)
	}
}

func TestAnOutageThatWasPartlyUnknownIsListedAsNotObserved(t *testing.T) {
	span := state.Span{From: at(100), Until: at(400)}
	events := []state.Event{event(110, state.EventOutage, ""), unseen(event(120, state.EventWritable, ""))}
	report := Draft(Record{Span: span, Watched: map[string][]state.Span{"shop": {span}}, Events: events})
	if len(report.Unobserved) != 1 || report.Unobserved[0].About != report.Outages[0].About {
		t.Errorf("%+v", report)
	}
}
