package findings

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	redisdriver "github.com/ballast-ops/ballast/controllers/driver/redis"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/state"
)

var now = time.Date(2026, 1, 1, 3, 0, 0, 0, time.UTC)

// scene is the rows of a healthy workload that has every system in it.
type scene struct {
	state.Related
	events []state.Event
	// stray is true for a paused pod whose owner is gone.
	stray bool
}

func healthy() *scene {
	s := &scene{}
	for i, pod := range []string{"db-0", "db-1", "db-2"} {
		s.Roles = append(s.Roles, state.Role{Namespace: "shop", Workload: "db", Pod: pod, Primary: i == 0, Ready: true, Elects: true})
		s.Volumes = append(s.Volumes, state.Volume{
			Namespace: "shop", Workload: "db", Claim: "data-" + pod, Pod: pod, Template: "data", TemplateSize: "10Gi",
			Requested: "10240Mi", Capacity: "10Gi", Phase: state.VolumeModified, UsedBytes: 89, TotalBytes: 100, Since: now.Add(-time.Hour),
		})
	}
	s.Chaos = []state.Experiment{{Namespace: "shop", Kind: "PodChaos", Name: "x", State: state.ChaosActive, InForce: true, Deadline: now.Add(time.Minute)}}
	s.Operations = []state.Operation{{Namespace: "shop", Name: "op", Command: "rebalance sts/db", State: state.Running}}
	s.Redis = []state.RedisCluster{{
		Namespace: "shop", State: state.RedisOK, Mode: state.RedisClusterMode, Target: state.Ref{Kind: "sts", Namespace: "shop", Name: "db"},
		Nodes: []state.RedisNode{
			{ID: "a", Pod: "db-0", Role: state.RedisMaster, Slots: 8192, Host: "one"}, {Pod: "db-1", Follows: "db-0", MasterID: "a", Role: state.RedisReplica, InSync: true, Host: "two"},
			{ID: "b", Pod: "db-2", Role: state.RedisMaster, Slots: 8192, Host: "two"}, {Pod: "db-3", Follows: "db-2", MasterID: "b", Role: state.RedisReplica, InSync: true, Host: "one"},
		},
	}}
	return s
}

