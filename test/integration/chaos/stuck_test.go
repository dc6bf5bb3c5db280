//go:build integration

package chaos

import (
	"fmt"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
)

// freeze has the API server refuse every change to a pod, until thaw is called.
func (s *stage) freeze(pod string) (thaw func()) {
	t, meta := s.t, metav1.ObjectMeta{Name: s.Namespace}
	admission := s.client.AdmissionregistrationV1()
	harness.OK(admission.ValidatingAdmissionPolicies().Create(t.Context(), &admissionv1.ValidatingAdmissionPolicy{
		ObjectMeta: meta,
		Spec: admissionv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: admissionv1.RuleWithOperations{
				Operations: []admissionv1.OperationType{admissionv1.Update},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}}}},
			Validations: []admissionv1.Validation{{Expression: fmt.Sprintf("object.metadata.name != %q || object.metadata.namespace != %q", pod, s.Namespace), Message: "frozen"}},
		},
	}, metav1.CreateOptions{}))(t)
	harness.OK(admission.ValidatingAdmissionPolicyBindings().Create(t.Context(), &admissionv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: meta,
		Spec:       admissionv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: meta.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny}},
	}, metav1.CreateOptions{}))(t)
	frozen := func() string {
		_, err := s.client.CoreV1().Pods(s.Namespace).Patch(t.Context(), pod, types.MergePatchType, []byte(`{}`), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		return fmt.Sprint(err != nil)
	}
	harness.Becomes(t, "true", frozen)
	return func() {
		if err := admission.ValidatingAdmissionPolicyBindings().Delete(t.Context(), meta.Name, metav1.DeleteOptions{}); err != nil {
			t.Fatal(err)
		}
		harness.Becomes(t, "false", frozen)
	}
}

func TestOneStuckTargetDelaysNoOtherAndCanBeForced(t *testing.T) {
	t.Parallel()
	s := newStage(t, 3)
	s.Must("apply", "--yes", "--detach", "-f", s.file("x", failAll))
	thaw := s.freeze("db-0")
	reconciler := s.Headless()
	s.patch("podchaos", "x", `{"metadata":{"finalizers":["chaos-mesh/records","example.com/other"]}}`)
	if err := s.api("podchaos").Delete(t.Context(), "x", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	harness.Becomes(t, "db-0", s.paused)
	s.await("x", state.ChaosStuck)
	s.Expect(1, "frozen", "check")
	s.Expect(1, "frozen", "recover", "podchaos/x", "--yes", "--timeout", "6s")

	s.patch("podchaos", "x", `{"metadata":{"annotations":{"chaos-mesh.chaos-mesh.org/cleanFinalizer":"forced"}}}`)
	harness.Becomes(t, "example.com/other", func() string { return strings.Join(s.stored("x").GetFinalizers(), " ") })
	reconciler.WaitFor("may still be injected: " + s.Namespace + "/db-0")
	reconciler.Kill()
	s.patch("podchaos", "x", `{"metadata":{"finalizers":null}}`)
	thaw()

	harness.Becomes(t, "left-paused pod/db-0", func() string { return harness.Checks(s.User) })
	s.Expect(0, "undo what podchaos/x left", "recover", "--all", "--yes")
	s.wantPaused("")
	harness.Becomes(t, "", func() string { return harness.Checks(s.User) })
}

func TestSchedulesAndTheEmergencyStop(t *testing.T) {
	t.Parallel()
	s := newStage(t, 3)
	s.patchPod("db-0", `{"metadata":{"labels":{"ballast.ops/protected":"true"}}}`)
	schedule := func(duration string) string {
		return s.Write("s.yaml", manifest("Schedule", "often", "schedule: '@every 1s', type: PodChaos, historyLimit: 1, podChaos: {"+failOne+", duration: "+duration+"}"))
	}
	s.Expect(0, "candidate", "apply", "--dry-run", "-f", schedule("2s"))
	apply := s.Start("apply", "--yes", "-f", schedule("2s"))
	seen := map[string]bool{}
	harness.Becomes(t, "true", func() string {
		children := harness.OK(s.api("podchaos").List(t.Context(), metav1.ListOptions{LabelSelector: "managed-by=often"}))(t).Items
		running := 0
		for _, child := range children {
			seen[child.GetName()], running = true, running+len(child.GetFinalizers())
		}
		if running > 1 || len(children) > 3 || strings.Contains(s.paused(), "db-0") {
			t.Fatalf("%d of %d children run, on %s", running, len(children), s.paused())
		}
		return fmt.Sprint(len(seen) >= 5)
	})
	apply.Kill()

	s.Headless()
	s.Must("apply", "--yes", "--detach", "-f", schedule("5m"))
	harness.Becomes(t, "true", func() string {
		rows := harness.Get[state.Experiment](s.User, "chaos")
		return fmt.Sprint(rows[0].State == state.ChaosActive && rows[0].Deadline.Sub(rows[0].Created).Minutes() == 5)
	})
	s.Expect(0, "schedule/often", "recover", "--all", "--yes")
	s.wantPaused("")
	if row := s.row("often"); row.State != state.ChaosPaused {
		t.Errorf("the Schedule is %s", row.State)
	}
}
