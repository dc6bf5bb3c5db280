package roles

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ballast-ops/ballast/internal/state"
)

func podWith(t *testing.T, name, labelText string) *corev1.Pod {
	set, err := labels.ConvertSelectorToLabelsMap(labelText)
	if err != nil {
		t.Fatal(err)
	}
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: set}}
}

func TestEveryOperatorsLabelsAreRead(t *testing.T) {
	own := conventions([]state.RoleLabel{{Label: "acme/role", Primary: []string{"writer"}, GroupBy: "acme/db"}})
	for _, c := range []struct{ shared, primary, other, want string }{
		{"cnpg.io/cluster=db", "cnpg.io/instanceRole=primary", "cnpg.io/instanceRole=replica", "primary replica"},
		{"cnpg.io/cluster=db", "role=primary", "role=unhealthy", "primary unhealthy"},
		{"cluster-name=db", "spilo-role=master", "spilo-role=replica", "master replica"},
		{"cluster-name=db", "role=primary", "role=replica", "primary replica"},
		{crunchyPrefix + "cluster=db", crunchyPrefix + "role=master", crunchyPrefix + "role=replica", "master replica"},
		{"app=db,role=leader", "redis-role=master", "redis-role=slave", "master slave"},
		{"redisfailovers.databases.spotahome.com/name=db", "redisfailovers-role=master", "redisfailovers-role=slave", "master slave"},
		{"app.kubernetes.io/instance=db", "mysql.percona.com/primary=true", "x=y", "primary replica"},
		{"app.kubernetes.io/instance=db", "moco.cybozu.com/role=primary", "moco.cybozu.com/role=replica", "primary replica"},
		{"app.kubernetes.io/instance=db", "vault-active=true,vault-sealed=false", "vault-active=false", "active standby"},
		{"app.kubernetes.io/instance=db", "vault-active=true", "vault-active=false,vault-sealed=true", "active sealed"},
		{"app.kubernetes.io/instance=db", "isMaster=true", "x=y", "master replica"},
		{"app.kubernetes.io/instance=db,app.kubernetes.io/name=postgresql", "app.kubernetes.io/component=primary", "app.kubernetes.io/component=read", "primary read"},
		{"app=db,app.kubernetes.io/name=dragonfly", "role=master", "role=replica", "master replica"},
		{instanceLabel + "=db", roleLabel + "=leader", roleLabel + "=follower", "leader follower"},
		{"acme/db=db", "acme/role=writer", "acme/role=reader", "writer reader"},
	} {
		pods := []*corev1.Pod{podWith(t, "first", c.shared+","+c.primary), podWith(t, "second", c.shared+","+c.other)}
		rows := labelRows(state.Name{Name: "db"}, pods, own)
		if got := rows[0].Role + " " + rows[1].Role; got != c.want || !rows[0].Primary || rows[1].Primary || rows[0].Source == "" || workloadOf(pods[0], own) != "db" {
			t.Errorf("%s: roles %q in workload %q, want %q; rows %+v", c.primary, got, workloadOf(pods[0], own), c.want, rows)
		}
	}
	for _, text := range []string{"role=master,app=web", crunchyPrefix + "role=pgbouncer," + crunchyPrefix + "cluster=db", "app.kubernetes.io/component=primary"} {
		if workload := workloadOf(podWith(t, "web-0", text), builtIn); workload != "" {
			t.Errorf("%s is taken for a member of %s", text, workload)
		}
	}
}

func TestTheParentIsFoundByOwnerThenLabelThenName(t *testing.T) {
	pod := podWith(t, "db-big-0", roleLabel+"=leader")
	if got := workloadOf(pod, builtIn); got != "db-big" {
		t.Errorf("by name: %s", got)
	}
	if pod.Labels[instanceLabel] = "labelled"; workloadOf(pod, builtIn) != "labelled" {
		t.Errorf("by label: %s", workloadOf(pod, builtIn))
	}
	if pod.OwnerReferences = []metav1.OwnerReference{{Kind: "InstanceSet", Name: "db", Controller: new(true)}}; workloadOf(pod, builtIn) != "db" {
		t.Errorf("by owner: %s", workloadOf(pod, builtIn))
	}
}

func TestRolesKeepTheirSourceAndAgeOnceEventsHaveExpired(t *testing.T) {
	w := newWorld("db-0")
	w.handle(w.says("db-0", "leader", time.Minute))
	rows := labelRows(state.Name{}, w.pods, builtIn)
	addReports(rows, w.parent, decide(w.parent, w.pods, nil, false, epoch), epoch.Add(2*time.Hour))
	if row := rows[0]; !row.Primary || row.Source != roleLabel || !row.Since.Equal(epoch.Add(time.Minute)) || row.Disagreement != "" {
		t.Errorf("got %+v", row)
	}
}

func TestAConflictAndALaggingLabelAreShown(t *testing.T) {
	w := newWorld("db-0", "db-1", "db-2")
	w.handle(w.says("db-0", "leader", 0), w.says("db-1", "leader", time.Second), w.says("db-2", "follower", 0))
	rows := labelRows(state.Name{}, w.pods, builtIn)
	rows[0].Ready = true
	addReports(rows, w.parent, decide(w.parent, w.pods, []*corev1.Event{w.says("db-2", "", 2*time.Second)}, false, epoch), epoch.Add(time.Minute))
	if !strings.Contains(rows[0].Disagreement, "db-1 is newer") || rows[1].Disagreement != "" || !strings.Contains(rows[2].Disagreement, "label says follower") {
		t.Errorf("got %+v", rows)
	}
}

func TestRedisOutranksALabel(t *testing.T) {
	rows := []state.Role{{Pod: "r-0", Role: "master", LabelRole: "master", Primary: true, Ready: true}}
	addLiveRoles(rows, state.RedisCluster{Mode: state.RedisReplication, Nodes: []state.RedisNode{{Pod: "r-0", Role: state.RedisReplica}}})
	if row := rows[0]; row.Primary || row.Source != "redis" || !strings.Contains(row.Disagreement, "Redis says replica") {
		t.Errorf("got %+v", row)
	}
}

func TestTheStoryOfAFailover(t *testing.T) {
	member := func(pod, role string, ready bool) state.Role {
		return state.Role{UID: pod, Pod: pod, Role: role, Primary: role == "leader", Ready: ready, Status: "NotReady", Source: roleLabel}
	}
	var st story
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
	st := &story{last: []state.Role{{UID: "a", Role: "master", Primary: true, Ready: true, Source: "redis"}}}
	if !st.awaitsRedis([]state.Role{{UID: "a", Ready: true}}) || st.awaitsRedis([]state.Role{{UID: "a"}}) || st.awaitsRedis(nil) {
		t.Error("the story should stand still just while the master's pod is ready")
	}
}