func (s *scene) examine(at time.Time) *report {
	database := redisdriver.DatabaseOf(s.Redis[0])
	related, p := s.Related, placement{zoneOf: func(string) string { return "" }}
	related.Databases = []state.Database{database}
	r, w := &report{now: at}, summarise([]state.Name{{Namespace: "shop", Name: "db"}}, nil, related, p)
	r.roles(w, s.Related, s.events)
	r.volumes(w, s.Volumes)
	r.experiment(s.Chaos[0])
	r.operation(s.Operations[0])
	r.findings = append(r.findings, database.Findings...)
	r.pausedPod(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db-0"}}, "db", fault.Paused{Owner: fault.Owner{Namespace: "shop"}}, !s.stray)
	return r
}

func TestEachFindingIsRaisedByItsCauseAndClearsWithoutIt(t *testing.T) {
	if found := healthy().examine(now).findings; len(found) > 0 {
		t.Fatalf("a healthy scene has %+v", found)
	}
	pods := []string{"db-1"}
	for check, c := range map[string]struct {
		severity state.Severity
		fix      string
		spoil    func(*scene)
	}{
		"no-primary":         {state.Problem, "describe pod db-0", func(s *scene) { s.Roles[0].Ready = false }},
		"two-primaries":      {state.Problem, "describe pod db-0", func(s *scene) { s.Roles[1].Primary = true }},
		"role-disagreement":  {state.Problem, "describe pod db-1", func(s *scene) { s.Roles[1].Disagreement = "differs" }},
		"bad-role-report":    {state.Warning, "events --for pod/db-1", func(s *scene) { s.Roles[1].BadReport = "garbage" }},
		"majority-not-ready": {state.Problem, "describe pod db-1", func(s *scene) { s.Roles[1].Ready, s.Roles[2].PausedBy = false, "x" }},
		"flapping": {state.Problem, "get timeline", func(s *scene) {
			s.events = slices.Repeat([]state.Event{{NewPrimary: true, Time: now.Add(-time.Minute)}}, flapChanges)
		}},
		"fault-overdue":         {state.Problem, "recover podchaos/x -n shop", func(s *scene) { s.Chaos[0].Deadline = now.Add(-time.Minute) }},
		"stuck-record":          {state.Problem, "recover podchaos/x", func(s *scene) { s.Chaos[0].State, s.Chaos[0].Reason = state.ChaosStuck, "why" }},
		"stuck-deletion":        {state.Problem, "recover podchaos/x", func(s *scene) { s.Chaos[0].DeletedAt = now.Add(-time.Minute) }},
		"left-paused":           {state.Problem, "recover --all", func(s *scene) { s.stray = true }},
		"interrupted-operation": {state.Problem, "resume op -n shop", func(s *scene) { s.Operations[0].State = state.Interrupted }},
		"resize-failed":         {state.Problem, "describe pvc/data-db-0", func(s *scene) { s.Volumes[0].Failed = true }},
		"resize-stuck":          {state.Problem, "describe pvc/data-db-0", func(s *scene) { s.Volumes[0].Phase = state.VolumeModifying }},
		"uneven-volumes":        {state.Problem, "resize sts/db -n shop --size 20Gi", func(s *scene) { s.Volumes[2].Requested = "20Gi" }},
		"template-differs":      {state.Problem, "--size 10240Mi", func(s *scene) { s.Volumes[0].TemplateSize = "5Gi" }},
		"volume-nearly-full":    {state.Problem, "--size +50%", func(s *scene) { s.Volumes[0].UsedBytes = 91 }},
		"uncovered-slots":       {state.Problem, "repair sts/db", func(s *scene) { s.Redis[0].Uncovered = []state.SlotRange{{1, 5}} }},
		"open-slots":            {state.Problem, "repair sts/db", func(s *scene) { s.Redis[0].Open = []state.SlotRange{{7, 7}} }},
		"nodes-disagree":        {state.Problem, "repair sts/db", func(s *scene) { s.Redis[0].Disagreeing = pods }},
		"stale-addresses":       {state.Problem, "repair sts/db", func(s *scene) { s.Redis[0].StaleAddresses = pods }},
		"not-joined":            {state.Problem, "repair sts/db", func(s *scene) { s.Redis[0].NotJoined = pods }},
		"no-replica":            {state.Problem, "repair sts/db", func(s *scene) { s.Redis[0].WithoutReplica = pods }},
		"replica-not-in-sync":   {state.Problem, "logs --tail=50 db-1 -n shop", func(s *scene) { s.Redis[0].Nodes[1].Pod, s.Redis[0].Nodes[1].InSync = "db-1", false }},
		"dead-entries":          {state.Warning, "repair sts/db", func(s *scene) { s.Redis[0].DeadEntries = pods }},
		"imbalance":             {state.Warning, "rebalance sts/db", func(s *scene) { s.Redis[0].Nodes[0].Slots = 12000 }},
		"writes-refused":        {state.Problem, "logs --tail=50 db-0", func(s *scene) { s.Redis[0].Nodes[0].Refuses = "is loading" }},
		"no-persistence":        {state.Warning, "appendonly", func(s *scene) { s.Redis[0].Nodes[0].Persistence = "none" }},
		"redis-refused":         {state.Problem, "kubectl edit", func(s *scene) { s.Redis[0].State, s.Redis[0].Reason = state.RedisRefused, "why" }},
		"redis-unread":          {state.Unchecked, "get redis", func(s *scene) { s.Redis[0].State = state.RedisUnreachable }},
	} {
		t.Run(check, func(t *testing.T) {
			s := healthy()
			c.spoil(s)
			found := s.examine(now).findings
			if len(found) != 1 || found[0].Check != check || found[0].Severity != c.severity || !strings.Contains(found[0].Fix, c.fix) || found[0].Evidence == "" {
				t.Errorf("got %+v", found)
			}
		})
	}
}

func TestTimeAloneRaisesAndClearsFindings(t *testing.T) {
	s := healthy()
	s.events = slices.Repeat([]state.Event{{NewPrimary: true, Time: now.Add(30*time.Second - flapWindow)}}, flapChanges)
	at := now
	for _, want := range []string{"flapping", "", "fault-overdue"} {
		r := s.examine(at)
		if got := append(r.findings, state.Finding{})[0].Check; got != want {
			t.Fatalf("at %s: got %q, want %q", at, got, want)
		}
		at = at.Add(r.recheck)
	}
}

func TestWorkUnderWayIsNoFinding(t *testing.T) {
	s := healthy()
	s.Operations[0].Kind, s.Volumes[0].Requested = "resize", "20Gi"
	s.Redis[0].Busy, s.Redis[0].Open = true, []state.SlotRange{{1, 1}}
	if found := s.examine(now).findings; len(found) > 0 {
		t.Errorf("got %+v", found)
	}
}

func TestAnInterruptedDrillIsCancelledNotResumed(t *testing.T) {
	s := healthy()
	s.Operations[0].Kind, s.Operations[0].State = fault.OwnerDrill, state.Interrupted
	found := s.examine(now).findings
	if len(found) != 1 || found[0].Fix != "ballast cancel op -n shop" || !strings.HasSuffix(found[0].Evidence, "interrupted.") {
		t.Errorf("got %+v", found)
	}
}

func TestEmptyPodsAreFormedNotRepaired(t *testing.T) {
	s := healthy()
	s.Redis[0].State, s.Redis[0].Uncovered, s.Redis[0].NotJoined = state.RedisUnformed, []state.SlotRange{{0, 16383}}, []string{"db-1"}
	if found := s.examine(now).findings; len(found) != 1 || found[0].Fix != "ballast scale sts/db -n shop --shards 3" {
		t.Errorf("got %+v", found)
	}
}
