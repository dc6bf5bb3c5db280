package fault

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// restartingAnnotation is on a pod from when its images are restored until its containers run them.
const restartingAnnotation = "ballast.ops/restarting"

// Restarting is the note under restartingAnnotation.
type Restarting struct {
	Version int   `json:"version"`
	Owner   Owner `json:"owner"`
	// Restored is zero where the restart counts from before the pause are not known.
	Restored   time.Time    `json:"restored,omitzero"`
	Image      string       `json:"image,omitempty"`
	Containers []savedImage `json:"containers"`
}

// RestartingOf reads the note of a pod that has its images back, and was not yet seen running them.
func RestartingOf(pod *corev1.Pod) (note Restarting, found bool) {
	found = json.Unmarshal([]byte(pod.Annotations[restartingAnnotation]), &note) == nil && note.Version == tagVersion
	note.Owner.Kind, note.Owner.Name = state.Sanitize(note.Owner.Kind), state.Sanitize(note.Owner.Name)
	return note, found
}

// notStarted wraps every reason why a pod with its images back does not run them.
type notStarted struct{ error }

func (n notStarted) Unwrap() error { return n.error }

// IsNotStarted reports whether err means that a pause is undone, but its pod has not started again.
func IsNotStarted(err error) bool { return errors.As(err, new(notStarted)) }

// Check says why the pod has not started again, or is nil. Readiness cannot tell: a pause image
// with no probe reads Ready, and so does a container that is being stopped.
func (note Restarting) Check(pod *corev1.Pod) error {
	if pod.DeletionTimestamp != nil {
		return nil
	}
	for _, saved := range note.Containers {
		if err := note.checkContainer(pod, saved); err != nil {
			return saved.notStarted(pod, err)
		}
	}
	return nil
}

func (saved savedImage) notStarted(pod *corev1.Pod, why error) error {
	return notStarted{fmt.Errorf("pod %s has its images back, but container %s %w", pod.Name, state.Sanitize(saved.Name), why)}
}

func (note Restarting) checkContainer(pod *corev1.Pod, saved savedImage) error {
	status := StatusOf(pod, saved.Name)
	paused := runsPause(status, note.Image) && !looksLikePause(saved.Image)
	lasting := slices.ContainsFunc(Containers(pod), func(c corev1.Container) bool { return c.Name == saved.Name })
	counted := !note.Restored.IsZero()
	grace := time.Duration(ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, 0)) * time.Second
	crashed := ""
	if crash := saved.crashIn(status); crash != nil {
		crashed = describeCrash(crash) + " and "
	}
	switch waiting := status.State.Waiting; {
	case paused && !lasting:
		return worker.Terminalf("runs the pause image, and the kubelet restarts no init container; delete the pod")
	case paused:
		return worker.Waiting("still runs the pause image")
	case !lasting || saved.Idle:
		return nil
	case waiting != nil && strings.Contains(waiting.Reason, "Image") && note.isAboutPause(waiting.Message, saved):
		return worker.Waiting("waits for the node to get over its failed pull of the pause image %s; check --pause-image", state.Sanitize(note.Image))
	case waiting != nil && strings.Contains(waiting.Reason, "Image"):
		return fmt.Errorf("cannot pull %s: %s: %.200s; make that image available to node %s", state.Sanitize(saved.Image), state.Sanitize(waiting.Reason), state.Sanitize(waiting.Message), pod.Spec.NodeName)
	case waiting != nil:
		reason, _, _ := strings.Cut(waiting.Message, " restarting failed container")
		return worker.Waiting("%s", strings.TrimSuffix(fmt.Sprintf("%sis in %s: %.200s", crashed, state.Sanitize(waiting.Reason), state.Sanitize(reason)), ": "))
	case status.State.Running == nil:
		return worker.Waiting("%shas not started again", crashed)
	case counted && status.RestartCount > saved.Restarts:
		return nil
	// The first container may still be using its grace period. Before 1.34 only time can tell.
	case pod.Status.ObservedGeneration > 0 && pod.Status.ObservedGeneration < pod.Generation,
		pod.Status.ObservedGeneration == 0 && counted && time.Since(note.Restored) < grace+5*time.Second:
		return worker.Waiting("may still be stopping")
	}
	return nil
}

// isAboutPause tells whose pull failed: the kubelet goes on reporting the pause image's for a while after the restore.
func (note Restarting) isAboutPause(message string, saved savedImage) bool {
	own := strings.Contains(message, `"`+saved.Image+`"`) || strings.Contains(message, "/"+saved.Image+`"`)
	return !own && note.Image != "" && strings.Contains(message, note.Image)
}

func runsPause(status corev1.ContainerStatus, pauseImage string) bool {
	// A runtime adds the registry to a name, and gives an image named by digest only in the ID.
	return status.State.Running != nil && slices.ContainsFunc([]string{status.Image, status.ImageID}, func(image string) bool {
		return looksLikePause(image) || pauseImage != "" && strings.HasSuffix("/"+image, "/"+pauseImage)
	})
}

// settle removes the note once the pod runs again, and has stayed up.
func (c Injector) settle(ctx context.Context, pod *corev1.Pod, note Restarting) error {
	if err := note.checkUp(pod, c.Uptimes, time.Now()); err != nil {
		return err
	}
	patch := newPatch(pod)
	patch.Metadata.Annotations[restartingAnnotation] = nil
	_, err := c.send(ctx, pod, patch)
	return err
}

// CheckRestarted reads back a pod whose images the restore Job or Chaos Mesh restored, and so has no note.
func (c Injector) CheckRestarted(ctx context.Context, target Target) error {
	err := c.withLivePod(ctx, target, func(pod *corev1.Pod) error {
		if _, paused := PauseOf(pod); paused || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			return nil // another owner has paused it since, or it has ended
		}
		note := Restarting{Image: c.PauseImage}
		eachContainer(pod, func(container corev1.Container, init bool) {
			note.Containers = append(note.Containers, savedImage{Name: container.Name, Image: container.Image, Init: init, Idle: pod.Status.Phase == corev1.PodPending})
		})
		return note.checkUp(pod, c.Uptimes, time.Now())
	})
	return ignoreGone(err)
}
