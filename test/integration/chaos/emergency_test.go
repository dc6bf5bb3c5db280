//go:build integration

package chaos

import (
	"fmt"
	"os"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/ballast-ops/ballast/internal/sandbox"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func shippedRules(t testing.TB) []rbacv1.PolicyRule {
	var role rbacv1.Role
	text, _, _ := strings.Cut(string(harness.OK(os.ReadFile("../../../deploy/namespace/rbac.yaml"))(t)), "\n---")
	if err := yaml.Unmarshal([]byte(text), &role); err != nil {
		t.Fatal(err)
	}
	return role.Rules
}

// bindOnCall gives the user "oncall" the shipped Role.
func (s *stage) bindOnCall() {
	t, meta := s.t, metav1.ObjectMeta{Name: "ballast"}
	harness.OK(s.client.RbacV1().Roles(s.Namespace).Create(t.Context(), &rbacv1.Role{ObjectMeta: meta, Rules: shippedRules(t)}, metav1.CreateOptions{}))(t)
	harness.OK(s.client.RbacV1().RoleBindings(s.Namespace).Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: meta.Name}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "oncall"}},
	}, metav1.CreateOptions{}))(t)
}

func (m *standIn) recover(code int, text string, args ...string) {
	m.t.Helper()
	m.Expect(code, text, append([]string{"recover", "--yes", "--as", "oncall"}, args...)...)
}

// create puts the namespace in the place of NS.
func (m *standIn) create(plural, text string) {
	m.t.Helper()
	m.stage.create(plural, strings.ReplaceAll(text, "[NS]", "["+m.Namespace+"]"))
}

func (m *standIn) wantQuiet() {
	m.t.Helper()
	m.settle()
	m.wantPaused("")
}

func (s *stage) uids() (uids string) {
	for _, pod := range s.pods() {
		uids += string(pod.UID) + " "
	}
	return uids
}

