package pods

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// ErrNotRunning marks a pod that Kubernetes itself says is not serving.
var ErrNotRunning = errors.New("not running")

// ErrDialOff marks a pod that ballast has been told not to connect to.
var ErrDialOff = errors.New("--redis-dial is off, so ballast connects to no Redis pod")

// rereadAfter is how soon a way in that failed is worked out again.
const rereadAfter = 2 * time.Second

// Finder turns cached pods into endpoints. It is safe for concurrent use.
type Finder struct {
	client   *kube.Client
	cache    *kube.Cache
	dial     string
	watching sync.Once

	mu     sync.Mutex
	access map[types.UID]*knownAccess
}

type knownAccess struct {
	mu sync.Mutex
	access
	err         error
	read        time.Time
	invalidated bool
}

// NewFinder makes a finder that reaches pods as --redis-dial says: "direct", "off", or else by port-forward.
func NewFinder(client *kube.Client, cache *kube.Cache, dial string) *Finder {
	return &Finder{client: client, cache: cache, dial: dial, access: map[types.UID]*knownAccess{}}
}

// Direct reports whether pods are dialled without the API server.
func (f *Finder) Direct() bool { return f.dial == "direct" }

// Off reports whether no pod is dialled, and no Secret read for its password.
func (f *Finder) Off() bool { return f.dial == "off" }

// Pods returns the cached pods of a namespace that look like Redis servers.
func (f *Finder) Pods(ctx context.Context, namespace string) ([]*corev1.Pod, error) {
	informer := f.cache.Pods()
	f.watching.Do(func() { informer.OnChange(f.dropGone) })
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
	return slices.DeleteFunc(informer.List(namespace), func(pod *corev1.Pod) bool { return Server(pod) == nil }), nil
}

func (f *Finder) dropGone(before, after *corev1.Pod) {
	if after == nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.access, before.UID)
	}
}

// Config returns the way to the Redis pods of some workloads, or of all if none is named.
func (f *Finder) Config(namespace string, workloads ...string) pool.Config {
	config := pool.Config{
		Endpoints: func(ctx context.Context) ([]pool.Endpoint, error) { return f.endpoints(ctx, namespace, workloads) },
		Rejected:  func(e pool.Endpoint) { f.invalidate(types.UID(e.Instance)) },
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
			_, text, _ := net.SplitHostPort(e.Address)
			port, _ := strconv.Atoi(text)
			return f.client.DialPod(ctx, namespace, e.Name, port)
		}
	}
	return config
}

// invalidate has the way into a pod read again, as its Secret may have changed.
func (f *Finder) invalidate(pod types.UID) {
	known := f.known(pod)
	known.mu.Lock()
	defer known.mu.Unlock()
	known.invalidated = true
}

func (f *Finder) known(pod types.UID) *knownAccess {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.access[pod] == nil {
		f.access[pod] = &knownAccess{}
	}
	return f.access[pod]
}

func (f *Finder) endpoints(ctx context.Context, namespace string, workloads []string) ([]pool.Endpoint, error) {
	pods, err := f.Pods(ctx, namespace)
	if err != nil {
		return nil, err
	}
	wanted := func(workload string) bool { return len(workloads) == 0 || slices.Contains(workloads, workload) }
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !wanted(Workload(pod)) })
	endpoints := make([]pool.Endpoint, len(pods))
	var reading sync.WaitGroup
	for i, pod := range pods {
		reading.Go(func() { endpoints[i] = f.endpoint(ctx, pod) })
	}
	reading.Wait()
	for _, set := range f.cache.StatefulSets().List(namespace) {
		if wanted(set.Name) && RunsServers(set) {
			endpoints = append(endpoints, absentPods(set, pods)...)
		}
	}
	return slices.DeleteFunc(endpoints, func(e pool.Endpoint) bool { return e.Name == "" }), nil
}

// absentPods stands in for pods that should exist: each may come back as a node that is missed.
func absentPods(set *appsv1.StatefulSet, pods []*corev1.Pod) []pool.Endpoint {
	var absent []pool.Endpoint
	for i := range kube.Replicas(set) {
		name := fmt.Sprintf("%s-%d", set.Name, kube.FirstOrdinal(set)+i)
		if !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Name == name }) {
			absent = append(absent, pool.Endpoint{Name: name, Err: fmt.Errorf("%w: the pod does not exist yet", ErrNotRunning)})
		}
	}
	return absent
}

// endpoint returns the zero value for a pod that turns out not to be a server.
func (f *Finder) endpoint(ctx context.Context, pod *corev1.Pod) pool.Endpoint {
	endpoint := pool.Endpoint{Name: pod.Name, Host: pod.Spec.NodeName, Instance: string(pod.UID)}
	if pod.Status.PodIP != "" {
		endpoint.Address = net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(declaredPort(Server(pod))))
	}
	if endpoint.Err = whyNotRunning(pod); endpoint.Err != nil {
		return endpoint
	}
	if f.Off() {
		endpoint.Err = ErrDialOff
		return endpoint
	}
	known := f.known(pod.UID)
	known.mu.Lock()
	defer known.mu.Unlock()
	if known.read.IsZero() || (known.err != nil || known.invalidated) && time.Since(known.read) > rereadAfter {
		whole, err := f.client.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
		if err == nil {
			known.access, err = readAccess(ctx, f.client.CoreV1(), whole)
		}
		known.err, known.invalidated = err, false
		if ctx.Err() == nil {
			known.read = time.Now()
		}
	}
	if known.err != nil {
		endpoint.Err = known.err
		return endpoint
	}
	if !known.isServer {
		return pool.Endpoint{}
	}
	endpoint.Address = net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(known.port))
	endpoint.Credentials, endpoint.MemoryLimit = known.credentials, known.memoryLimit
	return endpoint
}

func whyNotRunning(pod *corev1.Pod) error {
	server := Server(pod)
	why := ""
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == server.Name && status.State.Waiting != nil {
			why = status.State.Waiting.Reason
		} else if status.Name == server.Name && status.State.Terminated != nil {
			why = "its container has exited"
		}
	}
	switch {
	case pod.DeletionTimestamp != nil:
		why = "the pod is terminating"
	case imageName(server.Image) == "pause":
		why = "the pod is paused by a fault"
	case pod.Status.PodIP == "" || pod.Status.Phase != corev1.PodRunning:
		why = cmp.Or(why, "the pod is "+string(pod.Status.Phase))
	}
	if why == "" {
		return nil
	}
	return fmt.Errorf("%w: %s", ErrNotRunning, why)
}
