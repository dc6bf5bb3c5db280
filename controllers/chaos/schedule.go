package chaos

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/internal/state"
)

const (
	childLabel     = "managed-by"
	defaultHistory = 5
	// byScheduleAnnotation keeps a Schedule that resumes from restarting a child that someone recovered.
	byScheduleAnnotation = "ballast.ops/paused-by-schedule"
)

type childRef struct {
	APIVersion string    `json:"apiVersion"`
	Kind       string    `json:"kind"`
	Namespace  string    `json:"namespace"`
	Name       string    `json:"name"`
	UID        types.UID `json:"uid"`
}

type scheduleStatus struct {
	Active []childRef   `json:"active"`
	Time   *metav1.Time `json:"time,omitempty"`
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

// schedulePass is what a Schedule needs now.
type schedulePass struct {
	// spawn is the tick to make a child for, if any.
	spawn          time.Time
	pause, collect []*object
	status         scheduleStatus
	notice         *notice
	next           time.Time
}

func planSchedule(o *object, schedule *spec.Schedule, children []*object, now time.Time) schedulePass {
	ticks, _ := spec.ParseCron(schedule.Schedule) // checked by DecodeSchedule
	due, next := spec.LatestTick(ticks, o.lastRun(), now)
	pass := schedulePass{next: next, status: scheduleStatus{Time: o.Status.Time}}
	var finished []*object
	for _, child := range children {
		// A kill that finds no target would otherwise block the Schedule for ever.
		idle := len(child.records()) == 0 && now.After(child.deadline())
		if resumed := !o.paused() && child.Annotations[byScheduleAnnotation] == "true" && now.Before(child.deadline()); resumed || o.paused() && !child.paused() && !child.over(now) {
			pass.pause = append(pass.pause, child)
		}
		if child.over(now) || idle {
			finished = append(finished, child)
		} else {
			pass.status.Active = append(pass.status.Active, childRef{APIVersion, child.Kind, child.Namespace, child.Name, child.UID})
		}
	}
	limit := defaultHistory
	if schedule.HistoryLimit != nil {
		limit = *schedule.HistoryLimit
	}
	pass.collect = finished[:max(0, len(finished)-limit)]

	switch deadline := schedule.StartingDeadlineSeconds; {
	case due.IsZero() || o.paused() || o.DeletionTimestamp != nil:
	case slices.ContainsFunc(children, func(child *object) bool { return child.Name == childName(o, due) }):
		pass.status.Time = &metav1.Time{Time: due} // a crash came between the child and this
	case deadline != nil && now.Sub(due) > time.Duration(*deadline)*time.Second:
		pass.status.Time, pass.notice = &metav1.Time{Time: due}, &notice{"MissSchedule", "missed the run of " + due.UTC().Format(time.RFC3339)}
	case schedule.ConcurrencyPolicy == "Forbid" && len(pass.status.Active)+len(pass.pause) > 0:
		pass.notice = &notice{"Forbid", "the run of " + due.UTC().Format(time.RFC3339) + " waits for the last one to finish"}
	default:
		pass.spawn, pass.status.Time = due, &metav1.Time{Time: due}
	}
	return pass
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
	pass := planSchedule(o, schedule, children, time.Now())
	// Under a confirmed Schedule, a child is confirmed only if it is just what the Schedule makes.
	for _, child := range children {
		if e, err := child.experiment(); err == nil && !child.over(time.Now()) && sameSpec(e, schedule.Experiment) &&
			c.Confirmed.Here(o.confirmedID()) && !c.Confirmed.Here(child.confirmedID()) {
			c.Confirmed.Add(child.confirmedID())
			c.work.Add(child.ref())
		}
	}
	stale := !slices.Equal(pass.status.Active, o.Status.Active) || !pass.status.Time.Equal(o.Status.Time)
	if stale || len(pass.pause)+len(pass.collect) > 0 {
		if err := c.leases.Do(ctx, o.Namespace, func(ctx context.Context) error { return c.carryOut(ctx, o, t, schedule, pass) }); err != nil {
			return 0, err
		}
	}
	if pass.notice != nil && *pass.notice != t.lastNotice {
		t.lastNotice = *pass.notice
		c.api.announce(ctx, o, *pass.notice)
	}
	if o.paused() {
		return 0, nil
	}
	return max(time.Until(pass.next), time.Millisecond), nil
}

func sameSpec(a, b spec.Experiment) bool {
	textA, errA := json.Marshal(a)
	textB, errB := json.Marshal(b)
	return errA == nil && errB == nil && string(textA) == string(textB)
}

func (c *reconciler) carryOut(ctx context.Context, o *object, t *tracker, schedule *spec.Schedule, pass schedulePass) error {
	for _, child := range pass.pause {
		paused := strconv.FormatBool(o.paused())
		if _, err := c.api.annotate(ctx, child, map[string]string{pauseAnnotation: paused, byScheduleAnnotation: paused}); err != nil {
			return err
		}
	}
	if !pass.spawn.IsZero() {
		meta := metav1.ObjectMeta{
			Namespace: o.Namespace, Name: childName(o, pass.spawn), Labels: map[string]string{childLabel: o.Name},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: APIVersion, Kind: o.Kind, Name: o.Name, UID: o.UID, Controller: new(true)}},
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
	written, err := c.api.patch(ctx, o, objectPatch{Status: pass.status})
	if err != nil {
		return err
	}
	t.written = written
	for _, child := range pass.collect {
		if err := c.api.remove(ctx, child); err != nil {
			return err
		}
	}
	return nil
}
