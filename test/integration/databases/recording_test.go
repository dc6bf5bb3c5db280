//go:build integration

package databases

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/redistest"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

var installClusters sync.Once

// recorded stands in for CloudNativePG: it serves the replies that were recorded from the real one,
// each on its pod's own address.
type recorded struct {
	*harness.User
	t        *testing.T
	clusters dynamic.ResourceInterface
	folder   atomic.Pointer[string]
}

func newRecorded(t *testing.T, state string) *recorded {
	upstream := sandboxtest.Upstream(t)
	installClusters.Do(func() { sandboxtest.InstallCRD(t, "testdata/clusters.yaml") })
	r := &recorded{User: harness.InSandbox(t), t: t}
	r.clusters = sandboxtest.Dynamic(t).Resource(kube.ResourceOf("cluster")).Namespace(r.Namespace)
	r.folder.Store(new(filepath.Join(upstream, "cloudnative-pg", state)))
	certificates, client := redistest.NewCertificates(t), sandboxtest.Client(t)
	ca := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "pg-ca"}, Data: map[string][]byte{"ca.crt": certificates.Files["ca.crt"]}}
	harness.OK(client.CoreV1().Secrets(r.Namespace).Create(t.Context(), ca, metav1.CreateOptions{}))(t)
	cluster := r.read("cluster.json")
	cluster.Object["metadata"] = map[string]any{"name": "pg"}
	cluster = harness.OK(r.clusters.Create(t.Context(), cluster, metav1.CreateOptions{}))(t)
	for _, pod := range r.pods() {
		server := pod.Spec.Containers[0]
		created := harness.OK(client.CoreV1().Pods(r.Namespace).Create(t.Context(), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Labels: pod.Labels, OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(cluster, cluster.GroupVersionKind())}},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: server.Name, Image: server.Image, Command: server.Command, Ports: server.Ports}}},
		}, metav1.CreateOptions{}))(t)
		sandboxtest.Eventually(t, "an address", func() (err error) {
			created, err = client.CoreV1().Pods(r.Namespace).Get(t.Context(), pod.Name, metav1.GetOptions{})
			return cmp.Or(err, lo.Ternary(created.Status.PodIP == "", errors.New("none yet"), nil))
		})
		r.serve(created, certificates.Client.Certificates)
	}
	r.enter(state)
	return r
}

func (r *recorded) read(file string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	if err := object.UnmarshalJSON(harness.OK(os.ReadFile(filepath.Join(*r.folder.Load(), file)))(r.t)); err != nil {
		r.t.Fatal(err)
	}
	return object
}

func (r *recorded) pods() []corev1.Pod {
	var list corev1.PodList
	if err := json.Unmarshal(harness.OK(os.ReadFile(filepath.Join(*r.folder.Load(), "pods.json")))(r.t), &list); err != nil {
		r.t.Fatal(err)
	}
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.Labels["cnpg.io/podRole"] != "instance" })
}

// enter takes on another recorded state.
func (r *recorded) enter(state string) {
	r.folder.Store(new(filepath.Join(filepath.Dir(*r.folder.Load()), state)))
	for _, pod := range r.pods() {
		patch := harness.OK(json.Marshal(map[string]any{"metadata": map[string]any{
			"labels": pod.Labels, "annotations": map[string]string{"sandbox.ballast.ops/unready": fmt.Sprint(!kube.PodReady(&pod))},
		}}))(r.t)
		harness.OK(sandboxtest.Client(r.t).CoreV1().Pods(r.Namespace).Patch(r.t.Context(), pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}))(r.t)
	}
	wanted := r.read("cluster.json")
	// A recorded phase must not look stuck by now.
	conditions, _, _ := unstructured.NestedSlice(wanted.Object, "status", "conditions")
	for _, condition := range conditions {
		condition.(map[string]any)["lastTransitionTime"] = time.Now().UTC().Format(time.RFC3339)
	}
	_ = unstructured.SetNestedSlice(wanted.Object, conditions, "status", "conditions")
	live := harness.OK(r.clusters.Get(r.t.Context(), "pg", metav1.GetOptions{}))(r.t)
	live.SetAnnotations(lo.Assign(live.GetAnnotations(), wanted.GetAnnotations()))
	live = harness.OK(r.clusters.Update(r.t.Context(), live, metav1.UpdateOptions{}))(r.t)
	live.Object["status"] = wanted.Object["status"]
	harness.OK(r.clusters.UpdateStatus(r.t.Context(), live, metav1.UpdateOptions{}))(r.t)
}

func (r *recorded) serve(pod *corev1.Pod, certificates []tls.Certificate) {
	status := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		stem := filepath.Join(*r.folder.Load(), "pg-status-"+pod.Name)
		if reply, err := os.ReadFile(stem + ".json"); err == nil {
			_, _ = w.Write(reply)
		} else if failure, err := os.ReadFile(stem + ".error.txt"); err == nil {
			http.Error(w, string(failure), http.StatusInternalServerError)
		} else {
			<-request.Context().Done() // it timed out when it was recorded
		}
	})}
	listener := harness.OK(tls.Listen("tcp", pod.Status.PodIP+":8000", &tls.Config{Certificates: certificates, MinVersion: tls.VersionTLS13}))(r.t)
	go func() { _ = status.Serve(listener) }()
	postmaster := harness.OK(net.Listen("tcp", pod.Status.PodIP+":5432"))(r.t)
	go func() {
		for conn, err := postmaster.Accept(); err == nil; conn, err = postmaster.Accept() {
			_, _ = io.ReadFull(conn, make([]byte, 8))
			_, _ = conn.Write([]byte("N"))
			_ = conn.Close()
		}
	}()
	r.t.Cleanup(func() { _, _ = status.Close(), postmaster.Close() })
}
