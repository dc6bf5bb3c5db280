package fault

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/worker"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func ended(reason string, code int32, lasted time.Duration) corev1.ContainerState {
	return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		Reason: reason, ExitCode: code, StartedAt: metav1.NewTime(noon.Add(-lasted)), FinishedAt: metav1.NewTime(noon),
	}}
}

func runningSince(at time.Time) corev1.ContainerState {
	return corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(at)}}
}

func podWith(status corev1.ContainerStatus) *corev1.Pod {
	status.Name = "main"
	return &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main"}}}, Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{status}}}
}

func TestARestoredContainerMustStayUp(t *testing.T) {
	for name, c := range map[string]struct {
		lastPaused, restarts int32
		last                 corev1.ContainerState
		nodeClock, wait      time.Duration
		want                 string
	}{
		"its first start":                {5, 6, ended("Error", 2, time.Minute), 0, 2 * time.Second, "only just started"},
		"a node whose clock is ahead":    {5, 6, ended("Completed", 0, 0), time.Hour, 2 * time.Second, "only just started"},
		"a node whose clock is behind":   {5, 6, ended("Completed", 0, 0), -30 * time.Second, 2 * time.Second, "only just started"},
		"a late try of the pause image":  {5, 7, ended("StartError", 128, 0), 0, 2 * time.Second, "only just started"},
		"after a crash":                  {5, 7, ended("Error", 1, 0), 0, 10 * time.Second, "has crashed (exit code 1)"},
		"after a clean exit":             {5, 7, ended("Completed", 0, 0), 0, 10 * time.Second, "exit code 0"},
		"after a slow crash":             {5, 7, ended("OOMKilled", 137, 20*time.Second), 0, 40 * time.Second, "exit code 137, OOMKilled"},
		"restored by its Job":            {0, 6, ended("Completed", 0, time.Minute), 0, 2 * time.Second, "only just started"},
		"restored by its Job, and crash": {0, 7, ended("Error", 1, 0), 0, 10 * time.Second, "exit code 1"},
	} {
		pod := podWith(corev1.ContainerStatus{RestartCount: c.restarts, State: runningSince(noon.Add(c.nodeClock)), LastTerminationState: c.last})
		note, uptimes := Restarting{Containers: []savedImage{{Name: "main", LastPaused: c.lastPaused}}}, &Uptimes{}
		for _, after := range []time.Duration{0, c.wait - time.Millisecond} {
			if err := note.checkUp(pod, uptimes, noon.Add(after)); !worker.IsWaiting(err) || !IsNotStarted(err) || !strings.Contains(fmt.Sprint(err), c.want) {
				t.Errorf("%s, after %s: got %v, want %q", name, after, err, c.want)
			}
		}
		if err := note.checkUp(pod, uptimes, noon.Add(c.wait)); err != nil {
			t.Errorf("%s, after %s: %v", name, c.wait, err)
		}
	}
}

func TestAContainerThatCrashedBeforeItsPauseIsNotWaitedFor(t *testing.T) {
	for up, idle := range map[time.Duration]bool{time.Second: true, time.Hour: false} {
		pod := podWith(corev1.ContainerStatus{RestartCount: 3, State: runningSince(time.Now().Add(-up)), LastTerminationState: ended("Error", 1, 0)})
		if note, _ := (Pause{Injector{PauseImage: "pause"}}).prepare(pod, Injection{}); note.Containers[0].Idle != idle {
			t.Errorf("up for %s: got %+v", up, note.Containers[0])
		}
	}
}
