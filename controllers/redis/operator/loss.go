package operator

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/state"
)

// conditionLost stays true for good, as the keys do not come back.
const conditionLost = "DataLost"

// Loss returns what a cached resource has lost, unless someone has acknowledged that.
func Loss(object *unstructured.Unstructured) state.RedisLoss {
	r, _ := decode(object)
	return r.loss()
}

func (r *redisResource) loss() state.RedisLoss {
	c := r.Status.condition(conditionLost)
	if c.Status != "True" || r.Annotations[state.RedisLossAnnotation] == c.LastUpdateTime {
		return state.RedisLoss{}
	}
	return state.RedisLoss{Time: state.Sanitize(c.LastUpdateTime), Message: state.Sanitize(c.Message)}
}

// RecordLoss puts it into a resource's status, and into an Event, that slots are about to be served without their keys.
func (o *Operator) RecordLoss(ctx context.Context, name state.Name, slots topology.Slots) error {
	object, err := o.Get(ctx, name)
	if object == nil {
		return err
	}
	r, _ := decode(object)
	now, earlier := time.Now().UTC().Format(time.RFC3339), r.loss().Message
	what := fmt.Sprintf("the keys of %s were lost with their shard", slots.Brief())
	if strings.HasPrefix(earlier, what) { // The step is being tried again.
		return nil
	}
	lost := condition{Type: conditionLost, Status: "True", Reason: "ShardLost", Message: what + " at " + now, LastUpdateTime: now, LastTransitionTime: now}
	if earlier != "" {
		lost.Message = state.Shorten(lost.Message+"; "+earlier, 1000)
	}
	next := r.Status
	next.Conditions = append(slices.DeleteFunc(slices.Clone(next.Conditions), func(c condition) bool { return c.Type == conditionLost }), lost)
	if err := o.patchStatus(ctx, r, next); err != nil {
		return err
	}
	o.Log.Warn("redis data lost", "namespace", name.Namespace, "object", name.Name, "detail", what)
	about := corev1.ObjectReference{APIVersion: APIVersion, Kind: "Redis", Namespace: name.Namespace, Name: name.Name, UID: r.UID}
	o.Client.CreateEvent(ctx, about, corev1.EventTypeWarning, lost.Reason, what+", and those slots are served empty")
	return nil
}
