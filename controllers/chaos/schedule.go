package chaos

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/internal/state"
)

const (
	childLabel     = "managed-by"
	defaultHistory = 5
	// byScheduleAnnotation keeps a Schedule that resumes from restarting a child that someone recovered.
	byScheduleAnnotation = "ballast.ops/paused-by-schedule"
)

type scheduleStatus struct {
	Active []corev1.ObjectReference `json:"active"`
	Time   *metav1.Time             `json:"time,omitempty"`
}

func (o *object) schedule() (*spec.Schedule, error) {
	schedule, err := spec.DecodeSchedule(o.Namespace, o.specNode())
	if err == nil {
		err = schedule.Unsupported()
	}
	return schedule, err
}

func (o *object) lastRun() time.Time {
	if o.Status.Time != nil {
		return o.Status.Time.Time
	}
	return o.CreationTimestamp.Time
}

// childrenOf lists a Schedule's experiments live, the oldest first, so that one just made is seen.
func (a *resources) childrenOf(ctx context.Context, o *object) ([]*object, error) {
	if !isChaosKind(o.brief.Type) && o.brief.Type != kindWorkflow {
		return nil, nil
	}
	children, _, err := a.list(ctx, state.Ref{Kind: o.brief.Type, Namespace: o.Namespace}, childLabel+"="+o.Name) // an unreadable one has a row
	children = slices.DeleteFunc(children, func(child *object) bool { return !metav1.IsControlledBy(child, o) })
	slices.SortFunc(children, func(a, b *object) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return children, err
}

// schedulePlan is what a Schedule needs now.
type schedulePlan struct {
	// spawn is the tick to make a child for, if any.
	spawn          time.Time
	pause, collect []*object
	status         scheduleStatus
	notice         *notice
	next           time.Time
}

func planSchedule(o *object, schedule *spec.Schedule, children []*object, now time.Time) schedulePlan {
	ticks, _ := spec.ParseCron(schedule.Schedule) // checked by DecodeSchedule
	due, next := spec.LatestTick(ticks, o.lastRun(), now)
	plan := schedulePlan{next: next, status: scheduleStatus{Time: o.Status.Time}}
	var finished []*object
	for _, child := range children {
		// A kill that finds no target would otherwise block the Schedule for ever.
		idle := len(child.records()) == 0 && now.After(child.deadline())
		if resumed := !o.paused() && child.Annotations[byScheduleAnnotation] == "true" && now.Before(child.deadline()); resumed || o.paused() && !child.paused() && !child.over(now) {
			plan.pause = append(plan.pause, child)
		}
		if child.over(now) || idle {
			finished = append(finished, child)
		} else {
			plan.status.Active = append(plan.status.Active, child.reference())
		}
	}
	limit := defaultHistory
	if schedule.HistoryLimit != nil {
		limit = *schedule.HistoryLimit
	}
	plan.collect = finished[:max(0, len(finished)-limit)]

	switch deadline := schedule.StartingDeadlineSeconds; {
	case due.IsZero() || o.paused() || o.DeletionTimestamp != nil:
	case slices.ContainsFunc(children, func(child *object) bool { return child.Name == childName(o, due) }):
		plan.status.Time = &metav1.Time{Time: due} // a crash came between the child and this
	case deadline != nil && now.Sub(due) > time.Duration(*deadline)*time.Second:
		plan.status.Time, plan.notice = &metav1.Time{Time: due}, &notice{"MissSchedule", "missed the run of " + due.UTC().Format(time.RFC3339)}
	case schedule.ConcurrencyPolicy == "Forbid" && len(plan.status.Active)+len(plan.pause) > 0:
		plan.notice = &notice{"Forbid", "the run of " + due.UTC().Format(time.RFC3339) + " waits for the last one to finish"}
	default:
		plan.spawn, plan.status.Time = due, &metav1.Time{Time: due}
	}
	return plan
}

// childName comes from the tick, so that one tick cannot make two children.
func childName(o *object, tick time.Time) string {
	return o.Name + "-" + strconv.FormatInt(tick.Unix(), 36)
}

func (c *reconciler) reconcileSchedule(ctx context.Context, o *object, t *tracker) (time.Duration, error) {
	schedule, err := o.schedule()
	if err != nil {
		return 0, nil // its row says why
	}
	children, err := c.api.childrenOf(ctx, o)
	if err != nil {
		return 0, err
	}
	plan := planSchedule(o, schedule, children, time.Now())
	// Under a confirmed Schedule, a child is confirmed only if it is just what the Schedule makes.
	for _, child := range children {
		if e, err := child.experiment(); err == nil && !child.over(time.Now()) && sameSpec(e, schedule.Experiment) &&
			c.Confirmed.Here(o.confirmedID()) && !c.Confirmed.Here(child.confirmedID()) {
			c.Confirmed.Add(child.confirmedID())
			c.work.Add(child.ref())
		}
	}
	stale := !slices.Equal(plan.status.Active, o.Status.Active) || !plan.status.Time.Equal(o.Status.Time)
	if stale || len(plan.pause)+len(plan.collect) > 0 {
		if err := c.leases.Do(ctx, o.Namespace, func(ctx context.Context) error { return c.carryOut(ctx, o, t, schedule, plan) }); err != nil {
			return 0, err
		}
	}
	if plan.notice != nil && *plan.notice != t.lastNotice {
		t.lastNotice = *plan.notice
		c.api.announce(ctx, o, *plan.notice)
	}
	if o.paused() {
		return 0, nil
	}
	return max(time.Until(plan.next), time.Millisecond), nil
}

func sameSpec(a, b spec.Experiment) bool {
	return bytes.Equal(lo.Must(json.Marshal(a)), lo.Must(json.Marshal(b)))
}

func (c *reconciler) carryOut(ctx context.Context, o *object, t *tracker, schedule *spec.Schedule, plan schedulePlan) error {
	for _, child := range plan.pause {
		paused := strconv.FormatBool(o.paused())
		if _, err := c.api.annotate(ctx, child, map[string]string{pauseAnnotation: paused, byScheduleAnnotation: paused}); err != nil {
			return err
		}
	}
	if !plan.spawn.IsZero() {
		meta := metav1.ObjectMeta{
			Namespace: o.Namespace, Name: childName(o, plan.spawn), Labels: map[string]string{childLabel: o.Name},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: APIVersion, Kind: o.Kind, Name: o.Name, UID: o.UID, Controller: new(true)}},
		}
		if o.Annotations[acceptLossAnnotation] == "true" {
			meta.Annotations = map[string]string{acceptLossAnnotation: "true"}
		}
		child, err := encode(schedule.Type, meta, schedule.Body())
		if err == nil {
			_, err = c.api.resource(state.Ref{Kind: schedule.Type, Namespace: o.Namespace}).Create(ctx, child, metav1.CreateOptions{})
		}
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("cannot create %s: %w", meta.Name, err)
		}
		c.api.announce(ctx, o, notice{"Spawned", meta.Name})
	}
	written, err := c.api.patch(ctx, o, objectPatch{Status: plan.status})
	if err != nil {
		return err
	}
	t.written = written
	for _, child := range plan.collect {
		if err := c.api.remove(ctx, child); err != nil {
			return err
		}
	}
	return nil
}
