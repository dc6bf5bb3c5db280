//go:build integration

package chaos

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/sandbox"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// The CRDs are Chaos Mesh's own. Its controller is played by the test: a Lease, and status patches.
func TestUnderChaosMeshsCRDs(t *testing.T) {
	crds, _ := filepath.Glob(filepath.Join(sandboxtest.Upstream(t), "chaos-mesh", "crds", "*.yaml"))
	t.Parallel()
	box := harness.OK(sandbox.Start(t.Context(), sandbox.Options{}))(t)
	t.Cleanup(box.Stop)
	s := stageOn(t, box.Kubeconfig(), box.RESTConfig(), 3)
	s.Expect(2, "ballast install", "apply", "--yes", "-f", s.file("x", failOne))
	console := s.Open(100, 30, "--view", "chaos")
	console.See("CRDs are not installed")
	for _, crd := range crds {
		sandboxtest.InstallCRDOn(t, box.RESTConfig(), crd)
	}
	console.See("No experiment")
	console.Kill()
	s.Expect(0, "leave: someone else installed it", "install", "--yes")
	s.fullCycle()

	schedule := s.Start("apply", "--yes", "-f", s.Write("s.yaml", manifest("Schedule", "s", "schedule: '@every 1s', type: PodChaos, podChaos: {"+failAll+"}")))
	harness.Becomes(t, "db-0 db-1 db-2", s.paused)
	s.Must("recover", "schedule/s", "--yes")
	schedule.Wait()
	s.wantPaused("")

	// A pod that Chaos Mesh paused and then abandoned.
	s.patchPod("db-1", `{"metadata":{"annotations":{"chaos-mesh-old-pod-failure-main-normal-image":"busybox:1.36"}},"spec":{"containers":[{"name":"main","image":"gcr.io/google-containers/pause:latest"}]}}`)
	s.Expect(1, "podchaos/old left behind", "check")
	s.Must("recover", "--all", "--yes")
	s.wantPaused("")
	s.Expect(0, "redis.operators", "uninstall", "--yes")
	s.stored("short")

	s.besideARunningChaosMesh()
}

func (s *stage) besideARunningChaosMesh() {
	t := s.t
	harness.OK(s.client.CoordinationV1().Leases("kube-system").Create(t.Context(), &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: "chaos-mesh"},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("controller"), RenewTime: new(metav1.NowMicro())},
	}, metav1.CreateOptions{}))(t)
	console := s.Open(120, 30, "--manage", "chaos", "--view", "chaos")
	console.See("beside: Chaos Mesh")
	status := func(desired, phase string) string {
		return fmt.Sprintf(`{"status":{"experiment":{"desiredPhase":%q,"containerRecords":[{"id":"%s/db-0","selectorKey":".","phase":%q,"injectedCount":1,"recoveredCount":0}]}}}`, desired, s.Namespace, phase)
	}
	for plural, text := range map[string]string{
		"podchaos": manifest("PodChaos", "theirs", failOne),
		"iochaos":  manifest("IOChaos", "disk", "action: latency, delay: 1ms, volumePath: /data, mode: one, selector: {}"),
	} {
		name := map[string]string{"podchaos": "theirs", "iochaos": "disk"}[plural]
		apply := s.Start("apply", "--yes", "--manage", "chaos", "-f", s.Write("m.yaml", text))
		apply.WaitFor("only creates the resource")
		console.See(name + " .*waiting")
		stored := harness.OK(s.api(plural).Get(t.Context(), name, metav1.GetOptions{}))(t)
		if text := fmt.Sprint(stored.Object); stored.Object["status"] != nil || !strings.Contains(text, "pods:map["+s.Namespace) {
			t.Fatalf("stored as %s", text)
		}
		s.patch(plural, name, status("Run", state.Injected))
		console.See(name + " .*active +1/1")
		s.wantPaused("")

		recovering := s.Start("recover", plural+"/"+name, "--yes")
		harness.Becomes(t, "true", func() string {
			return harness.OK(s.api(plural).Get(t.Context(), name, metav1.GetOptions{}))(t).GetAnnotations()["experiment.chaos-mesh.org/pause"]
		})
		if phase := s.row(name).Records[0].Phase; phase != state.Injected {
			t.Fatalf("ballast wrote the phase %s", phase)
		}
		s.patch(plural, name, status("Stop", state.NotInjected))
		if a, r := apply.Wait(), recovering.Wait(); a.Code != 0 || r.Code != 0 {
			t.Fatalf("%s\n%s", a.Output(), r.Output())
		}
	}
	s.Expect(2, "unknown field", "apply", "--yes", "-f", s.Write("m.yaml", manifest("IOChaos", "typo", "action: latency, dellay: 1ms, volumePath: /data, mode: one, selector: {}")))
}
