//go:build integration

package volumes

import (
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
)

func TestResizeKeepsEverythingButTheSize(t *testing.T) {
	s := parallelScene(t)
	old := s.database(2, "", func(set *appsv1.StatefulSet) {
		set.Annotations = map[string]string{"meta.helm.sh/release-name": "shop"}
		set.Spec.Ordinals = &appsv1.StatefulSetOrdinals{Start: 9}
		set.Spec.Template.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "PASSWORD", Value: "hunter2"}}
	})
	before := s.identities()
	s.says(s.Must("resize", "sts/db", "--size", "20Gi", "--dry-run"), "data-db-9   10Gi  20Gi", "cannot be undone", "Helm release shop")
	s.equal("writes of a dry run", s.writes(), "[]")

	result := s.Must("resize", "sts/db", "--size", "20Gi", "--yes")
	s.equal("sizes", s.sizes(), "20Gi/20Gi 20Gi/20Gi")
	s.equal("template", s.templates("db"), "[20Gi]")
	s.equal("pods and PVCs", s.identities(), before)
	next := s.set("db")
	next.Spec.VolumeClaimTemplates[0].Spec.Resources = old.Spec.VolumeClaimTemplates[0].Spec.Resources
	if !equality.Semantic.DeepEqual(next.Spec, old.Spec) || next.UID == old.UID {
		t.Fatalf("want a new StatefulSet with the old spec, got %+v", next)
	}
	s.equal("labels and annotations", fmt.Sprint(next.Labels, next.Annotations), fmt.Sprint(old.Labels, old.Annotations))
	s.equal("revision", next.Status.UpdateRevision, old.Status.UpdateRevision)
	for _, entry := range next.ManagedFields {
		if entry.Manager == "ballast" {
			t.Errorf("ballast still owns fields, so the next server-side apply would conflict: %s", entry.FieldsV1)
		}
	}
	notes := s.claim("data-db-9").Annotations
	s.equal("revisions", notes["spec.tidb.pingcap.com/revision"]+notes["status.tidb.pingcap.com/revision"]+notes["status.tidb.pingcap.com/storage-size"], "1120Gi")

	journals, err := s.client.CoreV1().ConfigMaps(s.Namespace).List(t.Context(), metav1.ListOptions{})
	s.must(journals, err)
	if strings.Contains(fmt.Sprint(journals, result), "hunter2") {
		t.Error("the password is in a journal or the output")
	}
	s.Expect(0, "nothing to do", "resize", "sts/db", "--size", "21474836480", "--yes")
}

func TestClaimsChangeOnePodAtATime(t *testing.T) {
	s := parallelScene(t)
	s.stalledDatabase(3)
	resize := s.Start("resize", "sts/db", "--size", "20Gi", "--yes")
	s.eventually("phases", s.phases, "Modifying Preparing Preparing")
	s.hasReason("data-db-2", "queued for 20Gi")
	s.deliver("data-db-0", "20Gi")
	s.eventually("phases", s.phases, "Modified Modifying Preparing")
	s.equal("sizes", s.sizes(), "20Gi/20Gi 20Gi/10Gi 10Gi/10Gi")
	s.equal("the operation of a waiting resize", s.lastOperation().State, state.Running)
	s.deliver("data-db-1", "20Gi")
	s.deliver("data-db-2", "20Gi")
	s.ends(resize, 0, "3 PVCs at 20Gi")

	resize = s.Start("resize", "sts/db", "--size", "30Gi", "--parallel", "2", "--yes")
	s.eventually("phases", s.phases, "Modifying Modifying Preparing")
	for _, claim := range []string{"data-db-1", "data-db-2", "data-db-0"} {
		s.deliver(claim, "30Gi")
	}
	s.ends(resize, 0)
}

func TestClaimsLeftByAScaleDownGrowToo(t *testing.T) {
	s := parallelScene(t)
	s.database(3, "", nil)
	s.patchSet("db", `{"spec":{"replicas":1}}`)
	s.eventually("pods", func() any { return s.set("db").Status.Replicas }, 1)
	s.says(s.Must("resize", "sts/db", "--size", "+5Gi", "--yes"), "1 of 3 PVCs at 15Gi", "data-db-2: FileSystemResizePending: finishes at its next mount")
	s.equal("phases", s.phases(), "Modified Modifying Modifying")
	s.patchSet("db", `{"spec":{"replicas":4}}`)
	s.eventually("sizes", s.sizes, "15Gi/15Gi 15Gi/15Gi 15Gi/15Gi 15Gi/15Gi")
	s.equal("phases", s.phases(), "Modified Modified Modified Modified")
}

