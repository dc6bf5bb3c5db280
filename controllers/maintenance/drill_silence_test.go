package maintenance

import (
	"testing"
	"time"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/state"
)

func TestASilenceThatIsKnownOnlyAfterTheFailoverIsAnOutage(t *testing.T) {
	log, at := newFailoverLog("db-0"), func(second int64) time.Time { return time.Unix(1e9+second, 0) }
	log.note(workload.Member{Name: "db-0", Primary: true}, at(0))
	log.note(workload.Member{Name: "db-1", Primary: true}, at(3))
	log.note(workload.Member{Name: "db-0", Down: workload.NoAnswer}, at(1))
	report := state.DrillReport{NewPrimary: "db-1"}
	if log.fillIn(&report, at(9)); *report.OutageSeconds != 2 || *report.TwoPrimariesSeconds != 0 || !report.WritesBackAt.Equal(at(3)) {
		t.Errorf("%+v", report)
	}
}
