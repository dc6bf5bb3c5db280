//go:build integration

package chaos

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
)

const (
	pauseKey = "experiment.chaos-mesh.org/pause"
	abortKey = "workflow.chaos-mesh.org/abort"
)

// standIn plays Chaos Mesh 2.8's controller and its authorization webhook in one namespace, for
// pod-kill and pod-failure. It does each thing that was seen to defeat an emergency stop. Whatever
// write fails is tried again in the next pass.
type standIn struct {
	*stage
	down   atomic.Bool
	passes atomic.Int64
	// seen is each experiment's metadata at its last pass: only a change of that starts another.
	seen map[types.UID]string
}

func (s *stage) startStandIn() *standIn {
	t := s.t
	m := &standIn{stage: s, seen: map[types.UID]string{}}
	harness.OK(s.client.CoordinationV1().Leases(s.Namespace).Create(t.Context(), &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: "chaos-mesh"},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("controller"), RenewTime: new(metav1.NewMicroTime(time.Now().Add(time.Hour)))},
	}, metav1.CreateOptions{}))(t)

	server := httptest.NewTLSServer(http.HandlerFunc(m.authorize))
	t.Cleanup(server.Close)
	harness.OK(s.client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(t.Context(), &registrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: s.Namespace},
		Webhooks: []registrationv1.ValidatingWebhook{{
			Name: "vauth.kb.io", SideEffects: new(registrationv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
			ClientConfig:      registrationv1.WebhookClientConfig{URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})},
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: s.Namespace}},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create, registrationv1.Update},
				Rule:       registrationv1.Rule{APIGroups: []string{"chaos-mesh.org"}, APIVersions: []string{"v1alpha1"}, Resources: []string{"*"}},
			}},
		}},
	}, metav1.CreateOptions{}))(t)

	stopped := make(chan struct{})
	t.Cleanup(func() { <-stopped })
	go func() {
		defer close(stopped)
		for ctx := t.Context(); ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			if !m.down.Load() {
				m.each(ctx, "workflows", m.workflow)
				m.each(ctx, "schedules", m.schedule)
				m.each(ctx, "podchaos", m.experiment)
				m.passes.Add(1)
			}
		}
	}()
	return m
}

// settle waits for enough passes for anything that is due to have happened.
func (m *standIn) settle() {
	until := m.passes.Load() + 5
	harness.Becomes(m.t, "true", func() string { return fmt.Sprint(m.passes.Load() >= until) })
}

// authorize wants the right to create the kind, in the singular, for an update too. A Schedule gets
// no default namespace, so one that names none needs that right across the cluster.
func (m *standIn) authorize(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if m.down.Load() || json.NewDecoder(r.Body).Decode(&review) != nil {
		panic(http.ErrAbortHandler)
	}
	user, namespace, where := review.Request.UserInfo, m.Namespace, "namespace "+m.Namespace
	if review.Request.Kind.Kind == "Schedule" && !strings.Contains(string(review.Request.Object.Raw), `"namespaces"`) {
		namespace, where = "", "cluster"
	}
	answer, err := m.client.AuthorizationV1().SubjectAccessReviews().Create(r.Context(), &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{User: user.Username, Groups: user.Groups, ResourceAttributes: &authorizationv1.ResourceAttributes{
			Namespace: namespace, Verb: "create", Group: "chaos-mesh.org", Resource: strings.ToLower(review.Request.Kind.Kind),
		}},
	}, metav1.CreateOptions{})
	review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: err == nil && answer.Status.Allowed}
	if !review.Response.Allowed {
		review.Response.Result = &metav1.Status{Code: http.StatusForbidden, Message: user.Username + " is forbidden on " + where}
	}
	_ = json.NewEncoder(w).Encode(review)
}

func (m *standIn) list(ctx context.Context, plural, selector string) []unstructured.Unstructured {
	if list, err := m.api(plural).List(ctx, metav1.ListOptions{LabelSelector: selector}); err == nil {
		return list.Items
	}
	return nil
}

func (m *standIn) each(ctx context.Context, plural string, pass func(context.Context, *unstructured.Unstructured)) {
	for _, object := range m.list(ctx, plural, "") {
		pass(ctx, &object)
	}
}

func (m *standIn) merge(ctx context.Context, plural, name, format string, args ...any) {
	_, _ = m.api(plural).Patch(ctx, name, types.MergePatchType, fmt.Appendf(nil, format, args...), metav1.PatchOptions{})
}

// spawn makes the one child of its kind that an object has here.
func (m *standIn) spawn(ctx context.Context, parent *unstructured.Unstructured, kind, plural, label string, spec any) {
	child := &unstructured.Unstructured{Object: map[string]any{"apiVersion": parent.GetAPIVersion(), "kind": kind, "spec": spec}}
	child.SetName(parent.GetName() + "-child")
	child.SetLabels(map[string]string{label: parent.GetName()})
	child.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(parent, parent.GroupVersionKind())})
	_, _ = m.api(plural).Create(ctx, child, metav1.CreateOptions{})
}

