package roles

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

func (s *Controller) reconcile(ctx context.Context, workload state.Name) (again time.Duration, err error) {
	policy, p := s.Policy, s.live.parentOf(workload)
	if p == nil || !policy.Manages(state.SystemRoles) && (!p.optedIn || !policy.ReconcilesOptedIn(state.SystemRoles)) {
		return 0, nil
	}
	pods := s.members.Get(workload)
	events := s.eventsOf(pods)
	if !s.isLive(workload.Namespace) {
		return 0, nil
	}
	if slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return s.awaitsOwnWrite(pod.UID, pod.ResourceVersion) }) {
		return time.Second, nil
	}
	d := decide(p, pods, events, true, time.Now())
	if d.deferred {
		again = snapshotGrace / 3
	}
	if len(d.handled) == 0 && !slices.ContainsFunc(d.members, func(m *member) bool { _, needed := m.patch(p); return needed }) {
		return again, nil
	}
	presence, err := s.operator.Presence(ctx)
	if err != nil {
		return 0, err
	}
	if policy.DefersToOperator(state.SystemRoles, presence) {
		s.setMode(presence.Describe("KubeBlocks"))
		return 15 * time.Second, nil
	}
	s.setMode("")
	err = s.leases.Do(ctx, workload.Namespace, func(ctx context.Context) error { return s.write(ctx, p, d) })
	if apierrors.IsConflict(err) {
		err = worker.Waiting("the cache is behind: %w", err)
	}
	return again, err
}

// isLive holds back the reconciler while it could be missing a pod or a report.
func (s *Controller) isLive(namespace string) bool {
	return s.pods.Live(namespace) && !slices.ContainsFunc(s.eventSources, func(i *kube.Informer[*corev1.Event]) bool { return !i.Live(namespace) })
}

// write marks Events only after the pods hold what they said, so that a failure loses no report.
func (s *Controller) write(ctx context.Context, p *parent, d decision) error {
	for _, m := range d.inWriteOrder(p) {
		patch, needed := m.patch(p)
		if !needed {
			continue
		}
		pod := m.pod
		written, err := s.Client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch.encode(), metav1.PatchOptions{})
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return fmt.Errorf("cannot label pod %s: %w", pod.Name, err)
		}
		if written.ResourceVersion != pod.ResourceVersion {
			s.patched.Store(pod.UID, pod.ResourceVersion)
		}
		if _, changed := patch.Labels[roleLabel]; changed {
			s.Log.Info("role label set", "namespace", pod.Namespace, "pod", pod.Name, "role", m.role, "was", pod.Labels[roleLabel])
		}
	}
	for _, event := range d.handled {
		key, value := marker(event)
		patch := metadataPatch{ResourceVersion: event.ResourceVersion, Annotations: map[string]*string{key: &value}}
		_, err := s.Client.CoreV1().Events(event.Namespace).Patch(ctx, event.Name, types.MergePatchType, patch.encode(), metav1.PatchOptions{})
		// An Event that has changed meanwhile comes round again.
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			return fmt.Errorf("cannot mark Event %s as handled: %w", event.Name, err)
		}
	}
	return nil
}
