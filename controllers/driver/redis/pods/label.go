package pods

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/kube"
)

// RoleLabel is what the Services of a Redis resource select by, so that they follow a failover. Only ballast writes it.
const RoleLabel = "ballast.ops/redis-role"

// The values of RoleLabel in a cluster.
const (
	RoleMaster = "master"
	RoleSlave  = "slave"
)

// SetRole sets RoleLabel.
func SetRole(ctx context.Context, client *kube.Client, pod *corev1.Pod, role string) error {
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, RoleLabel, role)
	_, err := client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
	return err
}
