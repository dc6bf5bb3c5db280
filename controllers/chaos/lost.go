package chaos

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/state"
)

// A fault ends with its pod. That is stored as a record leaves Injected, since a pod that goes
// later, as one may that is slow to start again, has had its whole fault.

const (
	noteGone     = "pod gone"
	noteReplaced = "pod replaced; the new one has no fault"
)

// hitsPods is false where a record names a machine, or a pod of another cluster.
func (o *object) hitsPods() bool {
	return o.brief.RemoteCluster == "" && !slices.Contains([]string{"AWSChaos", "AzureChaos", "GCPChaos", "PhysicalMachineChaos"}, o.Kind)
}

// podLoss is empty while pod, which is nil if there is none, is the one that got the record's fault.
func (o *object) podLoss(r record, pod *corev1.Pod) string {
	if pod == nil {
		return noteGone
	}
	if uid := o.targets.Records[r.key()].UID; uid != "" {
		if pod.UID != uid {
			return noteReplaced
		}
		return ""
	}
	// Chaos Mesh stores no UID.
	for _, event := range slices.Backward(r.Events) {
		if event.Operation == opApply && event.Type == "Succeeded" {
			if pod.CreationTimestamp.After(event.Timestamp) {
				return noteReplaced
			}
			break
		}
	}
	return ""
}

// findLost reads live the pods of the Injected records that are in doubt, and gives the fate of those that went.
func (c *Recoverer) findLost(ctx context.Context, o *object, inDoubt func(record) bool) map[string]string {
	if !o.chosenByUs() || o.oneShot() {
		return nil
	}
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(attemptsAtOnce)
	lost := map[string]string{}
	for _, r := range o.records() {
		if r.Phase != state.Injected || !inDoubt(r) {
			continue
		}
		group.Go(func() error {
			target := o.injection(r).Target
			pod, err := c.Client.CoreV1().Pods(target.Namespace).Get(ctx, target.Pod, metav1.GetOptions{})
			// Records may be closed long after the deadline, and what happened since cut nothing short.
			went := time.Now().Add(-overdueAfter)
			if err == nil {
				went = pod.CreationTimestamp.Time
			} else if apierrors.IsNotFound(err) {
				pod = nil
			} else {
				return nil // the recovery must not wait for this
			}
			if loss := o.podLoss(r, pod); loss != "" && went.Before(o.deadline()) {
				mu.Lock()
				defer mu.Unlock()
				lost[r.key()] = loss
			}
			return nil
		})
	}
	_ = group.Wait() // none fails
	return lost
}

func (s *step) markLost(lost map[string]string) {
	for key, loss := range lost {
		chosen := s.targets.Records[key]
		chosen.Lost = loss
		s.targets.Records[key] = chosen
	}
}

func (r *recovery) noteLost(o *object) {
	ids := lo.FilterMap(o.records(), func(each record, _ int) (string, bool) { return each.ID, o.targets.Records[each.key()].Lost != "" })
	if len(ids) > 0 {
		r.note("In %s, %s.", o.ref(), endedEarlyOn(ids))
	}
}

func endedEarlyOn(ids []string) string {
	return "the fault ended early on " + state.JoinMax(ids, 5) + " (pod replaced or gone)"
}
