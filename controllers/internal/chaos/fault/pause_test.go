package fault

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestAPauseLingersUntilTheRealContainerRunsAgain(t *testing.T) {
	pod := func(image, imageID string, restarts int32) *corev1.Pod {
		return &corev1.Pod{
			Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "db:1"}, {Name: "never swapped", Image: "idle:1"}}},
			Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{
				Name: "main", Image: image, ImageID: imageID, RestartCount: restarts, Ready: true, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
			}}},
		}
	}
	before, stopped := pod("db:1", "", 4), pod("db:1", "", 5)
	stopped.Status.ContainerStatuses[0].State.Running = nil
	for name, c := range map[string]struct {
		now         *corev1.Pod
		mayBeMissed bool
		want        string
	}{
		"being stopped":                  {before, false, "has not restarted"},
		"stopped":                        {stopped, true, "has not restarted"},
		"restarted into the pause image": {pod("docker.io/library/idle:1", "", 5), false, "still runs the pause image"},
		"into one named by digest":       {pod("sha256:1", "mirror/pause@sha256:2", 5), true, "still runs the pause image"},
		"back":                           {pod("docker.io/library/db:1", "", 6), false, "<nil>"},
		"never touched":                  {before, true, "<nil>"},
	} {
		if got := fmt.Sprint(Pause{Cluster{PauseImage: "idle:1"}}.Lingers(before, c.now, c.mayBeMissed)); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
