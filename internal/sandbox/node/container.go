package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/ballast-ops/ballast/internal/sandbox/child"
)

// container is the state of one container across its restarts.
type container struct {
	image       string
	starts      int32
	state, last corev1.ContainerState

	process   *child.Process // Nil unless a real server runs.
	address   string
	listening bool

	backoff   time.Duration
	notBefore time.Time
	crashAt   time.Time // Zero unless this run is to crash.
}

const (
	shortestGrace  = 2 * time.Second // As the kubelet's.
	longestBackoff = 5 * time.Second
	crashAfter     = 800 * time.Millisecond
)

// syncContainer brings a container in line with its spec.
func (n *Node) syncContainer(ctx context.Context, pod *corev1.Pod, spec *corev1.Container, running *runningPod) {
	c := running.containers[spec.Name]
	if c.image != spec.Image {
		c.stop(ctx, ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, 0))
		c.image, c.backoff, c.notBefore = spec.Image, 0, time.Time{}
	}
	if c.process != nil && c.process.Exited() {
		if time.Since(c.state.Running.StartedAt.Time) > 2*longestBackoff {
			c.backoff = 0
		}
		c.stop(ctx, 0)
		c.backOff("CrashLoopBackOff", "the server ended; its log is "+n.logPath(pod, spec))
	}
	if c.state.Running != nil && !c.crashAt.IsZero() && !time.Now().Before(c.crashAt) {
		c.stop(ctx, 0)
		c.last.Terminated.Reason, c.last.Terminated.ExitCode = "Error", 1
		c.backOff("CrashLoopBackOff", "back-off restarting failed container="+spec.Name)
	}
	if c.state.Running == nil && !time.Now().Before(c.notBefore) {
		if pod.Annotations[UnpullableAnnotation] == spec.Image {
			c.backOff("ImagePullBackOff", fmt.Sprintf("Back-off pulling image %q", spec.Image))
		} else if err := n.start(ctx, pod, spec, running); err != nil {
			c.backOff("CreateContainerConfigError", err.Error())
		}
	}
	switch {
	case c.state.Running == nil:
		n.queue.AddAfter(running.key, time.Until(c.notBefore))
	case !c.crashAt.IsZero():
		n.queue.AddAfter(running.key, time.Until(c.crashAt))
	case c.process != nil && !c.listening:
		c.listening = accepts(c.address)
		if !c.listening {
			n.queue.AddAfter(running.key, 20*time.Millisecond)
		}
	}
}

func (n *Node) start(ctx context.Context, pod *corev1.Pod, spec *corev1.Container, running *runningPod) error {
	c := running.containers[spec.Name]
	if isRedisImage(spec.Image) {
		if err := n.startRedis(ctx, pod, spec, running); err != nil {
			return err
		}
	}
	c.crashAt = (time.Time{})
	if pod.Annotations[CrashingAnnotation] == spec.Image {
		c.crashAt = time.Now().Add(crashAfter)
	}
	c.starts++
	c.state = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now()}}
	return nil
}

func (n *Node) startRedis(ctx context.Context, pod *corev1.Pod, spec *corev1.Container, running *runningPod) error {
	sources := podSources{client: n.cluster.Client, pod: pod, ip: running.ip}
	env, err := sources.environment(ctx, spec)
	if err != nil {
		return err
	}
	args, isServer, err := serverArgs(spec, env)
	if err != nil || !isServer {
		return err
	}
	server := serverFor(spec.Image, n.config.Redis)
	if server == "" {
		return errors.New("the sandbox has no Redis: install the package redis-server")
	}
	files, err := n.mount(ctx, sources, spec, running.dir)
	if err != nil {
		return err
	}
	config, err := redisConfig(args, running.ip, files)
	if err != nil {
		return err
	}
	// A file keeps passwords out of the process list.
	configPath := filepath.Join(running.dir, spec.Name+".conf")
	if err := os.WriteFile(configPath, []byte(config.text), 0o600); err != nil {
		return err
	}
	cmd := exec.Command(server, configPath)
	cmd.Env = []string{"LC_ALL=C"}
	cmd.Dir = files.hostPath(".")
	if err := errors.Join(os.MkdirAll(cmd.Dir, 0o700), os.MkdirAll(config.dir, 0o700)); err != nil {
		return err
	}
	process, err := child.Start(cmd, n.logPath(pod, spec))
	if err != nil {
		return err
	}
	c := running.containers[spec.Name]
	c.process, c.address, c.listening = process, net.JoinHostPort(running.ip, config.port), false
	n.group.Go("exit of "+running.key, func(ctx context.Context) {
		if process.Wait(ctx) {
			n.queue.Add(running.key)
		}
	})
	return nil
}

