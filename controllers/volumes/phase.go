package volumes

import (
	"cmp"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/volumes/modifier"
	"github.com/ballast-ops/ballast/internal/state"
)

const (
	// restartAfter is well past the minute or so in which a kubelet grows a mounted file system.
	restartAfter = 3 * time.Minute
	// coolDown keeps edits of a TidbCluster from changing a disk in quick succession.
	coolDown = time.Minute
)

// claimStatus is a PVC's phase, with its reason.
type claimStatus struct {
	phase  state.VolumePhase
	reason string
	since  time.Time
	// deferred means that waiting will not help: the rest happens at a later mount or binding.
	deferred bool
	// needsRestart means that the pod which mounts the PVC does not get the new size as it runs.
	needsRestart bool
	// changesAt is when time alone changes the status.
	changesAt time.Time
}

func (s claimStatus) failed() bool  { return s.phase == state.VolumeCannotModify }
func (s claimStatus) settled() bool { return s.phase == state.VolumeModified || s.deferred }

func cannot(format string, args ...any) claimStatus {
	return claimStatus{phase: state.VolumeCannotModify, reason: fmt.Sprintf(format, args...)}
}

func conditionOf(c *claim, kinds ...corev1.PersistentVolumeClaimConditionType) (found corev1.PersistentVolumeClaimCondition, ok bool) {
	for _, kind := range kinds {
		for _, condition := range c.Status.Conditions {
			if condition.Type == kind && condition.Status == corev1.ConditionTrue {
				return condition, true
			}
		}
	}
	return found, false
}

func resizeStatus(c *claim) corev1.ClaimResourceStatus {
	return c.Status.AllocatedResourceStatuses[corev1.ResourceStorage]
}

// infeasible reports whether the driver has given up on the present request. Its answer to an
// earlier one stays in the status for a moment; it may have rounded the size up to a GiB.
func infeasible(c *claim) bool {
	allocated := c.Status.AllocatedResources.Storage()
	over := allocated.Value() - requestOf(c).Value()
	switch resizeStatus(c) {
	case corev1.PersistentVolumeClaimControllerResizeInfeasible:
		return allocated.IsZero() || over >= 0 && over < 1<<30
	case corev1.PersistentVolumeClaimNodeResizeInfeasible:
		return allocated.IsZero() || over >= 0
	}
	return false
}

func driverRefuses(c *claim) bool {
	_, complains := conditionOf(c, corev1.PersistentVolumeClaimControllerResizeError)
	return complains || resizeStatus(c) == corev1.PersistentVolumeClaimControllerResizeInfeasible
}

func awaitsNode(c *claim) bool {
	_, pending := conditionOf(c, corev1.PersistentVolumeClaimFileSystemResizePending)
	allocated := c.Status.AllocatedResources.Storage()
	// The condition may be left from a smaller request, which the driver has yet to go on from.
	return (pending || resizeStatus(c) == corev1.PersistentVolumeClaimNodeResizePending) && (allocated.IsZero() || allocated.Cmp(*requestOf(c)) >= 0)
}

// statusOf says how far a PVC is from what it asks for itself. pod mounts it, if not empty.
func statusOf(c *claim, pod string, now time.Time) claimStatus {
	switch {
	case c.Status.Phase == corev1.ClaimLost:
		return cannot("its volume %s is lost", c.Spec.VolumeName)
	case !isBound(c):
		return claimStatus{phase: state.VolumePending, reason: "waiting to bind", since: c.CreationTimestamp.Time, deferred: true}
	case classUnderWay(c) != "":
		return classStatus(c)
	case requestOf(c).Cmp(*capacityOf(c)) > 0:
		return growthStatus(c, pod, now)
	case attributesOf(c) != "" && attributesOf(c) != *cmp.Or(c.Status.CurrentVolumeAttributesClassName, new(string)):
		return attributesStatus(c)
	}
	done := claimStatus{phase: state.VolumeModified, reason: "has its size"}
	if capacityOf(c).Cmp(*requestOf(c)) > 0 {
		done.reason = "has more than it asks for"
	}
	if c.Annotations[statusSize] == requestOf(c).String() {
		done.since = timeIn(c, endedAt)
	}
	return done
}

