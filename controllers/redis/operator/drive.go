package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// settled reports whether a resource needs nothing done, going by its status where that is all there is.
func (o *Operator) settled(ctx context.Context, name state.Name, byStatus bool) bool {
	if byStatus {
		done, _, err := o.reported(ctx, name)
		return done && err == nil
	}
	t := o.begin(name, func(metav1.Object) bool { return true }, func(state.Progress) {})
	t.Lock()
	defer t.Unlock()
	return t.observe(ctx) == nil && t.nextAction.done() && len(t.nextAction.unready) == 0 && t.resource.Status.condition(conditionReady).Status == "True"
}

const (
	maxDriveErrors = 10
	// readyWithin is how long the probes get to pass on servers that answer.
	readyWithin = time.Minute
)

var driveBackoff = worker.Backoff{First: whileBusy, Max: 3 * time.Second, Factor: 1.4}

// drive reconciles one generation of a resource to its end. While another process
// holds the Lease, the same loop watches that one do it.
func (o *Operator) drive(ctx context.Context, saved *unstructured.Unstructured, report func(state.Progress)) (state.Outcome, error) {
	name := kube.NameOf(saved)
	allowed := func(live metav1.Object) bool { return confirmedID(live) == confirmedID(saved) }
	driven := &o.begin(name, nil, nil).driven
	driven.Add(1)
	defer driven.Add(-1)
	progressFilter := &progressFilter{report: report}
	lastBusy := time.Now()
	for failures := 0; ; {
		v, err := o.advance(ctx, name, allowed, progressFilter.say)
		if err != nil || !v.done() {
			lastBusy = time.Now()
		}
		switch {
		case err == nil && v.done() && len(v.unready) > 0:
			unready := strings.Join(v.unready, ", ")
			if time.Since(lastBusy) > readyWithin {
				problem := fmt.Sprintf("redis/%s answers, but no Service leads to the pods that are not Ready (%s); ballast check redis/%[1]s says why", name.Name, unready)
				return state.Outcome{}, errors.New(strings.Join(append([]string{problem}, o.takeHarm(name, v)...), ". Also, "))
			}
			progressFilter.say(state.Progress{Detail: state.Sanitize(v.text + ": waiting for the pods to be Ready")})
		case err == nil && v.done():
			return state.Outcome{Message: strings.Join(append([]string{fmt.Sprintf("redis/%s is running: %s", name.Name, v.text)}, o.takeHarm(name, v)...), ". But ")}, nil
		case (err == nil || isHeld(err)) && v.phase == phaseFailed:
			return state.Outcome{}, fmt.Errorf("redis/%s has failed: %s", name.Name, v.text)
		case err == nil:
			failures = 0
		case isHeld(err):
			progressFilter.held(err)
		case kube.IsTransient(err) || o.Client.Link.State().State == state.Offline:
			progressFilter.say(state.Progress{Detail: state.Sanitize(fmt.Sprintf("%s: %v", cmp.Or(v.text, "Read redis/"+name.Name), err))})
		case errors.Is(err, errGone) || errors.Is(err, errEdited) || apierrors.IsForbidden(err) || failures == maxDriveErrors:
			return state.Outcome{}, fmt.Errorf("redis/%s is not finished: %w", name.Name, err)
		default:
			failures++
		}
		if err := worker.Sleep(ctx, driveBackoff.Delay(failures)); err != nil {
			return state.Outcome{}, err
		}
	}
}

// takeHarm returns what was lost or put at risk during the work.
func (o *Operator) takeHarm(name state.Name, v nextAction) []string {
	t := o.begin(name, nil, nil)
	t.Lock()
	defer t.Unlock()
	harm := t.harm
	t.harm = nil
	if v.lost != "" {
		harm = append(harm, v.lost)
	}
	return harm
}

// reported reads how far another operator says it has come.
func (o *Operator) reported(ctx context.Context, name state.Name) (done bool, phase string, err error) {
	object, err := o.Get(ctx, name)
	if object == nil {
		return false, "", cmp.Or(err, errGone)
	}
	r, _ := decode(object)
	return r.Status.Phase == phaseRunning && (!r.isCluster() || r.Status.ClusterSize == r.size()), r.Status.Phase, nil
}

func (o *Operator) watchOther(ctx context.Context, name state.Name, run *runner.Run) (state.Outcome, error) {
	err := run.Poll(ctx, worker.Every(time.Second), func() error {
		done, phase, err := o.reported(ctx, name)
		if done || err != nil && ctx.Err() == nil && !kube.IsTransient(err) {
			return err
		}
		return worker.Waiting("waiting for its operator; the phase is %s", cmp.Or(phase, "not set"))
	})
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("redis/%s is written, but its operator has not finished: %w", name.Name, err)
	}
	return state.Outcome{Message: fmt.Sprintf("redis/%s is written, and its status says %s", name.Name, phaseRunning)}, err
}

// progressFilter reports the progress of a loop that looks at the same step many times.
type progressFilter struct {
	report func(state.Progress)

	mu       sync.Mutex
	last     state.Progress
	toldHeld bool
}

// say passes over a step whose detail has been said since, as each reconcile names the bare step again.
func (n *progressFilter) say(progress state.Progress) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if progress != n.last && !strings.HasPrefix(n.last.Detail, progress.Detail+": ") {
		n.last = progress
		n.report(progress)
	}
}

// held says, once, that another process does the work. The step in hand is not said again after it.
func (n *progressFilter) held(holder error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.toldHeld {
		n.toldHeld = true
		n.report(state.Progress{Detail: state.Sanitize("Waiting and watching: " + holder.Error())})
	}
}
