//go:build integration

package console

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestAMisspeltNamespaceIsNeverAnAllClear(t *testing.T) {
	t.Parallel()
	user := withDatabase(t)
	for _, command := range []string{"check", "get roles", "get chaos", "get volumes", "get redis", "get operations", "get timeline"} {
		user.Expect(1, "no such namespace", append(strings.Fields(command), "-n", user.Namespace+",misspelt")...)
	}
	node := harness.OK(sandboxtest.Client(t).CoreV1().Pods(user.Namespace).Get(t.Context(), "db-0", metav1.GetOptions{}))(t).Spec.NodeName
	user.Expect(2, "no such namespace", "switchover", "node/"+node, "--yes", "-n", user.Namespace+",misspelt")
}

func TestASectionForAContextThatDoesNotExistIsReported(t *testing.T) {
	t.Parallel()
	user := withDatabase(t)
	const file, resize = ".config/ballast/config.yaml", "resize pvc/data-db-0 --size 2Gi --yes"
	user.Write(file, "contexts: {ballast-dmeo: {readonly: true}}")
	user.Expect(2, `readonly for the context "ballast-dmeo", which does not exist`, strings.Fields(resize)...)
	user.Open(80, 24).See("read-only", "ballast-dmeo")
	user.Headless().WaitFor("ballast-dmeo")
	user.Write(file, "contexts: {ballast-dmeo: {readonly: true}, ballast-demo: {}}")
	user.Expect(0, "not in the kubeconfig: ballast-dmeo", strings.Fields(resize)...)
}

func TestASmallFileGetsAShortRefusalUnderACap(t *testing.T) {
	t.Parallel()
	user := withDatabase(t)
	aliases := "&a " + strings.Repeat("x", 200_000) + strings.Repeat(",*a", 50_000)
	var keys strings.Builder
	for i := range 90_000 {
		fmt.Fprintf(&keys, "k%x: a,", i)
	}
	const redis = "{apiVersion: operators.cloud.tencent.com/v1alpha1, kind: Redis, metadata: {name: r}, spec: {mode: cluster, %s}}"
	storage := func(resources string) string {
		return fmt.Sprintf(redis, "global: {image: 'redis:7.0'}, storage: {volumeClaimTemplate: {spec: {resources: "+resources+"}}}")
	}
	const chaos = "{apiVersion: chaos-mesh.org/v1alpha1, kind: PodChaos, metadata: {name: x}, spec: {action: pod-kill, mode: one, selector: %s}}"
	const config, apply = "get roles --config", "apply --dry-run -f"
	for name, c := range map[string][3]string{
		"aliases in the config":   {config, "manage: [" + aliases + "]", "expands to more than"},
		"aliases in a manifest":   {apply, fmt.Sprintf(chaos, "{namespaces: ["+aliases+"]}"), "expands to more than"},
		"aliases in a kubeconfig": {"get roles --kubeconfig", "extensions: [" + aliases + "]", "expands to more than"},
		"a tiny mirror":           {config, "mirror-size: 1e-999999999", "is not a size"},
		"a huge mirror":           {config, "mirror-size: 1e999999999", "is not a size"},
		"tiny storage":            {apply, storage("{requests: {storage: '1e-999999999'}}"), "out of range"},
		"huge storage":            {apply, storage("{requests: {storage: 1e999999999}}"), "out of range"},
		"a tiny limit":            {apply, storage("{requests: {storage: 1Gi}, limits: {storage: '1e-999999999'}}"), "out of range"},
		"a mapping for a size":    {apply, storage("{requests: {storage: {" + keys.String() + "}}}"), "not a quantity"},
		"a tiny CPU":              {apply, fmt.Sprintf(redis, "global: {image: 'redis:7.0', resources: {requests: {cpu: '1e-999999999'}}}"), "requests.cpu"},
		"a long selector":         {apply, fmt.Sprintf(chaos, "{labelSelectors: {"+keys.String()+"}}"), "ballast:"},
	} {
		result := user.RunCapped(append(strings.Fields(c[0]), user.Write("input.yaml", c[1]))...)
		if result.Code != 2 || !strings.Contains(result.Output(), c[2]) || len(result.Output()) > 3000 {
			t.Errorf("%s: exit code %d and %d bytes: %.300s", name, result.Code, len(result.Output()), result.Output())
		}
	}
}

