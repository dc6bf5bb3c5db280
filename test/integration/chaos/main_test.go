//go:build integration

// Package chaos tests experiments, Schedules and recovery through the command line, on the sandbox.
package chaos

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

var installing sync.Once

// stage is a namespace with the StatefulSet "db", and its administrator.
type stage struct {
	*harness.User
	t       testing.TB
	client  kubernetes.Interface
	dynamic dynamic.Interface
}

func newStage(t testing.TB, pods int32) *stage {
	box := sandboxtest.Shared(t)
	s := stageOn(t, box.Kubeconfig(), box.RESTConfig(), pods)
	installing.Do(func() { s.Must("install", "--yes") })
	return s
}

func stageOn(t testing.TB, kubeconfig string, config *rest.Config, pods int32) *stage {
	client := kubernetes.NewForConfigOrDie(config)
	s := &stage{harness.NewUser(t, kubeconfig, sandboxtest.NamespaceOn(t, client)), t, client, dynamic.NewForConfigOrDie(config)}
	sandboxtest.StatefulSet(t, client, s.Namespace, "db", sandboxtest.StatefulSetSpec{Replicas: pods})
	return s
}

func manifest(kind, name, spec string) string {
	return fmt.Sprintf("apiVersion: chaos-mesh.org/v1alpha1\nkind: %s\nmetadata: {name: %s}\nspec: {%s}\n", kind, name, spec)
}

const failAll, failOne = "action: pod-failure, mode: all, selector: {}", "action: pod-failure, mode: one, selector: {}"

func (s *stage) file(name, spec string) string {
	return s.Write(name+".yaml", manifest("PodChaos", name, spec))
}

func (s *stage) api(plural string) dynamic.ResourceInterface {
	return s.dynamic.Resource(schema.GroupVersionResource{Group: "chaos-mesh.org", Version: "v1alpha1", Resource: plural}).Namespace(s.Namespace)
}

// create does what kubectl would.
func (s *stage) create(plural, text string) {
	s.t.Helper()
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(text), object); err != nil {
		s.t.Fatal(err)
	}
	harness.OK(s.api(plural).Create(s.t.Context(), object, metav1.CreateOptions{}))(s.t)
}

func (s *stage) stored(name string) *unstructured.Unstructured {
	s.t.Helper()
	return harness.OK(s.api("podchaos").Get(s.t.Context(), name, metav1.GetOptions{}))(s.t)
}

func (s *stage) patch(plural, name, patch string) {
	s.t.Helper()
	harness.OK(s.api(plural).Patch(s.t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))(s.t)
}

func (s *stage) patchPod(name, patch string) {
	s.t.Helper()
	harness.OK(s.client.CoreV1().Pods(s.Namespace).Patch(s.t.Context(), name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}))(s.t)
}

func (s *stage) pods() []corev1.Pod {
	return harness.OK(s.client.CoreV1().Pods(s.Namespace).List(s.t.Context(), metav1.ListOptions{LabelSelector: "app=db"}))(s.t).Items
}

// paused names the pods that have a pause image, or any trace of one.
func (s *stage) paused() string {
	var names []string
	for _, pod := range s.pods() {
		if strings.Contains(fmt.Sprint(pod.Spec.Containers[0].Image, pod.Annotations), "pause") || strings.Contains(fmt.Sprint(pod.Annotations), "chaos-mesh") {
			names = append(names, pod.Name)
		}
	}
	return strings.Join(names, " ")
}

func (s *stage) row(name string) state.Experiment {
	s.t.Helper()
	for _, row := range harness.Get[state.Experiment](s.User, "chaos") {
		if row.Name == name {
			return row
		}
	}
	return state.Experiment{State: "absent"}
}

func (s *stage) await(name string, wanted state.ChaosState) {
	s.t.Helper()
	harness.Becomes(s.t, string(wanted), func() string { return string(s.row(name).State) })
}

func (s *stage) wantPaused(want string) {
	s.t.Helper()
	if got := s.paused(); got != want {
		s.t.Fatalf("paused pods are %q, want %q", got, want)
	}
}
