//go:build integration

// Package history tests the past, the team's timeline, reports, and several contexts at once.
package history

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/samber/lo"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/incident"
	"github.com/ballast-ops/ballast/internal/sandbox/workload"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

func stamp(at time.Time) string { return at.Format(time.RFC3339Nano) }

func awaitOutput(t *testing.T, user *harness.User, text string, args ...string) {
	t.Helper()
	sandboxtest.Eventually(t, text, func() error {
		output := user.Run(args...).Output()
		return lo.Ternary(strings.Contains(output, text), nil, errors.New(output))
	})
}

// night has a --no-ui watch a Redis refuse writes for a while. colleague has another state folder.
func night(t *testing.T) (user, colleague *harness.User, outage incident.Outage) {
	sandboxtest.NeedRedis(t)
	user = harness.InSandbox(t)
	colleague = harness.NewUser(t, user.Kubeconfig, user.Namespace)
	kv := sandboxtest.Redis{RedisCluster: harness.OK(workload.ReplicatedRedis(t.Context(), sandboxtest.Client(t), user.Namespace, "kv", 2))(t)}
	awaitOutput(t, user, "takes writes: yes", "check", "kv")
	headless := user.Headless()
	awaitOutput(t, user, "streaming", "get", "roles", "--at", "1s")
	for _, c := range [][2]string{{"5", "writes stopped"}, {"0", "writes are back"}} {
		harness.OK(kv.Node(t, 0).ConfigSet(t.Context(), "min-replicas-to-write", c[0]).Result())(t)
		awaitOutput(t, colleague, c[1], "get", "timeline", "sts/kv")
	}
	headless.Signal(syscall.SIGTERM)
	headless.Wait()
	var report incident.Report
	if err := json.Unmarshal([]byte(colleague.Must("report", "kv", "--since", "1h", "-o", "json").Stdout), &report); err != nil || len(report.Outages) != 1 {
		t.Fatal(err, report)
	}
	if outage = report.Outages[0]; outage.Seconds == nil || outage.BeganUnseen || outage.Interrupted || !strings.Contains(outage.Seen, "NOREPLICAS") || len(report.Unobserved) != 2 {
		t.Errorf("%+v", report)
	}
	return user, colleague, outage
}

func TestTheMorningAfter(t *testing.T) {
	t.Parallel()
	user, colleague, outage := night(t)
	during := stamp(outage.From.Add(outage.Until.Sub(outage.From) / 2))
	user.Expect(0, "refuses writes", "get", "roles", "--at", during)
	user.Expect(0, `"stale": true`, "get", "redis", "--at", during, "-o", "json")
	user.Expect(2, "is in a gap: nothing was watching until", "get", "roles", "--at", "1h")
	colleague.Expect(2, "is in a gap", "get", "roles", "--at", during)
	if events := harness.Get[state.Event](colleague, "timeline", "--until", during); lo.SomeBy(events, func(e state.Event) bool { return e.Kind == state.EventWritable }) || len(events) == 0 {
		t.Errorf("%+v", events)
	}
	colleague.Expect(2, "nor on its timeline", "report", "sts/kw", "--since", "1h")
	colleague.Expect(2, "not before --until", "report", "--since", "1h", "--until", "2h")

	screen := user.Open(80, 24, "--view", "timeline")
	screen.See("● live", "writes stopped")
	screen.Type("/stopped\r\r")
	screen.See("PAST", "read-only", `> kv +2/2 +kv-0 +no`, "NOREPLICAS")
	screen.Type("T")
	screen.See("this is the past")
	screen.Type("[")
	screen.See("PAST", `kv-0 +yes`)
	screen.Type(":at 1h\r")
	screen.See("gap: nothing was watching until", "not observed")
	screen.SeeNo("no problems")
	screen.Type("=")
	screen.See("● live", `kv-0 +yes`)

	file := filepath.Join(t.TempDir(), "night")
	user.Expect(0, "| writes stopped: kv-0 ", "report", "--since", "1h", "--recording", file)
	user.Expect(2, "exists", "report", "--since", "1h", "--recording", file)
	colleague.Expect(0, "holds only the timeline", "report", "--since", "1h", "--recording", file+"2")
	stranger := harness.NewUser(t, "", "")
	screen = stranger.Open(160, 50, "replay", file, "--at", during)
	screen.See("REPLAY", "ballast-demo", `kv-0 +no`)
	screen.Type("=6")
	screen.See("writes are back")
	stranger.Open(80, 24, "replay", file+"2", "--view", "timeline").See("writes stopped", "not observed")
	stranger.Expect(2, "it is no recording", "replay", stranger.Write("notes.md", "# Notes"))
}

// A cordon concerns every namespace, so this runs alone.
func TestTheTimelineHasWhatKubernetesDid(t *testing.T) {
	user, client := harness.InSandbox(t), sandboxtest.Client(t)
	sandboxtest.StatefulSet(t, client, user.Namespace, "db", sandboxtest.StatefulSetSpec{Replicas: 2})
	headless := user.Headless()
	pods := client.CoreV1().Pods(user.Namespace)
	node := harness.OK(pods.Get(t.Context(), "db-0", metav1.GetOptions{}))(t).Spec.NodeName
	for _, c := range [][2]string{{"true", "cordoned, with a pod of db"}, {"null", "no longer cordoned"}} {
		harness.OK(client.CoreV1().Nodes().Patch(t.Context(), node, types.MergePatchType, fmt.Appendf(nil, `{"spec":{"unschedulable":%s}}`, c[0]), metav1.PatchOptions{}))(t)
		headless.WaitFor(c[1])
	}
	if err := pods.EvictV1(t.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: "db-0"}}); err != nil {
		t.Fatal(err)
	}
	headless.WaitFor("evicted from node " + node + " (EvictionByEvictionAPI)")
	template := `{"spec":{"template":{"metadata":{"annotations":{"a":"b"}}}}}`
	harness.OK(client.AppsV1().StatefulSets(user.Namespace).Patch(t.Context(), "db", types.MergePatchType, []byte(template), metav1.PatchOptions{}))(t)
	headless.WaitFor("rollout began")
	headless.WaitFor("rollout ended")
}