func TestALongPasteDoesNotBlockTheKeys(t *testing.T) {
	t.Parallel()
	screen := withDatabase(t).OpenCapped(80, 24)
	screen.See(`> db +4/4`)
	screen.Type("/\x1b[200~" + strings.Repeat("x", 2<<20) + "\x1b[201~")
	screen.See("xxxxx")
	screen.Type("\x1b")
	screen.See(`> db +4/4`)
}

func TestNoPlantedPasswordIsShownOrStored(t *testing.T) {
	t.Parallel()
	user := harness.InSandbox(t)
	sandboxtest.StatefulSet(t, sandboxtest.Client(t), user.Namespace, "db", sandboxtest.StatefulSetSpec{Replicas: 1, Mutate: func(set *appsv1.StatefulSet) {
		url := "postgres://u:" + planted + "@db/x"
		set.Annotations = map[string]string{"example.com/dsn": url, "example.com/secret-key": planted, "note": planted, "ballast.ops/note": url}
		set.Spec.Template.Annotations = set.Annotations
		set.Spec.Template.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{
			HTTPGet: &corev1.HTTPGetAction{Path: "/stop?t=" + planted, Port: intstr.FromInt(80)},
		}}
	}})
	user.Must("check")
	screen := user.Open(120, 200)
	screen.See(`> db +1/1`, "● live")
	screen.Type("y")
	screen.See(`example.com/dsn`, `/stop\?`)
	shown := screen.Output()

	throughProxy(t, user).Cut()
	config := harness.OK(clientcmd.LoadFromFile(user.Kubeconfig))(t)
	for _, cluster := range config.Clusters {
		cluster.Server = strings.Replace(cluster.Server, "://", "://ops:"+planted+"@", 1)
	}
	if err := clientcmd.WriteToFile(*config, user.Kubeconfig); err != nil {
		t.Fatal(err)
	}
	for command, code := range map[string]int{"get roles": 2, "check -o json": 3, "--no-ui": 2} {
		shown += user.Expect(code, "cannot reach", strings.Fields(command)...).Output()
	}
	user.Kubeconfig = filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(user.Kubeconfig, []byte("users: [{name: a, user: {token: *"+planted+" }}]"), 0o600); err != nil {
		t.Fatal(err)
	}
	if shown += user.Expect(2, "in quotes", "check").Output(); strings.Contains(shown, planted) {
		t.Errorf("the password is shown: %q", shown[max(0, strings.Index(shown, planted)-100):][:120])
	}
	_ = filepath.WalkDir(user.Home, func(path string, _ fs.DirEntry, _ error) error {
		if text, _ := os.ReadFile(path); strings.Contains(string(text), planted) {
			t.Errorf("the password is in %s", path)
		}
		return nil
	})
}

func TestWithRedisDialOffNoLoginIsReadAndRedisIsUnchecked(t *testing.T) {
	t.Parallel()
	sandboxtest.NeedRedis(t)
	user := harness.InSandbox(t)
	sandboxtest.RedisCluster(t, sandboxtest.Client(t), user.Namespace, "carts", sandboxtest.RedisSpec{Slots: []int{16384}})
	proxy := throughProxy(t, user)
	if output := user.Run("check", "--redis-dial", "off").Output(); !strings.Contains(output, "0 problems") || !strings.Contains(output, "--redis-dial is off") {
		t.Errorf("got %s", output)
	}
	for _, request := range proxy.Requests() {
		if strings.Contains(request.Path, "/secrets") {
			t.Errorf("it read %s", request.Path)
		}
	}
}
