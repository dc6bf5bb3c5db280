//go:build integration

package databases

import (
	"cmp"
	"encoding/json"
	"fmt"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestEachRecordedStateOfCloudNativePG(t *testing.T) {
	for folder, c := range map[string]struct {
		code              int
		checks            []string
		evidence, refusal string
	}{
		"01-healthy":                   {},
		"02-primary-in-smart-shutdown": {1, []string{"no-primary", "member-down"}, "shutting down", "cannot drill"},
		"03-primary-partitioned":       {1, []string{"no-primary", "member-down"}, "does not answer", "cannot drill"},
		"04-replica-replay-paused":     {1, []string{"replica-not-in-sync"}, "pg-3 has its replay paused", "replay paused"},
		"05-wal-archiving-failing":     {1, []string{"archiving-fails"}, "barman-cloud-wal-archive", ""},
		"06-replica-fenced":            {1, []string{"archiving-fails", "member-down"}, "fenced", "pg-3 is "},
		"11-replicas-not-streaming":    {1, []string{"replica-not-in-sync"}, "no other replica could take over", "no replica that could take over without loss"},
		"12-primary-fenced":            {1, []string{"no-primary", "member-down"}, "fenced", "pg-1 is "},
		"13-healthy-after-drills":      {},
	} {
		t.Run(folder, func(t *testing.T) {
			t.Parallel()
			r := newRecorded(t, folder)
			if found := fmt.Sprint(awaitChecks(t, r.User, c.code, c.checks...)); !strings.Contains(found, c.evidence) {
				t.Errorf("%q is not in %s", c.evidence, found)
			}
			r.Expect(lo.Ternary(c.refusal == "", 0, 2), cmp.Or(c.refusal, "smartShutdownTimeout"), "drill", "cluster/pg", "--dry-run")
		})
	}
}

func TestAPromotionIsPlannedWorkAndStillAnOutage(t *testing.T) {
	t.Parallel()
	r := newRecorded(t, "08-promote-during")
	harness.Becomes(t, "true", func() string {
		result := r.Run("check", "cluster/pg")
		return fmt.Sprint(result.Code == 1 && strings.Contains(result.Stdout, "during  CloudNativePG: Switchover in progress (planned)") && strings.Contains(result.Stdout, "takes writes: no"))
	})
}

func TestAClusterWithNoPodIsAProblemUnlessItHibernates(t *testing.T) {
	t.Parallel()
	r := newRecorded(t, "01-healthy")
	if err := sandboxtest.Client(t).CoreV1().Pods(r.Namespace).DeleteCollection(t.Context(), *metav1.NewDeleteOptions(0), metav1.ListOptions{}); err != nil {
		t.Fatal(err)
	}
	awaitChecks(t, r.User, 1, "member-missing", "majority-not-ready")
	harness.OK(r.clusters.Patch(t.Context(), "pg", types.MergePatchType, []byte(`{"metadata":{"annotations":{"cnpg.io/hibernation":"on"}}}`), metav1.PatchOptions{}))(t)
	awaitChecks(t, r.User, 0)
}

func (r *recorded) field(path ...string) string {
	value, _, _ := unstructured.NestedString(harness.OK(r.clusters.Get(r.t.Context(), "pg", metav1.GetOptions{}))(r.t).Object, path...)
	return value
}

func TestASwitchoverFollowsTheRecordedPromotionToItsEnd(t *testing.T) {
	t.Parallel()
	r := newRecorded(t, "07-promote-before")
	awaitChecks(t, r.User, 0)
	switchover := r.Start("switchover", "cluster/pg", "--to", "pg-1", "--yes")
	harness.Becomes(t, "pg-1", func() string { return r.field("status", "targetPrimary") })
	if said := r.field("status", "phase") + ": " + r.field("status", "phaseReason"); said != "Switchover in progress: Switching over to pg-1" {
		t.Errorf("the status says %q", said)
	}
	r.enter("08-promote-during")
	switchover.Kill()
	switchover = r.Start("switchover", "cluster/pg", "--to", "pg-1", "--yes")
	switchover.WaitFor("the role of pg-2 is not known")
	r.enter("09-promote-after")
	if result := switchover.Wait(); result.Code != 0 || !strings.Contains(result.Stdout, "pg-1 took over from pg-2") {
		t.Error(result.Output())
	}
}

func TestARestartAsksCloudNativePGAndWaitsForEveryPod(t *testing.T) {
	t.Parallel()
	r := newRecorded(t, "01-healthy")
	awaitChecks(t, r.User, 0)
	const annotation = "kubectl.kubernetes.io/restartedAt"
	restart := r.Start("restart", "cluster/pg", "--yes")
	restart.WaitFor("waiting for the operator")
	for _, pod := range []string{"pg-3", "pg-2", "pg-1"} {
		r.Expect(0, "running", "get", "operations")
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, annotation, r.field("metadata", "annotations", annotation))
		harness.OK(sandboxtest.Client(t).CoreV1().Pods(r.Namespace).Patch(t.Context(), pod, types.MergePatchType, patch, metav1.PatchOptions{}))(t)
	}
	if result := restart.Wait(); result.Code != 0 || !strings.Contains(result.Stdout, "pg is in full health") {
		t.Error(result.Output())
	}
}

