//go:build integration

package offline

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// endpoint is a running `ballast serve`.
type endpoint struct {
	*harness.Process
	s          *stage
	kubeconfig string
}

func (s *stage) serve(args ...string) *endpoint {
	e := &endpoint{s: s, kubeconfig: filepath.Join(s.t.TempDir(), "served")}
	e.Process = s.Start(append([]string{"serve", "--write-kubeconfig", e.kubeconfig}, args...)...)
	e.WaitFor("export KUBECONFIG")
	return e
}

func (e *endpoint) client() kubernetes.Interface {
	config := sandboxtest.ConfigFrom(e.s.t, e.kubeconfig)
	config.WarningHandler = rest.NoWarnings{}
	return kubernetes.NewForConfigOrDie(config)
}

// kubectl runs with an empty cache, and checks that the output holds each text, or with "!" lacks it.
func (e *endpoint) kubectl(succeeds bool, line string, texts ...string) {
	t := e.s.t
	t.Helper()
	command := exec.CommandContext(t.Context(), sandboxtest.NeedProgram(t, "kubectl", "kubernetes-client"), strings.Fields(line)...)
	command.Env = []string{"KUBECONFIG=" + e.kubeconfig, "HOME=" + t.TempDir()}
	output, err := command.CombinedOutput()
	if (err == nil) != succeeds {
		t.Errorf("kubectl %s: %v\n%s", line, err, output)
	}
	for _, text := range texts {
		if wanted, lacks := strings.CutPrefix(text, "!"); strings.Contains(string(output), wanted) == lacks {
			t.Errorf("kubectl %s fails %q:\n%s", line, text, output)
		}
	}
}

const planted = "hunter2-planted"

// Older kubectls take a file that opens with a brace for JSON.
const plantedObjects = `---
{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: PLANTED}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {dsn: PLANTED}}
---
apiVersion: v1
kind: Pod
metadata: {name: app}
spec: {containers: [{name: main, image: busybox, args: [PLANTED], env: [{name: DSN, value: PLANTED}]}]}
---
apiVersion: operators.cloud.tencent.com/v1alpha1
kind: Redis
metadata: {name: cache}
spec: {mode: standalone, global: {image: "redis:7.0", password: PLANTED}}
`

func TestKubectlKeepsAnsweringAndNoPasswordIsStored(t *testing.T) {
	s := newStage(t)
	e := s.serve()
	e.kubectl(true, "apply -f "+s.Write("objects.yaml", strings.ReplaceAll(plantedObjects, "PLANTED", planted)))
	e.kubectl(true, "get secrets,configmaps,redis,pods -o yaml", planted)
	e.kubectl(true, "get pods,pvc,nodes,leases --chunk-size 2", "db-2", "!Warning")
	e.kubectl(true, "get volumeattachments,csr")
	s.Expect(1, "redis/cache", "check")
	s.link.Cut()
	e.WaitFor("offline:")

	e.kubectl(true, "get pods", "Warning: offline", "ago", "READY", "1/1", "db-2")
	e.kubectl(true, "get po -l kubeblocks.io/role=leader -o name", "pod/db-0", "!db-1")
	e.kubectl(true, "get pods --field-selector status.phase=Running,metadata.name!=db-0", "db-1", "!db-0")
	e.kubectl(false, "get pods --field-selector spec.schedulerName=x", "does not keep the field")
	e.kubectl(true, "get pod app -o yaml", "ballast.ops/offline-copy", "name: DSN", "!"+planted)
	e.kubectl(true, "get cm/settings redis/cache pvc/data-db-0 sts/db", "settings", "cache", "1Gi", "3/3")
	e.kubectl(true, "get csr", "No resources found")
	e.kubectl(false, "get pod absent", "NotFound")
	e.kubectl(false, "get deployments", "never synced")
	e.kubectl(false, "get pods -n elsewhere", "never synced")
	e.kubectl(false, "get secret login", "keeps no copy")
	e.kubectl(false, "create token default", "offline")
	e.kubectl(false, "delete pod app", "nothing was sent or changed")
	e.kubectl(true, "get pod app")
	e.kubectl(true, "api-resources", "persistentvolumeclaims")
	e.kubectl(true, "version", "Server Version")

	e.Signal(syscall.SIGTERM)
	if code := e.Wait().Code; code != 0 {
		t.Errorf("exit %d", code)
	}
	if _, err := os.Stat(e.kubeconfig); err == nil {
		t.Error("the kubeconfig is left")
	}
	if len(s.stored("data-db-0")) == 0 {
		t.Fatal("the search finds nothing at all")
	}
	// The second is the start of the first in base64.
	if paths := append(s.stored(planted), s.stored("aHVudGVyMi1wbGFudGVk")...); len(paths) > 0 {
		t.Errorf("the password is in %v", paths)
	}
}

