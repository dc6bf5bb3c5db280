package pods

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/samber/lo/parallel"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// Finder turns cached pods into endpoints. It is safe for concurrent use.
type Finder struct {
	client             *kube.Client
	cache              *kube.Cache
	dialer             *podclient.Dialer
	servers, sentinels *podclient.PerPod[access]
}

// NewFinder makes a finder that reaches pods as the dialer does.
func NewFinder(dialer *podclient.Dialer) *Finder {
	return &Finder{
		client: dialer.Client, cache: dialer.Cache, dialer: dialer,
		servers: podclient.NewPerPod(dialer, readAccess), sentinels: podclient.NewPerPod(dialer, readSentinelAccess),
	}
}

// Direct reports whether pods are dialled without the API server.
func (f *Finder) Direct() bool { return f.dialer.Direct() }

// Off reports whether no pod is dialled, and no Secret read for its password.
func (f *Finder) Off() bool { return f.dialer.Off() }

// Pods returns the cached pods of a namespace that look like Redis servers.
func (f *Finder) Pods(ctx context.Context, namespace string) ([]*corev1.Pod, error) {
	return f.podsWith(ctx, namespace, Server)
}

// SentinelPods is Pods for Sentinels.
func (f *Finder) SentinelPods(ctx context.Context, namespace string) ([]*corev1.Pod, error) {
	return f.podsWith(ctx, namespace, Sentinel)
}

func (f *Finder) podsWith(ctx context.Context, namespace string, container func(*corev1.Pod) *corev1.Container) ([]*corev1.Pod, error) {
	informer := f.cache.Pods()
	if err := cmp.Or(informer.WaitSynced(ctx), f.cache.StatefulSets().WaitSynced(ctx)); err != nil {
		return nil, err
	}
	if source := informer.State(namespace); source == state.Forbidden {
		return nil, fmt.Errorf("forbidden: you may not list and watch pods in namespace %s; ask for that, or use another context", namespace)
	} else if source == state.Stale || source == state.Syncing {
		// The watch comes back a little after the link, so an operation must try again.
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("the list of pods in %s is %s", namespace, source))
	} else if source != state.Live {
		return nil, fmt.Errorf("the list of pods in %s is %s", namespace, source)
	}
	return slices.DeleteFunc(informer.List(namespace), func(pod *corev1.Pod) bool { return container(pod) == nil }), nil
}

// Config returns the way to the Redis pods of some workloads, or of all if none is named.
func (f *Finder) Config(namespace string, workloads ...string) pool.Config {
	config := pool.Config{
		Endpoints: func(ctx context.Context) ([]pool.Endpoint, error) { return f.endpoints(ctx, namespace, workloads) },
		Rejected:  func(e pool.Endpoint) { f.servers.Invalidate(types.UID(e.Instance)) },
		Confirm: func(ctx context.Context, e pool.Endpoint) error {
			pod, err := f.client.CoreV1().Pods(namespace).Get(ctx, e.Name, metav1.GetOptions{})
			if host, _, _ := net.SplitHostPort(e.Address); err == nil && (string(pod.UID) != e.Instance || pod.Status.PodIP != host) {
				err = fmt.Errorf("pod %s has just been replaced", e.Name)
			}
			return err
		},
	}
	if !f.Direct() {
		config.Dial = func(ctx context.Context, e pool.Endpoint) (net.Conn, error) {
			return f.client.DialPod(ctx, namespace, e.Name, targetOf(namespace, e).Port)
		}
	}
	return config
}

// HealthConfig is Config for connections that only ask short questions, so that silence means a server that hangs.
func (f *Finder) HealthConfig(namespace string, workloads ...string) pool.Config {
	config := f.Config(namespace, workloads...)
	config.Timeout, config.Hangs = f.dialer.RequestTimeout(), podclient.ErrNoAnswer
	config.Dial = func(ctx context.Context, e pool.Endpoint) (net.Conn, error) {
		return f.dialer.Dial(ctx, targetOf(namespace, e))
	}
	return config
}

// SentinelConfig is HealthConfig for the Sentinels of a namespace.
func (f *Finder) SentinelConfig(namespace string) pool.Config {
	config := f.HealthConfig(namespace)
	config.Rejected = func(e pool.Endpoint) { f.sentinels.Invalidate(types.UID(e.Instance)) }
	config.Endpoints = func(ctx context.Context) ([]pool.Endpoint, error) {
		pods, err := f.SentinelPods(ctx, namespace)
		return f.endpointsOf(ctx, pods, Sentinel, f.sentinels), err
	}
	return config
}

