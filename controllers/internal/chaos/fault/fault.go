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
	// Slot tells apart one owner's faults on one pod, and Round its repeats of one fault.
	Slot  string
	Round int
}

// ErrTargetGone means that the pod is gone or has been replaced.
var ErrTargetGone = Permanent(errors.New("target gone"))

type pending struct{ reason string }

func (p pending) Error() string { return p.reason }

// IsPending reports whether err only means "not confirmed yet".
func IsPending(err error) bool { return errors.As(err, new(pending)) }

type permanent struct{ error }

// Permanent marks an error that trying again will not cure.
func Permanent(err error) error { return permanent{err} }

// IsPermanent reports whether err came from Permanent.
func IsPermanent(err error) bool { return errors.As(err, new(permanent)) }

// Cluster is where faults are injected. It recovers any of them, and each fault embeds it for that.
type Cluster struct {
	Client *kube.Client
	// Pods, if set, spares a read before each image swap.
	Pods *kube.Informer[*corev1.Pod]
	// PauseImage is swapped in by Pause; HelperImage has the tools of the other faults.
	PauseImage, HelperImage string
}

// ErrNoHelperImage says what the helper image needs.
var ErrNoHelperImage = Permanent(errors.New("this fault needs a helper image: pass --chaos-image with one that has sh, date, sleep, grep, nft, tc and stress-ng, such as the one built from deploy/Dockerfile"))

// Recover implements Fault for every kind of fault.
func (c Cluster) Recover(ctx context.Context, injection Injection) (undone bool, err error) {
	if cached, ok := c.cached(injection.Target); ok {
		if pause, paused := PauseOf(cached); paused && pause.Owner.UID == injection.Owner.UID && c.resume(ctx, cached, pause) == nil {
			return true, nil
		}
	}
	err = c.withLivePod(ctx, injection.Target, func(pod *corev1.Pod) error {
		if pause, paused := pauseBy(pod, injection.Owner); paused {
			undone = true
			return c.resume(ctx, pod, pause)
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

func (c Cluster) cached(target Target) (*corev1.Pod, bool) {
	if c.Pods == nil || !c.Pods.Live(target.Namespace) {
		return nil, false
	}
	pod, found := c.Pods.Get(target.Namespace, target.Pod)
	return pod, found && pod.UID == target.UID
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
	body, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	return c.Client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, body, metav1.PatchOptions{}, subresource...)
}
