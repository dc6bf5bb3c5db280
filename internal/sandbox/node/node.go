// Package node stands in for the scheduler and the kubelets. It runs Redis
// containers as real processes and marks all others running.
package node

import (
	"context"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/ballast-ops/ballast/internal/sandbox/loop"
	"github.com/ballast-ops/ballast/internal/worker"
)

// UnreadyAnnotation, set to "true" on a pod, makes it fail its readiness.
const UnreadyAnnotation = "sandbox.ballast.ops/unready"

// UnpullableAnnotation, on a pod, names an image that cannot be pulled for it.
const UnpullableAnnotation = "sandbox.ballast.ops/unpullable"

// CrashingAnnotation, on a pod, names an image whose containers exit soon after each start.
const CrashingAnnotation = "sandbox.ballast.ops/crashing"

// There are three Node objects so that replicas can sit apart from their masters.
var nodeNames = []string{"node-a", "node-b", "node-c"}

// Config says where the node keeps its files and which Redis it runs.
type Config struct {
	PodsDir, VolumesDir, LogsDir string
	Redis                        string       // Empty when there is none.
	API                          *rest.Config // Of a user who may impersonate.
}

// Node runs the pods of all the sandbox's Node objects.
type Node struct {
	config    Config
	cluster   *loop.Cluster
	group     *worker.Group
	queue     loop.Queue
	addresses addresses

	mu   sync.Mutex
	pods map[string]*runningPod
}

// runningPod is touched only by the worker that holds the pod's key.
type runningPod struct {
	key        string
	uid        types.UID
	ip         string
	dir        string
	started    metav1.Time
	containers map[string]*container
	kubectl    *kubectlRun // Nil unless the pod is a Job of kubectl commands.
}

// New returns a node that has not started yet.
func New(group *worker.Group, cluster *loop.Cluster, config Config) *Node {
	return &Node{config: config, cluster: cluster, group: group, pods: map[string]*runningPod{}}
}

// Start registers the Node objects and serves pods until the group stops.
func (n *Node) Start(ctx context.Context) error {
	for _, name := range nodeNames {
		if err := n.register(ctx, name); err != nil {
			return fmt.Errorf("register %s: %w", name, err)
		}
	}
	n.queue = loop.NewQueue(n.group, "pod", 16, n.reconcile)
	n.cluster.Pods.OnChange(func(key string, _ *corev1.Pod) { n.queue.Add(key) })
	n.cluster.Claims.OnChange(func(key string, _ *corev1.PersistentVolumeClaim) {
		for _, pod := range n.cluster.PodsOfClaim(key) {
			n.queue.Add(pod.Namespace + "/" + pod.Name)
		}
	})
	return nil
}

// CheckRedisPorts fails when a server that listens on every address of this
// machine holds a port that the pods need.
func (n *Node) CheckRedisPorts() error {
	ip, err := n.addresses.next()
	if err != nil {
		return err
	}
	for _, port := range []string{"6379", "16379"} {
		listener, err := net.Listen("tcp4", net.JoinHostPort(ip, port))
		if err != nil {
			return fmt.Errorf("another program holds port %s on every address; bind it to 127.0.0.1 or stop it", port)
		}
		_ = listener.Close()
	}
	return nil
}

// Close kills every pod's processes. Call it after the group has stopped.
func (n *Node) Close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, pod := range n.pods {
		for _, c := range pod.containers {
			if c.process != nil {
				c.process.Kill()
			}
		}
	}
	n.addresses.release()
}

func (n *Node) register(ctx context.Context, name string) error {
	nodes := n.cluster.Client.CoreV1().Nodes()
	_, err := nodes.Create(ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}},
		Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{
			Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "StandIn", LastTransitionTime: metav1.Now(),
		}}},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	// Admission taints a new node, and the controller that would clear it is off.
	_, err = nodes.Patch(ctx, name, types.MergePatchType, []byte(`{"spec":{"taints":null}}`), metav1.PatchOptions{})
	return err
}

func (n *Node) reconcile(ctx context.Context, key string) error {
	pod, found := n.cluster.Pods.Get(key)
	n.mu.Lock()
	running := n.pods[key]
	n.mu.Unlock()
	if running != nil && (!found || pod.UID != running.uid) {
		n.tearDown(ctx, running, 0)
		running = nil
	}
	switch {
	case !found:
		return nil
	case pod.Spec.NodeName == "":
		return n.schedule(ctx, pod)
	case !slices.Contains(nodeNames, pod.Spec.NodeName):
		return nil
	case pod.DeletionTimestamp != nil:
		return n.finishDeletion(ctx, pod, running)
	case pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed:
		n.tearDown(ctx, running, 0)
		return nil
	case running == nil:
		var err error
		if running, err = n.admit(key, pod); err != nil {
			return err
		}
	}
	var status corev1.PodStatus
	if running.kubectl != nil {
		status = running.kubectl.status(pod)
	} else {
		for i := range pod.Spec.Containers {
			n.syncContainer(ctx, pod, &pod.Spec.Containers[i], running)
		}
		status = podStatus(pod, running, now())
	}
	return n.report(ctx, pod, status)
}

