//go:build integration

package volumes

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// operatorDeployed is seen from every namespace, so its tests cannot be parallel.
func (s *scene) operatorDeployed(args ...string) {
	labels := map[string]string{"app.kubernetes.io/name": "tidb-operator", "app.kubernetes.io/component": "controller-manager"}
	operator := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "tidb-controller-manager-prod", Labels: labels}}
	operator.Spec.Selector, operator.Spec.Template.Labels = &metav1.LabelSelector{MatchLabels: labels}, labels
	operator.Spec.Template.Spec.Containers = []corev1.Container{{Name: "tidb-operator", Image: "operator", Args: args}}
	deployments := s.client.AppsV1().Deployments(s.Namespace)
	s.must(deployments.Create(s.t.Context(), operator, metav1.CreateOptions{}))
	s.t.Cleanup(func() { s.must(nil, deployments.Delete(context.Background(), operator.Name, metav1.DeleteOptions{})) })
}

func TestBesideTheOperatorClaimsLeftByAScaleInAreNotWaitedFor(t *testing.T) {
	s := newScene(t)
	s.member(s.createCluster(basicCluster), "tikv", 3, sandboxtest.Claim{Name: "tikv", Size: "10Gi"})
	s.operatorRuns()
	s.patchSet("basic-tikv", `{"spec":{"replicas":2}}`)
	resize := s.Start(tikvArgs()...)
	resize.WaitFor("waiting for the TiDB operator")
	s.operatorGrows("tikv-basic-tikv-0", "20Gi")
	s.patchSet("basic-tikv", `{"spec":{"replicas":1}}`)
	s.ends(resize, 0, "1 of 2 PVCs at 20Gi", "tikv-basic-tikv-1: left by a scale-in", "Not changed: tikv-basic-tikv-2")
	s.Expect(0, "nothing to do", tikvArgs()...)
}

func TestAClassChangeThatTheOperatorWouldSkipIsRefused(t *testing.T) {
	s := newScene(t)
	gp2, gp3 := s.class("gp2", ebsDriver, map[string]string{"type": "gp2"}), s.class("gp3", ebsDriver, map[string]string{"type": "gp3"})
	s.disk("tikv-basic-tikv-0", gp2, "10Gi", csi(ebsDriver, "vol-1"))
	s.member(s.createCluster(basicCluster), "tikv", 1, sandboxtest.Claim{Name: "tikv", Size: "10Gi", Class: gp2})
	s.operatorDeployed()
	s.refuses("change no disk", tikvArgs("--class", gp3, "--timeout", "20s")[1:]...)
}

// The proxy plays a CRD that prunes the field, by taking it out of the patch.
func TestAnOlderCRDThatDropsTheAttributesClassIsRefused(t *testing.T) {
	s := parallelScene(t)
	s.tidb()
	s.proxy.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodPatch && strings.Contains(r.URL.Path, "/tidbclusters/") {
			body, _ := io.ReadAll(r.Body)
			body = bytes.ReplaceAll(body, []byte("volumeAttributesClassName"), []byte("aFieldThatNoCRDKnowsAbout"))
			r.Body = io.NopCloser(bytes.NewReader(body))
		}
		return false
	})
	s.refuses("older than TiDB Operator v1.6.5", tikvArgs("--attributes-class", "gold")[1:]...)
}

func TestLeadersAreNotEvictedWhileAStoreIsDown(t *testing.T) {
	s := newScene(t)
	s.tidb()
	s.operatorRuns()
	report := func(second string) {
		s.patchCluster(`{"status":{"tikv":{"stores":{"1":{"id":"1","ip":"a","podName":"basic-tikv-0","state":"Up","leaderCount":7},
			"2":{"id":"2","ip":"b","podName":"basic-tikv-1","state":"` + second + `","leaderCount":0}}}}}`)
	}
	report("Down")
	s.refuses("the store of basic-tikv-1 is Down", tikvArgs("--evict-leaders", "--timeout", "20s")[1:]...)

	report("Up")
	resize := s.Start(tikvArgs("--evict-leaders")...)
	resize.WaitFor("7 left")
	report("Down")
	s.ends(resize, 1, "the store of basic-tikv-1 is Down")
	s.equal("annotations left", s.pods()[0].Annotations, "map[]")
	s.equal("spec", s.tikvSpec(), "10Gi 2Gi")
}
