package drill

import (
	"context"
	"fmt"
	"time"

	"k8s.io/utils/ptr"

	"github.com/ballast-ops/ballast/controllers/internal/chaos/fault"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	healthPatience = 5 * time.Minute
	// longestStop bounds the wait for a node to act on a pause that it had not confirmed.
	longestStop = 2 * time.Minute
)

// awaitHealth returns why the workload is not back in full health, if it does not get there.
func (d *drill) awaitHealth(ctx context.Context) error {
	recovered := time.Now()
	return d.await(ctx, func() (bool, error) {
		unwell := d.unwell(ctx, time.Since(recovered))
		if unwell == nil {
			d.report.HealthySeconds = seconds(time.Since(d.faultAt))
			return true, nil
		}
		d.run.Progress(state.Progress{Detail: "waiting for full health: " + unwell.Error()})
		if time.Since(recovered) > healthPatience {
			return false, fmt.Errorf("it is not back in full health after %s: %w", state.Span(healthPatience), unwell)
		}
		return false, nil
	})
}

// unwell asks the rows first, since they cost no request.
func (d *drill) unwell(ctx context.Context, sinceRecovery time.Duration) error {
	c := d.cast()
	if err := c.unwell(); err != nil {
		return err
	} else if len(c.roles) < len(d.Members) {
		return fmt.Errorf("only %d of %d pods exist", len(c.roles), len(d.Members))
	}
	if role, _ := c.role(d.Primary); role.UID == string(d.PrimaryUID) {
		if err := d.awaitedRestart(ctx, sinceRecovery); err != nil {
			return err
		}
	}
	if d.shard != nil {
		return d.shard.whole(ctx)
	}
	return nil
}

// awaitedRestart says what the old primary has yet to go through, though it reads Ready.
func (d *drill) awaitedRestart(ctx context.Context, sinceRecovery time.Duration) error {
	switch d.Fault {
	case kill:
		return fmt.Errorf("%s has not been replaced", d.Primary)
	case partition:
		return nil
	}
	_ = worker.Sleep(ctx, lookEvery) // the read reports a stop
	pod, err := d.readPrimary(ctx)
	if err != nil {
		return err
	} else if pod.UID != d.PrimaryUID || !kube.PodReady(pod) {
		return fmt.Errorf("%s is not ready", d.Primary)
	}
	// A short drill can end while the container is still using its grace period, or before the node has looked.
	grace := time.Duration(ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, 0)) * time.Second
	mayBeMissed := !d.confirmed && sinceRecovery > min(grace+5*time.Second, longestStop)
	return fault.Pause{Cluster: d.cluster}.Lingers(d.before, pod, mayBeMissed)
}
