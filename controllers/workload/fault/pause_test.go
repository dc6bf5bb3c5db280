package fault

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestAPodHasStartedAgainOnlyWhenItRunsItsOwnImage(t *testing.T) {
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	waiting := func(reason, message string) corev1.ContainerState {
		return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
	}
	for name, c := range map[string]struct {
		status   corev1.ContainerStatus
		observed int64
		ago      time.Duration
		want     string
	}{
		"being stopped":                    {status: corev1.ContainerStatus{State: running, RestartCount: 4}, observed: 2, ago: time.Hour, want: "may still be stopping"},
		"the node never saw the pause":     {status: corev1.ContainerStatus{State: running, RestartCount: 4}, observed: 3, want: "<nil>"},
		"an older node, within the grace":  {status: corev1.ContainerStatus{State: running, RestartCount: 4}, want: "may still be stopping"},
		"an older node, after the grace":   {status: corev1.ContainerStatus{State: running, RestartCount: 4}, ago: time.Hour, want: "<nil>"},
		"stopped":                          {status: corev1.ContainerStatus{RestartCount: 5}, observed: 3, want: "has not started again"},
		"running the pause image":          {status: corev1.ContainerStatus{State: running, RestartCount: 5, Image: "docker.io/library/idle:1"}, want: "still runs the pause image"},
		"one named by digest":              {status: corev1.ContainerStatus{State: running, RestartCount: 5, ImageID: "mirror/pause@sha256:2"}, want: "still runs the pause image"},
		"in back-off":                      {status: corev1.ContainerStatus{State: waiting("CrashLoopBackOff", "back-off 40s restarting failed container=main")}, want: "is in CrashLoopBackOff: back-off 40s"},
		"its image is gone":                {status: corev1.ContainerStatus{State: waiting("ErrImagePull", "not found")}, want: "cannot pull db:1: ErrImagePull: not found"},
		"the pause image was never pulled": {status: corev1.ContainerStatus{State: waiting("ImagePullBackOff", `Back-off pulling image "idle:1"`)}, want: "failed pull of the pause image idle:1"},
		"back":                             {status: corev1.ContainerStatus{State: running, RestartCount: 6, Image: "docker.io/library/db:1"}, want: "<nil>"},
	} {
		c.status.Name = "main"
		pod := &corev1.Pod{
			Spec:   corev1.PodSpec{Containers: []corev1.Container{{Name: "main"}, {Name: "down before"}}, TerminationGracePeriodSeconds: new(int64(600))},
			Status: corev1.PodStatus{ObservedGeneration: c.observed, ContainerStatuses: []corev1.ContainerStatus{c.status}},
		}
		pod.Generation = 3
		note := Restarting{Restored: time.Now().Add(-c.ago), Image: "idle:1", Containers: []savedImage{{Name: "main", Image: "db:1", Restarts: 4}, {Name: "down before", Idle: true}}}
		if got := fmt.Sprint(note.Check(pod)); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
