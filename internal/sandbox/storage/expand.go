package storage

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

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
