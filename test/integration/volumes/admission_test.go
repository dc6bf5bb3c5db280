//go:build integration

package volumes

import (
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	registration "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// patchNewSets has a webhook apply a JSON patch to each StatefulSet created in the namespace.
func (s *scene) patchNewSets(patch string) {
	s.t.Helper()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true, Patch: []byte(patch), PatchType: new(admissionv1.PatchTypeJSONPatch)}
		_ = json.NewEncoder(w).Encode(review)
	}))
	s.t.Cleanup(server.Close)
	s.must(s.client.AdmissionregistrationV1().MutatingWebhookConfigurations().Create(s.t.Context(), &registration.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: s.Namespace},
		Webhooks: []registration.MutatingWebhook{{
			Name: "patch.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registration.SideEffectClassNone),
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: s.Namespace}},
			ClientConfig: registration.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			Rules: []registration.RuleWithOperations{{
				Operations: []registration.OperationType{registration.Create},
				Rule:       registration.Rule{APIGroups: []string{"apps"}, APIVersions: []string{"v1"}, Resources: []string{"statefulsets"}},
			}},
		}},
	}, metav1.CreateOptions{}))

	trial := s.set("db")
	trial.ObjectMeta = metav1.ObjectMeta{Name: "trial"}
	s.eventually("the webhook to take effect", func() any {
		admitted, err := s.client.AppsV1().StatefulSets(s.Namespace).Create(s.t.Context(), trial, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err == nil && admitted.Spec.String() != trial.Spec.String()
	}, true)
}

func TestAWebhookThatWouldDisturbThePodsIsRefused(t *testing.T) {
	for name, c := range map[string]struct{ patch, text string }{
		"template": {`[{"op":"add","path":"/spec/template/metadata/labels/injected","value":"yes"}]`, "its pods would restart"},
		"replicas": {`[{"op":"replace","path":"/spec/replicas","value":0}]`, "would scale it down to 0"},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallelScene(t)
			s.database(1, "", nil)
			s.patchNewSets(c.patch)
			s.refuses(c.text, "sts/db", "--size", "20Gi")
		})
	}
}
