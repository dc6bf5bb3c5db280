package roles

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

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
		for _, event := range st.advance(rows, nil, epoch.Add(time.Duration(i)*4200*time.Millisecond)) {
			told = append(told, event.Text)
		}
	}
	if got, want := strings.Join(told, "; "), "primary lost: a (NotReady); new primary: b, 4.2 s after a was lost"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestASilentRedisLosesItsPrimaryOnlyWithItsPod(t *testing.T) {
	st := &roleHistory{last: []lastRole{{UID: "a", Role: "master", Primary: true, Leads: true, FromDatabase: true}}}
	if !st.awaitsDatabase([]state.Role{{UID: "a", Ready: true}}) || st.awaitsDatabase([]state.Role{{UID: "a"}}) || st.awaitsDatabase(nil) {
		t.Error("the story should stand still just while the master's pod is ready")
	}
}

// Each frame gives a letter for each of the pods a to d: P for a primary, r for a replica of the pod before it, and x for one that is down.
func TestTheTimelineInventsNoOutage(t *testing.T) {
	for name, c := range map[string]struct {
		sharded      bool
		frames, want string
	}{
		"there and back, with an overlap": {false, "Pr PP rP PP Pr", "new primary: b, while a is still one; a is no longer a primary (stepped down); " +
			"new primary: a, while b is still one; b is no longer a primary (stepped down)"},
		"an old primary returns beside the new": {false, "Pr xr xP PP rP", "primary lost: a (NotReady); new primary: b, 1.0 s after a was lost; " +
			"new primary: a, while b is still one; a is no longer a primary (stepped down)"},
		"each shard has its own successor": {true, "PrPr xrPr xrxr xrxP xPxP", "primary lost: a (NotReady); primary lost: c (NotReady); " +
			"new primary: d, 1.0 s after c was lost; new primary: b, 3.0 s after a was lost"},
	} {
		var st roleHistory
		var told []string
		for i, frame := range strings.Fields(c.frames) {
			var rows []state.Role
			for at, letter := range frame {
				pod := string(rune('a' + at))
				row := state.Role{UID: pod, Pod: pod, Role: string(letter), Primary: letter == 'P', Ready: letter != 'x', Status: "NotReady", Elects: !c.sharded}
				if letter == 'r' {
					row.Follows = string(rune('a' + at - 1))
				}
				rows = append(rows, row)
			}
			for _, event := range st.advance(rows, []state.Database{{Sharded: c.sharded}}, epoch.Add(time.Duration(i)*time.Second)) {
				told = append(told, event.Text)
			}
		}
		if got := strings.Join(told, "; "); got != c.want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestAChangeOfPrimaryInAGapIsNotTimed(t *testing.T) {
	led := func(by string) (rows []state.Role) {
		for _, pod := range []string{"a", "b"} {
			rows = append(rows, state.Role{UID: pod, Pod: pod, Role: map[bool]string{true: "master", false: "replica"}[pod == by], Primary: pod == by, Ready: true})
		}
		return rows
	}
	var st roleHistory
	st.advance(led("a"), nil, epoch)
	st.afterGap = true
	events := st.advance(led("b"), nil, epoch.Add(time.Hour))
	if len(events) != 2 || events[0].Text != "primary lost: a (now replica)"+foundAfterGap || events[1].Text != "new primary: b, after a"+foundAfterGap || !events[1].Unseen || events[1].Failover != 0 {
		t.Errorf("%+v", events)
	}
}

func TestARoleThatIsNotExclusiveMayHaveSeveralHolders(t *testing.T) {
	galera := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "workloads.kubeblocks.io/v1", "spec": map[string]any{"roles": []any{
		map[string]any{"name": "primary", "updatePriority": int64(2)}, map[string]any{"name": "secondary", "updatePriority": int64(1)},
	}}}}
	w, p := newWorld("db-0", "db-1"), customParent(galera)
	for _, pod := range w.pods {
		pod.Labels = map[string]string{roleLabel: "primary"}
	}
	rows := labelRows(state.Name{}, w.pods, labeldriver.New(nil))
	addReports(rows, p, decide(p, w.pods, nil, false, epoch), epoch)
	rows[0].Ready, rows[1].Ready = true, true
	if !rows[0].Primary || !rows[1].Primary || isTroubled(rows) {
		t.Errorf("got %+v", rows)
	}
}
