//go:build integration

package roles

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func (s *stage) paused() string {
	return fmt.Sprint(strings.Contains(s.pod("db-0").Spec.Containers[0].Image, "pause"))
}

func reportOf(t *testing.T, result harness.Result, code int) (report state.DrillReport) {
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
	harness.Becomes(t, "leader,follower,follower", s.labels)
	return s
}

func TestADrillTimesAnElection(t *testing.T) {
	t.Parallel()
	s := ledByTheFirst(t)
	s.Expect(2, "--writes is for a Redis", "drill", "sts/db", "--writes", "--yes")
	drill := s.Start("drill", "pod/db-2", "--yes", "-o", "json")
	harness.Becomes(t, "true", s.paused)
	s.Expect(1, "during  drill/", "check")
	s.say("db-1", "leader")
	harness.Becomes(t, "false", s.paused)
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
	harness.Becomes(t, ",follower,follower", s.labels)
	s.say("db-0", "leader")
	if report := reportOf(t, drill.Wait(), 1); report.Result != "restart" || report.FailoverSeconds != nil || s.pod("db-0").UID == before {
		t.Errorf("got %+v", report)
	}
}

func TestADrillSaysThatItsPausedPodWasReplaced(t *testing.T) {
	t.Parallel()
	s := ledByTheFirst(t)
	drill := s.Start("drill", "sts/db", "--yes", "-o", "json")
	drill.WaitFor("waiting for a new primary")
	harness.Becomes(t, "true", func() string { return fmt.Sprint(s.pod("db-0").Status.ContainerStatuses[0].RestartCount > 0) })
	if err := s.client.CoreV1().Pods(s.Namespace).Delete(t.Context(), "db-0", *metav1.NewDeleteOptions(0)); err != nil {
		t.Fatal(err)
	}
	harness.Becomes(t, "true", func() string {
		pod, err := s.client.CoreV1().Pods(s.Namespace).Get(t.Context(), "db-0", metav1.GetOptions{})
		return fmt.Sprint(err == nil && !strings.Contains(pod.Spec.Containers[0].Image, "pause"))
	})
	s.say("db-0", "leader")
	// It aborts if the pod goes before it has read the pause back.
	report := reportOf(t, drill.Wait(), 1)
	if said := strings.Contains(report.Verdict, "the fault ended early") || strings.Contains(report.Verdict, "aborted: target gone"); !said || strings.Contains(report.Verdict, "try --fault pause") {
		t.Errorf("got %+v", report)
	}
}

func TestADrillAlwaysRecovers(t *testing.T) {
	t.Parallel()
	s := ledByTheFirst(t)
	other := harness.NewUser(t, s.Kubeconfig, s.Namespace)
	for name, stop := range map[string]func(*harness.Process){
		"Ctrl-C":             func(p *harness.Process) { p.Signal(syscall.SIGINT) },
		"a hang-up":          func(p *harness.Process) { p.Signal(syscall.SIGHUP) },
		"the emergency stop": func(*harness.Process) { other.Expect(0, "abort the drill", "recover", "--all", "--yes") },
		"SIGKILL": func(p *harness.Process) {
			p.Kill()
			harness.Becomes(t, "true", func() string {
				return fmt.Sprint(strings.Contains(harness.Checks(other), "interrupted-operation") && strings.Contains(harness.Checks(other), "left-paused pod/db-0"))
			})
			other.Must("recover", "--all", "--yes")
		},
	} {
		drill := harness.NewUser(t, s.Kubeconfig, s.Namespace).Start("drill", "sts/db", "--yes")
		harness.Becomes(t, "true", s.paused)
		if stop(drill); drill.Wait().Code == 0 || s.paused() != "false" {
			t.Fatalf("after %s:\n%s", name, drill.Output())
		}
		harness.Becomes(t, "", s.checks)
	}
}

func TestTheFixOfAKilledDrillRestoresItsPod(t *testing.T) {
	t.Parallel()
	s := ledByTheFirst(t)
	drill := harness.NewUser(t, s.Kubeconfig, s.Namespace).Start("drill", "sts/db", "--yes")
	harness.Becomes(t, "true", s.paused)
	drill.Kill()
	harness.Becomes(t, "true", func() string { return fmt.Sprint(strings.Contains(s.checks(), "interrupted-operation")) })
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
	s.Expect(2, "no replica that could take over", "drill", "sts/alone", "--yes")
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
	harness.Becomes(t, "0", func() string { return fmt.Sprint(s.Run("check").Code) })
}