func TestTheEmergencyStopBesideChaosMesh(t *testing.T) {
	t.Parallel()
	box := harness.OK(sandbox.Start(t.Context(), sandbox.Options{}))(t)
	t.Cleanup(box.Stop)
	sandboxtest.InstallCRDOn(t, box.RESTConfig(), harness.NewUser(t, "", "").Write("crds.yaml", meshCRDs()))

	const (
		fail     = "action: pod-failure, mode: all, duration: 10m, selector: {namespaces: [NS], labelSelectors: {app: db}}"
		kill     = "action: pod-kill, mode: all, selector: {namespaces: [NS], labelSelectors: {tier: x}}"
		failing  = "entry: a, templates: [{name: a, templateType: PodChaos, podChaos: {" + fail + "}}]"
		waiting  = "entry: a, templates: [{name: a, templateType: Suspend, deadline: 1m}]"
		allClear = "has ended."
	)
	aborted := func(m *standIn, name string) {
		m.t.Helper()
		if got := harness.OK(m.api("workflows").Get(m.t.Context(), name, metav1.GetOptions{}))(m.t); got.GetAnnotations()[abortKey] != "true" {
			m.t.Errorf("Workflow %s goes on", name)
		}
	}
	for name, scenario := range map[string]func(m *standIn){
		"a Workflow between two faults": func(m *standIn) {
			m.create("workflows", manifest("Workflow", "w", waiting))
			m.recover(0, allClear, "--all")
			aborted(m, "w")
		},
		"the Workflow of a Schedule": func(m *standIn) {
			m.create("schedules", manifest("Schedule", "s", "schedule: '@every 1s', type: Workflow, workflow: {"+failing+"}"))
			harness.Becomes(m.t, "db-0", m.paused)
			m.recover(0, "recovered", "schedule/s")
			m.wantQuiet()
			aborted(m, "s-child")
		},
		"a Workflow's experiment that is deleted": func(m *standIn) {
			m.create("workflows", manifest("Workflow", "w", failing))
			harness.Becomes(m.t, "db-0", m.paused)
			m.recover(0, "Also abort workflow/w", "podchaos/w-child", "--delete")
			m.wantQuiet()
		},
		"a Schedule's child": func(m *standIn) {
			m.create("schedules", manifest("Schedule", "s", "schedule: '@every 1s', type: PodChaos, podChaos: {"+fail+"}"))
			harness.Becomes(m.t, "db-0", m.paused)
			m.recover(0, "Also pause schedule/s", "podchaos/s-child")
			m.wantQuiet()
		},
		"a Schedule that this Role may not pause": func(m *standIn) {
			m.create("schedules", manifest("Schedule", "s", "schedule: '@every 1s', type: PodChaos, podChaos: {"+strings.Replace(fail, "namespaces: [NS],", "", 1)+"}"))
			m.await("s-child", state.ChaosActive)
			m.recover(1, "`ballast recover schedule/s -n "+m.Namespace+" --delete", "podchaos/s-child")
			m.wantQuiet()
			m.recover(0, "deleted", "schedule/s", "--delete")
			m.wantQuiet()
		},
		"dormant kills": func(m *standIn) {
			m.create("podchaos", manifest("PodChaos", "one", kill))
			m.create("podchaos", manifest("PodChaos", "two", kill))
			m.create("schedules", manifest("Schedule", "s", "schedule: '@every 1s', type: PodChaos, podChaos: {"+kill+"}"))
			m.settle()
			m.patchPod("db-0", `{"metadata":{"labels":{"tier":"x"}}}`)
			before := m.uids()
			if reason := m.row("one").Reason; !strings.Contains(reason, "Events say why") {
				m.t.Errorf("its row says %q", reason)
			}
			m.recover(0, "deleted", "podchaos/one", "--delete")
			m.recover(0, "Chaos Mesh would fire a paused kill", "--all")
			if m.settle(); m.uids() != before || len(m.list(m.t.Context(), "podchaos", "")) > 0 {
				m.t.Errorf("db-0 was killed, or can still be")
			}
		},
		"an experiment for a remote cluster": func(m *standIn) {
			m.create("podchaos", manifest("PodChaos", "far", "action: pod-failure, mode: all, remoteCluster: other, selector: {labelSelectors: {a: b}}"))
			m.recover(0, "does not reach a remote cluster", "podchaos/far")
			m.await("far", "absent")
		},
		"the controller is down": func(m *standIn) {
			m.create("podchaos", manifest("PodChaos", "x", fail))
			m.await("x", state.ChaosActive)
			m.down.Store(true)
			m.recover(0, `webhook "vauth.kb.io" does not answer`, "--all")
			m.wantPaused("")
			m.down.Store(false)
			m.wantQuiet()
		},
		"the controller is down, and --no-ui ends what is overdue": func(m *standIn) {
			m.create("podchaos", manifest("PodChaos", "x", strings.Replace(fail, "10m", "1s", 1)))
			harness.Becomes(m.t, "db-0", m.paused)
			m.settle() // The record follows the pause.
			m.down.Store(true)
			m.Headless()
			harness.Becomes(m.t, "", m.paused)
		},
		"the controller is down, and a Schedule would go on": func(m *standIn) {
			m.create("schedules", manifest("Schedule", "s", "schedule: '@every 1s', type: PodChaos, podChaos: {"+fail+"}"))
			m.await("s-child", state.ChaosActive)
			m.down.Store(true)
			m.recover(1, "schedule/s is not recovered: it can still inject", "--all")
			m.wantPaused("")
			if out := m.Must("get", "chaos").Output(); strings.Contains(out, "queued") {
				m.t.Errorf("a refusal was queued:\n%s", out)
			}
			m.recover(0, allClear, "--all", "--delete")
			m.down.Store(false)
			m.wantQuiet()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := stageOn(t, box.Kubeconfig(), box.RESTConfig(), 1)
			s.bindOnCall()
			scenario(s.startStandIn())
		})
	}
}

func TestAMisspeltNamespaceIsNoAllClear(t *testing.T) {
	t.Parallel()
	s := newStage(t, 1)
	s.Expect(2, "no such namespace as shpo", "recover", "--all", "--yes", "-n", "shpo")
	s.Must("apply", "--yes", "--detach", "-f", s.file("x", failAll))
	s.Expect(1, "no such namespace as shpo", "recover", "--all", "--yes", "-n", fmt.Sprint(s.Namespace, ",shpo"))
	s.wantPaused("")
}
