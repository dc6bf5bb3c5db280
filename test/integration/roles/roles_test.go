//go:build integration

// Package roles tests role labels, findings and drills through the command line, on the sandbox.
package roles

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

const roleLabel = "kubeblocks.io/role"

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

type stage struct {
	*harness.User
	t      testing.TB
	client kubernetes.Interface
}

func newStage(t testing.TB) *stage { return &stage{harness.InSandbox(t), t, sandboxtest.Client(t)} }

// withDatabase adds the StatefulSet "db", handed to ballast.
func (s *stage) withDatabase() *stage {
	sandboxtest.StatefulSet(s.t, s.client, s.Namespace, "db", sandboxtest.StatefulSetSpec{Replicas: 3, Mutate: func(set *appsv1.StatefulSet) {
		set.Annotations = map[string]string{"ballast.ops/roles": "leader,follower"}
	}})
	return s
}

func (s *stage) pod(name string) *corev1.Pod {
	s.t.Helper()
	return harness.OK(s.client.CoreV1().Pods(s.Namespace).Get(s.t.Context(), name, metav1.GetOptions{}))(s.t)
}

func (s *stage) patchPod(name, patch string) {
	s.t.Helper()
	harness.OK(s.client.CoreV1().Pods(s.Namespace).Patch(s.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))(s.t)
}

func (s *stage) barePod(name string, labels map[string]string) *corev1.Pod {
	s.t.Helper()
	return harness.OK(s.client.CoreV1().Pods(s.Namespace).Create(s.t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "busybox:1.36"}}},
	}, metav1.CreateOptions{}))(s.t)
}

func eventFor(pod *corev1.Pod, message string) *corev1.Event {
	return &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: pod.Name + "-"},
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, FieldPath: "spec.containers{lorry}"},
		Reason:         "checkRole", Action: "checkRole", Type: corev1.EventTypeNormal, Message: message,
		EventTime: metav1.NowMicro(), ReportingController: "lorry", ReportingInstance: pod.Name,
	}
}

func (s *stage) send(event *corev1.Event) *corev1.Event {
	s.t.Helper()
	return harness.OK(s.client.CoreV1().Events(s.Namespace).Create(s.t.Context(), event, metav1.CreateOptions{}))(s.t)
}

func direct(role string) string { return fmt.Sprintf(`{"event":"Success","role":%q}`, role) }

func (s *stage) say(pod, role string) *corev1.Event {
	return s.send(eventFor(s.pod(pod), direct(role)))
}

func (s *stage) labels() string {
	var roles []string
	for _, pod := range harness.OK(s.client.CoreV1().Pods(s.Namespace).List(s.t.Context(), metav1.ListOptions{}))(s.t).Items {
		roles = append(roles, pod.Labels[roleLabel])
	}
	return strings.Join(roles, ",")
}

func (s *stage) awaitMarker(event *corev1.Event, key, value string) {
	s.t.Helper()
	harness.Becomes(s.t, value, func() string {
		return harness.OK(s.client.CoreV1().Events(s.Namespace).Get(s.t.Context(), event.Name, metav1.GetOptions{}))(s.t).Annotations[key]
	})
}

func (s *stage) checks() string { return harness.Checks(s.User) }

