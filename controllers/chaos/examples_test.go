//go:build integration

package chaos

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	labeldriver "github.com/ballast-ops/ballast/controllers/driver/labels"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/manifest"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestMain(m *testing.M) { os.Exit(sandboxtest.Main(m)) }

// The examples are only planned, and their host names go to a stand-in resolver.
func TestEveryChaosMeshExamplePlansOrIsRefusedForATrueReason(t *testing.T) {
	upstream := filepath.Join(sandboxtest.Upstream(t), "chaos-mesh")
	crds, _ := filepath.Glob(filepath.Join(upstream, "crds", "*.yaml"))
	for _, crd := range crds {
		sandboxtest.InstallCRD(t, crd)
	}
	admin, home := sandboxtest.Client(t), sandboxtest.Namespace(t)
	for _, place := range [][2]string{{home, "tikv"}, {home, "monitor"}, {"web", "web-app"}, {"db", "pool"}, {"storage", "pool"}} {
		if place[0] != home {
			meta := metav1.ObjectMeta{Name: place[0], Annotations: map[string]string{injectAnnotation: "enabled"}}
			if _, err := admin.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: meta}, metav1.CreateOptions{}); err != nil {
				t.Fatal(err)
			}
		}
		sandboxtest.StatefulSet(t, admin, place[0], place[1], sandboxtest.StatefulSetSpec{Replicas: 2, Mutate: func(set *appsv1.StatefulSet) {
			set.Spec.Template.Labels["app.kubernetes.io/component"], set.Spec.Template.Spec.Containers[0].Name = place[1], "prometheus"
		}})
	}
	client, err := kube.Connect(&kube.Target{Config: sandboxtest.Shared(t).RESTConfig()}, false, slog.Default())
	if err != nil {
		t.Fatal(err)
	}
	settings := state.Settings{Process: state.CommandProcess}
	workers, store := worker.NewGroup(slog.Default()), state.NewStore(state.Status{})
	defer workers.Stop(time.Second)
	go client.Link.Run(workers.Context(), store.SetLink)
	cache := kube.NewCache(client, kube.Scope{}, workers, store.SetSource)
	groupOf := labeldriver.New(nil).GroupOf
	s, _ := New(&Config{
		Client: client, Store: store, Policy: runner.NewPolicy(settings), Injector: fault.Injector{Client: client, HelperImage: "helper"},
		Workloads: &workload.Reader{Cache: cache, GroupOf: groupOf, Pods: workload.GroupPods(cache, groupOf)},
	})
	s.selector.resolve = func(context.Context, string, string) ([]netip.Addr, error) {
		return []netip.Addr{netip.MustParseAddr("192.0.2.1")}, nil
	}

	examples, _ := filepath.Glob(filepath.Join(upstream, "examples", "*.yaml"))
	if len(examples) == 0 {
		t.Fatal("no examples")
	}
	for _, path := range examples {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		documents, err := manifest.Documents(state.ApplyRequest{Namespace: home, Manifests: []state.Manifest{{Source: path, Text: text}}})
		if err != nil {
			t.Fatal(err)
		}
		proposal, err := s.ProposeApply(t.Context(), documents, state.ApplyRequest{})
		switch {
		case documents[0].Kind == "IOChaos":
			if err == nil || !strings.Contains(err.Error(), "does not carry out IOChaos") {
				t.Errorf("%s: got %v", path, err)
			}
		case err != nil:
			t.Error(err)
		case len(proposal.Plan.Table) < 2:
			t.Errorf("%s: the plan names no pod", path)
		case strings.Contains(path, "external") && !strings.Contains(fmt.Sprint(proposal.Plan.Steps), "192.0.2.1/32:443"):
			t.Errorf("%s: the plan lacks the resolved address: %v", path, proposal.Plan.Steps)
		}
	}
}
