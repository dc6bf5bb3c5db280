// Package fault injects and recovers single faults on single pods. It knows nothing of
// experiments, so that drills can use it too. All that is needed to undo a fault is kept on its pod.
package fault

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/kube"
)

// ProtectedLabel, with the value "true", keeps every fault off a pod.
const ProtectedLabel = "ballast.ops/protected"

const tagVersion = 1

// Fault is one way to break a pod. Both methods can be repeated, and neither waits: while the
// outcome is not confirmed they return an error that IsPending.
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
const OwnerDrill = "drill"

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
}

// end is the deadline of a fault that begins now.
func (i Injection) end() time.Time {
	if end := time.Now().Add(i.For); i.For > 0 && end.Before(i.Until) {
		return end
	}
	return i.Until
}

// ErrTargetGone means that the pod is gone or has been replaced.
var ErrTargetGone = Permanent(errors.New("target gone"))

type pending struct{ reason string }

func (p pending) Error() string { return p.reason }

// Pending makes an error that IsPending.
func Pending(reason string) error { return pending{reason} }

// IsPending reports whether err only means "not confirmed yet".
func IsPending(err error) bool { return errors.As(err, new(pending)) }

type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

// Permanent marks an error that trying again will not cure. It leaves nil alone.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanent{err}
}

// IsPermanent reports whether err came from Permanent.
func IsPermanent(err error) bool { return errors.As(err, new(permanent)) }

// Cluster is where faults are injected. It recovers any of them, and each fault embeds it for that.
type Cluster struct {
	Client *kube.Client
	// PauseImage is swapped in by Pause, and KubectlImage runs its restore Job. HelperImage has the
	// tools of the other faults.
	PauseImage, KubectlImage, HelperImage string
	// Uptimes must outlast the attempts to recover a pause.
	Uptimes *Uptimes
	// Allow is asked just before the write that injects a fault.
	Allow func(context.Context, *corev1.Pod) error
	// AllowWithoutJob is asked before a pause for which no restore Job runs, and is told why not.
	AllowWithoutJob func(ctx context.Context, pod *corev1.Pod, why error) error
}

// ErrNoHelperImage says what the helper image needs.
var ErrNoHelperImage = Permanent(errors.New("this fault needs a helper image: pass --chaos-image with one that has sh, date, sleep, grep, nft, tc and stress-ng, such as the one built from deploy/Dockerfile"))

// Recover implements Fault for every kind of fault. A pause is recovered once its pod has started again and stayed up.
func (c Cluster) Recover(ctx context.Context, injection Injection) (undone bool, err error) {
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
				if undone = undone || ran; err != nil {
					return err
				}
			}
		}
		return nil
	})
	if errors.Is(err, ErrTargetGone) {
		err = nil
	}
	if err == nil && injection.Target.ContainerID != "" {
		err = c.removeKiller(ctx, injection)
	}
	return undone, err
}

// withLivePod reads the target and calls use, again if a write of use meets a newer version.
func (c Cluster) withLivePod(ctx context.Context, target Target, use func(*corev1.Pod) error) error {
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

// checkTarget is asked at the moment of injection too, since anyone who can edit an experiment can write its records.
func checkTarget(pod *corev1.Pod) error {
	if pod.Labels[ProtectedLabel] == "true" {
		return Permanent(fmt.Errorf("pod %s is labelled %s=true", pod.Name, ProtectedLabel))
	}
	return nil
}

// allow is the last word before a fault is injected.
func (c Cluster) allow(ctx context.Context, pod *corev1.Pod) error {
	if err := checkTarget(pod); err != nil {
		return err
	}
	return c.Allow(ctx, pod)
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

func (c Cluster) send(ctx context.Context, pod *corev1.Pod, patch *podPatch, subresource ...string) (*corev1.Pod, error) {
	return c.patch(ctx, pod, patch, metav1.PatchOptions{}, subresource...)
}

func (c Cluster) patch(ctx context.Context, pod *corev1.Pod, patch *podPatch, options metav1.PatchOptions, subresource ...string) (*corev1.Pod, error) {
	body, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	return c.Client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, body, options, subresource...)
}
