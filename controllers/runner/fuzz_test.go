package runner

import (
	"strings"
	"testing"

	"github.com/ballast-ops/ballast/internal/state"
)

func FuzzDecodeJournal(f *testing.F) {
	f.Add([]byte(`{"version":1,"kind":"resize","workloads":["db"],"target":{"kind":"sts","namespace":"shop","name":"db"},"state":"running","step":"\u001b","plan":{}}`))
	f.Add([]byte(`{"version":2,"state":"running"}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		name := state.Name{Namespace: "shop", Name: "x"}
		journal, err := decodeJournal(name, text)
		if err != nil {
			return
		}
		if journal.Name != name || journal.Target.Namespace != name.Namespace || len(journal.Workloads) == 0 {
			t.Fatalf("it accepts %+v", journal)
		}
		row := rowOf(journal, "")
		if shown := strings.Join([]string{row.Kind, row.Target, row.Command, string(row.State), row.Step, row.Message, row.AskedBy, row.Progress.Detail}, ""); shown != state.Sanitize(shown) {
			t.Fatalf("its row shows %q", shown)
		}
	})
}
