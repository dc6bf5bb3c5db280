package maintenance

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/ballast-ops/ballast/controllers/chaos/fault"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// healthTimeout outlasts the kubelet's longest back-off.
const healthTimeout = 6 * time.Minute

// awaitHealth returns why the workload is not back in full health, if it does not get there.
func (d *drill) awaitHealth(ctx context.Context) error {
	recovered := time.Now()
	var wellSince time.Time
	return d.await(ctx, func() (bool, error) {
		unwell := d.unwell(ctx)
		// The time spent on making sure that the pod stays up is not the workload's.
		if unwell != nil && !fault.IsSettling(unwell) {
			wellSince = time.Time{}
		} else if wellSince.IsZero() {
			wellSince = time.Now()
		}
		if unwell == nil {
			d.report.HealthySeconds = seconds(wellSince.Sub(d.faultAt))
			return true, nil
		}
		d.run.Progress(state.Progress{Detail: "waiting for full health: " + unwell.Error()})
		if fault.IsPermanent(unwell) {
			return false, unwell
		} else if time.Since(recovered) > healthTimeout {
			return false, fmt.Errorf("it is not back in full health after %s: %w", state.FormatDuration(healthTimeout), unwell)
		}
		return false, nil
	})
}

func (d *drill) unwell(ctx context.Context) error {
	if d.left != nil {
		_ = worker.Sleep(ctx, lookEvery) // the undo reports a stop
		if d.undo(ctx); d.left != nil && !fault.IsSettling(d.left) {
			return d.left
		}
	}
	settling := d.left
	c := d.cast()
	if err := c.unwell(); err != nil {
		return err
	} else if len(c.roles) < len(d.Members) {
		return fmt.Errorf("only %d of %d pods exist", len(c.roles), len(d.Members))
	}
	if role, _ := c.role(d.Primary); role.UID == string(d.PrimaryUID) {
		if err := d.primaryIsBack(ctx); fault.IsSettling(err) {
			settling = err
		} else if err != nil {
			return err
		}
	}
	if d.shard != nil {
		return cmp.Or(d.shard.whole(ctx), settling)
	}
	return settling
}

// primaryIsBack reads the old primary live, since its row may still show it as before the fault.
func (d *drill) primaryIsBack(ctx context.Context) error {
	if d.Fault == kill {
		return fmt.Errorf("%s has not been replaced", d.Primary)
	}
	pod, err := d.readPrimary(ctx)
	if err == nil && (pod.UID != d.PrimaryUID || !kube.PodReady(pod)) {
		err = fmt.Errorf("%s is not ready", d.Primary)
	}
	if err == nil && d.Fault == pause {
		err = d.cluster.CheckRestarted(ctx, d.injection.Target)
	}
	if err != nil {
		_ = worker.Sleep(ctx, lookEvery)
	}
	return err
}
