//go:build integration

package sandbox_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/ballast-ops/ballast/internal/sandbox/storage"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func summary(claim *corev1.PersistentVolumeClaim) string {
	words := []string{claim.Status.Capacity.Storage().String(), string(claim.Status.AllocatedResourceStatuses[corev1.ResourceStorage])}
	for _, condition := range claim.Status.Conditions {
		words = append(words, string(condition.Type), condition.Message)
	}
	words = append(words, ptr.Deref(claim.Status.CurrentVolumeAttributesClassName, ""))
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

func TestVolumeDriver(t *testing.T) {
	ctx, client, namespace := t.Context(), sandboxtest.Client(t), sandboxtest.Namespace(t)
	sandboxtest.StatefulSet(t, client, namespace, "db", sandboxtest.StatefulSetSpec{
		Replicas: 1,
		Claims: []sandboxtest.Claim{
			{Name: "grow", Size: "1500Mi"}, {Name: "huge", Size: "1Gi", Class: "fast"},
			{Name: "fixed", Size: "1Gi", Class: "fixed"}, {Name: "tuned", Size: "1Gi"}, {Name: "idle", Size: "1Gi"},
		},
		Mutate: func(set *appsv1.StatefulSet) { set.Spec.Template.Spec.TerminationGracePeriodSeconds = new(int64(0)) },
	})
	claims := client.CoreV1().PersistentVolumeClaims(namespace)
	edit := func(name, spec string) (*corev1.PersistentVolumeClaim, error) {
		return claims.Patch(ctx, name+"-db-0", types.MergePatchType, []byte(`{"spec":`+spec+`}`), metav1.PatchOptions{})
	}
	size := func(quantity string) string {
		return fmt.Sprintf(`{"resources":{"requests":{"storage":%q}}}`, quantity)
	}
	// follow expects a claim to pass through exactly these states after an edit.
	follow := func(name, spec string, want ...string) {
		t.Helper()
		claim, err := edit(name, spec)
		must(t, err)
		changes, err := claims.Watch(ctx, metav1.ListOptions{
			FieldSelector: "metadata.name=" + claim.Name, ResourceVersion: claim.ResourceVersion, TimeoutSeconds: new(int64(60)),
		})
		must(t, err)
		defer changes.Stop()
		got := []string{summary(claim)}
		for change := range changes.ResultChan() {
			if claim, ok := change.Object.(*corev1.PersistentVolumeClaim); ok {
				got = slices.Compact(append(got, summary(claim)))
			}
			if len(got) == len(want) {
				break
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("%s went through %q, want %q", name, got, want)
		}
	}
	const resizing, pending = " ControllerResizeInProgress Resizing", " NodeResizePending FileSystemResizePending"

	follow("grow", size("2500Mi"), "2Gi", "2Gi"+resizing, "2Gi"+pending, "3Gi")

	const infeasible = "1Gi ControllerResizeInfeasible ControllerResizeError the largest volume is 1024Gi"
	follow("huge", size("1025Gi"), "1Gi", infeasible)
	follow("huge", size("1Ti"), infeasible, "1Gi"+resizing, "1Gi"+pending, "1Ti")

	if _, err := edit("fixed", size("2Gi")); !apierrors.IsForbidden(err) {
		t.Errorf("growing a claim of class fixed gave %v", err)
	}

	_, err := client.StorageV1().VolumeAttributesClasses().Create(ctx, &storagev1.VolumeAttributesClass{
		ObjectMeta: metav1.ObjectMeta{Name: namespace}, DriverName: storage.DriverName, Parameters: map[string]string{"iops": "9000"},
	}, metav1.CreateOptions{})
	must(t, err)
	follow("tuned", fmt.Sprintf(`{"volumeAttributesClassName":%q}`, namespace), "1Gi", "1Gi "+namespace)

	scale := func(replicas int) {
		patch := fmt.Sprintf(`{"spec":{"replicas":%d}}`, replicas)
		_, err := client.AppsV1().StatefulSets(namespace).Patch(ctx, "db", types.MergePatchType, []byte(patch), metav1.PatchOptions{})
		must(t, err)
	}
	idleIs := func(want string) error {
		claim, err := claims.Get(ctx, "idle-db-0", metav1.GetOptions{})
		if err == nil && summary(claim) != want {
			return fmt.Errorf("the idle claim is %q, want %q", summary(claim), want)
		}
		return err
	}
	scale(0)
	sandboxtest.Eventually(t, "the pod to go", func() error {
		if _, err := client.CoreV1().Pods(namespace).Get(ctx, "db-0", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return fmt.Errorf("getting it gave %w", err)
		}
		return nil
	})
	follow("idle", size("2Gi"), "1Gi", "1Gi"+resizing, "1Gi"+pending)
	// Two steps of another claim are time enough for a third of this one.
	follow("grow", size("4Gi"), "3Gi", "3Gi"+resizing, "3Gi"+pending)
	must(t, idleIs("1Gi"+pending))
	scale(1)
	sandboxtest.Eventually(t, "the mount to finish the expansion", func() error { return idleIs("2Gi") })
}
