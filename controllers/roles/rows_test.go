package roles

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	labeldriver "github.com/ballast-ops/ballast/controllers/driver/labels"
	"github.com/ballast-ops/ballast/internal/state"
)

func TestRolesKeepTheirSourceAndAgeOnceEventsHaveExpired(t *testing.T) {
	w := newWorld("db-0")
	w.handle(w.says("db-0", "leader", time.Minute))
	rows := labelRows(state.Name{}, w.pods, labeldriver.New(nil))
	addReports(rows, w.parent, decide(w.parent, w.pods, nil, false, epoch), epoch.Add(2*time.Hour))
	if row := rows[0]; !row.Primary || row.Source != roleLabel || !row.Since.Equal(epoch.Add(time.Minute)) || row.Disagreement != "" {
		t.Errorf("got %+v", row)
	}
}

func TestAConflictAndALaggingLabelAreShown(t *testing.T) {
	w := newWorld("db-0", "db-1", "db-2")
	w.handle(w.says("db-0", "leader", 0), w.says("db-1", "leader", time.Second), w.says("db-2", "follower", 0))
	rows := labelRows(state.Name{}, w.pods, labeldriver.New(nil))
	rows[0].Ready = true
	addReports(rows, w.parent, decide(w.parent, w.pods, []*corev1.Event{w.says("db-2", "", 2*time.Second)}, false, epoch), epoch.Add(time.Minute))
	if !strings.Contains(rows[0].Disagreement, "db-1 is newer") || rows[1].Disagreement != "" || !strings.Contains(rows[2].Disagreement, "label says follower") {
		t.Errorf("got %+v", rows)
	}
}

func TestRedisOutranksALabel(t *testing.T) {
	rows := []state.Role{{Pod: "r-0", Role: "master", LabelRole: "master", Primary: true, Ready: true}}
	addLiveRoles(rows, state.Database{Driver: "redis", Product: "Redis", Replicated: true, Members: []state.DatabaseMember{{Pod: "r-0", Role: "replica"}}})
	if row := rows[0]; row.Primary || row.Source != "redis" || !strings.Contains(row.Disagreement, "Redis says replica") {
		t.Errorf("got %+v", row)
	}
}

func TestTheStoryOfAFailover(t *testing.T) {
	member := func(pod, role string, ready bool) state.Role {
		return state.Role{UID: pod, Pod: pod, Role: role, Primary: role == "leader", Ready: ready, Status: "NotReady", Source: roleLabel}
	}
	var st roleHistory
	var told []string
	for i, rows := range [][]state.Role{
		{member("a", "leader", true), member("b", "follower", true)},
		{member("a", "leader", false), member("b", "follower", true)},
		{member("a", "", false), member("b", "leader", true)},
	} {
		for _, event := range st.advance(rows, epoch.Add(time.Duration(i)*4200*time.Millisecond)) {
			told = append(told, event.Text)
		}
	}
	if got, want := strings.Join(told, "; "), "primary lost: a (NotReady); new primary: b, 4.2 s after a was lost"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestASilentRedisLosesItsPrimaryOnlyWithItsPod(t *testing.T) {
	st := &roleHistory{last: []state.Role{{UID: "a", Role: "master", Primary: true, Ready: true, FromDatabase: true}}}
	if !st.awaitsDatabase([]state.Role{{UID: "a", Ready: true}}) || st.awaitsDatabase([]state.Role{{UID: "a"}}) || st.awaitsDatabase(nil) {
		t.Error("the story should stand still just while the master's pod is ready")
	}
}