func (n *Node) report(ctx context.Context, pod *corev1.Pod, status corev1.PodStatus) error {
	if equality.Semantic.DeepEqual(status, pod.Status) {
		return nil
	}
	pod = pod.DeepCopy()
	pod.Status = status
	_, err := n.cluster.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return ignoreStale(err)
}

func (n *Node) schedule(ctx context.Context, pod *corev1.Pod) error {
	if pod.DeletionTimestamp != nil || pod.Spec.SchedulerName != corev1.DefaultSchedulerName || len(pod.Spec.SchedulingGates) > 0 {
		return nil
	}
	for _, key := range loop.ClaimKeys(pod) {
		if claim, found := n.cluster.Claims.Get(key); !found || claim.Status.Phase != corev1.ClaimBound {
			return nil
		}
	}
	return ignoreStale(n.cluster.Client.CoreV1().Pods(pod.Namespace).Bind(ctx, &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID},
		Target:     corev1.ObjectReference{Kind: "Node", Name: placement(pod.Name)},
	}, metav1.CreateOptions{}))
}

// placement deals a StatefulSet's pods out over the nodes in turn.
func placement(pod string) string {
	ordinal, err := strconv.ParseUint(pod[strings.LastIndex(pod, "-")+1:], 10, 32)
	if err != nil {
		hash := fnv.New32a()
		_, _ = hash.Write([]byte(pod))
		ordinal = uint64(hash.Sum32())
	}
	return nodeNames[ordinal%uint64(len(nodeNames))]
}

func (n *Node) admit(key string, pod *corev1.Pod) (*runningPod, error) {
	ip, err := n.addresses.next()
	if err != nil {
		return nil, err
	}
	running := &runningPod{
		key: key, uid: pod.UID, ip: ip, started: now(),
		dir:        filepath.Join(n.config.PodsDir, string(pod.UID)),
		containers: map[string]*container{},
	}
	for _, spec := range pod.Spec.Containers {
		running.containers[spec.Name] = &container{}
	}
	if runsKubectl(pod) {
		running.kubectl = n.startKubectl(key, pod)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.pods[key] = running
	return running, nil
}

func (n *Node) finishDeletion(ctx context.Context, pod *corev1.Pod, running *runningPod) error {
	// A Job replaces its pod only once that has failed.
	if running != nil && running.kubectl != nil && pod.Status.Phase == corev1.PodPending {
		running.kubectl.stop()
		return n.report(ctx, pod, running.kubectl.status(pod))
	}
	n.tearDown(ctx, running, ptr.Deref(pod.DeletionGracePeriodSeconds, 0))
	return ignoreStale(n.cluster.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)),
		Preconditions:      metav1.NewUIDPreconditions(string(pod.UID)),
	}))
}

func (n *Node) tearDown(ctx context.Context, running *runningPod, graceSeconds int64) {
	if running == nil {
		return
	}
	if running.kubectl != nil {
		running.kubectl.stop()
	}
	for _, c := range running.containers {
		c.stop(ctx, graceSeconds)
	}
	_ = os.RemoveAll(running.dir) // What stays goes with the sandbox's folder.
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.pods, running.key)
}

// ignoreStale drops the errors that mean a newer version of the pod is on
// its way to the cache, which queues the pod again.
func ignoreStale(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// now has the API's precision, so that a stored status equals the one computed.
func now() metav1.Time { return metav1.NewTime(time.Now().Truncate(time.Second)) }

// addresses hands out loopback addresses, each only once. It takes them from
// random 127.a.b.0/24 blocks, and holds a listener in each block so that no
// other sandbox on the machine takes the same one.
type addresses struct {
	mu    sync.Mutex
	block string
	last  int
	held  []net.Listener
}

func (a *addresses) next() (string, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.block == "" || a.last == 254 {
		if err := a.reserveBlock(); err != nil {
			return "", err
		}
	}
	a.last++
	return fmt.Sprintf("%s.%d", a.block, a.last), nil
}

func (a *addresses) reserveBlock() (err error) {
	for range 100 {
		block := fmt.Sprintf("127.%d.%d", 1+rand.IntN(254), rand.IntN(256))
		var listener net.Listener
		if listener, err = net.Listen("tcp4", block+".1:26378"); err == nil {
			a.block, a.last, a.held = block, 1, append(a.held, listener)
			return nil
		}
	}
	return fmt.Errorf("reserve loopback addresses for pods: %w", err)
}

func (a *addresses) release() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, listener := range a.held {
		_ = listener.Close()
	}
	a.held = nil
}
