package patroni

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
	"github.com/ballast-ops/ballast/controllers/workload"
)

// switchoverTimeout outlasts Patroni's own wait for the result, at any usual loop_wait.
const switchoverTimeout = time.Minute

// PlanSwitchover implements workload.Switcher. It tries the login with a request that names no
// leader, which Patroni turns down once it has checked who asks.
func (d *Driver) PlanSwitchover(ctx context.Context, _ *workload.Workload, h workload.Handover) (string, error) {
	var reply *podclient.StatusError
	if err := d.post(ctx, h.From.Pod, map[string]string{"leader": ""}); !errors.As(err, &reply) || reply.Code != http.StatusBadRequest {
		return "", cmp.Or(err, errors.New("its API took a switchover that names no leader, so it is not Patroni's"))
	}
	return fmt.Sprintf("Hand %s over to %s, through Patroni. It stops %[1]s cleanly first, so writes fail for a few seconds and none is lost", h.From.Name, h.To.Name), nil
}

// Switchover implements workload.Switcher. Naming the leader makes a repeat harmless.
func (d *Driver) Switchover(ctx context.Context, _ *workload.Workload, h workload.Handover) error {
	var all cluster
	if err := d.get(ctx, []reply{d.ask(ctx, h.From.Pod)}, "/cluster", &all); err != nil {
		return err
	}
	nameOf := func(m workload.Member) string {
		for _, listed := range all.Members {
			if listed.Name == m.Name || listed.Host == m.Pod.Status.PodIP || strings.HasPrefix(listed.Host, m.Name+".") {
				return listed.Name
			}
		}
		return m.Name
	}
	err := d.post(ctx, h.From.Pod, map[string]string{"leader": nameOf(h.From), "candidate": nameOf(h.To)})
	// 503 means that the result is not known yet.
	if reply := (*podclient.StatusError)(nil); errors.As(err, &reply) && reply.Code == http.StatusServiceUnavailable {
		return nil
	}
	return err
}

func (d *Driver) post(ctx context.Context, pod *corev1.Pod, body map[string]string) error {
	way, err := d.access.Get(ctx, pod)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, switchoverTimeout)
	defer cancel()
	_, err = way.api.Do(ctx, pod, podclient.Request{Path: "/switchover", Body: body, Authorization: way.authorization, Changes: true})
	if reply := (*podclient.StatusError)(nil); errors.As(err, &reply) && (reply.Code == http.StatusUnauthorized || reply.Code == http.StatusForbidden) {
		d.access.Invalidate(pod.UID)
		advice := fmt.Errorf("name a Secret with its login or certificate in the pod annotation %s, and let its allowlist have 127.0.0.1", podclient.LoginAnnotation)
		return fmt.Errorf("the Patroni in %s turns ballast away (%s): %w", pod.Name, reply.Text, cmp.Or(way.noLogin, advice))
	} else if err != nil {
		return fmt.Errorf("cannot ask the Patroni in %s for a switchover: %w", pod.Name, err)
	}
	return nil
}
