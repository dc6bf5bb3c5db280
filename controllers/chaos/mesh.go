package chaos

import (
	"context"
	"slices"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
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

// What it takes to stop an object that Chaos Mesh's controller may act on.

const (
	kindWorkflow    = "Workflow"
	abortAnnotation = "workflow.chaos-mesh.org/abort"
	// workflowLabel is on a Workflow's nodes and experiments.
	workflowLabel = "chaos-mesh.org/workflow"
)

func (o *object) holds(conditions ...string) bool {
	return slices.ContainsFunc(o.Status.Conditions, func(c condition) bool { return c.Status == "True" && slices.Contains(conditions, c.Type) })
}

// needsStop also counts a finished experiment whose finalizer nobody has removed.
func (o *object) needsStop() bool {
	switch o.Kind {
	case spec.KindSchedule:
		return !o.paused() || len(o.Status.Active) > 0
	case kindWorkflow:
		return !o.holds("Accomplished")
	}
	word, _ := summarise(o, time.Now())
	return !(state.Experiment{State: word}).Over() || o.chosenByUs() && slices.Contains(o.Finalizers, finalizer)
}

// mustStop also counts a kill that ballast has called off, where Chaos Mesh would fire it all the same.
func (m *mesh) mustStop(ctx context.Context, o *object) (bool, error) {
	if o.needsStop() {
		return true, nil
	}
	return m.onlyDeletionStops(ctx, o)
}

// onlyDeletionStops is true of a kill that Chaos Mesh has yet to fire: it ignores the pause, and any
// other change makes it look for targets again. Nor does it copy a pause to a remote cluster.
func (m *mesh) onlyDeletionStops(ctx context.Context, o *object) (bool, error) {
	if o.brief.RemoteCluster != "" {
		return o.needsStop(), nil
	}
	unfired := len(o.records()) == 0 || slices.ContainsFunc(o.records(), func(r record) bool { return r.Phase != state.Injected })
	if !o.oneShot() || o.chosenByUs() || !unfired || o.DeletionTimestamp != nil {
		return false, nil
	}
	if operator, err := m.defersToOperator(ctx, o.Namespace); err != nil || operator != "" {
		return err == nil, err
	}
	// Under its own CRDs, Chaos Mesh may only be down for now.
	ours, err := m.Client.OwnsCRD(ctx, resourceOf(o.Kind).GroupResource())
	return err == nil && !ours, err
}

// meshParentOf gives the running Schedule or Workflow that would have Chaos Mesh undo the stop of an
// experiment: the first unpauses its children, and the second makes them again.
func (a *resources) meshParentOf(ctx context.Context, o *object) (*object, error) {
	if o.Kind == spec.KindSchedule || o.Kind == kindWorkflow || o.chosenByUs() {
		return nil, nil
	}
	ref := state.Ref{Kind: state.KindWorkflow, Namespace: o.Namespace, Name: o.Labels[workflowLabel]}
	if owner := metav1.GetControllerOf(o); owner != nil && owner.Kind == spec.KindSchedule {
		ref.Kind, ref.Name = "schedule", owner.Name
	}
	if ref.Name == "" {
		return nil, nil
	}
	parent, err := a.get(ctx, ref)
	if apierrors.IsNotFound(err) || err == nil && (parent.paused() || parent.Annotations[abortAnnotation] == "true" || !parent.needsStop()) {
		return nil, nil
	}
	return parent, err
}

// awaitWorkflow ends the experiments of a Workflow. If it was aborted, it then waits until Chaos
// Mesh has finished every node, since the abort reaches them one after the other.
func (p *stopper) awaitWorkflow(ctx context.Context, o *object, aborted bool) error {
	mine := workflowLabel + "=" + o.Name
	nodes, _, err := p.api.list(ctx, state.Ref{Kind: "workflownode", Namespace: o.Namespace}, mine)
	if err != nil {
		return err
	}
	running := !o.holds("Accomplished") || slices.ContainsFunc(nodes, func(node *object) bool { return !node.holds("Accomplished", "DeadlineExceed", "Aborted") })
	for _, kind := range lo.UniqMap(nodes, func(node *object, _ int) string { return node.brief.Type }) {
		if !isChaosKind(kind) {
			continue
		}
		children, _, err := p.api.list(ctx, state.Ref{Kind: kind, Namespace: o.Namespace}, mine)
		if err != nil {
			return err
		}
		if err := p.stopObjects(ctx, children, p.deleted); err != nil {
			return worker.Terminal(err)
		}
	}
	if !aborted || !running {
		return nil
	}
	if time.Since(p.began) > 3*meshTimeout {
		return worker.Terminalf("it is marked to abort, but Chaos Mesh has not finished it, and may start its next step first; check its controller, or run %s", recoverHint(o.ref(), "--delete"))
	}
	return worker.Waiting("waiting for Chaos Mesh to abort it")
}

// whyDelete is empty unless only a deletion stops an object.
func (m *mesh) whyDelete(ctx context.Context, o *object) string {
	switch only, _ := m.onlyDeletionStops(ctx, o); { // the stop itself reports an error
	case only && o.oneShot():
		return "Chaos Mesh would fire a paused kill"
	case only:
		return "a pause does not reach a remote cluster"
	}
	return ""
}

// describeStop says in a few words what stopping an object does to it.
func (m *mesh) describeStop(ctx context.Context, o *object) string {
	switch why := m.whyDelete(ctx, o); {
	case why != "":
		return "delete: " + why
	case o.Kind == spec.KindSchedule:
		return "pause"
	case o.Kind == kindWorkflow:
		return "abort"
	}
	return "recover " + state.Count(len(o.unrecovered()), "record")
}
