package maintenance

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// healthTimeout outlasts the kubelet's longest back-off.
const healthTimeout = 6 * time.Minute

// awaitHealth returns why the workload is not back in full health, if it does not get there.
func (d *drill) awaitHealth(ctx context.Context) error {
	recovered := time.Now()
	var healthySince time.Time
	d.run.Progress(state.Progress{})
	return d.poll(ctx, readEvery, func() error {
		unhealthy := d.checkHealth(ctx)
		// A slow shutdown cannot be cut short, and the kubelet ends it with the grace period.
		if d.stillStopping() {
			recovered = time.Now()
			unhealthy = cmp.Or(unhealthy, fmt.Errorf("%s is still shutting down", d.Primary))
		}
		if unhealthy == nil && d.log != nil {
			unhealthy = d.log.settle(true)
		}
		// The time spent on making sure that the pod stays up is not the workload's.
		if unhealthy != nil && !fault.IsSettling(unhealthy) {
			healthySince = time.Time{}
		} else if healthySince.IsZero() {
			healthySince = time.Now()
		}
		switch {
		case unhealthy == nil:
			d.report.HealthySeconds = state.Seconds(healthySince.Sub(d.faultAt))
			return nil
		case worker.IsTerminal(unhealthy):
			return unhealthy
		case time.Since(recovered) > healthTimeout:
			return fmt.Errorf("it is not back in full health after %s: %s", state.FormatDuration(healthTimeout), unhealthy.Error())
		}
		return worker.Waiting("waiting for full health: %w", unhealthy)
	})
}

func (d *drill) checkHealth(ctx context.Context) error {
	if d.left != nil {
		d.undo(ctx)
	}
	settling := d.left
	if pod, found := d.Cache.Pods().Get(d.journal.Name.Namespace, d.Primary); found && pod.UID == d.PrimaryUID && (settling == nil || fault.IsSettling(settling)) {
		settling = cmp.Or(d.primaryIsBack(ctx), settling)
	}
	if settling != nil && !fault.IsSettling(settling) {
		return settling
	}
	// This costs no request, so it goes first.
	if d.log != nil {
		if err := d.log.settled(); err != nil {
			return err
		}
	}
	w, err := d.readWorkload(ctx)
	if err != nil {
		return err
	}
	w.Desired, settling = max(w.Desired, len(d.Members)), cmp.Or(w.LabelRoles(ctx), settling)
	if m, _ := w.Member(d.Primary); d.Degraded && m.Down != "" {
		return fmt.Errorf("%s is %s", m.Name, m.Down)
	} else if d.Degraded {
		return cmp.Or(w.Serving(), settling)
	}
	return cmp.Or(w.Healthy(), settling)
}

// stillStopping reports whether a pause that was never confirmed is still stopping the old primary.
func (d *drill) stillStopping() bool {
	if d.confirmed || d.Fault != pause || !d.stoppedAt.IsZero() {
		return false
	}
	pod, found := d.Cache.Pods().Get(d.journal.Name.Namespace, d.Primary)
	if !found || pod.UID != d.PrimaryUID || kube.PodRestarts(pod) > d.restarts || podclient.CheckRunning(pod, &pod.Spec.Containers[0]) != nil {
		d.stoppedAt = time.Now()
		return false
	}
	return d.log != nil && d.log.settled() != nil && time.Since(d.faultAt) < d.gracePeriod
}

// primaryIsBack reads the old primary live, since the cache may still show it as before the fault.
func (d *drill) primaryIsBack(ctx context.Context) error {
	if d.Fault == kill {
		return fmt.Errorf("%s has not been replaced", d.Primary)
	}
	pod, err := d.readPrimary(ctx)
	if err == nil && (pod.UID != d.PrimaryUID || !kube.PodReady(pod)) {
		err = fmt.Errorf("%s is not ready", d.Primary)
	}
	if err == nil && d.Fault == pause {
		err = d.injector.CheckRestarted(ctx, d.injection.Target)
	}
	return err
}

// readAgreed gives members that merely lag behind 3 s to agree.
func readAgreed(ctx context.Context, read func() (*workload.Workload, error)) (w *workload.Workload, err error) {
	began := time.Now()
	err = worker.Every(readEvery).Poll(ctx, func() (err error) {
		if w, err = read(); err == nil && w.Disagreement != nil && time.Since(began) < 3*time.Second {
			return worker.Waiting("%w", w.Disagreement)
		}
		return err
	})
	return w, err
}