func targetOf(namespace string, e pool.Endpoint) podclient.Target {
	host, text, _ := net.SplitHostPort(e.Address)
	port, _ := strconv.Atoi(text)
	return podclient.Target{Namespace: namespace, Pod: e.Name, IP: host, Port: port, SkipsLoopback: e.SkipsLoopback, NotReady: e.NotReady}
}

func (f *Finder) endpoints(ctx context.Context, namespace string, workloads []string) ([]pool.Endpoint, error) {
	pods, err := f.Pods(ctx, namespace)
	if err != nil {
		return nil, err
	}
	wanted := func(workload string) bool { return len(workloads) == 0 || slices.Contains(workloads, workload) }
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !wanted(Workload(pod)) })
	endpoints := f.endpointsOf(ctx, pods, Server, f.servers)
	for _, set := range f.cache.StatefulSets().List(namespace) {
		if wanted(set.Name) && RunsServers(set) {
			endpoints = append(endpoints, absentPods(set, pods)...)
		}
	}
	return endpoints, nil
}

// absentPods stands in for pods that should exist: each may come back as a node that is missed.
func absentPods(set *appsv1.StatefulSet, pods []*corev1.Pod) []pool.Endpoint {
	var absent []pool.Endpoint
	for i := range kube.Replicas(set) {
		name := fmt.Sprintf("%s-%d", set.Name, kube.FirstOrdinal(set)+i)
		if !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Name == name }) {
			absent = append(absent, pool.Endpoint{Name: name, Err: fmt.Errorf("%w: the pod does not exist yet", podclient.ErrNotRunning)})
		}
	}
	return absent
}

// endpointsOf leaves out the pods that turn out not to be servers.
func (f *Finder) endpointsOf(ctx context.Context, pods []*corev1.Pod, container func(*corev1.Pod) *corev1.Container, known *podclient.PerPod[access]) []pool.Endpoint {
	endpoints := parallel.Map(pods, func(pod *corev1.Pod, _ int) pool.Endpoint {
		return endpointOf(ctx, pod, container(pod), known, cmp.Or(whyLeaving(pod, container(pod)), podclient.CheckRunning(pod, container(pod))))
	})
	return slices.DeleteFunc(endpoints, func(e pool.Endpoint) bool { return e.Name == "" })
}

// Endpoint is the way to one server for as long as it runs, even in a pod that is being stopped.
func (f *Finder) Endpoint(ctx context.Context, pod *corev1.Pod) pool.Endpoint {
	server := cmp.Or(Server(pod), &pod.Spec.Containers[0])
	return endpointOf(ctx, pod, server, f.servers, podclient.CheckRunning(pod, server))
}

func endpointOf(ctx context.Context, pod *corev1.Pod, container *corev1.Container, known *podclient.PerPod[access], notRunning error) pool.Endpoint {
	endpoint := pool.Endpoint{Name: pod.Name, Host: pod.Spec.NodeName, Instance: string(pod.UID), Container: container.Name, Err: notRunning}
	if pod.Status.PodIP != "" {
		endpoint.Address = net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(declaredPort(container)))
	}
	// A client that has ended or is being deleted is still no server.
	if notRunning != nil && len(container.Ports) > 0 {
		return endpoint
	}
	way, err := known.Get(ctx, pod)
	if err == nil && !way.isServer {
		return pool.Endpoint{}
	} else if endpoint.Err = cmp.Or(notRunning, err); endpoint.Err != nil {
		return endpoint
	}
	endpoint.Address = net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(way.port))
	endpoint.Credentials, endpoint.MemoryLimit = way.credentials, way.memoryLimit
	endpoint.CLI, endpoint.SkipsLoopback, endpoint.NotReady = way.cli, way.skipsLoopback, !kube.PodReady(pod)
	return endpoint
}

func whyLeaving(pod *corev1.Pod, server *corev1.Container) error {
	if pod.DeletionTimestamp != nil {
		return fmt.Errorf("%w: the pod is terminating", podclient.ErrNotRunning)
	} else if podclient.ImageName(server.Image) == "pause" {
		return fmt.Errorf("%w: the pod is paused by a fault", podclient.ErrNotRunning)
	}
	return nil
}
