package mirror

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(asWriter); dir != "" {
		writeForEver(dir, os.Args[1])
	}
	os.Exit(m.Run())
}

var pods = corev1.SchemeGroupVersion.WithResource("pods")

func in(namespace string) kube.Subset { return kube.Subset{Resource: pods, Namespace: namespace} }

// subject is a mirror with the last problem that it reported.
type subject struct {
	*Mirror
	t       testing.TB
	problem atomic.Value
}

func configIn(dir string) Config {
	return Config{Dir: dir, Size: 64 << 20, Retention: time.Hour, Heard: time.Now, Report: func(string) {}}
}

func open(t testing.TB, config Config) *subject {
	s := &subject{t: t}
	s.problem.Store("")
	config.Report = func(problem string) { s.problem.Store(problem) }
	s.Mirror = New(config)
	t.Cleanup(func() { s.Close(context.Background()) })
	return s
}

// pod reads "namespace/name uid version".
func pod(text string) *corev1.Pod {
	words := strings.Fields(strings.Replace(text, "/", " ", 1))
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: words[0], Name: words[1], UID: types.UID(words[2]), ResourceVersion: words[3]}}
}

func listOf(version string, texts ...string) List {
	list := List{Version: version, Begun: time.Now()}
	for _, text := range texts {
		list.Objects = append(list.Objects, copyOf(pod(text)))
	}
	return list
}

// holds writes a subset as pod reads it, or "never".
func (s *subject) holds(subset kube.Subset) string {
	s.Flush(context.Background())
	var texts []string
	known := s.Load(context.Background(), subset, func(body []byte) {
		var p corev1.Pod
		if err := json.Unmarshal(body, &p); err != nil {
			s.t.Fatal(err)
		}
		texts = append(texts, fmt.Sprintf("%s/%s %s %s", p.Namespace, p.Name, p.UID, p.ResourceVersion))
	})
	if known.State != state.Live {
		return "never"
	}
	return strings.Join(texts, ", ")
}

func (s *subject) want(subset kube.Subset, want string) {
	s.t.Helper()
	if got := s.holds(subset); got != want {
		s.t.Errorf("%v holds %.200q, want %.200q (problem: %q)", subset, got, want, s.problem.Load())
	}
}

func (s *subject) wantProblem(want string) {
	s.t.Helper()
	s.Flush(context.Background())
	if got := s.problem.Load().(string); !strings.Contains(got, want) || want == "" && got != "" {
		s.t.Errorf("the problem is %q, want %q", got, want)
	}
}

// follow plays an informer that has listed some pods.
func (s *subject) follow(subset kube.Subset, texts ...string) kube.Tracker {
	f := s.Track(subset, func() (present []metav1.Object) {
		for _, text := range texts {
			present = append(present, pod(text))
		}
		return present
	})
	f.Listed("1000000", time.Now())
	return f
}
