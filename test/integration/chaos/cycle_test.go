//go:build integration

package chaos

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// fullCycle is run under our CRDs and under Chaos Mesh's.
func (s *stage) fullCycle() {
	t := s.t
	apply := s.Start("apply", "--yes", "-f", s.file("x", "action: pod-failure, mode: fixed-percent, value: 50, selector: {labelSelectors: {app: db}}"))
	s.await("x", state.ChaosActive)
	row := s.row("x")
	var shown []string
	for _, record := range row.Records {
		shown = append(shown, strings.TrimPrefix(record.ID, s.Namespace+"/"))
		if record.Phase != state.Injected || record.InjectedCount != 1 || !strings.Contains(apply.Output(), shown[len(shown)-1]) {
			t.Errorf("record %+v, after the plan:\n%s", record, apply.Output())
		}
	}
	s.wantPaused(strings.Join(shown, " "))
	stored := s.stored("x")
	if text := fmt.Sprint(stored.Object); len(shown) != 2 || row.DesiredPhase != "Run" || !strings.Contains(text, "duration:10m") || !strings.Contains(text, "mode:all") ||
		!strings.Contains(text, "status:True type:AllInjected") || len(stored.GetFinalizers()) != 1 {
		t.Fatalf("stored as %s", text)
	}

	// Another person recovers it, and the first one's command ends.
	other := harness.NewUser(t, s.Kubeconfig, s.Namespace)
	other.Expect(0, "recovered", "recover", "podchaos/x", "--yes")
	s.wantPaused("")
	if result := apply.Wait(); result.Code != 0 {
		t.Fatal(result.Output())
	}
	if row = s.row("x"); row.DesiredPhase != "Stop" || row.Records[0].Phase != state.NotInjected || row.Records[0].RecoveredCount != 1 || len(row.Records[0].Events) != 2 {
		t.Errorf("got %+v", row)
	}
	events := fmt.Sprint(harness.OK(s.client.CoreV1().Events(s.Namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=x"}))(t).Items)
	for _, reason := range []string{"Started", "FinalizerInited", "Applied", "Paused", "Recovered"} {
		if !strings.Contains(events, reason) {
			t.Errorf("no %s Event", reason)
		}
	}
	s.Expect(0, "fault recovered: pod-failure on "+shown[0], "get", "timeline", "--since", "1h")
	s.Expect(0, " asked: recover", "get", "timeline", "--since", "1h")
	s.Expect(0, "deleted", "recover", "podchaos/x", "--delete", "--yes")
	s.await("x", "absent")
	s.Expect(0, "1 target injected and recovered", "apply", "--yes", "-f", s.file("short", failOne+", duration: 8s"))
	s.wantPaused("")
}

func TestTheFullCycle(t *testing.T) {
	t.Parallel()
	newStage(t, 3).fullCycle()
}

func TestSignalsRecover(t *testing.T) {
	t.Parallel()
	s := newStage(t, 2)
	for i, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		apply := s.Start("apply", "--yes", "-f", s.file(fmt.Sprint("x", i), failAll))
		harness.Becomes(t, "db-0 db-1", s.paused)
		apply.Signal(signal)
		apply.Wait()
		s.wantPaused("")
	}
	if leases := harness.OK(s.client.CoordinationV1().Leases(s.Namespace).List(t.Context(), metav1.ListOptions{}))(t); len(leases.Items) > 0 {
		t.Errorf("Lease %s was not released", leases.Items[0].Name)
	}
}

// The second run has an empty state folder, as on another host.
func TestKilledAfterEachWrite(t *testing.T) {
	for _, action := range []string{"pod-kill", "pod-failure"} {
		t.Run(action, func(t *testing.T) {
			t.Parallel()
			for n, killed := 1, true; killed; n++ {
				s := newStage(t, 5)
				before := map[string]types.UID{}
				for _, pod := range s.pods() {
					before[pod.Name] = pod.UID
				}
				path := s.file("x", "action: "+action+", mode: one, duration: 4s, selector: {}")
				proxy := sandboxtest.NewProxy(t, sandboxtest.Shared(t).RESTConfig())
				victim, writes := make(chan *harness.Process, 1), 0
				proxy.AfterWrite(func(counted int, request sandboxtest.Request) {
					// Events are output only; nothing reads them back.
					if counted > 0 && !strings.HasSuffix(request.Path, "/events") {
						if writes++; writes == n {
							(<-victim).Kill()
						}
					}
				})
				first := harness.NewUser(t, proxy.Kubeconfig(), s.Namespace).Start("apply", "--yes", "-f", path)
				victim <- first
				killed = first.Wait().Code == -1
				second := s.Run("apply", "--yes", "-f", path)

				row, hit := s.row("x"), 0
				if !row.Over() || len(row.Records) > 1 || s.paused() != "" {
					t.Fatalf("after write %d: %+v, paused %q\n%s", n, row, s.paused(), second.Output())
				}
				sandboxtest.Eventually(t, "all pods back", func() error {
					if pods := s.pods(); len(pods) != 5 {
						return fmt.Errorf("%d pods", len(pods))
					}
					return nil
				})
				for _, pod := range s.pods() {
					if pod.UID != before[pod.Name] || len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].RestartCount > 0 {
						hit++
					}
				}
				// Events name every pod that the StatefulSet had to make, so a second kill of one name shows.
				creations := 0
				for _, event := range harness.OK(s.client.CoreV1().Events(s.Namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "reason=SuccessfulCreate"}))(t).Items {
					creations += int(event.Count)
				}
				if hit > 1 || creations > 6 || action == "pod-kill" && hit != 1 {
					t.Fatalf("after write %d: %d pods were hit, and %d made", n, hit, creations)
				}
				// The command can see its last write, and end, before the kill that follows it.
				if !killed && n < 4 {
					t.Fatalf("only %d writes were seen", n-1)
				}
			}
		})
	}
}

