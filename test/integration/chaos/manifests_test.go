//go:build integration

package chaos

import (
	"path/filepath"
	"strings"
	"testing"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
)

func TestEverySpellingGivesTheSamePlan(t *testing.T) {
	t.Parallel()
	s := newStage(t, 1)
	a := manifest("PodChaos", "a", `action: pod-failure, mode: fixed-percent, value: "50", selector: {}`)
	b := manifest("PodChaos", "b", "action: pod-kill, mode: all, selector: {}")
	want := s.Must("apply", "--dry-run", "-f", s.Write("clean.yaml", a+"---\n"+b)).Stdout
	item := func(text string) string {
		return "- " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n  ") + "\n"
	}
	asJSON := `{"apiVersion":"chaos-mesh.org/v1alpha1","kind":"PodChaos","metadata":{"name":"b"},"spec":{"action":"pod-kill","mode":"all","selector":{}}}`
	s.Write("folder/README.md", "not a manifest")
	s.Write("folder/2.json", asJSON)
	s.Stdin = a + "---\n" + b
	for name, path := range map[string]string{
		"Windows":  s.Write("w.yaml", "\ufeff# a note\r\n---\r\n"+strings.ReplaceAll(a+"---\n"+b+"---\n", "\n", "\r\n")),
		"unquoted": s.Write("u.yaml", strings.Replace(a, `"50"`, "50", 1)+"---\n"+b),
		"a List":   s.Write("l.yaml", "apiVersion: v1\nkind: List\nitems:\n"+item(a)+item(b)),
		"a folder": filepath.Dir(s.Write("folder/1.yml", a)),
		"stdin":    "-",
	} {
		if got := s.Must("apply", "--dry-run", "-f", path).Stdout; got != want {
			t.Errorf("%s gives\n%s\nnot\n%s", name, got, want)
		}
	}
	if rows := harness.Get[state.Experiment](s.User, "chaos"); len(rows) > 0 {
		t.Errorf("a dry run made %+v", rows)
	}
}

func TestOneBadDocumentAppliesNone(t *testing.T) {
	t.Parallel()
	s := newStage(t, 1)
	good := manifest("PodChaos", "good", failAll) + "---\n"
	for text, want := range map[string]string{
		manifest("PodChaos", "b", "action: pod-kill, mode: all, selector: {labelSelector: {a: b}}"):  "bad.yaml, document 2 (PodChaos b): line 9: spec.selector.labelSelector: unknown name",
		manifest("PodChaos", "b", "action: pod-kill, mode: all, selector: {labelSelectors: {a: b}}"): "no pod matches",
		manifest("PodChaos", "b", "action: pod-kill, mode: all, selector: {nodes: [none]}"):          `no node "none"`,
		manifest("PodChaos", "b", "action: pod-kill, mode: all, selector: {namespaces: [default]}"):  "--allow-cross-namespace",
		manifest("PodChaos", "good", failAll):                                                        "same name",
		manifest("PodChaos", "b", failAll):                                                           "pauses pod db-0 too",
		manifest("IOChaos", "b", "action: latency"):                                                  "does not carry out IOChaos",
		manifest("NetworkChaos", "b", "action: partition, mode: all, selector: {}"):                  "--chaos-image",
		manifest("PodChaos", "b, annotations: {experiment.chaos-mesh.org/pause: 'true'}", failAll):   "--dry-run",
		manifest("PodChaos", "b, lables: {}", failAll):                                               "metadata.lables",
		"apiVersion: v1\nkind: ConfigMap\nmetadata: {name: b}":                                       "use kubectl",
		manifest("PODCHAOS", "b", failAll):                                                           "write PodChaos",
		manifest("Schedule", "b", "schedule: '@daily', type: podchaos"):                              "spec.type: \"podchaos\" has the wrong capitals",
		manifest("Schedule", "b", "schedule: '@daily'"):                                              "spec.type: it is required",
		"kind: [":                         "not valid YAML",
		"hello":                           "needs apiVersion",
		strings.Repeat("# filler\n", 2e5): "1 MiB",
	} {
		if result := s.Expect(2, want, "apply", "--yes", "-f", s.Write("bad.yaml", good+text)); strings.Count(result.Output(), "\n") != 1 {
			t.Errorf("more than one line:\n%s", result.Output())
		}
	}
	s.Expect(2, "pass --yes", "apply", "-f", s.file("x", failAll))
	s.Expect(2, "read-only", "apply", "--yes", "--readonly", "-f", s.file("x", failAll))
	s.Expect(2, "no such file", "apply", "--yes", "-f", "absent.yaml")
	s.Expect(2, "not found", "recover", "podchaos/absent", "--yes")
	if rows := harness.Get[state.Experiment](s.User, "chaos"); len(rows) > 0 {
		t.Errorf("a refusal made %+v", rows)
	}
}

