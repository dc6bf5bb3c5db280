package chaos

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/chaos/fault"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// TargetCheck reads live whether a pod's database can take a fault now. unchecked is what it could not read.
type TargetCheck func(ctx context.Context, pod *corev1.Pod) (unchecked, refusal error)

// Cluster gives the means to inject and recover, under this process's settings and checks.
func (s *System) Cluster() fault.Cluster {
	settings := s.env.Settings
	return fault.Cluster{
		Client: s.env.Client, PauseImage: settings.PauseImage, KubectlImage: settings.KubectlImage, HelperImage: settings.ChaosImage,
		Uptimes: &s.uptimes, AllowWithoutJob: s.allowWithoutJob,
		Allow: func(ctx context.Context, pod *corev1.Pod) error {
			_, err := s.checkTarget(ctx, pod)
			if err != nil && !kube.IsTransient(err) {
				return fault.Permanent(err)
			}
			return err
		},
	}
}

// CheckTargets gives a plan's warnings about pods, or why they may not have a fault now.
func (s *System) CheckTargets(ctx context.Context, pods []*corev1.Pod) (warnings []string, err error) {
	for _, pod := range pods {
		unchecked, err := s.checkTarget(ctx, pod)
		if err != nil {
			return nil, err
		} else if unchecked != nil && len(warnings) == 0 {
			warnings = append(warnings, fmt.Sprintf("For %s, %v.", pod.Name, unchecked))
		}
	}
	return warnings, nil
}

// RefuseLoss is for a fault that restarts the pods, unless the user has accepted the loss.
func (s *System) RefuseLoss(pods []*corev1.Pod) error {
	for _, pod := range pods {
		for _, cluster := range s.env.Store.Redis.Of(state.Name{Namespace: pod.Namespace, Name: s.workloadOf(pod)}) {
			if warning := cluster.RestartWarning(pod.Name); warning != "" {
				return fmt.Errorf("%s Turn on persistence, or pass --accept-loss", warning)
			}
		}
	}
	return nil
}
