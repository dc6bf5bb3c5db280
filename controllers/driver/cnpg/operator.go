package cnpg

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

const (
	restartAnnotation = "kubectl.kubernetes.io/restartedAt"
	phaseWaitsForUser = "Waiting for user action"
)

func (d *Driver) resource(namespace string) dynamic.ResourceInterface {
	return d.dialer.Client.Dynamic.Resource(kube.ResourceOf(state.KindCluster)).Namespace(namespace)
}

func (d *Driver) mayPatch(ctx context.Context, namespace, resource string) error {
	return d.dialer.Client.Require(ctx, namespace, kube.Permission{Verb: "patch", Group: kube.ResourceOf(state.KindCluster).Group, Resource: resource})
}

// PlanSwitchover implements workload.Switcher.
func (d *Driver) PlanSwitchover(ctx context.Context, w *workload.Workload, h workload.Handover) (string, error) {
	return fmt.Sprintf("Hand %s over to %s, through the status of cluster/%s. The operator stops %[1]s cleanly first, so writes fail for a few seconds and none is lost", h.From.Name, h.To.Name, w.Name),
		cmp.Or(d.mayPatch(ctx, w.Namespace, "clusters/status"), d.checkWebhook(ctx, w))
}

// checkWebhook finds an operator that is down, with no cluster-wide permission. The instances would
// switch over without it, and leave the Service on the old primary.
func (d *Driver) checkWebhook(ctx context.Context, w *workload.Workload) error {
	_, err := d.resource(w.Namespace).Patch(ctx, w.Name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		return fmt.Errorf("its operator must be running, and a trial edit of cluster/%s failed: %w", w.Name, err)
	}
	return nil
}

// Switchover implements workload.Switcher. The resource's version keeps it from crossing the operator's own move.
func (d *Driver) Switchover(ctx context.Context, w *workload.Workload, h workload.Handover) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		live, err := d.resource(w.Namespace).Get(ctx, w.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if status := decode(live).Status; status.CurrentPrimary != h.From.Name || status.TargetPrimary != h.From.Name {
			return nil
		}
		patch := lo.Must(json.Marshal(map[string]any{
			"metadata": map[string]string{"resourceVersion": live.GetResourceVersion()},
			"status": map[string]string{
				"targetPrimary": h.To.Name, "targetPrimaryTimestamp": time.Now().UTC().Format(metav1.RFC3339Micro),
				"phase": phaseSwitchover, "phaseReason": "Switching over to " + h.To.Name,
			},
		}))
		_, err = d.resource(w.Namespace).Patch(ctx, w.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager}, "status")
		return err
	})
}

// PlanOperatorRestart implements workload.OperatorRestarter.
func (d *Driver) PlanOperatorRestart(ctx context.Context, w *workload.Workload) (steps, warnings []string, err error) {
	steps = []string{fmt.Sprintf("Set the annotation %s on cluster/%s. CloudNativePG restarts the replicas, one at a time.", restartAnnotation, w.Name)}
	switch spec := d.clusterOf(w.Namespace, w.Name).Spec; {
	case len(w.Members) > 1 && spec.PrimaryUpdateStrategy == "supervised":
		steps = append(steps, "Its primaryUpdateStrategy is supervised, so ballast then switches over, and the operator restarts the old primary.")
		err = d.mayPatch(ctx, w.Namespace, "clusters/status")
	case len(w.Members) > 1 && spec.PrimaryUpdateMethod == "switchover":
		steps = append(steps, "It then switches over, and restarts the old primary.")
	default:
		steps = append(steps, "It then restarts the primary in its place.")
		warnings = []string{"Writes fail while the primary restarts, which open sessions can draw out to its smartShutdownTimeout. With replicas, spec.primaryUpdateMethod: switchover avoids that."}
	}
	return steps, warnings, cmp.Or(err, d.mayPatch(ctx, w.Namespace, "clusters"), d.checkWebhook(ctx, w))
}

// AskToRestart implements workload.OperatorRestarter.
func (d *Driver) AskToRestart(ctx context.Context, w *workload.Workload, mark string) error {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, restartAnnotation, mark)
	_, err := d.resource(w.Namespace).Patch(ctx, w.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
	return err
}

// AwaitsSwitchover implements workload.OperatorRestarter.
func (d *Driver) AwaitsSwitchover(w *workload.Workload) bool {
	return d.clusterOf(w.Namespace, w.Name).Status.Phase == phaseWaitsForUser
}

// Restarted implements workload.OperatorRestarter. A primary that restarts in its place gets the annotation first.
func (d *Driver) Restarted(pod *corev1.Pod, mark string) bool {
	inPlace := d.clusterOf(pod.Namespace, pod.Labels[clusterLabel]).Status.Phase == phaseInPlace && pod.Labels[roleLabel] == "primary"
	return pod.Annotations[restartAnnotation] == mark && !inPlace
}