func (n *Node) logPath(pod *corev1.Pod, spec *corev1.Container) string {
	return filepath.Join(n.config.LogsDir, fmt.Sprintf("%s_%s_%s.log", pod.Namespace, pod.Name, spec.Name))
}

func (c *container) stop(ctx context.Context, graceSeconds int64) {
	if c.state.Running == nil {
		return
	}
	ended := &corev1.ContainerStateTerminated{Reason: "Completed", StartedAt: c.state.Running.StartedAt}
	if c.process != nil {
		c.process.Stop(ctx, max(shortestGrace, time.Duration(graceSeconds)*time.Second))
		if code := c.process.ExitCode(); code > 0 {
			ended.Reason, ended.ExitCode = "Error", int32(code)
		} else if code < 0 {
			ended.Reason, ended.ExitCode = "Error", 137
		}
	}
	ended.FinishedAt = now()
	c.process, c.state, c.last = nil, corev1.ContainerState{}, corev1.ContainerState{Terminated: ended}
}

func (c *container) backOff(reason, message string) {
	c.backoff = min(max(2*c.backoff, 100*time.Millisecond), longestBackoff)
	c.notBefore = time.Now().Add(c.backoff)
	c.state = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
}

func (c *container) ready(spec *corev1.Container) bool {
	switch {
	case c.state.Running == nil:
		return false
	case isPauseImage(c.image):
		return spec.ReadinessProbe == nil
	default:
		return c.process == nil || c.listening
	}
}

func accepts(address string) bool {
	conn, err := net.DialTimeout("tcp", address, time.Second)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

const hostIP = "127.0.0.1"

// podStatus is what a kubelet would report. It keeps others' conditions.
func podStatus(pod *corev1.Pod, running *runningPod, now metav1.Time) corev1.PodStatus {
	status := *pod.Status.DeepCopy()
	status.Phase, status.StartTime = corev1.PodRunning, &running.started
	status.ObservedGeneration = pod.Generation
	status.HostIP, status.HostIPs = hostIP, []corev1.HostIP{{IP: hostIP}}
	status.PodIP, status.PodIPs = running.ip, []corev1.PodIP{{IP: running.ip}}
	status.ContainerStatuses, status.InitContainerStatuses, status.EphemeralContainerStatuses = nil, nil, nil

	allReady := true
	for i := range pod.Spec.Containers {
		spec := &pod.Spec.Containers[i]
		c := running.containers[spec.Name]
		entry := corev1.ContainerStatus{
			Name: spec.Name, Image: c.image, State: c.state, LastTerminationState: c.last,
			RestartCount: max(0, c.starts-1),
			Started:      new(c.state.Running != nil),
			Ready:        c.ready(spec) && pod.Annotations[UnreadyAnnotation] != "true",
		}
		if c.starts == 0 {
			status.Phase = corev1.PodPending
		} else {
			entry.ContainerID = fmt.Sprintf("sandbox://%s-%s-%d", pod.UID, spec.Name, c.starts)
		}
		allReady = allReady && entry.Ready
		status.ContainerStatuses = append(status.ContainerStatuses, entry)
	}
	for _, spec := range pod.Spec.InitContainers {
		status.InitContainerStatuses = append(status.InitContainerStatuses, initStatus(spec, running.started))
	}
	for _, spec := range pod.Spec.EphemeralContainers {
		status.EphemeralContainerStatuses = append(status.EphemeralContainerStatuses, corev1.ContainerStatus{
			Name: spec.Name, Image: spec.Image,
			State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{
				Reason: "CreateContainerError", Message: "the sandbox's stand-in node runs no ephemeral containers",
			}},
		})
	}
	setCondition(&status, corev1.PodScheduled, true, now)
	setCondition(&status, corev1.PodInitialized, true, now)
	setCondition(&status, corev1.ContainersReady, allReady, now)
	setCondition(&status, corev1.PodReady, allReady, now)
	return status
}

func initStatus(spec corev1.Container, started metav1.Time) corev1.ContainerStatus {
	status := corev1.ContainerStatus{Name: spec.Name, Image: spec.Image, Ready: true}
	if sidecar := spec.RestartPolicy != nil; sidecar {
		status.Started, status.State.Running = new(true), &corev1.ContainerStateRunning{StartedAt: started}
	} else {
		status.State.Terminated = &corev1.ContainerStateTerminated{Reason: "Completed", StartedAt: started, FinishedAt: started}
	}
	return status
}

func setCondition(status *corev1.PodStatus, kind corev1.PodConditionType, holds bool, now metav1.Time) {
	condition := corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: now}
	if !holds {
		condition.Status, condition.Reason = corev1.ConditionFalse, "ContainersNotReady"
	}
	for i, old := range status.Conditions {
		if old.Type == kind {
			if old.Status != condition.Status {
				status.Conditions[i] = condition
			}
			return
		}
	}
	status.Conditions = append(status.Conditions, condition)
}
