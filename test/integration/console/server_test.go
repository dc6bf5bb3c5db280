//go:build integration

package console

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/sandbox"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

var podChaos = schema.GroupVersionResource{Group: "chaos-mesh.org", Version: "v1alpha1", Resource: "podchaos"}

// createExperiment pauses db-0, as someone other than the user would.
func createExperiment(t *testing.T, user *harness.User, name, duration string, annotations map[string]string) {
	createExperimentOn(t, sandboxtest.Dynamic(t), user.Namespace, name, duration, annotations)
}

func createExperimentOn(t *testing.T, client dynamic.Interface, namespace, name, duration string, annotations map[string]string) {
	experiment := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": podChaos.GroupVersion().String(), "kind": "PodChaos",
		"spec": map[string]any{"action": "pod-failure", "mode": "all", "duration": duration, "selector": map[string]any{"pods": map[string]any{namespace: []any{"db-0"}}}},
	}}
	experiment.SetName(name)
	experiment.SetAnnotations(annotations)
	harness.OK(client.Resource(podChaos).Namespace(namespace).Create(t.Context(), experiment, metav1.CreateOptions{}))(t)
}

// createLeader adds a pod that the Roles view lists and that no node runs.
func createLeader(t *testing.T, client kubernetes.Interface, namespace, name string) {
	harness.OK(client.CoreV1().Pods(namespace).Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"kubeblocks.io/role": "leader"}},
		Spec:       corev1.PodSpec{SchedulerName: "nobody", Containers: []corev1.Container{{Name: "main", Image: "busybox:1.36"}}},
	}, metav1.CreateOptions{}))(t)
}

// hold never answers.
func hold(r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}

func statusOf(err *apierrors.StatusError) metav1.Status {
	status := err.Status()
	status.Kind, status.APIVersion = "Status", "v1"
	return status
}

func readsPods(r *http.Request) (list, watch bool) {
	pods := strings.HasSuffix(r.URL.Path, "/pods")
	return pods && !r.URL.Query().Has("watch"), pods && r.URL.Query().Has("watch")
}

func TestAFirstSyncThatNeverEndsShowsAndIsTriedAgain(t *testing.T) {
	t.Parallel()
	for name, held := range map[string]func(list, watch bool) bool{
		"the list":  func(list, _ bool) bool { return list },
		"the watch": func(_, watch bool) bool { return watch },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			user := withDatabase(t)
			proxy := throughProxy(t, user)
			proxy.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
				if !held(readsPods(r)) {
					return false
				}
				hold(r)
				return true
			})
			screen := user.Open(120, 24, "--view", "volumes", "--request-timeout", "2s")
			screen.See("data-db-3", "unchecked")
			screen.Type("2")
			screen.See(`pods in \S+ never synced \(no answer`)
			screen.Type("!")
			screen.See("unchecked +pods")
			screen.SeeNo("problem")
			screen.Type("q")
			proxy.Intercept(nil)
			screen.See("● live", "db-3")
			for _, request := range proxy.Requests() {
				if request.Query.Has("sendInitialEvents") {
					t.Errorf("%s asks for a watch-list, which some proxies never finish", request.Path)
				}
			}
		})
	}
}

func TestAWatchThatIsTooOldIsListedAgain(t *testing.T) {
	t.Parallel()
	user, client := harness.InSandbox(t), sandboxtest.Client(t)
	proxy := throughProxy(t, user)
	screen := user.Open(80, 24, "--view", "roles")
	screen.See("No pod here", "● live")
	// A watch that has brought something is resumed, not listed again.
	createLeader(t, client, user.Namespace, "before")
	screen.See("> before")

	proxy.Cut()
	screen.See("offline")
	createLeader(t, client, user.Namespace, "meanwhile")
	if err := client.CoreV1().Pods(user.Namespace).Delete(t.Context(), "before", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	var listed atomic.Bool
	var expired atomic.Int32
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		list, watch := readsPods(r)
		if listed.CompareAndSwap(false, list); !watch || listed.Load() {
			return false
		}
		expired.Add(1)
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(map[string]any{"type": "ERROR", "object": statusOf(apierrors.NewResourceExpired("too old resource version"))})
		return true
	})
	proxy.Mend()
	screen.See("> meanwhile", "1/1", "● live")
	createLeader(t, client, user.Namespace, "after")
	if screen.See("after", "/2"); expired.Load() == 0 {
		t.Error("no watch was answered with 410")
	}
}

func TestAServerThatShedsLoadShowsAndIsWaitedFor(t *testing.T) {
	t.Parallel()
	user := withDatabase(t)
	proxy := throughProxy(t, user)
	proxy.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		// As API Priority and Fairness answers.
		w.Header().Set("Retry-After", "1")
		http.Error(w, "Too many requests, please try again later.", http.StatusTooManyRequests)
		return true
	})
	screen := user.Open(160, 24, "--view", "roles")
	screen.See(`pods in \S+ never synced \(the server has received too many requests`, "unchecked")
	proxy.Intercept(nil)
	screen.See("● live", "db-3")
}

// It has a sandbox of its own, since the other tests need their API server and their CRDs.
func TestCRDsComeAndGoAndTheAPIServerRestarts(t *testing.T) {
	t.Parallel()
	sandboxtest.Shared(t)
	box := harness.OK(sandbox.Start(t.Context(), sandbox.Options{}))(t)
	t.Cleanup(box.Stop)
	client, custom := kubernetes.NewForConfigOrDie(box.RESTConfig()), dynamic.NewForConfigOrDie(box.RESTConfig())
	user := harness.NewUser(t, box.Kubeconfig(), metav1.NamespaceDefault)
	createLeader(t, client, user.Namespace, "before")
	screen := user.Open(100, 24, "--view", "chaos")
	screen.See("CRDs are not installed", "● live")

	harness.NewUser(t, box.Kubeconfig(), "").Must("install", "--yes")
	createExperimentOn(t, custom, user.Namespace, "newcomer", "1m", nil)
	screen.See("> newcomer", "● live")
	if err := custom.Resource(kube.CRDResource).Delete(t.Context(), podChaos.GroupResource().String(), metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	screen.See("CRDs are not installed", "● live")

	screen.Type("2")
	screen.See("> before")
	if err := box.RestartAPIServer(t.Context(), func() { screen.See("offline", "cannot reach", "> before") }); err != nil {
		t.Fatal(err)
	}
	createLeader(t, client, user.Namespace, "after")
	screen.See("after", "before", "● live")
}
