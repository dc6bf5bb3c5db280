package chaos

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// meshPresence names Chaos Mesh where it is to do the work, and is empty otherwise.
type meshPresence string

var meshUnknown = meshPresence(kube.OperatorUnknown.Describe("Chaos Mesh"))

// mesh tells what is left to Chaos Mesh.
type mesh struct {
	*Config
	detector *kube.Detector
}

func (m *mesh) setMode(operator meshPresence) {
	m.Store.SetMode(state.Mode{System: state.SystemChaos, Reconciling: m.Policy.ReconcilesOptedIn(state.SystemChaos), Operator: string(operator)})
}

// defersToOperator names Chaos Mesh if it is to do the work in a namespace, and is empty otherwise.
func (m *mesh) defersToOperator(ctx context.Context, namespace string) (meshPresence, error) {
	presence, err := m.detector.PresenceIn(ctx, namespace)
	if err != nil {
		return "", err
	}
	var operator meshPresence
	if m.Policy.DefersToOperator(state.SystemChaos, presence) {
		operator = meshPresence(presence.Describe("Chaos Mesh"))
	}
	m.setMode(operator)
	return operator, nil
}

// meshNamespace is the one namespace that a Chaos Mesh controller is confined to, if it is.
func meshNamespace(controller *appsv1.Deployment) string {
	settings := map[string]string{}
	for _, container := range controller.Spec.Template.Spec.Containers {
		for _, variable := range container.Env {
			settings[variable.Name] = variable.Value
		}
	}
	if settings["CLUSTER_SCOPED"] != "false" {
		return ""
	}
	return settings["TARGET_NAMESPACE"]
}

// optedIn reports whether this process reconciles an object whoever made it.
func (m *mesh) optedIn(ctx context.Context, o *object) (bool, error) {
	if policy := m.Policy; policy.Manages(state.SystemChaos) || !policy.ReconcilesOptedIn(state.SystemChaos) {
		return policy.Manages(state.SystemChaos), nil
	}
	return m.Client.OwnsCRD(ctx, resourceOf(o.Kind).GroupResource())
}
