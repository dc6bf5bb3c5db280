package fault

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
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

const (
	// settleTime covers a crash in the first second, and the second that the kubelet takes to notice.
	settleTime = 2 * time.Second
	// A container that has crashed must stay up for twice as long as it did then, within these bounds.
	shortestProof = 10 * time.Second
	longestProof  = 2 * time.Minute
	// clockSlack is how far a node's clock may be behind ours.
	clockSlack = time.Minute
)

var errSettling = worker.Waiting("has only just started")

// IsSettling reports whether err only means that a pod, which shows no sign of trouble, is being watched for a moment.
func IsSettling(err error) bool { return errors.Is(err, errSettling) }

// Uptimes times containers from when this process first saw them run, since a node gives their
// start in whole seconds and by its own clock. The zero value is ready for use.
type Uptimes struct {
	mu    sync.Mutex
	since map[containerRun]time.Time
}

type containerRun struct {
	pod       types.UID
	container string
	restarts  int32
}

func (u *Uptimes) of(pod *corev1.Pod, status corev1.ContainerStatus, now time.Time) time.Duration {
	u.mu.Lock()
	defer u.mu.Unlock()
	run := containerRun{pod.UID, status.Name, status.RestartCount}
	if u.since == nil {
		u.since = map[containerRun]time.Time{}
	}
	if _, seen := u.since[run]; !seen {
		maps.DeleteFunc(u.since, func(_ containerRun, at time.Time) bool { return now.Sub(at) > 2*longestProof })
		u.since[run] = now
	}
	return max(now.Sub(u.since[run]), now.Sub(status.State.Running.StartedAt.Time)-clockSlack)
}

// checkUp is Check, and also wants each container to have stayed up: one that crashes on every start
// reads Running, and with no probe Ready, for a moment each time.
func (note Restarting) checkUp(pod *corev1.Pod, uptimes *Uptimes, now time.Time) error {
	if err := note.Check(pod); err != nil || pod.DeletionTimestamp != nil {
		return err
	}
	var crashed, settling error
	for _, saved := range note.Containers {
		status := StatusOf(pod, saved.Name)
		if saved.Idle || status.State.Running == nil {
			continue
		}
		switch up, crash := uptimes.of(pod, status, now), saved.crashIn(status); {
		case crash != nil && up < proofAfter(crash):
			why := fmt.Sprintf("%s, and has yet to stay up for %s", describeCrash(crash), state.FormatDuration(proofAfter(crash)))
			crashed = cmp.Or(crashed, saved.notStarted(pod, worker.Waiting("%s", why)))
		case up < settleTime:
			settling = cmp.Or(settling, saved.notStarted(pod, errSettling))
		}
	}
	return cmp.Or(crashed, settling)
}

// Crash names a container that has exited since its restore, or is empty.
func (note Restarting) Crash(pod *corev1.Pod) string {
	for _, saved := range note.Containers {
		if crash := saved.crashIn(StatusOf(pod, saved.Name)); crash != nil && !saved.Idle {
			return "container " + state.Sanitize(saved.Name) + " " + describeCrash(crash)
		}
	}
	return ""
}

// crashIn gives the end of the container's last run, if that run was of the restored image.
func (saved savedImage) crashIn(status corev1.ContainerStatus) *corev1.ContainerStateTerminated {
	ended, run := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated), status.RestartCount
	if status.State.Running != nil {
		run--
	}
	// With no count to go by, only the way that a run ended tells it from the pause.
	if ended == nil || neverRan(ended) || run <= saved.LastPaused || saved.LastPaused == 0 && !endedBadly(ended) {
		return nil
	}
	return ended
}

// neverRan is how a pause image ends under a command that it does not have.
func neverRan(ended *corev1.ContainerStateTerminated) bool {
	return ended.Reason == "StartError" || ended.Reason == "ContainerCannotRun"
}

// endedBadly is false for the ways in which a container ends when the kubelet stops it.
func endedBadly(ended *corev1.ContainerStateTerminated) bool {
	const killed, terminated = 128 + 9, 128 + 15
	return ended.Reason == "OOMKilled" || !neverRan(ended) && ended.ExitCode != 0 && ended.ExitCode != killed && ended.ExitCode != terminated
}

// isUp is false for a container that is caught between two crashes.
func isUp(status corev1.ContainerStatus, now time.Time) bool {
	running, last := status.State.Running, status.LastTerminationState.Terminated
	return running != nil && (last == nil || !endedBadly(last) || now.Sub(running.StartedAt.Time) >= proofAfter(last))
}

func proofAfter(crash *corev1.ContainerStateTerminated) time.Duration {
	lasted := min(crash.FinishedAt.Sub(crash.StartedAt.Time), longestProof/2)
	return max(2*lasted, shortestProof)
}

func describeCrash(crash *corev1.ContainerStateTerminated) string {
	if crash.Reason == "OOMKilled" {
		return fmt.Sprintf("has crashed (exit code %d, OOMKilled)", crash.ExitCode)
	}
	return fmt.Sprintf("has crashed (exit code %d)", crash.ExitCode)
}