func TestAFaultOutlivesNoReconciler(t *testing.T) {
	t.Parallel()
	s := newStage(t, 1)
	s.Expect(0, "no other reconciler", "apply", "--yes", "--detach", "--kubectl-image=", "--accept-stuck-pause", "-f", s.file("x", failAll+", duration: 12s"))
	harness.Becomes(t, "majority-not-ready sts/db", func() string { return harness.Checks(s.User) })
	s.Expect(1, "during  podchaos/x", "check")
	harness.Becomes(t, "fault-overdue podchaos/x, majority-not-ready sts/db", func() string { return harness.Checks(s.User) })
	s.wantPaused("db-0")

	// Its user's console ends it at start.
	console := s.Open(80, 24)
	harness.Becomes(t, "", s.paused)
	console.See("no problems")
	s.Expect(0, "0 problems", "check")
}

func TestWhoReconcilesWhat(t *testing.T) {
	t.Parallel()
	s, elsewhere := newStage(t, 1), newStage(t, 1)
	s.create("podchaos", manifest("PodChaos", "x", failAll+", duration: 5m"))
	s.Open(80, 24, "--view", "chaos").See("x .*waiting", "no reconciler has taken it up", "live")
	if _, touched := s.stored("x").Object["status"]; touched {
		t.Fatal("a console carried out someone else's experiment")
	}
	s.Headless("-n", s.Namespace+","+elsewhere.Namespace)
	s.await("x", state.ChaosActive)
	// No webhook has defaulted its namespaces, and still it stays at home.
	elsewhere.wantPaused("")

	s.patch("podchaos", "x", `{"metadata":{"annotations":{"experiment.chaos-mesh.org/pause":"true"}}}`)
	harness.Becomes(t, "", s.paused)
	s.patch("podchaos", "x", `{"metadata":{"annotations":{"experiment.chaos-mesh.org/pause":null}}}`)
	harness.Becomes(t, "db-0", s.paused)
	if err := s.api("podchaos").Delete(t.Context(), "x", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	s.await("x", "absent")
	s.wantPaused("")

	// A namesake starts afresh, and may not reach another namespace unasked.
	s.create("podchaos", manifest("PodChaos", "x", "action: pod-failure, mode: all, selector: {namespaces: ["+elsewhere.Namespace+"]}"))
	harness.Becomes(t, "true", func() string { return fmt.Sprint(strings.Contains(s.row("x").Reason, "chaos-mesh.org/inject")) })
	if records := s.row("x").Records; len(records) > 0 {
		t.Fatalf("it inherited %+v", records)
	}
	allow := `{"metadata":{"annotations":{"chaos-mesh.org/inject":"enabled"}}}`
	harness.OK(s.client.CoreV1().Namespaces().Patch(t.Context(), elsewhere.Namespace, types.MergePatchType, []byte(allow), metav1.PatchOptions{}))(t)
	harness.Becomes(t, "db-0", elsewhere.paused)
	s.Expect(0, "for another reconciler to end", "apply", "--yes", "--detach", "-f", s.file("y", failAll))
	elsewhere.Must("recover", "--all", "--yes")
	elsewhere.wantPaused("")
	s.wantPaused("db-0")
}

func TestAnEmptyMatchIsLookedAtAgain(t *testing.T) {
	t.Parallel()
	s := newStage(t, 2)
	s.Headless()
	s.patchPod("db-0", `{"metadata":{"labels":{"chosen":"yes","ballast.ops/protected":"true"}}}`)
	s.create("podchaos", manifest("PodChaos", "x", "action: pod-failure, mode: all, selector: {labelSelectors: {chosen: 'yes'}}"))
	harness.Becomes(t, "every matching pod is labelled ballast.ops/protected=true: db-0", func() string { return s.row("x").Reason })
	s.patchPod("db-1", `{"metadata":{"labels":{"chosen":"yes"}}}`)
	harness.Becomes(t, "db-1", s.paused)
}

func TestWhatBecomesOfTheTargets(t *testing.T) {
	t.Parallel()
	s := newStage(t, 3)
	s.Headless()
	original := s.pods()[0].Spec.Containers[0].Image
	s.Must("apply", "--yes", "--detach", "-f", s.file("first", failAll))
	s.Expect(2, "already paused by podchaos/first", "apply", "--yes", "-f", s.file("second", failOne))
	s.create("podchaos", manifest("PodChaos", "third", failOne))
	s.await("third", state.ChaosFailed)

	s.patchPod("db-1", `{"spec":{"containers":[{"name":"main","image":"busybox:fixed"}]}}`)
	if err := s.client.CoreV1().Pods(s.Namespace).Delete(t.Context(), "db-2", *metav1.NewDeleteOptions(0)); err != nil {
		t.Fatal(err)
	}
	harness.Becomes(t, "pod replaced; the new one has no fault", func() string { return s.row("first").Records[2].Note })
	s.Must("recover", "podchaos/first", "--yes")
	s.wantPaused("")
	if pods := s.pods(); pods[0].Spec.Containers[0].Image != original || pods[1].Spec.Containers[0].Image != "busybox:fixed" {
		t.Errorf("images are %s and %s", pods[0].Spec.Containers[0].Image, pods[1].Spec.Containers[0].Image)
	}
}

func TestDetachEndsOnItsFullCount(t *testing.T) {
	t.Parallel()
	s := newStage(t, 2)
	s.Headless()
	on := func(pod string) string {
		return s.file(pod, "action: pod-failure, mode: all, selector: {pods: {"+s.Namespace+": ["+pod+"]}}")
	}
	// Work that ends before the first line of progress prints none.
	if result := s.Must("apply", "--yes", "--detach", "-f", on("db-0")); result.Stderr != "" && !strings.Contains(result.Stderr, "1/1 injected") {
		t.Error(result.Output())
	}
	s = newStage(t, 2)
	s.Expect(0, "until their deadlines", "apply", "--yes", "--detach", "-f", on("db-0"), "-f", on("db-1"))
}
