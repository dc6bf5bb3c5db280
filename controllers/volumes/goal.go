package volumes

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/ballast-ops/ballast/internal/state"
)

// The revision annotations are the TiDB operator's, so that either can finish what the other began.
const (
	specRevision   = "spec.tidb.pingcap.com/revision"
	specClass      = "spec.tidb.pingcap.com/storage-class"
	specSize       = "spec.tidb.pingcap.com/storage-size"
	statusRevision = "status.tidb.pingcap.com/revision"
	statusClass    = "status.tidb.pingcap.com/storage-class"
	statusSize     = "status.tidb.pingcap.com/storage-size"
	beganAt        = "status.tidb.pingcap.com/last-transition-timestamp"

	endedAt = "ballast.ops/modified-at"
	// These two carry a cloud provider's last answer to every process that shows the PVC.
	cloudWait  = "ballast.ops/modifier-wait"
	cloudError = "ballast.ops/modifier-error"
)

type claim = corev1.PersistentVolumeClaim

// goal is what a volume is to become. An empty field keeps what is there.
type goal struct {
	Size            resource.Quantity `json:"size,omitzero"`
	Class           string            `json:"class,omitempty"`
	AttributesClass string            `json:"attributesClass,omitempty"`
	// AllowSlower lets a class change lower a disk's IOPS or throughput.
	AllowSlower bool `json:"allowSlower,omitempty"`
}

func (g goal) String() string {
	var parts []string
	if !g.Size.IsZero() {
		parts = append(parts, g.Size.String())
	}
	if g.Class != "" {
		parts = append(parts, "class "+g.Class)
	}
	if g.AttributesClass != "" {
		parts = append(parts, "attributes class "+g.AttributesClass)
	}
	return strings.Join(parts, ", ")
}

func requestOf(c *claim) *resource.Quantity  { return c.Spec.Resources.Requests.Storage() }
func capacityOf(c *claim) *resource.Quantity { return c.Status.Capacity.Storage() }
func attributesOf(c *claim) string           { return ptr.Deref(c.Spec.VolumeAttributesClassName, "") }
func isBound(c *claim) bool                  { return c.Status.Phase == corev1.ClaimBound }

// namedClass is the class that the API server looks at. It never changes.
func namedClass(c *claim) string {
	return cmp.Or(c.Annotations[corev1.BetaStorageClassAnnotation], ptr.Deref(c.Spec.StorageClassName, ""))
}

// effectiveClass is the class that the disk has now.
func effectiveClass(c *claim) string { return cmp.Or(c.Annotations[statusClass], namedClass(c)) }

func revisionOpen(c *claim) bool { return c.Annotations[specRevision] != c.Annotations[statusRevision] }

// classUnderWay is the class of a change that has begun and not ended.
func classUnderWay(c *claim) string {
	if class := c.Annotations[specClass]; revisionOpen(c) && class != effectiveClass(c) {
		return class
	}
	return ""
}

// presentSize is what a PVC has or is about to have.
func presentSize(c *claim) resource.Quantity {
	if requestOf(c).Cmp(*capacityOf(c)) > 0 && !driverRefuses(c) {
		return *requestOf(c)
	}
	return *capacityOf(c)
}

func (g goal) raises(c *claim) bool {
	return g.Size.Cmp(*requestOf(c)) > 0 && g.Size.Cmp(*capacityOf(c)) > 0
}

// lowers reports whether the goal takes back a request that the driver would not grant.
func (g goal) lowers(c *claim) bool {
	return g.Size.Cmp(*requestOf(c)) < 0 && g.Size.Cmp(*capacityOf(c)) > 0 && driverRefuses(c)
}

func (g goal) shrinks(c *claim) bool {
	return !g.Size.IsZero() && g.Size.Cmp(*requestOf(c)) < 0 && !g.lowers(c)
}

func (g goal) changesRequest(c *claim) bool { return g.raises(c) || g.lowers(c) }
func (g goal) changesClass(c *claim) bool   { return g.Class != "" && g.Class != effectiveClass(c) }

func (g goal) changesAttributes(c *claim) bool {
	return g.AttributesClass != "" && g.AttributesClass != attributesOf(c)
}

// unasked reports whether the PVC does not yet say that it is heading for the goal.
func (g goal) unasked(c *claim) bool {
	if g.changesClass(c) {
		return classUnderWay(c) != g.Class || g.revisionDiffers(c)
	}
	return g.changesRequest(c) || g.changesAttributes(c)
}

// recorded gives the class and size that a revision for the goal records.
func (g goal) recorded(c *claim) (class string, size resource.Quantity) {
	size = *requestOf(c)
	if g.changesRequest(c) {
		size = g.Size
	}
	return cmp.Or(g.Class, effectiveClass(c)), size
}

// revisionDiffers compares sizes as quantities, so another spelling is no new revision.
func (g goal) revisionDiffers(c *claim) bool {
	class, size := g.recorded(c)
	last, err := state.ParseQuantity(c.Annotations[specSize])
	if err != nil {
		last = *requestOf(c)
	}
	return class != cmp.Or(c.Annotations[specClass], effectiveClass(c)) || size.Cmp(last) != 0
}

// annotations is part of a merge patch: nil removes a key.
type annotations map[string]*string

func orRemove(value string) *string {
	if value == "" {
		return nil
	}
	return &value
}

// opening gives the annotations that begin a change.
func (g goal) opening(c *claim, now time.Time) annotations {
	edits := annotations{beganAt: new(now.UTC().Format(time.RFC3339)), cloudWait: nil, cloudError: nil}
	if g.revisionDiffers(c) || g.changesClass(c) && !revisionOpen(c) {
		last, _ := strconv.Atoi(c.Annotations[specRevision]) // an unreadable revision counts as 0
		class, size := g.recorded(c)
		edits[specRevision], edits[specClass], edits[specSize] = new(strconv.Itoa(last+1)), orRemove(class), new(size.String())
	}
	return edits
}

// closing gives the annotations that record the open revision as done.
func closing(c *claim, now time.Time) annotations {
	return annotations{
		statusRevision: orRemove(c.Annotations[specRevision]), statusClass: orRemove(c.Annotations[specClass]),
		statusSize: orRemove(c.Annotations[specSize]), endedAt: new(now.UTC().Format(time.RFC3339)), cloudWait: nil, cloudError: nil,
	}
}

// closable reports whether the disk has all that the open revision records.
func closable(c *claim) bool {
	size, err := state.ParseQuantity(c.Annotations[specSize])
	return revisionOpen(c) && classUnderWay(c) == "" && (err != nil || capacityOf(c).Cmp(size) >= 0)
}

func timeIn(c *claim, annotation string) time.Time {
	when, _ := time.Parse(time.RFC3339, c.Annotations[annotation]) // unreadable is unknown
	return when
}

// stemOf is the start of the names of a StatefulSet's PVCs from one template.
func stemOf(template, set string) string { return template + "-" + set }
