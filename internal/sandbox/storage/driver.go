// Package storage stands in for a CSI driver. Volumes are folders, and sizes are not enforced.
package storage

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/ballast-ops/ballast/internal/sandbox/loop"
	"github.com/ballast-ops/ballast/internal/worker"
)

// DriverName is the provisioner of the classes that the stand-in serves.
const DriverName = "folders.sandbox.ballast.ops"

type driver struct {
	cluster *loop.Cluster
	dir     string
	step    time.Duration
	claims  loop.Queue

	mu  sync.Mutex
	due map[string]time.Time // When each claim may take its next step.
}

// Start creates the storage classes and serves their claims. A volume is the
// folder of its name under dir; each step of an expansion lasts step.
func Start(ctx context.Context, group *worker.Group, cluster *loop.Cluster, dir string, step time.Duration) error {
	for _, name := range []string{"standard", "fast", "fixed"} {
		_, err := cluster.Client.StorageV1().StorageClasses().Create(ctx, &storagev1.StorageClass{
			ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{
				"storageclass.kubernetes.io/is-default-class": strconv.FormatBool(name == "standard"),
			}},
			Provisioner:          DriverName,
			AllowVolumeExpansion: new(name != "fixed"),
		}, metav1.CreateOptions{})
		if err != nil {
			return fmt.Errorf("create storage class %s: %w", name, err)
		}
	}
	d := &driver{cluster: cluster, dir: dir, step: step, due: map[string]time.Time{}}
	d.claims = loop.NewQueue(group, "claim", 4, d.reconcileClaim)
	volumes := loop.NewQueue(group, "volume", 1, d.reclaim)
	cluster.Claims.OnChange(func(key string, _ *corev1.PersistentVolumeClaim) { d.claims.Add(key) })
	cluster.Volumes.OnChange(func(key string, _ *corev1.PersistentVolume) { volumes.Add(key) })
	cluster.Pods.OnChange(func(_ string, pod *corev1.Pod) {
		for _, key := range loop.ClaimKeys(pod) {
			d.claims.Add(key)
		}
	})
	return nil
}

func (d *driver) reconcileClaim(ctx context.Context, key string) error {
	claim, found := d.cluster.Claims.Get(key)
	if !found || ptr.Deref(claim.Spec.StorageClassName, "") == "" {
		return nil
	}
	class, found := d.cluster.Classes.Get(*claim.Spec.StorageClassName)
	switch {
	case !found:
		d.claims.AddAfter(key, time.Second) // The class may yet be created.
		return nil
	case class.Provisioner != DriverName:
		return nil
	case claim.Spec.VolumeName == "" && claim.DeletionTimestamp == nil:
		return d.provision(ctx, claim, class)
	case claim.Status.Phase != corev1.ClaimBound:
		return nil
	}
	mounted := slices.ContainsFunc(d.cluster.PodsOfClaim(key), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" })
	if next := nextExpansionStep(claim, mounted, metav1.Now()); next != nil {
		if !d.stepIsDue(key) {
			return nil
		}
		return d.expand(ctx, claim, next)
	}
	return d.applyAttributes(ctx, claim)
}

// stepIsDue makes each step wait its time, and queues the claim for then.
func (d *driver) stepIsDue(key string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, waiting := d.due[key]; !waiting {
		d.due[key] = time.Now().Add(d.step)
	}
	if left := time.Until(d.due[key]); left > 0 {
		d.claims.AddAfter(key, left)
		return false
	}
	delete(d.due, key)
	return true
}

func (d *driver) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) error {
	name := "pvc-" + string(claim.UID)
	if _, exists := d.cluster.Volumes.Get(name); exists {
		return nil
	}
	volume := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{"pv.kubernetes.io/provisioned-by": DriverName}},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:                      storage(wholeGiB(claim.Spec.Resources.Requests.Storage())),
			AccessModes:                   claim.Spec.AccessModes,
			VolumeMode:                    claim.Spec.VolumeMode,
			StorageClassName:              class.Name,
			PersistentVolumeReclaimPolicy: ptr.Deref(class.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete),
			ClaimRef: &corev1.ObjectReference{
				APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID,
			},
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				CSI: &corev1.CSIPersistentVolumeSource{Driver: DriverName, VolumeHandle: name},
			},
		},
	}
	if ptr.Deref(claim.Spec.VolumeAttributesClassName, "") != "" {
		volume.Spec.VolumeAttributesClassName = claim.Spec.VolumeAttributesClassName
	}
	_, err := d.cluster.Client.CoreV1().PersistentVolumes().Create(ctx, volume, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

func (d *driver) expand(ctx context.Context, claim *corev1.PersistentVolumeClaim, next *corev1.PersistentVolumeClaimStatus) error {
	if next.AllocatedResourceStatuses[corev1.ResourceStorage] == corev1.PersistentVolumeClaimNodeResizePending {
		patch := fmt.Sprintf(`{"spec":{"capacity":{"storage":%q}}}`, next.AllocatedResources.Storage())
		if err := d.patchVolume(ctx, claim, patch); err != nil {
			return err
		}
	}
	return d.writeStatus(ctx, claim, next)
}

func (d *driver) applyAttributes(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	wanted := ptr.Deref(claim.Spec.VolumeAttributesClassName, "")
	if wanted == "" || wanted == ptr.Deref(claim.Status.CurrentVolumeAttributesClassName, "") {
		return nil
	}
	next := claim.Status.DeepCopy()
	_, err := d.cluster.Client.StorageV1().VolumeAttributesClasses().Get(ctx, wanted, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		d.claims.AddAfter(claim.Namespace+"/"+claim.Name, time.Second)
		pending := corev1.ModifyVolumeStatus{TargetVolumeAttributesClassName: wanted, Status: corev1.PersistentVolumeClaimModifyVolumePending}
		if ptr.Equal(next.ModifyVolumeStatus, &pending) {
			return nil
		}
		next.ModifyVolumeStatus = &pending
		return d.writeStatus(ctx, claim, next)
	}
	if err != nil {
		return err
	}
	if err := d.patchVolume(ctx, claim, fmt.Sprintf(`{"spec":{"volumeAttributesClassName":%q}}`, wanted)); err != nil {
		return err
	}
	next.CurrentVolumeAttributesClassName, next.ModifyVolumeStatus = &wanted, nil
	return d.writeStatus(ctx, claim, next)
}

func (d *driver) patchVolume(ctx context.Context, claim *corev1.PersistentVolumeClaim, patch string) error {
	_, err := d.cluster.Client.CoreV1().PersistentVolumes().
		Patch(ctx, claim.Spec.VolumeName, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	return err
}

func (d *driver) writeStatus(ctx context.Context, claim *corev1.PersistentVolumeClaim, status *corev1.PersistentVolumeClaimStatus) error {
	claim = claim.DeepCopy()
	claim.Status = *status
	_, err := d.cluster.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).UpdateStatus(ctx, claim, metav1.UpdateOptions{})
	return err
}

// reclaim deletes a volume whose claim is gone, where its policy says so.
func (d *driver) reclaim(ctx context.Context, name string) error {
	volume, found := d.cluster.Volumes.Get(name)
	if !found || volume.DeletionTimestamp != nil || volume.Spec.CSI == nil || volume.Spec.CSI.Driver != DriverName ||
		volume.Status.Phase != corev1.VolumeReleased || volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		return nil
	}
	if err := os.RemoveAll(filepath.Join(d.dir, name)); err != nil {
		return err
	}
	return d.cluster.Client.CoreV1().PersistentVolumes().Delete(ctx, name, metav1.DeleteOptions{})
}