func TestThePlanWarns(t *testing.T) {
	t.Parallel()
	s := newStage(t, 3)
	s.patchPod("db-0", `{"metadata":{"labels":{"spilo-role":"master"}}}`)
	s.patchPod("db-2", `{"metadata":{"annotations":{"sandbox.ballast.ops/unready":"true"}}}`)
	harness.OK(s.client.PolicyV1().PodDisruptionBudgets(s.Namespace).Create(t.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: "quorum"},
		Spec:       policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt(3)), Selector: &metav1.LabelSelector{}},
	}, metav1.CreateOptions{}))(t)
	harness.Becomes(t, "NotReady", func() string { return harness.Get[state.Role](s.User, "roles")[2].Status })
	path := s.file("x", "action: pod-kill, mode: all, selector: {fieldSelectors: {metadata.name: db-0}}")
	plan := s.Must("apply", "--dry-run", "-f", path).Stdout
	for _, want := range []string{"master (PRIMARY)", "already degraded", "lose its majority: 1 of 3", "disruption budget quorum", "forced delete"} {
		if !strings.Contains(plan, want) {
			t.Errorf("no %q in:\n%s", want, plan)
		}
	}
	asked := s.Open(80, 24, "apply", "-f", path)
	asked.See("Type db-0 to go ahead")
	if asked.Type("y\r"); asked.Wait().Code != 2 {
		t.Errorf("a bare y killed a primary:\n%s", asked.Screen())
	}
}

func TestThePlanSaysWhatAScheduleCanDrawAndWhatIsMissing(t *testing.T) {
	t.Parallel()
	s := newStage(t, 3)
	s.patchPod("db-0", `{"metadata":{"labels":{"spilo-role":"master"}}}`)
	for mode, want := range map[string]string{
		"one":                            "may hit a primary: db-0",
		"all":                            "hits a primary: db-0",
		"fixed, value: 2":                "lose its majority: 1 of 3",
		"random-max-percent, value: 100": "lose its majority: 0 of 3",
	} {
		text := manifest("Schedule", "s", "schedule: '@daily', type: PodChaos, podChaos: {action: pod-failure, selector: {}, mode: "+mode+"}")
		s.Expect(0, want, "apply", "--dry-run", "-f", s.Write("s.yaml", text))
	}
	typo := s.file("x", "action: pod-failure, mode: all, selector: {pods: {"+s.Namespace+": [db-1, db-9]}}")
	s.Expect(0, "not found: "+s.Namespace+"/db-9.", "apply", "--dry-run", "-f", typo)
}

func TestRecoverSaysWhatItLeaves(t *testing.T) {
	t.Parallel()
	s := newStage(t, 2)
	on := func(pod string) string {
		return "action: pod-failure, mode: all, selector: {pods: {" + s.Namespace + ": [" + pod + "]}}"
	}
	both := s.Write("both.yaml", manifest("PodChaos", "a", on("db-0"))+"---\n"+manifest("PodChaos", "b", on("db-1")))
	s.Expect(0, "; ballast recover podchaos/b", "apply", "--yes", "--detach", "-f", both)
	if err := s.api("podchaos").Delete(t.Context(), "a", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	s.Expect(0, "lets its deletion finish", "recover", "podchaos/a", "--yes")

	s.create("schedules", manifest("Schedule", "s", "schedule: '@daily', type: PodChaos, podChaos: {"+on("db-1")+"}"))
	uid := string(harness.OK(s.api("schedules").Get(t.Context(), "s", metav1.GetOptions{}))(t).GetUID())
	s.patch("podchaos", "b", `{"metadata":{"ownerReferences":[{"apiVersion":"chaos-mesh.org/v1alpha1","kind":"Schedule","name":"s","controller":true,"uid":"`+uid+`"}]}}`)
	s.patch("schedules", "s", `{"status":{"active":[{"kind":"PodChaos","name":"b"}]}}`)
	s.Expect(0, "schedule/s made it and will make another", "recover", "podchaos/b", "--dry-run")

	s.Expect(0, "Every fault in "+s.Namespace+" has ended", "recover", "--all", "--yes")
	s.wantPaused("")
	s.Expect(0, "Other namespaces were not looked at", "recover", "--all", "--yes")

	s.patch("podchaos", "b", `{"metadata":{"annotations":{"ballast.ops/targets":"{\"version\":2}"}}}`)
	s.Expect(2, "PodChaos b: its targets are in format 2", "recover", "--all", "--yes")
}
