package volumes

import (
	"testing"

	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/internal/state"
)

func TestTheResizeFormShowsWhatPVCsHave(t *testing.T) {
	claims := []state.Volume{{Workload: "db", Template: "data", Requested: "2Ti", Capacity: "11Gi", Failed: true}, {Requested: "11Gi", Capacity: "11Gi"}, {Requested: "10Gi"}}
	want := action.Choice{Value: "sts/db data", Note: "3 PVCs, now 11Gi, 10Gi"}
	if got := templateTarget(claims, false).choice; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
