package fault

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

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
