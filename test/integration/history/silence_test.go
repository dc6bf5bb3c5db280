//go:build integration

package history

import (
	"encoding/json"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/incident"
	"github.com/ballast-ops/ballast/internal/sandbox/workload"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func watchedRedis(t *testing.T) (*harness.User, sandboxtest.Redis, *harness.Process) {
	t.Parallel()
	sandboxtest.NeedRedis(t)
	user := harness.InSandbox(t)
	kv := sandboxtest.Redis{RedisCluster: harness.OK(workload.ReplicatedRedis(t.Context(), sandboxtest.Client(t), user.Namespace, "kv", 2))(t)}
	awaitOutput(t, user, "takes writes: yes", "check", "kv")
	headless := user.Headless()
	awaitOutput(t, user, "streaming", "get", "roles", "--at", "1s")
	return user, kv, headless
}

func reportOf(t *testing.T, user *harness.User, since time.Time) (report incident.Report) {
	t.Helper()
	if err := json.Unmarshal([]byte(user.Must("report", "kv", "--since", stamp(since), "-o", "json").Stdout), &report); err != nil {
		t.Fatal(err)
	}
	return report
}

func TestTheOutageOfAHungPrimaryCountsFromTheFirstUnansweredQuestion(t *testing.T) {
	user, kv, _ := watchedRedis(t)
	paused := time.Now()
	harness.OK(kv.Node(t, 0).ClientPause(t.Context(), 12*time.Second).Result())(t)
	awaitOutput(t, user, "writes are back", "get", "timeline")
	found, _ := lo.Find(harness.Get[state.Event](user, "timeline"), func(e state.Event) bool { return e.Kind == state.EventOutage })
	// The question was put a whole timeout before the hang was found.
	if outages := reportOf(t, user, paused).Outages; len(outages) != 1 || found.Time.Sub(outages[0].From) < 2*time.Second {
		t.Errorf("found at %s: %+v", found.Time, outages)
	}
	user.Expect(0, "primary lost: kv-0 (NoAnswer, silent for", "get", "timeline")
}

func TestATimeInWhichBallastWasStoppedIsAGap(t *testing.T) {
	user, _, headless := watchedRedis(t)
	stopped := time.Now()
	headless.Signal(syscall.SIGSTOP)
	time.AfterFunc(5*time.Second, func() { headless.Signal(syscall.SIGCONT) })
	during := stopped.Add(2 * time.Second)
	sandboxtest.Eventually(t, "it to record again", func() error {
		return lo.Validate(time.Since(stopped) > 7*time.Second && user.Run("get", "roles", "--at", "1s").Code == 0, "not yet")
	})
	headless.Signal(syscall.SIGTERM)
	headless.Wait()
	user.Expect(2, "is in a gap", "get", "roles", "--at", stamp(during))
	colleague := harness.NewUser(t, user.Kubeconfig, user.Namespace)
	colleague.Expect(0, "nothing is on record as watching", "get", "timeline", "--since", stamp(stopped), "--until", stamp(during))
	if report := reportOf(t, colleague, stopped); len(report.Outages) > 0 || !slices.ContainsFunc(report.Unobserved, func(u incident.Unobserved) bool { return u.Holds(during) }) {
		t.Errorf("%+v", report)
	}
}