const (
	gib        = 1 << 30
	largestGiB = 1024
)

// wholeGiB rounds a request up, as cloud disks do.
func wholeGiB(request *resource.Quantity) resource.Quantity {
	count := request.Value() / gib
	if request.Value()%gib != 0 {
		count++
	}
	return resource.MustParse(fmt.Sprintf("%dGi", count))
}

func storage(size resource.Quantity) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: size}
}

// nextExpansionStep returns a bound claim's status one step nearer to its
// request, or nil when there is no step to take.
func nextExpansionStep(claim *corev1.PersistentVolumeClaim, mounted bool, now metav1.Time) *corev1.PersistentVolumeClaimStatus {
	size := wholeGiB(claim.Spec.Resources.Requests.Storage())
	if size.Cmp(*claim.Status.Capacity.Storage()) <= 0 {
		return nil
	}
	var state corev1.ClaimResourceStatus
	if size.Equal(*claim.Status.AllocatedResources.Storage()) {
		state = claim.Status.AllocatedResourceStatuses[corev1.ResourceStorage]
	}

	next := claim.Status.DeepCopy()
	next.AllocatedResources = storage(size)
	next.AllocatedResourceStatuses = nil
	next.Conditions = slices.DeleteFunc(next.Conditions, func(c corev1.PersistentVolumeClaimCondition) bool {
		return c.Type == corev1.PersistentVolumeClaimResizing ||
			c.Type == corev1.PersistentVolumeClaimFileSystemResizePending ||
			c.Type == corev1.PersistentVolumeClaimControllerResizeError
	})
	enter := func(state corev1.ClaimResourceStatus, condition corev1.PersistentVolumeClaimConditionType, message string) {
		next.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{corev1.ResourceStorage: state}
		next.Conditions = append(next.Conditions, corev1.PersistentVolumeClaimCondition{
			Type: condition, Status: corev1.ConditionTrue, Message: message, LastTransitionTime: now,
		})
	}
	switch {
	case state == corev1.PersistentVolumeClaimControllerResizeInfeasible:
		return nil
	case size.CmpInt64(largestGiB*gib) > 0:
		enter(corev1.PersistentVolumeClaimControllerResizeInfeasible, corev1.PersistentVolumeClaimControllerResizeError,
			fmt.Sprintf("the largest volume is %dGi", largestGiB))
	case state == corev1.PersistentVolumeClaimControllerResizeInProgress:
		enter(corev1.PersistentVolumeClaimNodeResizePending, corev1.PersistentVolumeClaimFileSystemResizePending, "")
	case state != corev1.PersistentVolumeClaimNodeResizePending:
		enter(corev1.PersistentVolumeClaimControllerResizeInProgress, corev1.PersistentVolumeClaimResizing, "")
	case mounted:
		next.Capacity = storage(size)
	default:
		return nil
	}
	return next
}
