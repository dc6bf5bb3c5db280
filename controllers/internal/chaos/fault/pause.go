package fault

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ballast-ops/ballast/internal/state"
)

const pauseAnnotation = "ballast.ops/paused"

// Pause swaps every image of a pod for one that does nothing: Chaos Mesh's pod-failure.
type Pause struct{ Cluster }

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
	// Key is the annotation under which Chaos Mesh would look for the image.
	Key string `json:"key"`
}

// PauseOf reads the note of a pod that ballast or Chaos Mesh has paused.
func PauseOf(pod *corev1.Pod) (Paused, bool) {
	var note Paused
	if text := pod.Annotations[pauseAnnotation]; text != "" && json.Unmarshal([]byte(text), &note) == nil && note.Version == tagVersion {
		note.Owner.Kind, note.Owner.Name = state.Clean(note.Owner.Kind), state.Clean(note.Owner.Name)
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
				note.Containers = append(note.Containers, savedImage{Name: container.Name, Image: image, Init: init, Key: key})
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
	if init {
		return container + "-init"
	}
	return container + "-normal"
}

func meshKey(experiment, container string, init bool) string {
	if key := "chaos-mesh-" + experiment + "-pod-failure-" + shortKey(container, init) + "-image"; len(key) <= 63 {
		return key
	}
	return shortKey(container, init)
}

func eachContainer(pod *corev1.Pod, visit func(container corev1.Container, init bool)) {
	for _, container := range pod.Spec.Containers {
		visit(container, false)
	}
	for _, container := range pod.Spec.InitContainers {
		visit(container, true)
	}
}

func (p *podPatch) setImage(name, image string, init bool) {
	if init {
		p.Spec.InitContainers = append(p.Spec.InitContainers, imageChange{name, image})
	} else {
		p.Spec.Containers = append(p.Spec.Containers, imageChange{name, image})
	}
}

// Apply implements Fault. It is confirmed once the node has stopped the real containers.
func (p Pause) Apply(ctx context.Context, injection Injection) error {
	apply := func(pod *corev1.Pod) error {
		note, paused := PauseOf(pod)
		if _, ours := pauseBy(pod, injection.Owner); paused && !ours {
			return Permanent(fmt.Errorf("pod %s is already paused by %s; recover that first", pod.Name, note.Owner))
		} else if !paused {
			return p.swap(ctx, pod, injection)
		}
		return note.confirm(pod)
	}
	if cached, ok := p.cached(injection.Target); ok {
		// Any other answer may come from a stale cache.
		if err := apply(cached); !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) && !IsPermanent(err) {
			return err
		}
	}
	return p.withLivePod(ctx, injection.Target, apply)
}

// swap saves the images and replaces them in one write.
func (p Pause) swap(ctx context.Context, pod *corev1.Pod, injection Injection) error {
	if err := checkTarget(pod); err != nil {
		return err
	}
	note, patch := Paused{Version: tagVersion, Owner: injection.Owner, Until: injection.Until.UTC(), Image: p.PauseImage}, newPatch(pod)
	eachContainer(pod, func(container corev1.Container, init bool) {
		if container.Image == p.PauseImage {
			return
		}
		saved := savedImage{Name: container.Name, Image: container.Image, Init: init, Restarts: statusOf(pod, container.Name).RestartCount}
		if key := meshKey(injection.Owner.Name, container.Name, init); injection.Owner.Kind == "podchaos" && len(key) <= 63 {
			saved.Key, patch.Metadata.Annotations[key] = key, &container.Image
		}
		note.Containers = append(note.Containers, saved)
		patch.setImage(container.Name, p.PauseImage, init)
	})
	if len(note.Containers) == 0 {
		return Permanent(fmt.Errorf("pod %s already runs the pause image", pod.Name))
	}
	text, err := json.Marshal(note)
	if err != nil {
		return err
	}
	patch.Metadata.Annotations[pauseAnnotation] = new(string(text))
	if pod, err = p.send(ctx, pod, patch); err != nil {
		return err
	}
	return note.confirm(pod)
}

func statusOf(pod *corev1.Pod, container string) corev1.ContainerStatus {
	if at := slices.IndexFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name == container }); at >= 0 {
		return pod.Status.ContainerStatuses[at]
	}
	return corev1.ContainerStatus{}
}

func (note Paused) confirm(pod *corev1.Pod) error {
	for _, saved := range note.Containers {
		if status := statusOf(pod, saved.Name); note.Version > 0 && !saved.Init && status.State.Running != nil && status.RestartCount <= saved.Restarts {
			return pending{"waiting for the node to stop container " + saved.Name}
		}
	}
	return nil
}

// resume restores only images that are still the pause image: one changed meanwhile was meant.
func (c Cluster) resume(ctx context.Context, pod *corev1.Pod, note Paused) error {
	patch := newPatch(pod)
	patch.Metadata.Annotations[pauseAnnotation] = nil
	for _, saved := range note.Containers {
		if saved.Key != "" {
			patch.Metadata.Annotations[saved.Key] = nil
		}
		eachContainer(pod, func(container corev1.Container, init bool) {
			// An admission webhook may have pointed the pause image at a mirror.
			if container.Name == saved.Name && init == saved.Init && (container.Image == note.Image || looksLikePause(container.Image)) {
				patch.setImage(saved.Name, saved.Image, init)
			}
		})
	}
	_, err := c.send(ctx, pod, patch)
	return err
}

// Lingers says how a pause that has been recovered still shows on a pod, or is nil. Readiness cannot
// tell: a pause image with no probe reads Ready, and so does a container that is being stopped.
// before is the pod ahead of the pause. With mayBeMissed, the node may never have seen the swap.
func (p Pause) Lingers(before, now *corev1.Pod, mayBeMissed bool) error {
	// A runtime adds the registry to a name, and gives an image named by digest only in the ID.
	isPause := func(image string) bool {
		return looksLikePause(image) || strings.HasSuffix("/"+image, "/"+p.PauseImage)
	}
	for _, container := range before.Spec.Containers {
		switch status := statusOf(now, container.Name); {
		case isPause(container.Image):
		case isPause(status.Image) || isPause(status.ImageID):
			return fmt.Errorf("%s still runs the pause image", now.Name)
		case status.State.Running == nil, !mayBeMissed && status.RestartCount <= statusOf(before, container.Name).RestartCount:
			return fmt.Errorf("%s has not restarted", now.Name)
		}
	}
	return nil
}
