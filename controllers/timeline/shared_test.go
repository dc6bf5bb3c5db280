package timeline

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/state"
)

var now = time.Date(2027, 1, 8, 3, 0, 0, 0, time.UTC)

func outage(witness string, ago time.Duration) state.Event {
	return state.Event{ID: fmt.Sprint(witness, ago), Witness: witness, Time: now.Add(-ago), System: state.SystemFindings, Object: "sts/db", Kind: state.EventOutage, Text: strings.Repeat("x", 500)}
}

func TestTwoWritersLeaveOneRecordOfAWeek(t *testing.T) {
	var r record
	r.merge([]state.Event{outage("a", 200*time.Hour), outage("a", time.Hour)}, []state.Span{{From: now.Add(-300 * time.Hour), Until: now.Add(-time.Minute)}}, now)
	r.merge([]state.Event{outage("b", time.Hour+time.Second), outage("b", time.Second)}, []state.Span{{From: now.Add(-time.Hour), Until: now}}, now)
	if len(r.Events) != 2 || fmt.Sprint(r.Watched) != fmt.Sprint([]state.Span{{From: now.Add(-keepFor), Until: now}}) {
		t.Errorf("%d events, watched %v", len(r.Events), r.Watched)
	}
}

func TestATimeWhoseEventsWereDroppedIsNotWatched(t *testing.T) {
	var r record
	var events []state.Event
	for i := range 1500 {
		events = append(events, outage("a", time.Duration(i)*time.Minute))
	}
	text := r.merge(events, []state.Span{{From: now.Add(-100 * time.Hour), Until: now}}, now)
	if oldest := r.Events[0].Time; len(text) > maxBytes || r.Watched[0].From.Before(oldest.Add(-time.Minute)) || !r.Events[len(r.Events)-1].Time.Equal(now) {
		t.Errorf("%d bytes, from %s, watched %v", len(text), oldest, r.Watched)
	}
}

func TestARecordSpeaksOnlyOfItsNamespaceAndOnlyText(t *testing.T) {
	in := func(text string) (record, error) {
		return decode(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop"}, Data: map[string]string{recordKey: text}})
	}
	if r, err := in(`{"version":1,"events":[{"namespace":"bank","object":"\u001b[2J"}]}`); err != nil || r.Events[0].Namespace != "shop" || r.Events[0].Object != "?[2J" {
		t.Error(r, err)
	}
	for text, want := range map[string]string{`{"version":2,"events":7}`: "newer", `{"events":`: "damaged"} {
		if _, err := in(text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: %v", text, err)
		}
	}
	sample, _ := os.ReadFile("testdata/v1.json")
	r, err := in(string(sample))
	if err != nil || len(r.Watched) != 1 || len(r.Events) != 3 || r.Events[2].Seconds == 0 || !r.Events[0].Restored().Alarming {
		t.Errorf("version 1 reads as %+v, %v", r, err)
	}
}