func TestEveryFormOfReportSetsLabels(t *testing.T) {
	t.Parallel()
	s := newStage(t).withDatabase()
	early := s.say("db-0", "Leader")
	if rows := harness.Get[state.Role](s.User, "roles"); !rows[0].Primary || rows[0].Source != "probe" || s.labels() != ",," {
		t.Fatalf("with no reconciler: %+v, labels %s", rows[0], s.labels())
	}
	reconciler := s.Headless()
	s.awaitMarker(early, "role.kubeblocks.io/event-handled", "count-0")
	if pod := s.pod("db-0"); pod.Labels[roleLabel] != "leader" || pod.Labels["workloads.kubeblocks.io/access-mode"] != "ReadWrite" ||
		pod.Annotations["apps.kubeblocks.io/last-role-snapshot-version"] != fmt.Sprint(early.EventTime.UnixMicro()) {
		t.Fatalf("got %v, %v", pod.Labels, pod.Annotations)
	}

	wrapped := eventFor(s.pod("db-1"), "Readiness probe failed: "+direct("follower")+"\n")
	wrapped.Reason, wrapped.InvolvedObject.FieldPath = "Unhealthy", "spec.containers{kb-role-probe}"
	wrapped.EventTime, wrapped.LastTimestamp, wrapped.Count = metav1.MicroTime{}, metav1.Now(), 1
	s.send(wrapped)
	harness.Becomes(t, "leader,follower,", s.labels)

	s.say("db-2", `{"term":"7","PodRoleNamePairs":[{"podName":"db-1","roleName":"leader"},{"podName":"db-2","roleName":"follower"}]}`)
	harness.Becomes(t, ",leader,follower", s.labels)

	// kbagent reuses one Event for each message, and a restart comes in between.
	agent := func(output string) *corev1.Event {
		event := eventFor(s.pod("db-0"), fmt.Sprintf(`{"probe":"roleProbe","code":0,"output":%q}`, base64.StdEncoding.EncodeToString([]byte(output))))
		event.Reason, event.ReportingController, event.InvolvedObject.FieldPath, event.Count = "roleProbe", "kbagent", "spec.containers{kbagent}", 1
		return s.send(event)
	}
	reused := agent("follower")
	s.awaitMarker(agent("leader"), "kubeblocks.io/event-handled", "1")
	harness.Becomes(t, "leader,,follower", s.labels)
	reconciler.Kill()
	s.Headless()
	update := fmt.Sprintf(`{"count":2,"eventTime":%q}`, time.Now().UTC().Format(metav1.RFC3339Micro))
	harness.OK(s.client.CoreV1().Events(s.Namespace).Patch(t.Context(), reused.Name, types.MergePatchType, []byte(update), metav1.PatchOptions{}))(t)
	s.awaitMarker(reused, "kubeblocks.io/event-handled", "2")
	harness.Becomes(t, "follower,,follower", s.labels)
	s.Expect(1, "no primary", "check")

	s.say("db-1", "leader")
	harness.Becomes(t, "", s.checks)
	s.awaitMarker(s.say("db-1", "\x1b[2J{"), "role.kubeblocks.io/event-handled", "count-0")
	if result := s.Expect(0, "its last role report was ignored", "check"); s.labels() != "follower,leader,follower" || strings.Contains(result.Output(), "\x1b") {
		t.Errorf("labels %s after %q", s.labels(), result.Output())
	}
}

func TestFindingsComeAndGo(t *testing.T) {
	t.Parallel()
	s := newStage(t).withDatabase()
	label := func(pod, role string) {
		s.patchPod(pod, fmt.Sprintf(`{"metadata":{"labels":{%q:%q}}}`, roleLabel, role))
	}
	unready := func(value string, pods ...string) {
		for _, pod := range pods {
			s.patchPod(pod, fmt.Sprintf(`{"metadata":{"annotations":{"sandbox.ballast.ops/unready":%q}}}`, value))
		}
	}
	harness.Becomes(t, "no-primary sts/db", s.checks)
	label("db-0", "leader")
	s.Expect(0, "0 problems, 0 warnings, 0 unchecked", "check")
	label("db-1", "leader")
	harness.Becomes(t, "two-primaries sts/db", s.checks)
	label("db-1", "follower")
	unready("true", "db-1", "db-2")
	harness.Becomes(t, "majority-not-ready sts/db, member-down pod/db-1, member-down pod/db-2", s.checks)
	s.Expect(2, "no replica that could take over without loss", "drill", "sts/db", "--yes")
	unready("false", "db-1", "db-2")
	s.say("db-2", "follower")
	harness.Becomes(t, "role-disagreement pod/db-2", s.checks)

	reconciler := s.Headless("--listen", "127.0.0.1:0")
	harness.Becomes(t, "", s.checks)
	for i := range 5 {
		s.say(fmt.Sprint("db-", i%2), "leader")
		s.say(fmt.Sprint("db-", 1-i%2), "follower")
		harness.Becomes(t, []string{"leader,follower,follower", "follower,leader,follower"}[i%2], s.labels)
	}
	harness.Becomes(t, "flapping sts/db", s.checks)
	s.Expect(0, "new primary: db-1", "get", "timeline")
	harness.Becomes(t, "true", func() string {
		return fmt.Sprint(strings.Contains(reconciler.Fetch("/metrics"), `ballast_finding{check="flapping"`))
	})
}

