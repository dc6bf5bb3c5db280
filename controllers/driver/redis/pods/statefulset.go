package pods

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/kube"
)

// RunsServers reports whether a StatefulSet's pods look like Redis servers.
func RunsServers(set *appsv1.StatefulSet) bool {
	return Server(&corev1.Pod{ObjectMeta: set.Spec.Template.ObjectMeta, Spec: set.Spec.Template.Spec}) != nil
}

// SetCount changes the number of pods, and fails if a namesake has replaced the StatefulSet.
func SetCount(ctx context.Context, client *kube.Client, set *appsv1.StatefulSet, count int) error {
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"spec":{"replicas":%d}}`, set.UID, count)
	_, err := client.AppsV1().StatefulSets(set.Namespace).Patch(ctx, set.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
	if err != nil {
		return fmt.Errorf("set sts/%s to %d pods: %w", set.Name, count, err)
	}
	return nil
}
