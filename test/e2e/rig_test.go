//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/tools/remotecommand"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
	"github.com/ballast-ops/ballast/views"
)

// helperImage has sh, nft, tc and stress-ng.
var helperImage = cmp.Or(os.Getenv("BALLAST_E2E_CHAOS_IMAGE"), "localhost/toolbox:lab")

// rig is a namespace in which faults are measured from inside the pods.
type rig struct {
	*harness.User
	t      testing.TB
	client kubernetes.Interface
}

func newRig(t *testing.T) *rig {
	user, client := onCluster(t)
	user.Env = []string{"BALLAST_CHAOS_IMAGE=" + helperImage}
	return &rig{user, t, client}
}

func (r *rig) pod(name string) *corev1.Pod {
	r.t.Helper()
	return harness.OK(r.client.CoreV1().Pods(r.Namespace).Get(r.t.Context(), name, metav1.GetOptions{}))(r.t)
}

// inside runs a command in a pod's first container.
func (r *rig) inside(pod string, command ...string) (string, error) {
	request := r.client.CoreV1().RESTClient().Post().Namespace(r.Namespace).Resource("pods").Name(pod).SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{Container: r.pod(pod).Spec.Containers[0].Name, Command: command, Stdout: true, Stderr: true}, scheme.ParameterCodec)
	executor := harness.OK(remotecommand.NewSPDYExecutor(sandboxtest.ConfigFrom(r.t, r.Kubeconfig), "POST", request.URL()))(r.t)
	var out strings.Builder
	err := executor.StreamWithContext(r.t.Context(), remotecommand.StreamOptions{Stdout: &out, Stderr: io.Discard})
	return out.String(), err
}

func (r *rig) only(pod string) string {
	return fmt.Sprintf("mode: all, selector: {pods: {%s: [%s]}}", r.Namespace, pod)
}

func (r *rig) experiment(kind, name, spec string) string {
	return r.Write(name+".yaml", fmt.Sprintf("{apiVersion: chaos-mesh.org/v1alpha1, kind: %s, metadata: {name: %s}, spec: {%s}}", kind, name, spec))
}

func (r *rig) inject(kind, name, spec string) {
	r.t.Helper()
	r.Must("apply", "--yes", "--detach", "-f", r.experiment(kind, name, spec))
}

func (r *rig) kubectl(args ...string) string {
	r.t.Helper()
	out, err := exec.Command("kubectl", append([]string{"--kubeconfig", r.Kubeconfig, "-n", r.Namespace}, args...)...).CombinedOutput()
	if err != nil {
		r.t.Fatalf("kubectl %s: %v: %s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

// kubeconfigOf gives a service account's way into the test cluster.
func (r *rig) kubeconfigOf(namespace, account string) string {
	config := harness.OK(clientcmd.LoadFromFile(r.Kubeconfig))(r.t)
	token := r.kubectl("-n", namespace, "create", "token", account)
	config.AuthInfos = map[string]*clientcmdapi.AuthInfo{config.Contexts[config.CurrentContext].AuthInfo: {Token: token}}
	return r.Write(account+".kubeconfig", string(harness.OK(clientcmd.Write(*config))(r.t)))
}

func (r *rig) run(pod string, command ...string) string {
	r.t.Helper()
	return harness.OK(r.inside(pod, command...))(r.t)
}

func (r *rig) drill(code int, args ...string) (report state.DrillReport) {
	r.t.Helper()
	result := r.Expect(code, "", append([]string{"drill", "--yes", "-o", "json"}, args...)...)
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		r.t.Fatal(result.Output())
	}
	r.t.Log(strings.Join(views.ReportLines(&report), "\n"))
	return report
}
