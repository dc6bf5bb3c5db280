package patroni

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
)

var postgresClusters = schema.GroupVersionResource{Group: "postgres-operator.crunchydata.com", Version: "v1beta1", Resource: "postgresclusters"}

// restartAnnotation, under a PostgresCluster's spec.metadata, reaches every pod's template.
const restartAnnotation = "restarted"

// PlanOperatorRestart implements workload.OperatorRestarter. Percona's operator writes its own
// PostgresCluster, and would undo an edit of it.
func (d *Driver) PlanOperatorRestart(ctx context.Context, w *workload.Workload) (steps, warnings []string, err error) {
	pod := w.Members[0].Pod
	if pod == nil || pod.Labels[crunchyPrefix+"cluster"] == "" {
		return nil, nil, nil
	}
	resource, err := d.dialer.Client.Metadata.Resource(postgresClusters).Namespace(w.Namespace).Get(ctx, w.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && metav1.GetControllerOf(resource) != nil {
		return nil, nil, nil
	} else if err == nil {
		err = d.dialer.Client.Require(ctx, w.Namespace, kube.Permission{Verb: "patch", Group: postgresClusters.Group, Resource: postgresClusters.Resource})
	}
	if err != nil {
		return nil, nil, fmt.Errorf("cannot ask Crunchy's operator, through postgrescluster/%s: %w", w.Name, err)
	}
	return []string{fmt.Sprintf("Set the annotation %q under spec.metadata of postgrescluster/%s. Its operator restarts the replicas, switches over, and restarts the old primary.", restartAnnotation, w.Name)},
		[]string{"The operator also restarts the cluster's pgBouncer and pgBackRest pods."}, nil
}

// AskToRestart implements workload.OperatorRestarter.
func (d *Driver) AskToRestart(ctx context.Context, w *workload.Workload, mark string) error {
	patch := fmt.Appendf(nil, `{"spec":{"metadata":{"annotations":{%q:%q}}}}`, restartAnnotation, mark)
	_, err := d.dialer.Client.Dynamic.Resource(postgresClusters).Namespace(w.Namespace).Patch(ctx, w.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
	return err
}

// AwaitsSwitchover implements workload.OperatorRestarter.
func (*Driver) AwaitsSwitchover(*workload.Workload) bool { return false }

// Restarted implements workload.OperatorRestarter.
func (*Driver) Restarted(pod *corev1.Pod, mark string) bool {
	return pod.Annotations[restartAnnotation] == mark
}
