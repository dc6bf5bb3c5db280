package fault

import (
	"context"

	corev1 "k8s.io/api/core/v1"
)

// Stress runs stress-ng beside the target container. It needs no privilege.
type Stress struct {
	Injector
	Arguments []string
}

// Apply implements Fault.
func (s Stress) Apply(ctx context.Context, injection Injection) error {
	return s.hold(ctx, injection, func(*corev1.Pod) (job, error) {
		return job{
			// The last timeout wins over one among the user's options.
			setUp:     `cd /tmp && { stress-ng "$@" --timeout "$((LIMIT + 5))" & worker=$!; } && sleep 0.7 && alive`,
			tearDown:  `[ -z "$worker" ] || { kill -INT "$worker" 2>/dev/null; kill "$worker" 2>/dev/null; }; true`,
			arguments: s.Arguments,
			security: &corev1.SecurityContext{
				RunAsUser: new(int64(65534)), RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false),
				Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
		}, nil
	})
}

// ContainerName names the ephemeral container that holds an injection.
func ContainerName(injection Injection) string { return injection.id() + "-hold" }