func TestAResizeEditsTheClusterAndFollowsItsClaims(t *testing.T) {
	t.Parallel()
	r := newRecorded(t, "01-healthy")
	claims := sandboxtest.Client(t).CoreV1().PersistentVolumeClaims(r.Namespace)
	var list corev1.PersistentVolumeClaimList
	if err := json.Unmarshal(harness.OK(os.ReadFile(filepath.Join(*r.folder.Load(), "pvcs.json")))(t), &list); err != nil {
		t.Fatal(err)
	}
	for _, claim := range list.Items {
		harness.OK(claims.Create(t.Context(), &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Name: claim.Name, Labels: claim.Labels},
			Spec:       corev1.PersistentVolumeClaimSpec{AccessModes: claim.Spec.AccessModes, Resources: claim.Spec.Resources},
		}, metav1.CreateOptions{}))(t)
		harness.Becomes(t, "Bound", func() string {
			return string(harness.OK(claims.Get(t.Context(), claim.Name, metav1.GetOptions{}))(t).Status.Phase)
		})
	}
	r.Expect(2, "takes no smaller size", "resize", "cluster/pg", "--size", "500Mi", "--yes")
	resize := r.Start("resize", "cluster/pg", "--volume", "wal", "--size", "2Gi", "--yes")
	resize.WaitFor("waiting for CloudNativePG to change pvc/")
	if sizes := r.field("spec", "storage", "size") + " " + r.field("spec", "walStorage", "size"); sizes != "1Gi 2Gi" {
		t.Errorf("the Cluster asks for %s", sizes)
	}
	for _, name := range []string{"pg-1-wal", "pg-2-wal", "pg-3-wal"} {
		harness.OK(claims.Patch(t.Context(), name, types.MergePatchType, []byte(`{"status":{"capacity":{"storage":"2Gi"}}}`), metav1.PatchOptions{}, "status"))(t)
	}
	if result := resize.Wait(); result.Code != 0 || !strings.Contains(result.Stdout, "3 PVCs of cluster/pg have 2Gi") {
		t.Error(result.Output())
	}
}

func TestWhatSynchronousSettingsMean(t *testing.T) {
	t.Parallel()
	r := newRecorded(t, "01-healthy")
	patch := func(spec string) {
		harness.OK(r.clusters.Patch(t.Context(), "pg", types.MergePatchType, []byte(`{"spec":`+spec+`}`), metav1.PatchOptions{}))(t)
	}
	patch(`{"minSyncReplicas":2,"maxSyncReplicas":2}`)
	awaitChecks(t, r.User, 0)
	patch(`{"postgresql":{"synchronous":{"method":"any","number":2}}}`)
	awaitChecks(t, r.User, 0, "needs-every-member")
	r.Expect(0, "writes stop while a member is away", "restart", "cluster/pg", "--dry-run")
	r.enter("11-replicas-not-streaming")
	awaitChecks(t, r.User, 1, "writes-refused", "replica-not-in-sync")
}

func TestAPrimaryThatNoServiceLeadsToTakesNoWrites(t *testing.T) {
	t.Parallel()
	r := newRecorded(t, "01-healthy")
	setLabel(t, r.User, r.field("status", "currentPrimary"), "cnpg.io/instanceRole", "replica")
	harness.Becomes(t, "true", func() string {
		result := r.Run("check", "cluster/pg")
		return fmt.Sprint(result.Code == 1 && strings.Contains(result.Stdout, "takes writes: no") && strings.Contains(result.Stdout, "is not behind the Service pg-rw"))
	})
}

// The operator serves every namespace, so this runs alone.
func TestNothingFailsOverWithoutTheOperator(t *testing.T) {
	r := newRecorded(t, "01-healthy")
	awaitChecks(t, r.User, 0)
	r.Expect(0, "survives losing its primary: unknown", "check", "cluster/pg")
	labels, deployments := map[string]string{"app.kubernetes.io/name": "cloudnative-pg"}, sandboxtest.Client(t).AppsV1().Deployments(r.Namespace)
	harness.OK(deployments.Create(t.Context(), &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "operator", Labels: labels}, Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(0)), Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "manager", Image: "manager"}}}},
	}}, metav1.CreateOptions{}))(t)
	defer func() { _ = deployments.Delete(t.Context(), "operator", metav1.DeleteOptions{}) }()
	awaitChecks(t, r.User, 1, "no-failover")
	for _, command := range []string{"switchover", "restart", "drill"} {
		r.Expect(2, "its operator is not running", command, "cluster/pg", "--yes")
	}
	harness.OK(deployments.Patch(t.Context(), "operator", types.MergePatchType, []byte(`{"spec":{"replicas":1}}`), metav1.PatchOptions{}))(t)
	awaitChecks(t, r.User, 0)
	r.Expect(0, "survives losing its primary: yes", "check", "cluster/pg")
}

func TestASilentInstanceManagerIsNoOutage(t *testing.T) {
	t.Parallel()
	r := newRecorded(t, "01-healthy")
	copied := t.TempDir()
	if err := cmp.Or(os.CopyFS(copied, os.DirFS(*r.folder.Load())), os.Remove(filepath.Join(copied, "pg-status-"+r.field("status", "currentPrimary")+".json"))); err != nil {
		t.Fatal(err)
	}
	r.folder.Store(&copied)
	awaitChecks(t, r.User, 3, "database-unread")
}
