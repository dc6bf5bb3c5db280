//go:build integration

package sandbox_test

import (
	"fmt"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

const pauseImage = "registry.k8s.io/pause:3.10"

func TestMain(m *testing.M) {
	if os.Getenv(hostVariable) != "" {
		os.Exit(hostSandbox())
	}
	os.Exit(sandboxtest.Main(m))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func getPod(t *testing.T, namespace, name string) *corev1.Pod {
	t.Helper()
	return awaitPod(t, namespace, name, "to exist", func(*corev1.Pod) bool { return true })
}

func awaitPod(t *testing.T, namespace, name, what string, holds func(*corev1.Pod) bool) (pod *corev1.Pod) {
	t.Helper()
	pods := sandboxtest.Client(t).CoreV1().Pods(namespace)
	sandboxtest.Eventually(t, name+" "+what, func() (err error) {
		if pod, err = pods.Get(t.Context(), name, metav1.GetOptions{}); err == nil && !holds(pod) {
			return fmt.Errorf("its status is %v", &pod.Status)
		}
		return err
	})
	return pod
}

// swapImage returns the pod once its status shows the new image.
func swapImage(t *testing.T, namespace, name, image string) *corev1.Pod {
	t.Helper()
	patch := fmt.Sprintf(`[{"op":"replace","path":"/spec/containers/0/image","value":%q}]`, image)
	_, err := sandboxtest.Client(t).CoreV1().Pods(namespace).Patch(t.Context(), name, types.JSONPatchType, []byte(patch), metav1.PatchOptions{})
	must(t, err)
	return awaitPod(t, namespace, name, "to run "+image, func(pod *corev1.Pod) bool { return pod.Status.ContainerStatuses[0].Image == image })
}

// recreate deletes a StatefulSet's pod and returns its ready successor.
func recreate(t *testing.T, old *corev1.Pod) *corev1.Pod {
	t.Helper()
	must(t, sandboxtest.Client(t).CoreV1().Pods(old.Namespace).Delete(t.Context(), old.Name, metav1.DeleteOptions{}))
	return awaitPod(t, old.Namespace, old.Name, "to come back", func(pod *corev1.Pod) bool { return pod.UID != old.UID && kube.PodReady(pod) })
}
