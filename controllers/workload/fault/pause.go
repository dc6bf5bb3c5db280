package fault

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const pauseAnnotation = "ballast.ops/paused"

// Pause swaps the images of a pod for one that does nothing: Chaos Mesh's pod-failure.
type Pause struct{ Injector }

// Paused is the note on a paused pod.
type Paused struct {
	Version int       `json:"version"`
	Owner   Owner     `json:"owner"`
	Until   time.Time `json:"until"`
	// Image is the pause image; it is empty where Chaos Mesh did the swap.
	Image      string       `json:"image"`
	Containers []savedImage `json:"containers"`
}

type savedImage struct {
	Name  string `json:"name"`
	Image string `json:"image"`
	Init  bool   `json:"init,omitempty"`
	// Restarts is the count before the swap; a higher one shows that the swap has taken effect.
	Restarts int32 `json:"restarts,omitempty"`
	// LastPaused is the count of the pause image's last run; a later run is of the restored image.
	// It is zero until the restore, and where it is not known.
	LastPaused int32 `json:"lastPaused,omitempty"`
	// Idle is true for a container that was not running before the swap, or only between two crashes.
	Idle bool `json:"idle,omitempty"`
	// Key is the annotation under which Chaos Mesh would look for the image.
	Key string `json:"key,omitempty"`
}

// PauseOf reads the note of a pod that ballast or Chaos Mesh has paused.
func PauseOf(pod *corev1.Pod) (Paused, bool) {
	var note Paused
	if text := pod.Annotations[pauseAnnotation]; text != "" && json.Unmarshal([]byte(text), &note) == nil && note.Version == tagVersion {
		note.Owner.Kind, note.Owner.Name = state.Sanitize(note.Owner.Kind), state.Sanitize(note.Owner.Name)
		return note, true
	}
	note = Paused{}
	eachContainer(pod, func(container corev1.Container, init bool) {
		if !looksLikePause(container.Image) {
			return
		}
		for key, image := range pod.Annotations {
			experiment, isLong := strings.CutSuffix(key, "-pod-failure-"+shortKey(container.Name, init)+"-image")
			experiment, isMesh := strings.CutPrefix(experiment, "chaos-mesh-")
			if (isLong && isMesh || key == shortKey(container.Name, init)) && !looksLikePause(image) {
				note.Containers = append(note.Containers, savedImage{Name: container.Name, Image: image, Init: init, Key: key, Idle: pod.Status.Phase == corev1.PodPending})
				if isLong {
					note.Owner = Owner{Kind: "podchaos", Namespace: pod.Namespace, Name: experiment}
				}
				return
			}
		}
	})
	return note, len(note.Containers) > 0
}

// pauseBy also matches what Chaos Mesh did for the same experiment, whose note has no UID.
func pauseBy(pod *corev1.Pod, owner Owner) (Paused, bool) {
	note, paused := PauseOf(pod)
	if paused && note.Version == 0 {
		first := note.Containers[0]
		return note, owner == note.Owner || owner.Kind == "podchaos" && first.Key == meshKey(owner.Name, first.Name, first.Init)
	}
	return note, paused && note.Owner.UID == owner.UID
}

func looksLikePause(image string) bool {
	name := image[strings.LastIndexByte(image, '/')+1:]
	return name == "pause" || strings.HasPrefix(name, "pause:") || strings.HasPrefix(name, "pause@")
}

func shortKey(container string, init bool) string {
	return container + lo.Ternary(init, "-init", "-normal")
}

func meshKey(experiment, container string, init bool) string {
	if key := "chaos-mesh-" + experiment + "-pod-failure-" + shortKey(container, init) + "-image"; len(key) <= 63 {
		return key
	}
	return shortKey(container, init)
}

func (p *podPatch) setImage(name, image string, init bool) {
	if init {
		p.Spec.InitContainers = append(p.Spec.InitContainers, imageChange{name, image})
	} else {
		p.Spec.Containers = append(p.Spec.Containers, imageChange{name, image})
	}
}

// CheckPausable refuses a pod that a pause would end for good, or could not touch.
func CheckPausable(pod *corev1.Pod) error {
	switch {
	case pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed:
		return worker.Terminalf("pod %s has ended or is being deleted, so a pause would do nothing; leave it out", pod.Name)
	case pod.Spec.RestartPolicy == corev1.RestartPolicyNever:
		return worker.Terminalf("pod %s has restartPolicy Never, so it might never start again after a pause; leave it out, or use pod-kill", pod.Name)
	}
	return nil
}

// Apply implements Fault. It is confirmed once the node has stopped the real containers.
func (p Pause) Apply(ctx context.Context, injection Injection) error {
	return p.withLivePod(ctx, injection.Target, func(pod *corev1.Pod) error {
		note, paused := PauseOf(pod)
		if _, ours := pauseBy(pod, injection.Owner); ours {
			return note.confirm(pod)
		} else if paused {
			return worker.Terminalf("pod %s is already paused by %s; recover that first", pod.Name, note.Owner)
		}
		if earlier, found := RestartingOf(pod); found && earlier.Check(pod) != nil {
			return worker.Waiting("waiting for pod %s to start again after %s", pod.Name, earlier.Owner)
		}
		if !time.Now().Before(injection.Until) {
			return worker.Waiting("its deadline has passed")
		}
		if err := errors.Join(checkProtected(pod), CheckPausable(pod)); err != nil {
			return err
		}
		return p.swap(ctx, pod, injection)
	})
}