func TestUnhealthyPodsAndUnboundClaimsHoldNothingUp(t *testing.T) {
	s := parallelScene(t)
	s.database(1, "", nil)
	s.must(s.client.CoreV1().Pods(s.Namespace).Patch(t.Context(), "db-0", types.MergePatchType,
		[]byte(`{"metadata":{"annotations":{"sandbox.ballast.ops/unready":"true"}}}`), metav1.PatchOptions{}))
	s.bareClaim("data-db-1", "no-such-class", "10Gi")
	s.patchSet("db", `{"spec":{"replicas":3}}`)
	s.eventually("ready pods", func() any { status := s.set("db").Status; return fmt.Sprint(status.Replicas, status.ReadyReplicas) }, "3 1")
	s.says(s.Expect(1, "2 of 3 PVCs at 20Gi, and the template", resizeArgs...), "data-db-1: waiting to bind")
	s.refuses("pvc/data-db-1 cannot change: waiting to bind", "sts/db", "--size", "20Gi")
	s.equal("sizes", s.sizes(), "20Gi/20Gi 10Gi/0 20Gi/20Gi")
	s.equal("phases", s.phases(), "Modified Pending Modified")
	s.refuses("waiting to bind", "pvc/data-db-1", "--size", "20Gi")
}

func TestAFileSystemThatNeedsARestartIsNoSuccessUntilItHasGrown(t *testing.T) {
	s := parallelScene(t)
	s.stalledDatabase(2)
	s.patchSet("db", underFlux)
	resize := s.Start(resizeArgs...)
	resize.WaitFor("waiting for the driver")
	s.patchClaim("data-db-0", `{"status":{"conditions":[{"type":"FileSystemResizePending","status":"True","lastTransitionTime":"2020-01-01T00:00:00Z"}]}}`, "status")
	s.deliver("data-db-1", "20Gi")
	s.ends(resize, 1, "1 of 2 PVCs at 20Gi", "data-db-0: needs a pod restart")

	resize = s.Start(append(resizeArgs, "--size", "30Gi")...)
	resize.WaitFor("data-db-1: waiting for the driver")
	s.deliver("data-db-0", "30Gi")
	s.deliver("data-db-1", "30Gi")
	s.ends(resize, 0, "sts/db: 2 PVCs at 30Gi")
}

func TestAClaimAloneLeavesItsTemplate(t *testing.T) {
	s := parallelScene(t)
	old := s.database(2, "", nil)
	s.Expect(0, "template of sts/db stays", "resize", "pvc/data-db-1", "--size", "30G", "--yes")
	s.equal("sizes, rounded up by the driver", s.sizes(), "10Gi/10Gi 30G/28Gi")
	s.equal("phases", s.phases(), "Modified Modified")
	s.equal("the StatefulSet", s.set("db").UID, old.UID)
	row := s.rows()["data-db-1"]
	s.equal("row", []string{row.Workload, row.Template, row.TemplateSize, row.Pod}, "[db data 10Gi db-1]")
	s.refuses("cannot shrink", "sts/db", "--size", "20Gi")
}

func TestARelativeSizeIsNotAppliedTwice(t *testing.T) {
	s := parallelScene(t)
	s.database(1, "", nil)
	s.Must("resize", "sts/db", "--size", "+20%", "--yes")
	s.refuses("--size 15Gi", "sts/db", "--size", "+20%")
	s.refuses("--yes is not enough", "pvc/data-db-0", "--size", "+20%")
	s.equal("sizes", s.sizes(), "12Gi/12Gi")

	terminal := s.Open(100, 30, "resize", "sts/db", "--size", "+20%", "--yes")
	terminal.See(`Go ahead\?`)
	terminal.Type("y\r")
	s.ends(terminal.Process, 0)
	s.equal("sizes after a person agreed", s.sizes(), "15Gi/15Gi")
}

func TestALeapAsksForTheName(t *testing.T) {
	s := parallelScene(t)
	s.database(1, "", nil)
	terminal := s.Open(100, 30, "resize", "sts/db", "--size", "41Gi")
	terminal.See(`more than 4 times`, `Type db to go ahead`)
	terminal.Type("y\r")
	terminal.See(`nothing was changed`)
	s.ends(terminal.Process, 2)
	terminal = s.Open(100, 30, "resize", "sts/db", "--size", "40Gi")
	terminal.See(`Go ahead\?`)
	s.equal("writes", s.writes(), "[]")
}

