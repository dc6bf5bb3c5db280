package etcd

import (
	"context"
	"fmt"
	"time"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
	"github.com/ballast-ops/ballast/controllers/workload"
)

const transferTimeout = 30 * time.Second

// PlanSwitchover implements workload.Switcher.
func (*Driver) PlanSwitchover(_ context.Context, _ *workload.Workload, h workload.Handover) (string, error) {
	return fmt.Sprintf("Hand %s over to %s, by etcd's transfer of leadership. No write is lost", h.From.Name, h.To.Name), nil
}

// Switchover implements workload.Switcher. Only the leader takes the request, so a repeat is harmless.
func (d *Driver) Switchover(ctx context.Context, _ *workload.Workload, h workload.Handover) error {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	from, to := d.ask(ctx, h.From.Pod), d.ask(ctx, h.To.Pod)
	if from.Role == "" || to.Role == "" {
		return fmt.Errorf("%s or %s has stopped answering", from.Name, to.Name)
	}
	request := podclient.Request{Path: "/v3/maintenance/transfer-leadership", Body: map[string]string{"targetID": to.status.Header.MemberID}, Changes: true}
	if err := from.access.call(ctx, from.Pod, request, &struct{}{}); err != nil {
		return fmt.Errorf("%s did not transfer its leadership: %w", from.Name, err)
	}
	return nil
}