// swap saves the images and replaces them in one write, once something is there to restore them.
func (p Pause) swap(ctx context.Context, pod *corev1.Pod, injection Injection) error {
	note, patch := p.prepare(pod, injection)
	if len(note.Containers) == 0 {
		return worker.Terminalf("pod %s already runs the pause image", pod.Name)
	}
	timer, err := p.placeRestoreJob(ctx, restoreJob{id: injection.id(), target: pod, note: note, image: p.KubectlImage}, patch)
	if worker.IsTerminal(err) {
		timer, err = nil, p.allowWithoutJob(ctx, pod, err)
	}
	if err == nil {
		err = p.allow(ctx, pod, injection)
	}
	note.Until = injection.end().UTC()
	if err == nil && timer != nil {
		err = p.setTimer(ctx, timer, note.Until)
	}
	if err != nil {
		return err
	}
	text := lo.Must(json.Marshal(note))
	patch.Metadata.Annotations[pauseAnnotation] = new(string(text))
	if pod, err = p.send(ctx, pod, patch); err != nil {
		return refusedOr(err)
	}
	return note.confirm(pod)
}

// prepare leaves ordinary init containers alone: the kubelet never restarts one for a changed image,
// so one that began with the pause image would keep its pod in Init for good.
func (p Pause) prepare(pod *corev1.Pod, injection Injection) (Paused, *podPatch) {
	note, patch := Paused{Version: tagVersion, Owner: injection.Owner, Until: injection.Until.UTC(), Image: p.PauseImage}, newPatch(pod)
	patch.Metadata.Annotations[restartingAnnotation] = nil
	if p.KubectlImage != "" {
		patch.Metadata.Annotations[RestoreLabel] = new(injection.id())
	}
	eachContainer(pod, func(container corev1.Container, init bool) {
		if container.Image == p.PauseImage || init && !isSidecar(container) {
			return
		}
		status := StatusOf(pod, container.Name)
		saved := savedImage{Name: container.Name, Image: container.Image, Init: init, Restarts: status.RestartCount, Idle: !isUp(status, time.Now())}
		if key := meshKey(injection.Owner.Name, container.Name, init); injection.Owner.Kind == "podchaos" && len(key) <= 63 {
			saved.Key, patch.Metadata.Annotations[key] = key, &container.Image
		}
		note.Containers = append(note.Containers, saved)
		patch.setImage(container.Name, p.PauseImage, init)
	})
	return note, patch
}

// confirm does not wait for native sidecars, which older kubelets do not restart for a changed image.
func (note Paused) confirm(pod *corev1.Pod) error {
	for _, saved := range note.Containers {
		status := StatusOf(pod, saved.Name)
		switch waiting := status.State.Waiting; {
		case note.Version == 0 || saved.Init:
		case status.Name == "" || waiting != nil && waiting.Reason == "PodInitializing":
			return worker.Waiting("waiting for pod %s, which has not reached its containers", pod.Name)
		case status.State.Running != nil && status.RestartCount <= saved.Restarts && !runsPause(status, note.Image):
			return worker.Waiting("waiting for the node to stop container %s", saved.Name)
		}
	}
	return nil
}

// Recover implements Fault. It also removes a restore Job whose pause never began, or whose pod is gone.
func (p Pause) Recover(ctx context.Context, injection Injection) (undone bool, err error) {
	if undone, err = p.Injector.Recover(ctx, injection); undone || err != nil {
		return undone, err
	}
	return undone, p.removeRestoreJob(ctx, injection.Target.Namespace, injection.id())
}

// resume restores only images that are still the pause image: one changed meanwhile was meant.
func (c Injector) resume(ctx context.Context, pod *corev1.Pod, note Paused, owner Owner) (*corev1.Pod, error) {
	patch := newPatch(pod)
	patch.Metadata.Annotations[pauseAnnotation], patch.Metadata.Annotations[RestoreLabel] = nil, nil
	restarting := Restarting{Version: tagVersion, Owner: owner, Image: note.Image}
	if note.Version > 0 {
		restarting.Restored = time.Now().UTC()
	}
	for _, saved := range note.Containers {
		if saved.Key != "" {
			patch.Metadata.Annotations[saved.Key] = nil
		}
		saved.Key = ""
		if note.Version > 0 {
			// The node may not have reported the pause's first run yet.
			saved.LastPaused = max(StatusOf(pod, saved.Name).RestartCount, saved.Restarts+1)
		}
		restarting.Containers = append(restarting.Containers, saved)
		eachContainer(pod, func(container corev1.Container, init bool) {
			// An admission webhook may have pointed the pause image at a mirror.
			if container.Name == saved.Name && init == saved.Init && (container.Image == note.Image || looksLikePause(container.Image)) {
				patch.setImage(saved.Name, saved.Image, init)
			}
		})
	}
	text := lo.Must(json.Marshal(restarting))
	patch.Metadata.Annotations[restartingAnnotation] = new(string(text))
	resumed, err := c.send(ctx, pod, patch)
	if id := pod.Annotations[RestoreLabel]; err == nil && id != "" {
		err = c.removeRestoreJob(ctx, pod.Namespace, id)
	}
	return resumed, err
}
