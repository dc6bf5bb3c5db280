package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// kubectlRun plays a Job's pod of kubectl containers, one after the other, with the permissions of its
// service account. It knows the three commands of ballast's restore Job.
type kubectlRun struct {
	stop context.CancelFunc

	mu     sync.Mutex
	states map[string]corev1.ContainerState
}

func runsKubectl(pod *corev1.Pod) bool {
	name, _ := splitImage(pod.Spec.Containers[0].Image)
	return name == "kubectl" && pod.Spec.RestartPolicy == corev1.RestartPolicyNever
}

func (n *Node) startKubectl(key string, pod *corev1.Pod) *kubectlRun {
	ctx, stop := context.WithCancel(n.group.Context())
	run := &kubectlRun{stop: stop, states: map[string]corev1.ContainerState{}}
	set := func(container string, state corev1.ContainerState) {
		run.mu.Lock()
		defer run.mu.Unlock()
		run.states[container] = state
		n.queue.Add(key)
	}
	config := rest.CopyConfig(n.config.API)
	config.ContentType, config.Impersonate.UserName = "", "system:serviceaccount:"+pod.Namespace+":"+pod.Spec.ServiceAccountName
	n.group.Go("kubectl in "+key, func(context.Context) {
		client := kubernetes.NewForConfigOrDie(config) // a copy of one that works
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			ended := &corev1.ContainerStateTerminated{Reason: "Completed", StartedAt: now()}
			set(container.Name, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: ended.StartedAt}})
			if err := kubectl(ctx, client, pod.Namespace, container.Args); err != nil {
				ended.Reason, ended.ExitCode, ended.Message = "Error", 1, err.Error()
			}
			ended.FinishedAt = now()
			set(container.Name, corev1.ContainerState{Terminated: ended})
			if ended.ExitCode != 0 {
				return
			}
		}
	})
	return run
}

func kubectl(ctx context.Context, client kubernetes.Interface, namespace string, args []string) error {
	after := func(prefix string) (string, bool) {
		for _, arg := range args {
			if value, found := strings.CutPrefix(arg, prefix); found {
				return expand(value, nil), true
			}
		}
		return "", false
	}
	pod, _ := after("pod/")
	job, _ := after("job/")
	patch, patches := after("--patch=")
	switch {
	case len(args) == 4 && args[1] == "can-i":
		review, err := client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
			Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: args[2], Resource: "pods", Name: pod}},
		}, metav1.CreateOptions{})
		if err == nil && !review.Status.Allowed {
			err = errors.New("no")
		}
		return err
	case slices.Contains(args, "--for=delete"):
		for {
			// Like kubectl's watch, this outlasts a restart of the API server.
			if _, err := client.BatchV1().Jobs(namespace).Get(ctx, job, metav1.GetOptions{}); apierrors.IsNotFound(err) {
				return nil
			} else if apierrors.IsForbidden(err) || ctx.Err() != nil {
				return err
			}
			time.Sleep(500 * time.Millisecond)
		}
	case patches && slices.Contains(args, "--dry-run=client"):
		stored, err := client.CoreV1().RESTClient().Get().Namespace(namespace).Resource("pods").Name(pod).DoRaw(ctx)
		if err != nil {
			return err
		}
		operations, err := jsonpatch.DecodePatch([]byte(patch))
		if err == nil {
			_, err = operations.Apply(stored)
		}
		return err
	case patches:
		_, err := client.CoreV1().Pods(namespace).Patch(ctx, pod, types.JSONPatchType, []byte(patch), metav1.PatchOptions{})
		return err
	}
	return fmt.Errorf("the sandbox's stand-in node does not know kubectl %s", strings.Join(args, " "))
}

func (run *kubectlRun) status(pod *corev1.Pod) corev1.PodStatus {
	run.mu.Lock()
	defer run.mu.Unlock()
	status := *pod.Status.DeepCopy()
	status.Phase = corev1.PodPending
	of := func(containers []corev1.Container, whenDone corev1.PodPhase) (statuses []corev1.ContainerStatus) {
		for _, container := range containers {
			state, started := run.states[container.Name]
			switch {
			case !started:
				state.Waiting = &corev1.ContainerStateWaiting{Reason: "PodInitializing"}
			case state.Terminated != nil && state.Terminated.ExitCode != 0:
				status.Phase = corev1.PodFailed
			case state.Terminated != nil:
				status.Phase = whenDone
			}
			statuses = append(statuses, corev1.ContainerStatus{Name: container.Name, Image: container.Image, State: state})
		}
		return statuses
	}
	status.InitContainerStatuses = of(pod.Spec.InitContainers, corev1.PodPending)
	status.ContainerStatuses = of(pod.Spec.Containers, corev1.PodSucceeded)
	return status
}
