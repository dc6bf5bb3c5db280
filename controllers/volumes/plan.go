package volumes

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

const operationKind = state.OperationResize

// plan is what the journal holds. It names either one PVC, or one claim template of a StatefulSet.
type plan struct {
	Goal goal `json:"goal"`
	// Asked is the size as the user gave it.
	Asked string `json:"asked,omitempty"`

	Claim  string `json:"claim,omitempty"`
	Set    string `json:"statefulSet,omitempty"`
	Volume string `json:"volume,omitempty"`
	// UID is that of the PVC or the StatefulSet.
	UID types.UID `json:"uid"`
	// Skip lists PVCs that cannot follow a TidbCluster's spec.
	Skip     []string `json:"skip,omitempty"`
	Parallel int      `json:"parallel,omitempty"`
	Recreate bool     `json:"recreate,omitempty"`
	// Forced re-creates a StatefulSet even if something else manages it.
	Forced bool `json:"forced,omitempty"`
	// Restore is set when the StatefulSet is missing, and is to be created from its saved copy.
	Restore *restorePlan `json:"restore,omitempty"`
	// Discard removes a saved copy that an earlier operation left.
	Discard bool `json:"discard,omitempty"`
	// Remains says what the user still has to edit.
	Remains string    `json:"remains,omitempty"`
	Tidb    *tidbPlan `json:"tidb,omitempty"`
}

type tidbPlan struct {
	Member string `json:"member"`
	// From is the size that the TidbCluster had.
	From resource.Quantity `json:"from"`
	// Watch leaves PVCs and StatefulSet to the operator.
	Watch bool `json:"watch,omitempty"`
	// Follows means that the plan carries out someone's edit, and makes none.
	Follows      bool          `json:"follows,omitempty"`
	Evict        bool          `json:"evict,omitempty"`
	EvictTimeout time.Duration `json:"evictTimeout,omitempty"`
}

func planOf(journal *runner.Journal) (p plan, ok bool) {
	return p, journal != nil && journal.Kind == operationKind && json.Unmarshal(journal.Plan, &p) == nil
}

func (p plan) covers(claimName string) bool {
	if p.Claim != "" {
		return p.Claim == claimName
	}
	stem, ordinal := kube.SplitOrdinal(claimName)
	return ordinal >= 0 && stem == stemOf(p.Volume, p.Set) && !slices.Contains(p.Skip, claimName)
}

// podOf names the pod that a StatefulSet's PVC is for.
func (p plan) podOf(claimName string) string {
	if _, ordinal := kube.SplitOrdinal(claimName); ordinal >= 0 && p.Set != "" {
		return p.Set + "-" + strconv.Itoa(ordinal)
	}
	return ""
}

func (p plan) watches() bool { return p.Tidb != nil && p.Tidb.Watch }

func (p plan) pace() string {
	if p.Parallel > 1 {
		return fmt.Sprintf("%d pods at a time", p.Parallel)
	}
	return "one pod at a time"
}

// baseSize is what a relative size adds to: the largest PVC, so that none would shrink.
func baseSize(claims []*claim, template *claim) (largest resource.Quantity) {
	for _, c := range claims {
		if size := presentSize(c); size.Cmp(largest) > 0 {
			largest = size
		}
	}
	if len(claims) == 0 {
		return *requestOf(template)
	}
	return largest
}

// repeats says why a relative size may be a command run twice by mistake.
func repeats(p plan, claims []*claim, journals []*runner.Journal, now time.Time) string {
	for _, journal := range journals {
		earlier, ok := planOf(journal)
		ago := now.Sub(journal.Updated)
		if ok && earlier.Asked == p.Asked && journal.State.Final() && ago < state.RepeatWindow && earlier.Goal.Size.Cmp(p.Goal.Size) != 0 &&
			slices.ContainsFunc(claims, func(c *claim) bool { return earlier.covers(c.Name) }) {
			if journal.State != state.Done {
				return fmt.Sprintf("%s was begun by %s, which stopped short of %s %s ago. To finish that, give --size %s; to add %s on top, --size %s",
					p.Asked, journal.Name.Name, &earlier.Goal.Size, state.FormatDuration(ago), &earlier.Goal.Size, p.Asked, &p.Goal.Size)
			}
			return fmt.Sprintf("%s was applied %s ago by %s, for %s. To grow it again, give the absolute size: --size %s",
				p.Asked, state.FormatDuration(ago), journal.Name.Name, &earlier.Goal.Size, &p.Goal.Size)
		}
	}
	return ""
}

func isLargeGrowth(c *claim, g goal) bool {
	return isBound(c) && g.changesRequest(c) && g.Size.Value() > state.TypedAbove*capacityOf(c).Value()
}

// overQuota adds up all the PVCs, since each alone may fit where together they do not.
func overQuota(quota corev1.ResourceQuota, claims []*claim, g goal) error {
	if len(quota.Spec.Scopes) > 0 || quota.Spec.ScopeSelector != nil {
		return nil
	}
	for name, hard := range quota.Spec.Hard {
		class, perClass := strings.CutSuffix(string(name), ".storageclass.storage.k8s.io/requests.storage")
		if !perClass && name != corev1.ResourceRequestsStorage {
			continue
		}
		more := resource.NewQuantity(0, resource.BinarySI)
		for _, c := range claims {
			if isBound(c) && g.raises(c) && (!perClass || namedClass(c) == class) {
				charged := max(requestOf(c).Value(), c.Status.AllocatedResources.Storage().Value())
				more.Add(*resource.NewQuantity(max(0, g.Size.Value()-charged), resource.BinarySI))
			}
		}
		left := hard.DeepCopy()
		left.Sub(quota.Status.Used[name])
		if !more.IsZero() && more.Cmp(left) > 0 {
			return fmt.Errorf("the PVCs together need %s more, but quota %s has %s of its %s %s left; raise the quota or ask for less", more, quota.Name, &left, &hard, name)
		}
	}
	return nil
}

// outstanding reports whether an operation has anything to do or wait for on a PVC.
func outstanding(c *claim, g goal) bool {
	return isBound(c) && (g.unasked(c) || closable(c) || statusOf(c, "", time.Time{}).phase != state.VolumeModified)
}

// planRow is a PVC's line in the plan.
func planRow(c *claim, g goal, mounted bool) []string {
	from, to := goal{Size: *capacityOf(c)}, goal{Size: *capacityOf(c)}
	if !g.Size.IsZero() && g.Size.Cmp(to.Size) > 0 {
		to.Size = g.Size
	}
	if g.changesClass(c) {
		from.Class, to.Class = effectiveClass(c), g.Class
	}
	if g.changesAttributes(c) {
		from.AttributesClass, to.AttributesClass = attributesOf(c), g.AttributesClass
	}
	var note string
	switch {
	case !isBound(c):
		return []string{c.Name, requestOf(c).String(), requestOf(c).String(), "waiting to bind: left as it is"}
	case !outstanding(c, g):
		note = "already satisfied"
	case g.lowers(c):
		note = "lowered from " + requestOf(c).String()
	case !mounted && g.Size.Cmp(*capacityOf(c)) > 0:
		note = "finishes at its next mount"
	case !g.unasked(c):
		note = "already under way"
	}
	return []string{c.Name, from.String(), to.String(), note}
}