func TestAMasterThatNoReplicaCouldReplaceIsNotCalledHealthy(t *testing.T) {
	t.Parallel()
	sandboxtest.NeedRedis(t)
	s := newStage(t)
	cluster := sandboxtest.RedisCluster(t, s.client, s.Namespace, "carts", sandboxtest.RedisSpec{Slots: []int{5461, 5461, 5462}, Replicas: 1})
	do := func(ordinal int, args ...any) any {
		return harness.OK(cluster.Node(t, ordinal).Do(t.Context(), args...).Result())(t)
	}

	password := cluster.Node(t, 3).ConfigGet(t.Context(), "masterauth").Val()["masterauth"]
	do(3, "config", "set", "masterauth", "wrong")
	do(1, "client", "kill", "type", "replica")
	harness.Becomes(t, "replica-not-in-sync sts/carts", s.checks)
	s.Expect(0, "the replica carts-3 is not in sync", "repair", "sts/carts", "--yes")
	s.Expect(2, "carts-3 has no link to its master", "drill", "pod/carts-1", "--yes")
	do(3, "config", "set", "masterauth", password)
	harness.Becomes(t, "", s.checks)

	// A replica that the masters have forgotten gets no vote.
	for _, ordinal := range []int{0, 1, 2, 4, 5} {
		do(ordinal, "cluster", "forget", do(3, "cluster", "myid"))
	}
	s.Expect(2, "disagree", "drill", "pod/carts-1", "--yes")
}

func TestAKilledDrillEndsWithoutItsBallast(t *testing.T) {
	for name, flag := range map[string]string{"by its Job": "--yes", "by --no-ui": "--kubectl-image="} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStage(t)
			s.barePod("db-0", map[string]string{"cnpg.io/cluster": "db", "cnpg.io/instanceRole": "primary"})
			s.barePod("db-1", map[string]string{"cnpg.io/cluster": "db", "cnpg.io/instanceRole": "replica"})
			args := []string{"drill", "pod/db-0", "--yes", "--expect-within", "8s", flag}
			harness.Becomes(t, "0", func() string { return fmt.Sprint(s.Run(append(args, "--dry-run")...).Code) })
			if flag != "--yes" {
				s.Expect(2, "--accept-stuck-pause", args...)
				harness.NewUser(t, s.Kubeconfig, s.Namespace).Headless()
			}
			drill := s.Start(args...)
			harness.Becomes(t, "true", s.paused)
			drill.Kill()
			harness.Becomes(t, "false", s.paused)
			if flag != "--yes" {
				harness.Becomes(t, "", s.checks)
			}
		})
	}
}

func TestNoFaultRisksRedisKeysUnasked(t *testing.T) {
	t.Parallel()
	sandboxtest.NeedRedis(t)
	s := newStage(t)
	s.Must("install", "--yes")
	cluster := sandboxtest.RedisCluster(t, s.client, s.Namespace, "carts", sandboxtest.RedisSpec{Slots: []int{5461, 5461, 5462}, Replicas: 1})
	do := func(ordinal int, args ...any) string {
		return fmt.Sprint(harness.OK(cluster.Node(t, ordinal).Do(t.Context(), args...).Result())(t))
	}
	kill := func(name, pod string) string {
		return s.Write(name+".yaml", "{apiVersion: chaos-mesh.org/v1alpha1, kind: PodChaos, metadata: {name: "+name+"}, spec: {action: pod-kill, mode: all, selector: {pods: {"+s.Namespace+": ["+pod+"]}}}}")
	}
	before := s.pod("carts-0").UID

	// The slot opens while the question is on the screen.
	asked := s.Open(100, 40, "apply", "-f", kill("asked", "carts-0"))
	asked.See("Type carts-0 to go ahead")
	do(1, "cluster", "setslot", 7, "importing", do(0, "cluster", "myid"))
	do(0, "cluster", "setslot", 7, "migrating", do(1, "cluster", "myid"))
	asked.Type("carts-0\r")
	asked.See("carts has slot 7 open")

	s.Expect(2, "carts has slot 7 open", "drill", "pod/carts-0", "--yes")
	s.Expect(2, "carts has slot 7 open", "apply", "--yes", "-f", kill("planned", "carts-0"))
	s.Must("apply", "--dry-run", "-f", kill("replica", "carts-4"))

	// An experiment that was handed to --no-ui has no plan.
	handed := &unstructured.Unstructured{}
	if err := yaml.Unmarshal(harness.OK(os.ReadFile(kill("handed", "carts-0")))(t), handed); err != nil {
		t.Fatal(err)
	}
	podChaos := schema.GroupVersionResource{Group: "chaos-mesh.org", Version: "v1alpha1", Resource: "podchaos"}
	harness.OK(sandboxtest.Dynamic(t).Resource(podChaos).Namespace(s.Namespace).Create(t.Context(), handed, metav1.CreateOptions{}))(t)
	s.Headless().WaitFor("carts has slot 7 open")
	if s.pod("carts-0").UID != before {
		t.Fatal("carts-0 was killed")
	}

	do(0, "cluster", "setslot", 7, "stable")
	do(1, "cluster", "setslot", 7, "stable")
	do(0, "config", "set", "appendonly", "no")
	s.Expect(2, "--accept-loss", "drill", "pod/carts-0", "--yes")
	s.Expect(2, "--accept-loss", "apply", "--yes", "-f", kill("empty", "carts-0"))
	s.Expect(0, "may come back empty", "drill", "pod/carts-0", "--dry-run", "--accept-loss")
}