func TestServeStartsOfflineFromWhatTheConsoleSaw(t *testing.T) {
	s := newStage(t)
	s.Must("check")
	s.link.Cut()
	e := s.serve()
	e.kubectl(true, "get pods,pvc,sts", "db-2", "data-db-2", "3/3")

	stranger := sandboxtest.ConfigFrom(t, e.kubeconfig)
	stranger.BearerToken = "guess"
	if _, err := kubernetes.NewForConfigOrDie(stranger).CoreV1().Pods(s.Namespace).List(t.Context(), metav1.ListOptions{}); !apierrors.IsUnauthorized(err) {
		t.Errorf("a wrong token gets %v", err)
	}
	if mode := harness.OK(os.Stat(e.kubeconfig))(t).Mode().Perm(); mode != 0o600 || !strings.HasPrefix(stranger.Host, "https://127.0.0.1:") {
		t.Errorf("mode %s, host %s", mode, stranger.Host)
	}
	s.Expect(2, "still answers", "serve", "--write-kubeconfig", e.kubeconfig)
	s.Expect(2, "did not write it", "serve", "--write-kubeconfig", s.Kubeconfig)
}

func TestInformersLiveThroughAnOutage(t *testing.T) {
	s := newStage(t)
	e := s.serve()
	inform := func() func() string {
		factory := informers.NewSharedInformerFactoryWithOptions(e.client(), 0, informers.WithNamespace(s.Namespace))
		pods := factory.Core().V1().Pods().Lister()
		factory.Start(t.Context().Done())
		return func() string {
			var seen []string
			for _, pod := range harness.OK(pods.List(labels.Everything()))(t) {
				seen = append(seen, fmt.Sprint(pod.Name, "=", pod.Labels["kubeblocks.io/role"], strings.Repeat("*", min(1, len(pod.Annotations["ballast.ops/offline-copy"])))))
			}
			slices.Sort(seen)
			return strings.Join(seen, " ")
		}
	}
	early := inform()
	harness.Becomes(t, "db-0=leader db-1= db-2=", early)
	s.label("db-1", "follower")
	harness.Becomes(t, "db-0=leader db-1=follower db-2=", early)
	s.link.Freeze()
	e.WaitFor("offline:")
	late := inform()
	harness.Becomes(t, "db-0=leader* db-1=follower* db-2=*", late)
	copied := harness.OK(e.client().CoreV1().Pods(s.Namespace).Get(t.Context(), "db-0", metav1.GetOptions{}))(t)
	s.shrink()
	s.link.Mend()
	harness.Becomes(t, "db-0=leader db-1=follower", early)
	harness.Becomes(t, "db-0=leader db-1=follower", late)
	if _, err := e.client().CoreV1().Pods(s.Namespace).Update(t.Context(), copied, metav1.UpdateOptions{}); !apierrors.IsConflict(err) {
		t.Errorf("writing an offline copy back gives %v", err)
	}
}

func TestOnlyAnOutageFallsBack(t *testing.T) {
	s := newStage(t)
	// The stand-in gives one ConfigMap the status that is set, or for -1 no answer.
	var status atomic.Int64
	config := sandboxtest.Shared(t).RESTConfig()
	server := httputil.NewSingleHostReverseProxy(harness.OK(url.Parse(config.Host))(t))
	server.Transport = harness.OK(rest.TransportFor(config))(t)
	standIn := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch code := int(status.Load()); {
		case code == 0 || !strings.HasSuffix(r.URL.Path, "/settings"):
			server.ServeHTTP(w, r)
		case code < 0:
			<-r.Context().Done()
		default:
			w.WriteHeader(code)
		}
	}))
	t.Cleanup(standIn.Close)
	s.Kubeconfig = sandboxtest.NewProxy(t, &rest.Config{Host: standIn.URL}).Kubeconfig()
	settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "settings"}}
	harness.OK(s.client.CoreV1().ConfigMaps(s.Namespace).Create(t.Context(), settings, metav1.CreateOptions{}))(t)
	maps := s.serve("--readonly").client().CoreV1().ConfigMaps(s.Namespace)
	for _, step := range []struct {
		status int64
		want   string
	}{{0, "live"}, {500, "copy"}, {-1, "copy"}, {401, "Unauthorized"}, {403, "Forbidden"}, {503, "copy"}, {404, "NotFound"}, {500, "NotFound"}} {
		status.Store(step.status)
		object, err := maps.Get(t.Context(), "settings", metav1.GetOptions{})
		got := string(apierrors.ReasonForError(err))
		if err == nil {
			if got = "live"; len(object.Annotations) > 0 {
				got = "copy"
			}
		}
		if got != step.want {
			t.Errorf("after %d: got %s (%v), want %s", step.status, got, err, step.want)
		}
	}
	if err := maps.Delete(t.Context(), "other", metav1.DeleteOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("a write under --readonly gives %v", err)
	}
}
