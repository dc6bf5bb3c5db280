package fault

import (
	"context"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/worker"
)

// KillerLabel marks the short-lived pods that kill a container.
const KillerLabel = "ballast.ops/container-killer"

// KillPod deletes a pod, with no eviction.
type KillPod struct {
	Injector
	GraceSeconds int64
}

// Apply implements Fault. A pod that is gone, has a new UID or is being deleted, has been killed.
func (k KillPod) Apply(ctx context.Context, injection Injection) error {
	err := k.withLivePod(ctx, injection.Target, func(pod *corev1.Pod) error {
		if pod.DeletionTimestamp != nil && ptr.Deref(pod.DeletionGracePeriodSeconds, 0) <= k.GraceSeconds {
			return nil
		}
		if err := k.allow(ctx, pod, injection); err != nil {
			return err
		}
		options := metav1.NewPreconditionDeleteOptions(string(pod.UID))
		options.GracePeriodSeconds = &k.GraceSeconds
		if err := k.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *options); err != nil {
			return refusedOr(err)
		}
		return worker.Waiting("waiting for the pod to go")
	})
	return ignoreGone(err)
}

// KillContainer sends SIGKILL to a container's processes, from a pod that sees the node's.
type KillContainer struct{ Injector }

const killScript = `found=
for file in $(grep -l -F "$1" /proc/[0-9]*/cgroup 2>/dev/null); do
  pid=${file#/proc/}
  kill -9 "${pid%/cgroup}" 2>/dev/null && found=yes
done
[ -n "$found" ] || { echo "no process of that container could be killed"; exit 1; }`

var runtimeID = regexp.MustCompile(`^[0-9a-f]{32,}$`)

// Apply implements Fault. It is confirmed once the node reports that the container has ended.
func (k KillContainer) Apply(ctx context.Context, injection Injection) error {
	target := injection.Target
	err := k.withLivePod(ctx, target, func(pod *corev1.Pod) error {
		if target.ContainerID == "" {
			return worker.Terminalf("container %s was not running when it was chosen", target.Container)
		}
		if status := StatusOf(pod, target.Container); status.ContainerID != target.ContainerID || status.State.Running == nil {
			return wasKilled(status, target.ContainerID)
		}
		killer, err := k.Client.CoreV1().Pods(pod.Namespace).Get(ctx, injection.id(), metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return k.launch(ctx, pod, injection)
		} else if err != nil {
			return err
		}
		if killer.Status.Phase == corev1.PodFailed && len(killer.Status.ContainerStatuses) == 0 {
			return worker.Terminalf("the helper pod failed: %s", killer.Status.Message)
		}
		if err := helperOutcome(StatusOf(killer, "kill")); err != nil {
			return err
		}
		return worker.Waiting("waiting for the node to report the kill")
	})
	if err == nil || worker.IsTerminal(err) {
		if removeErr := k.removeKiller(ctx, injection); removeErr != nil {
			return removeErr
		}
	}
	return err
}

// wasKilled tells a kill from a container that ended by itself.
func wasKilled(status corev1.ContainerStatus, id string) error {
	const bySIGKILL = 137
	for _, ended := range []*corev1.ContainerStateTerminated{status.State.Terminated, status.LastTerminationState.Terminated} {
		if ended != nil && ended.ContainerID == id && ended.ExitCode != bySIGKILL {
			return worker.Terminalf("container %s ended by itself, with exit code %d, before the kill", status.Name, ended.ExitCode)
		}
	}
	return nil
}

func (k KillContainer) launch(ctx context.Context, pod *corev1.Pod, injection Injection) error {
	_, id, _ := strings.Cut(injection.Target.ContainerID, "://")
	if err := k.allow(ctx, pod, injection); err != nil {
		return err
	} else if k.HelperImage == "" {
		return ErrNoHelperImage
	} else if !runtimeID.MatchString(id) {
		return worker.Terminalf("container id %q is of no known runtime", injection.Target.ContainerID)
	}
	_, err := k.Client.CoreV1().Pods(pod.Namespace).Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:            injection.id(),
			Labels:          map[string]string{KillerLabel: string(injection.Owner.UID), ProtectedLabel: "true", kube.ManagedByLabel: kube.FieldManager},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}},
		},
		Spec: corev1.PodSpec{
			NodeName: pod.Spec.NodeName, HostPID: true, RestartPolicy: corev1.RestartPolicyNever,
			ActiveDeadlineSeconds: new(int64(120)), AutomountServiceAccountToken: new(false),
			Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}, ImagePullSecrets: pod.Spec.ImagePullSecrets,
			Containers: []corev1.Container{{
				Name: "kill", Image: k.HelperImage, ImagePullPolicy: corev1.PullIfNotPresent, Command: []string{"sh", "-c", killScript, "kill", id},
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError, SecurityContext: rootWith("KILL"),
			}},
		},
	}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return refusedOr(err)
	}
	return worker.Waiting("waiting for the helper pod")
}

func (c Injector) removeKiller(ctx context.Context, injection Injection) error {
	return kube.IgnoreNotFound(c.Client.CoreV1().Pods(injection.Target.Namespace).Delete(ctx, injection.id(), *metav1.NewDeleteOptions(0)))
}