// The InstanceSet CRD is KubeBlocks' own; the older kind has a stand-in. This test is alone in the
// cluster, since it ends by playing a running KubeBlocks.
func TestKubeBlocksParents(t *testing.T) {
	sandboxtest.InstallCRD(t, filepath.Join(sandboxtest.Upstream(t), "kubeblocks", "workloads.kubeblocks.io_instancesets.yaml"))
	sandboxtest.InstallCRD(t, filepath.Join("testdata", "replicatedstatemachines.yaml"))
	s := newStage(t)
	create := func(version, plural, text string) {
		object := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte("apiVersion: workloads.kubeblocks.io/"+version+"\n"+text), object); err != nil {
			t.Fatal(err)
		}
		resource := schema.GroupVersionResource{Group: "workloads.kubeblocks.io", Version: version, Resource: plural}
		harness.OK(sandboxtest.Dynamic(t).Resource(resource).Namespace(s.Namespace).Create(t.Context(), object, metav1.CreateOptions{}))(t)
	}
	for _, name := range []string{"new-big-0", "new-big-1"} {
		s.barePod(name, map[string]string{"workloads.kubeblocks.io/instance": "new"})
	}
	s.barePod("old-0", nil)
	// The reports come ahead of their parents.
	s.say("new-big-0", "primary")
	s.say("new-big-1", "primary")
	sent := s.say("old-0", "leader")
	managing := s.Headless("--manage", "roles")
	create("v1", "instancesets", `kind: InstanceSet
metadata: {name: new}
spec:
  selector: {}
  template: {}
  roles: [{name: Primary, isExclusive: true, updatePriority: 2}, {name: secondary, updatePriority: 1}]`)
	create("v1alpha1", "replicatedstatemachines", "kind: ReplicatedStateMachine\nmetadata: {name: old}\nspec: {roles: [{name: Leader, isLeader: true}]}")
	harness.Becomes(t, ",primary,Leader", s.labels)
	if old := s.pod("old-0"); old.Labels["rsm.workloads.kubeblocks.io/access-mode"] != "ReadWrite" || len(s.pod("new-big-1").Labels) != 2 ||
		old.Annotations["apps.kubeblocks.io/last-role-snapshot-version"] != sent.EventTime.UTC().Format(time.RFC3339Nano) {
		t.Errorf("got %v, %v", old.Labels, old.Annotations)
	}
	managing.Kill()

	leases := s.client.CoordinationV1().Leases(s.Namespace)
	lease := harness.OK(leases.Create(t.Context(), &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: "001c317f.kubeblocks.io"},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("kubeblocks"), RenewTime: new(metav1.NowMicro())},
	}, metav1.CreateOptions{}))(t)
	s.say("new-big-0", "secondary")
	console := s.Open(120, 30, "--manage", "roles")
	console.See("beside: KubeBlocks")
	if console.Kill(); s.labels() != ",primary,Leader" {
		t.Errorf("beside KubeBlocks it wrote %s", s.labels())
	}
	if err := leases.Delete(t.Context(), lease.Name, metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
}

func TestTheConfigFileAddsALabel(t *testing.T) {
	t.Parallel()
	s := newStage(t)
	s.barePod("one", map[string]string{"acme/role": "writer", "acme/db": "books"})
	if rows := harness.Get[state.Role](s.User, "roles"); len(rows) > 0 {
		t.Fatalf("got %+v", rows)
	}
	s.Write(".config/ballast/config.yaml", "role-labels: [{label: acme/role, primary: [writer], groupBy: acme/db}]")
	if rows := harness.Get[state.Role](s.User, "roles"); len(rows) != 1 || !rows[0].Primary || rows[0].Workload != "books" || rows[0].Source != "acme/role" {
		t.Errorf("got %+v", rows)
	}
}

// BenchmarkEventToLabel times from sending a report to seeing its label, among 1,000 workloads.
func BenchmarkEventToLabel(b *testing.B) {
	s := newStage(b)
	const workloads = 1000
	for i := range workloads {
		name := fmt.Sprint("db", i)
		labels := map[string]string{"app": name}
		harness.OK(s.client.AppsV1().StatefulSets(s.Namespace).Create(b.Context(), &appsv1.StatefulSet{
			ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{"ballast.ops/roles": "leader,follower"}},
			Spec: appsv1.StatefulSetSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "busybox:1.36"}}},
			}},
		}, metav1.CreateOptions{}))(b)
	}
	pods := s.client.CoreV1().Pods(s.Namespace)
	var running *corev1.PodList
	harness.Becomes(b, fmt.Sprint(workloads), func() string {
		running = harness.OK(pods.List(b.Context(), metav1.ListOptions{FieldSelector: "status.phase=Running"}))(b)
		return fmt.Sprint(len(running.Items))
	})
	s.Headless()
	watch := harness.OK(pods.Watch(b.Context(), metav1.ListOptions{ResourceVersion: running.ResourceVersion}))(b)
	defer watch.Stop()
	var times []time.Duration
	for i := 0; b.Loop(); i++ {
		pod, role := &running.Items[i%workloads], []string{"leader", "follower"}[i/workloads%2]
		began := time.Now()
		s.send(eventFor(pod, direct(role)))
		for change := range watch.ResultChan() {
			if seen, ok := change.Object.(*corev1.Pod); ok && seen.UID == pod.UID && seen.Labels[roleLabel] == role {
				break
			}
		}
		times = append(times, time.Since(began))
	}
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(times[len(times)*99/100].Seconds()*1000, "p99-ms")
}
