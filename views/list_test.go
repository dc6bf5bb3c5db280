package views

import (
	"strings"
	"testing"

	"github.com/ballast-ops/ballast/internal/state"
)

// Scripts cut these tables by column.
func TestTheHeadingsOfGet(t *testing.T) {
	one, all := state.NewStore(state.Status{Namespaces: []string{"shop"}}), state.NewStore(state.Status{})
	for name, want := range map[string][2]string{
		"roles":      {"WORKLOAD POD ROLE PRIMARY STATUS NODE ZONE STATE LAG", "SOURCE SINCE RESTARTS NODE ZONE STATE LAG"},
		"chaos":      {"NAME ACTION STATE INJECTED REASON", "DESIRED DEADLINE ASKED-BY RECORDS"},
		"volumes":    {"CLAIM PHASE REQUESTED CAPACITY REASON", "WORKLOAD CLASS USED POD SINCE"},
		"redis":      {"NAME STATE SHARDS KEYS MEMORY SLOTS REASON", "TARGET MODE SERVER MASTERS"},
		"operations": {"NAME KIND TARGET STATE STARTED ASKED-BY", "COMMAND PROGRESS MESSAGE"},
		"timeline":   {"TIME SYSTEM OBJECT WHAT", "WORKLOAD"},
	} {
		narrow := strings.Join(Lists[name](ListQuery{Store: one}).Table[0], " ")
		wide := strings.Join(Lists[name](ListQuery{Store: all, Wide: true}).Table[0], " ")
		if narrow != want[0] || wide != "NAMESPACE "+strings.TrimSuffix(want[0], " NODE ZONE STATE LAG")+" "+want[1] {
			t.Errorf("%s has %q, and with -A -o wide %q", name, narrow, wide)
		}
	}
}