func TestAnInfeasibleSizeFailsAndCanBeLowered(t *testing.T) {
	s := parallelScene(t)
	s.database(2, "", nil)
	s.says(s.Expect(1, "the largest volume is 1024Gi", "resize", "sts/db", "--size", "100Ti", "--yes"), "lower the request")
	s.equal("sizes", s.sizes(), "100Ti/10Gi 10Gi/10Gi")
	s.equal("template", s.templates("db"), "[10Gi]")
	s.equal("phases", s.phases(), "CannotModify Modified")
	s.refuses("smaller size above 10Gi", "sts/db", "--size", "10Gi")
	s.refuses("the largest volume", "sts/db", "--size", "100Ti")
	s.Expect(0, "lowered from 100Ti", "resize", "sts/db", "--size", "+10Gi", "--yes")
	s.equal("sizes", s.sizes(), "20Gi/20Gi 20Gi/20Gi")
}

func TestAnOwnedStatefulSetIsNotRecreated(t *testing.T) {
	s := parallelScene(t)
	owner, err := s.client.CoreV1().ConfigMaps(s.Namespace).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "ledger"}}, metav1.CreateOptions{})
	s.must(owner, err)
	s.database(1, "", func(set *appsv1.StatefulSet) {
		set.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, corev1.SchemeGroupVersion.WithKind("ConfigMap"))}
	})
	s.Expect(0, "ConfigMap ledger manages sts/db, so its template is left alone", "resize", "sts/db", "--size", "20Gi", "--yes")
	s.equal("sizes", s.sizes(), "20Gi/20Gi")
	s.equal("wrote to the StatefulSet", s.wroteTo("statefulsets"), false)
}

func TestAChangedTargetIsANewRevision(t *testing.T) {
	s := parallelScene(t)
	s.stalledDatabase(1)
	first := s.Start("resize", "sts/db", "--size", "20Gi", "--yes")
	s.eventually("sizes", s.sizes, "20Gi/10Gi")
	s.colleague().Expect(0, "cancelled", "cancel", s.lastOperation().Name, "--yes")
	s.ends(first, 1, "cancelled")
	s.equal("template after a cancel", s.templates("db"), "[10Gi]")

	second := s.Start("resize", "sts/db", "--size", "30Gi", "--yes")
	s.deliver("data-db-0", "30Gi")
	s.ends(second, 0)
	notes := s.claim("data-db-0").Annotations
	s.equal("the recorded revision", notes["status.tidb.pingcap.com/revision"]+" "+notes["status.tidb.pingcap.com/storage-size"], "2 30Gi")
}

func TestARequestMadeByHandIsWaitedFor(t *testing.T) {
	s := parallelScene(t)
	s.stalledDatabase(1)
	s.patchClaim("data-db-0", `{"spec":{"resources":{"requests":{"storage":"20Gi"}}}}`)
	s.equal("phases", s.phases(), "Modifying")
	s.says(s.Expect(1, "--timeout", "resize", "sts/db", "--size", "20Gi", "--yes", "--timeout", "8s"), "already under way", "waiting for the driver")
	s.deliver("data-db-0", "20Gi")
	s.Must("resume", s.lastOperation().Name, "--yes")
	s.equal("template", s.templates("db"), "[20Gi]")
}

func TestAProvidersMinimumAlreadySatisfies(t *testing.T) {
	s := parallelScene(t)
	class := s.class("manual", "manual.example.com", nil)
	s.disk("small", class, "10Gi", csi("manual.example.com", "disk"))
	s.bareClaim("small", class, "1Gi")
	s.awaitBound("small")
	s.Expect(0, "already satisfies 5Gi", "resize", "pvc/small", "--size", "5Gi", "--yes")
	s.equal("writes", s.writes(), "[]")
}

func TestAttributesClass(t *testing.T) {
	s := parallelScene(t)
	s.database(2, "", nil)
	name := s.Namespace + "-gold"
	s.refuses("does not exist", "sts/db", "--attributes-class", name)
	for name, driver := range map[string]string{name: "folders.sandbox.ballast.ops", name + "-other": "other.example.com"} {
		s.must(s.client.StorageV1().VolumeAttributesClasses().Create(t.Context(), &storagev1.VolumeAttributesClass{
			ObjectMeta: metav1.ObjectMeta{Name: name}, DriverName: driver, Parameters: map[string]string{"iops": "9000"},
		}, metav1.CreateOptions{}))
	}
	s.refuses("is for the driver other.example.com", "sts/db", "--attributes-class", name+"-other")
	s.Must("resize", "sts/db", "--attributes-class", name, "--size", "20Gi", "--yes")
	for _, claim := range s.claims() {
		s.equal(claim.Name, *claim.Status.CurrentVolumeAttributesClassName, name)
	}
	s.equal("sizes", s.sizes(), "20Gi/20Gi 20Gi/20Gi")
	s.equal("template", *s.set("db").Spec.VolumeClaimTemplates[0].Spec.VolumeAttributesClassName, name)
	s.equal("the row's class", harness.Get[state.Volume](s.User, "volumes")[0].AttributesClass, name)
}
