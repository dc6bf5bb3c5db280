package roles

import (
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/ballast-ops/ballast/internal/acceptance/driver"
	"github.com/ballast-ops/ballast/internal/sandbox/sandboxtest"
	"github.com/ballast-ops/ballast/internal/state"
)

func (s *stage) paused() string {
	return fmt.Sprint(strings.Contains(s.pod("db-0").Spec.Containers[0].Image, "pause"))
}

func reportOf(t *testing.T, result driver.Result, code int) (report state.DrillReport) {
	t.Helper()
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil || result.Code != code {
		t.Fatalf("exit code %d, %v:\n%s", result.Code, err, result.Output())
	}
	return report
}

func ledByTheFirst(t *testing.T) *stage {
	s := newStage(t).withDatabase()
	s.Headless()
	for i, role := range []string{"leader", "follower", "follower"} {
		s.say(fmt.Sprint("db-", i), role)
	}
	driver.Becomes(t, "leader,follower,follower", s.labels)
	return s
}

func TestADrillTimesAnElection(t *testing.T) {
	t.Parallel()
	s := ledByTheFirst(t)
	s.Expect(2, "for Redis only", "drill", "sts/db", "--writes", "--yes")
	drill := s.Start("drill", "pod/db-2", "--yes", "-o", "json")
	driver.Becomes(t, "true", s.paused)
	s.Expect(1, "during  drill/", "check")
	s.say("db-1", "leader")
	driver.Becomes(t, "false", s.paused)
	report := reportOf(t, drill.Wait(), 0)
	if report.Result != "failover" || report.OldPrimary != "db-0" || report.NewPrimary != "db-1" || *report.FailoverSeconds <= 0 || *report.HealthySeconds < *report.FailoverSeconds {
		t.Errorf("got %+v", report)
	}
	s.Expect(0, "db-1 took over from db-0", "get", "timeline")
}

func TestAWorkloadThatNeverFailsOverIsLeftHealthy(t *testing.T) {
	t.Parallel()
	s := ledByTheFirst(t)
	s.Expect(1, "| Result | no failover |", "drill", "sts/db", "--yes", "--expect-within", "1s", "-o", "markdown")
	if image := s.pod("db-0").Status.ContainerStatuses[0].Image; strings.Contains(image, "pause") {
		t.Errorf("the drill ended while the node still ran %s", image)
	}
	s.Must("check")
	s.Expect(0, "drill failed: no new primary", "get", "timeline")
}

func TestAPrimaryThatComesBackIsARestart(t *testing.T) {
	t.Parallel()
	s := ledByTheFirst(t)
	before := s.pod("db-0").UID
	drill := s.Start("drill", "sts/db", "--yes", "--fault", "kill", "-o", "json")
	driver.Becomes(t, ",follower,follower", s.labels)
	s.say("db-0", "leader")
	if report := reportOf(t, drill.Wait(), 1); report.Result != "restart" || report.FailoverSeconds != nil || s.pod("db-0").UID == before {
		t.Errorf("got %+v", report)
	}
}

func TestADrillAlwaysRecovers(t *testing.T) {
	t.Parallel()
	s := ledByTheFirst(t)
	other := driver.NewUser(t, s.Kubeconfig, s.Namespace)
	for name, stop := range map[string]func(*driver.Process){
		"Ctrl-C":             func(p *driver.Process) { p.Signal(syscall.SIGINT) },
		"a hang-up":          func(p *driver.Process) { p.Signal(syscall.SIGHUP) },
		"the emergency stop": func(*driver.Process) { other.Expect(0, "abort the drill", "recover", "--all", "--yes") },
		"SIGKILL": func(p *driver.Process) {
			p.Kill()
			driver.Becomes(t, "true", func() string {
				return fmt.Sprint(strings.Contains(driver.Checks(other), "interrupted-operation") && strings.Contains(driver.Checks(other), "left-paused pod/db-0"))
			})
			other.Must("recover", "--all", "--yes")
		},
	} {
		drill := driver.NewUser(t, s.Kubeconfig, s.Namespace).Start("drill", "sts/db", "--yes")
		driver.Becomes(t, "true", s.paused)
		if stop(drill); drill.Wait().Code == 0 || s.paused() != "false" {
			t.Fatalf("after %s:\n%s", name, drill.Output())
		}
		driver.Becomes(t, "", s.checks)
	}
}

func TestTheFixOfAKilledDrillRestoresItsPod(t *testing.T) {
	t.Parallel()
	s := ledByTheFirst(t)
	drill := driver.NewUser(t, s.Kubeconfig, s.Namespace).Start("drill", "sts/db", "--yes")
	driver.Becomes(t, "true", s.paused)
	drill.Kill()
	driver.Becomes(t, "true", func() string { return fmt.Sprint(strings.Contains(s.checks(), "interrupted-operation")) })
	_, fix, _ := strings.Cut(s.Run("check").Stdout, " cancel ")
	name, _, _ := strings.Cut(fix, " ")
	if s.Must("cancel", name, "--yes"); s.paused() != "false" {
		t.Error("db-0 is still paused")
	}
}

func TestADrillNeedsRolesAndAStandby(t *testing.T) {
	t.Parallel()
	s := newStage(t)
	sandboxtest.StatefulSet(t, s.client, s.Namespace, "plain", sandboxtest.StatefulSetSpec{Replicas: 1})
	sandboxtest.StatefulSet(t, s.client, s.Namespace, "alone", sandboxtest.StatefulSetSpec{Replicas: 1, Mutate: func(set *appsv1.StatefulSet) {
		set.Spec.Template.Labels["spilo-role"] = "master"
	}})
	s.Expect(2, "no role that ballast can read", "drill", "sts/plain", "--yes")
	s.Expect(2, "no replica to take over", "drill", "sts/alone", "--yes")
	s.Expect(2, "not found", "drill", "sts/absent", "--yes")
	s.Expect(2, "--chaos-image", "drill", "sts/alone", "--fault", "partition", "--yes")
}

func TestADrillOfARedisShardCountsWrites(t *testing.T) {
	t.Parallel()
	sandboxtest.NeedRedis(t)
	s := newStage(t)
	cluster := sandboxtest.RedisCluster(t, s.client, s.Namespace, "carts", sandboxtest.RedisSpec{Slots: []int{5461, 5461, 5462}, Replicas: 1, Keys: 300})
	s.Expect(0, "may show no outage", "drill", "pod/carts-1", "--writes", "--fault", "partition", "--chaos-image", "unused", "--dry-run")
	report := reportOf(t, s.Run("drill", "pod/carts-1", "--writes", "--yes", "-o", "json"), 0)
	if w := report.Writes; report.OldPrimary != "carts-1" || report.NewPrimary != "carts-3" || w.Acknowledged == 0 || w.Failed == 0 || w.OutageSeconds <= 0 {
		t.Errorf("got %+v, %+v", report, w)
	}
	if keys := cluster.Node(t, 3).Keys(t.Context(), "ballast:*").Val(); len(keys) > 0 {
		t.Errorf("it left %v", keys)
	}
	if err := cluster.CheckKeys(t.Context()); err != nil {
		t.Error(err)
	}
	driver.Becomes(t, "0", func() string { return fmt.Sprint(s.Run("check").Code) })
}