func classStatus(c *claim) claimStatus {
	s := claimStatus{phase: state.VolumeModifying, reason: "changing to class " + classUnderWay(c), since: timeIn(c, beganAt)}
	if problem := c.Annotations[cloudError]; problem != "" {
		s.phase, s.reason = state.VolumeCannotModify, problem
	} else if wait := c.Annotations[cloudWait]; wait != "" {
		s.phase, s.reason = state.VolumePending, wait
	}
	return s
}

func growthStatus(c *claim, pod string, now time.Time) claimStatus {
	s := claimStatus{phase: state.VolumeModifying, reason: "waiting for the driver"}
	resizing, begun := conditionOf(c, corev1.PersistentVolumeClaimResizing, corev1.PersistentVolumeClaimFileSystemResizePending)
	s.since = resizing.LastTransitionTime.Time
	if revisionOpen(c) {
		s.since = timeIn(c, beganAt)
	}
	complaint, complains := conditionOf(c, corev1.PersistentVolumeClaimControllerResizeError, corev1.PersistentVolumeClaimNodeResizeError)
	pending, _ := conditionOf(c, corev1.PersistentVolumeClaimFileSystemResizePending)
	overdue := pending.LastTransitionTime.Add(restartAfter)
	switch {
	case infeasible(c):
		s = cannot("the driver refuses %s: %s", requestOf(c), cmp.Or(complaint.Message, string(resizeStatus(c))))
		s.since = complaint.LastTransitionTime.Time
	case awaitsNode(c) && pod == "":
		s.reason, s.deferred = "FileSystemResizePending: finishes at its next mount", true
	case complains && resizeStatus(c) != corev1.PersistentVolumeClaimControllerResizeInfeasible:
		s.reason = "the driver keeps trying: " + complaint.Message
	case awaitsNode(c) && !pending.LastTransitionTime.IsZero() && now.After(overdue):
		s.reason, s.deferred = fmt.Sprintf("needs a pod restart: the file system has not grown under %s", pod), true
		s.needsRestart = true
	case awaitsNode(c):
		s.reason, s.changesAt = "the node is growing the file system", overdue
	case begun:
		s.reason = "the driver is growing the disk"
	}
	return s
}

func attributesStatus(c *claim) claimStatus {
	s := claimStatus{phase: state.VolumeModifying, reason: "taking attributes class " + attributesOf(c), since: timeIn(c, beganAt)}
	status := c.Status.ModifyVolumeStatus
	if status == nil || status.TargetVolumeAttributesClassName != attributesOf(c) {
		return s
	}
	complaint, complains := conditionOf(c, corev1.PersistentVolumeClaimVolumeModifyVolumeError)
	switch {
	case status.Status == corev1.PersistentVolumeClaimModifyVolumeInfeasible:
		s.phase, s.reason = state.VolumeCannotModify, fmt.Sprintf("the driver refuses attributes class %s: %s", attributesOf(c), cmp.Or(complaint.Message, "Infeasible"))
	case status.Status == corev1.PersistentVolumeClaimModifyVolumePending:
		s.phase, s.reason = state.VolumePending, fmt.Sprintf("waiting for attributes class %s to exist", attributesOf(c))
	case complains:
		s.reason = "the driver keeps trying: " + complaint.Message
	}
	return s
}

// desiredChange is a goal that someone has for a PVC, and why the PVC has not heard of it yet.
type desiredChange struct {
	goal   goal
	reason string
	since  time.Time
	// paced changes wait out the cool-down.
	paced bool
}

// assess gives the phase of a PVC for which there may be a desired change.
func assess(c *claim, w *desiredChange, known classes, modifiers modifier.ByProvisioner, pod string, now time.Time) claimStatus {
	own := statusOf(c, pod, now)
	if w == nil || !isBound(c) || !w.goal.unasked(c) && !w.goal.shrinks(c) {
		return own
	}
	if why := known.whyBlocked(c, w.goal, modifiers); why != "" {
		return cannot("%s", why)
	}
	if until := timeIn(c, beganAt).Add(coolDown); w.paced && now.Before(until) {
		return claimStatus{phase: state.VolumePending, reason: "cool-down until " + until.Local().Format(time.TimeOnly), changesAt: until}
	}
	return claimStatus{phase: state.VolumePreparing, reason: w.reason, since: w.since}
}
