// Package fault injects and recovers single faults on single pods. It knows nothing of
// experiments, so that drills can use it too. All that is needed to undo a fault is kept on its pod.
package fault

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// ProtectedLabel, with the value "true", keeps every fault off a pod.
const ProtectedLabel = "ballast.ops/protected"

const tagVersion = 1

// Fault is one way to break a pod. Both methods can be repeated, and neither waits: while the
// outcome is not confirmed they return worker.Waiting.
type Fault interface {
	Apply(ctx context.Context, injection Injection) error
	// Recover is safe whether or not Apply ran, and reports whether there was anything to undo.
	Recover(ctx context.Context, injection Injection) (undone bool, err error)
}

// Owner is the experiment or drill that a fault belongs to.
type Owner struct {
	Kind      string    `json:"kind"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
}

// OwnerDrill is the kind of an owner that is a drill.
const OwnerDrill = state.OperationDrill

func (o Owner) String() string {
	if o.Name == "" {
		return "Chaos Mesh"
	}
	return o.Kind + "/" + o.Name
}

// Target is one pod, and for some faults one container of it.
type Target struct {
	Namespace, Pod string
	// UID keeps a fault off the pod's successor. It is empty for a record that ballast did not make.
	UID                    types.UID
	Container, ContainerID string
}

// Injection is one fault on one target.
type Injection struct {
	Owner  Owner
	Target Target
	Until  time.Time
	// For, if set, ends the fault that long after it begins, should that be sooner than Until.
	For time.Duration
	// Slot tells apart one owner's faults on one pod, and Round its repeats of one fault.
	Slot  string
	Round int
	// AcceptLoss allows a fault on a primary that no replica could replace without loss.
	AcceptLoss bool
}

// end is the deadline of a fault that begins now.
func (i Injection) end() time.Time {
	if end := time.Now().Add(i.For); i.For > 0 && end.Before(i.Until) {
		return end
	}
	return i.Until
}

// ErrTargetGone means that the pod is gone or has been replaced.
var ErrTargetGone = worker.Terminalf("target gone")

// Injector injects faults under this process's settings. It recovers any of them, and each fault embeds it for that.
type Injector struct {
	Client *kube.Client
	// PauseImage is swapped in by Pause, and KubectlImage runs its restore Job. HelperImage has the
	// tools of the other faults.
	PauseImage, KubectlImage, HelperImage string
	// Uptimes must outlast the attempts to recover a pause.
	Uptimes *Uptimes
	// Allow is asked just before the write that injects a fault.
	Allow func(ctx context.Context, pod *corev1.Pod, acceptLoss bool) error
	// AcceptStuckPause allows a pause for which no restore Job runs. An Unattended process ends one itself.
	AcceptStuckPause, Unattended bool
}

// What each kind of fault needs on its pods, to be applied and recovered.
var (
	KillPermissions   = []kube.Permission{{Verb: "delete", Resource: "pods"}}
	PausePermissions  = []kube.Permission{{Verb: "patch", Resource: "pods"}}
	HelperPermissions = []kube.Permission{{Verb: "patch", Resource: "pods"}, {Verb: "patch", Resource: "pods/ephemeralcontainers"}}
)

// ErrNoHelperImage says what the helper image needs.
var ErrNoHelperImage = worker.Terminalf("this fault needs a helper image: pass --chaos-image with one that has sh, date, sleep, grep, nft, tc and stress-ng, such as the one built from deploy/Dockerfile")

// Recover implements Fault for every kind of fault. A pause is recovered once its pod has started again and stayed up.
func (c Injector) Recover(ctx context.Context, injection Injection) (undone bool, err error) {
	err = c.withLivePod(ctx, injection.Target, func(pod *corev1.Pod) (err error) {
		if pause, paused := pauseBy(pod, injection.Owner); paused {
			undone = true
			if pod, err = c.resume(ctx, pod, pause, injection.Owner); err != nil {
				return err
			}
		}
		if note, found := RestartingOf(pod); found && note.Owner.UID == injection.Owner.UID {
			undone = true
			return c.settle(ctx, pod, note)
		}
		for _, tag := range HelpersOf(pod) {
			if tag.Owner.UID == injection.Owner.UID && tag.Slot == injection.Slot {
				ran, err := c.stopHelper(ctx, pod, tag)
				undone = undone || ran
				if err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err := ignoreGone(err); err != nil || injection.Target.ContainerID == "" {
		return undone, err
	}
	return undone, c.removeKiller(ctx, injection)
}

func ignoreGone(err error) error {
	if errors.Is(err, ErrTargetGone) {
		return nil
	}
	return err
}

// withLivePod reads the target and calls use, again if a write of use meets a newer version.
func (c Injector) withLivePod(ctx context.Context, target Target, use func(*corev1.Pod) error) error {
	for tries := 1; ; tries++ {
		pod, err := c.Client.CoreV1().Pods(target.Namespace).Get(ctx, target.Pod, metav1.GetOptions{})
		if err == nil && target.UID != "" && pod.UID != target.UID {
			return ErrTargetGone
		}
		if err == nil {
			err = use(pod)
		}
		if apierrors.IsNotFound(err) {
			return ErrTargetGone
		}
		if !apierrors.IsConflict(err) || tries == 5 {
			return err
		}
	}
}

// checkProtected is asked at the moment of injection too, since anyone who can edit an experiment can write its records.
func checkProtected(pod *corev1.Pod) error {
	if pod.Labels[ProtectedLabel] == "true" {
		return worker.Terminalf("pod %s is labelled %s=true", pod.Name, ProtectedLabel)
	}
	return nil
}

// allow is the last word before a fault is injected.
func (c Injector) allow(ctx context.Context, pod *corev1.Pod, injection Injection) error {
	if err := checkProtected(pod); err != nil {
		return err
	}
	return c.Allow(ctx, pod, injection.AcceptLoss)
}

// podPatch is a strategic merge patch that applies only to the version of the pod that was read.
type podPatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Annotations     map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Containers          []imageChange               `json:"containers,omitempty"`
		InitContainers      []imageChange               `json:"initContainers,omitempty"`
		EphemeralContainers []corev1.EphemeralContainer `json:"ephemeralContainers,omitempty"`
	} `json:"spec"`
}

type imageChange struct {
	Name  string `json:"name"`
	Image string `json:"image"`
}

func newPatch(pod *corev1.Pod) *podPatch {
	patch := &podPatch{}
	patch.Metadata.ResourceVersion, patch.Metadata.Annotations = pod.ResourceVersion, map[string]*string{}
	return patch
}

func (c Injector) send(ctx context.Context, pod *corev1.Pod, patch *podPatch, subresource ...string) (*corev1.Pod, error) {
	return c.patch(ctx, pod, patch, metav1.PatchOptions{}, subresource...)
}

func (c Injector) patch(ctx context.Context, pod *corev1.Pod, patch *podPatch, options metav1.PatchOptions, subresource ...string) (*corev1.Pod, error) {
	body := lo.Must(json.Marshal(patch))
	return c.Client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, body, options, subresource...)
}

// CleanUpContext is for ending a fault, whether or not ctx has ended. With the link down it ends
// soon, so that a process that was told to stop does not linger for nothing.
func (c Injector) CleanUpContext(ctx context.Context) (context.Context, context.CancelFunc) {
	cleanUp, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	go func() {
		began := time.Now()
		for worker.Sleep(cleanUp, time.Second) == nil {
			offline := ctx.Err() != nil && !errors.Is(context.Cause(ctx), state.ErrStoppedByUser) && c.Client.Link.State().State != state.Online
			if spent := time.Since(began); spent >= worker.GracePeriod || offline && spent >= 4*time.Second {
				cancel(errors.New(state.FormatDuration(spent.Round(time.Second)) + " passed"))
			}
		}
	}()
	return cleanUp, func() { cancel(nil) }
}

// Containers lists those that run for as long as the pod does: the regular ones, then the native sidecars.
func Containers(pod *corev1.Pod) []corev1.Container {
	return slices.Concat(pod.Spec.Containers, slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c corev1.Container) bool { return !isSidecar(c) }))
}

func isSidecar(init corev1.Container) bool {
	return init.RestartPolicy != nil && *init.RestartPolicy == corev1.ContainerRestartPolicyAlways
}

func eachContainer(pod *corev1.Pod, visit func(container corev1.Container, init bool)) {
	for _, container := range pod.Spec.Containers {
		visit(container, false)
	}
	for _, container := range pod.Spec.InitContainers {
		visit(container, true)
	}
}

// StatusOf is empty for a container of which the node has said nothing.
func StatusOf(pod *corev1.Pod, container string) corev1.ContainerStatus {
	statuses := slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses)
	return lo.FindOrElse(statuses, corev1.ContainerStatus{}, func(status corev1.ContainerStatus) bool { return status.Name == container })
}