// workflow runs its first template, and makes the experiment again if that is deleted.
func (m *standIn) workflow(ctx context.Context, workflow *unstructured.Unstructured) {
	const label = "chaos-mesh.org/workflow"
	templates, _, _ := unstructured.NestedSlice(workflow.Object, "spec", "templates")
	template, child := templates[0].(map[string]any), workflow.GetName()+"-child"
	if workflow.GetAnnotations()[abortKey] == "true" {
		_ = m.api("podchaos").Delete(ctx, child, metav1.DeleteOptions{})
		m.merge(ctx, "workflownodes", child, `{"status":{"conditions":[{"type":"Aborted","status":"True"}]}}`)
		m.merge(ctx, "workflows", workflow.GetName(), `{"status":{"conditions":[{"type":"Accomplished","status":"True"}]}}`)
		return
	}
	m.spawn(ctx, workflow, "WorkflowNode", "workflownodes", label, map[string]any{"type": template["templateType"]})
	if spec := template["podChaos"]; spec != nil {
		m.spawn(ctx, workflow, "PodChaos", "podchaos", label, spec)
	}
}

// schedule is always due, and makes each experiment's pause match its own. It leaves Workflows alone.
func (m *standIn) schedule(ctx context.Context, schedule *unstructured.Unstructured) {
	spec, paused := schedule.Object["spec"].(map[string]any), schedule.GetAnnotations()[pauseKey] == "true"
	if !paused && spec["type"] == "Workflow" {
		m.spawn(ctx, schedule, "Workflow", "workflows", "managed-by", spec["workflow"])
	} else if !paused {
		m.spawn(ctx, schedule, "PodChaos", "podchaos", "managed-by", spec["podChaos"])
	}
	for _, child := range m.list(ctx, "podchaos", "managed-by="+schedule.GetName()) {
		if paused != (child.GetAnnotations()[pauseKey] == "true") {
			m.merge(ctx, "podchaos", child.GetName(), `{"metadata":{"resourceVersion":%q,"annotations":{%q:"%v"}}}`, child.GetResourceVersion(), pauseKey, paused)
		}
	}
}

// experiment ignores the pause of a kill, and selects again on any change while it has no records.
func (m *standIn) experiment(ctx context.Context, experiment *unstructured.Unstructured) {
	metadata, deleted := fmt.Sprint(experiment.GetAnnotations(), experiment.GetDeletionTimestamp()), experiment.GetDeletionTimestamp() != nil
	if m.seen[experiment.GetUID()] == metadata {
		return
	}
	action, _, _ := unstructured.NestedString(experiment.Object, "spec", "action")
	desired, phase := state.DesireRun, state.Injected
	if deleted || action != "pod-kill" && experiment.GetAnnotations()[pauseKey] == "true" {
		desired, phase = state.DesireStop, state.NotInjected
	}
	records, _, _ := unstructured.NestedSlice(experiment.Object, "status", "experiment", "containerRecords")
	if len(records) == 0 {
		selector, _, _ := unstructured.NestedStringMap(experiment.Object, "spec", "selector", "labelSelectors")
		pods, err := m.client.CoreV1().Pods(m.Namespace).List(ctx, metav1.ListOptions{LabelSelector: labels.Set(selector).String()})
		if err != nil {
			return
		}
		for _, pod := range pods.Items {
			records = append(records, map[string]any{"id": m.Namespace + "/" + pod.Name, "selectorKey": ".", "phase": state.NotInjected})
		}
	}
	for _, item := range records {
		record := item.(map[string]any)
		if record["phase"] != phase {
			m.work(ctx, experiment.GetName(), action, strings.TrimPrefix(record["id"].(string), m.Namespace+"/"), desired == state.DesireRun)
			maps.Copy(record, map[string]any{"phase": phase, "injectedCount": 1})
		}
	}
	patch := map[string]any{
		"metadata": map[string]any{"finalizers": map[bool][]string{false: {"chaos-mesh/records"}}[deleted]},
		"status":   map[string]any{"experiment": map[string]any{"desiredPhase": desired, "containerRecords": records}},
	}
	text, _ := json.Marshal(patch)
	if _, err := m.api("podchaos").Patch(ctx, experiment.GetName(), types.MergePatchType, text, metav1.PatchOptions{}); err == nil {
		m.seen[experiment.GetUID()] = metadata
	}
}

func (m *standIn) work(ctx context.Context, experiment, action, pod string, inject bool) {
	pods := m.client.CoreV1().Pods(m.Namespace)
	if action == "pod-kill" {
		if inject {
			_ = pods.Delete(ctx, pod, *metav1.NewDeleteOptions(0))
		}
		return
	}
	saved, image := "null", "busybox:1.36"
	if inject {
		saved, image = `"busybox:1.36"`, "gcr.io/google-containers/pause:latest"
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"chaos-mesh-%s-pod-failure-main-normal-image":%s}},"spec":{"containers":[{"name":"main","image":%q}]}}`, experiment, saved, image)
	_, _ = pods.Patch(ctx, pod, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
}

// meshCRDs have Chaos Mesh's names, and no schema.
func meshCRDs() (text string) {
	for kind, plural := range map[string]string{"PodChaos": "podchaos", "Schedule": "schedules", "Workflow": "workflows", "WorkflowNode": "workflownodes"} {
		text += fmt.Sprintf(`---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %s.chaos-mesh.org}
spec:
  group: chaos-mesh.org
  scope: Namespaced
  names: {kind: %s, plural: %[1]s}
  versions: [{name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`, plural, kind)
	}
	return text
}
