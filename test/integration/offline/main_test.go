//go:build integration

// Package offline tests the mirror, queued recovers and `serve` through a link that fails.
package offline

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

var installing sync.Once

// stage is a namespace with the StatefulSet "db". Its user's link can fail; admin's cannot.
type stage struct {
	*harness.User
	t      *testing.T
	link   *sandboxtest.Proxy
	admin  *harness.User
	client kubernetes.Interface
}

func newStage(t *testing.T) *stage {
	t.Parallel()
	s := &stage{t: t, admin: harness.InSandbox(t), client: sandboxtest.Client(t), link: sandboxtest.NewProxy(t, sandboxtest.Shared(t).RESTConfig())}
	installing.Do(func() { s.admin.Must("install", "--yes") })
	s.User = harness.NewUser(t, s.link.Kubeconfig(), s.admin.Namespace)
	sandboxtest.StatefulSet(t, s.client, s.Namespace, "db", sandboxtest.StatefulSetSpec{Replicas: 3, Claims: []sandboxtest.Claim{{Name: "data", Size: "1Gi"}}})
	s.label("db-0", "leader")
	return s
}

func (s *stage) label(pod, role string) {
	s.t.Helper()
	patch := fmt.Sprintf(`{"metadata":{"labels":{"kubeblocks.io/role":%q}}}`, role)
	harness.OK(s.client.CoreV1().Pods(s.Namespace).Patch(s.t.Context(), pod, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))(s.t)
}

// shrink leaves db with two pods.
func (s *stage) shrink() {
	s.t.Helper()
	harness.OK(s.client.AppsV1().StatefulSets(s.Namespace).Patch(s.t.Context(), "db", types.MergePatchType, []byte(`{"spec":{"replicas":2}}`), metav1.PatchOptions{}))(s.t)
	harness.Becomes(s.t, "2", func() string { return fmt.Sprint(len(s.pods())) })
}

func (s *stage) pods() []corev1.Pod {
	return harness.OK(s.client.CoreV1().Pods(s.Namespace).List(s.t.Context(), metav1.ListOptions{}))(s.t).Items
}

type document struct {
	Stale  bool
	AsOf   time.Time
	Items  json.RawMessage
	Queued []state.Ref `json:"queuedRecovers"`
}

func get(t *testing.T, user *harness.User, list string) (doc document) {
	t.Helper()
	if err := json.Unmarshal([]byte(user.Must("get", list, "-o", "json").Stdout), &doc); err != nil {
		t.Fatal(err)
	}
	return doc
}

// stored lists the files under the state folder that hold text.
func (s *stage) stored(text string) (paths []string) {
	err := filepath.WalkDir(filepath.Join(s.Home, ".local"), func(path string, entry fs.DirEntry, err error) error {
		if content, _ := os.ReadFile(path); strings.Contains(string(content), text) {
			paths = append(paths, path)
		}
		return err
	})
	if err != nil {
		s.t.Fatal(err)
	}
	return paths
}

func (s *stage) writes() []sandboxtest.Request {
	return slices.DeleteFunc(s.link.Requests(), func(r sandboxtest.Request) bool { return !r.Write })
}
