package workload

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"strconv"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"
)

// go-redis has one logger for the process, which prints failed dials over the screen.
func init() { logging.Disable() }

// RedisSpec describes a Redis Cluster in a plain StatefulSet. The first pods
// are the masters, and the rest their replicas.
type RedisSpec struct {
	Slots    []int // For each master; they add up to 16384, and 0 makes an empty master.
	Replicas int   // For each master.
	Keys     int   // Keys 0 to Keys-1 are written, as Key and Value give them.
}

// RedisCluster is a formed cluster. Its password is in the Secret of its name, under "password".
type RedisCluster struct {
	Namespace, Name, Password string

	client kubernetes.Interface
}

// Key names the i-th key that a new cluster is given.
func Key(i int) string { return "cart:" + strconv.Itoa(i) }

// Value is the 100 bytes stored under Key(i).
func Value(i int) string { return fmt.Sprintf("%0100d", i) }

// CreateRedis returns once every node agrees on the cluster and the replicas hold all keys.
func CreateRedis(ctx context.Context, client kubernetes.Interface, set *appsv1.StatefulSet, spec RedisSpec) (*RedisCluster, error) {
	namespace, name := set.Namespace, set.Name
	c := &RedisCluster{Namespace: namespace, Name: name, Password: rand.Text(), client: client}
	_, err := client.CoreV1().Secrets(namespace).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: map[string]string{"password": c.Password},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("create Secret %s: %w", name, err)
	}
	if _, err := Create(ctx, client, set); err != nil {
		return nil, err
	}
	if err := c.form(ctx, spec); err != nil {
		return nil, fmt.Errorf("form the Redis Cluster %s: %w", name, err)
	}
	return c, nil
}

func (s RedisSpec) pods() int { return len(s.Slots) * (1 + s.Replicas) }

// masterOf is shifted by one, which keeps a replica off its master's node when there are three shards.
func (s RedisSpec) masterOf(ordinal int) int { return (ordinal + 1) % len(s.Slots) }

// RedisStatefulSet describes the pods for CreateRedis.
func RedisStatefulSet(namespace, name string, spec RedisSpec) *appsv1.StatefulSet {
	set := StatefulSet(namespace, name, int32(spec.pods()), Claim{Name: "data", Size: "2Gi"})
	c := &set.Spec.Template.Spec.Containers[0]
	c.Name, c.Image = "redis", "redis:7.0"
	c.Args = []string{
		"--cluster-enabled", "yes", "--cluster-announce-ip", "$(POD_IP)",
		"--cluster-node-timeout", "3000",
		"--cluster-allow-replica-migration", "no",
		"--requirepass", "$(REDIS_PASSWORD)", "--masterauth", "$(REDIS_PASSWORD)",
		"--appendonly", "yes", "--appendfsync", "no", "--save", "",
	}
	c.Env = []corev1.EnvVar{
		{Name: "POD_IP", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "status.podIP"}}},
		{Name: "REDIS_PASSWORD", ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
			LocalObjectReference: corev1.LocalObjectReference{Name: name}, Key: "password",
		}}},
	}
	c.Ports = []corev1.ContainerPort{{Name: "redis", ContainerPort: 6379}, {Name: "bus", ContainerPort: 16379}}
	c.ReadinessProbe.ProbeHandler = corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(6379)}}
	return set
}

// Pod names the pod with an ordinal.
func (c *RedisCluster) Pod(ordinal int) string { return fmt.Sprintf("%s-%d", c.Name, ordinal) }

// DialNode returns a client for one pod, at its present address.
func (c *RedisCluster) DialNode(ctx context.Context, ordinal int) (*redis.Client, error) {
	pod, err := c.client.CoreV1().Pods(c.Namespace).Get(ctx, c.Pod(ordinal), metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	address, err := loopbackAddress(pod)
	if err != nil {
		return nil, err
	}
	return redis.NewClient(&redis.Options{Addr: address, Password: c.Password, Protocol: 2}), nil
}

// Dial returns a client for the whole cluster, at its pods' present addresses.
func (c *RedisCluster) Dial(ctx context.Context) (*redis.ClusterClient, error) {
	pods, err := c.client.CoreV1().Pods(c.Namespace).List(ctx, metav1.ListOptions{LabelSelector: "app=" + c.Name})
	if err != nil {
		return nil, err
	}
	var addresses []string
	for i := range pods.Items {
		if address, err := loopbackAddress(&pods.Items[i]); err == nil {
			addresses = append(addresses, address)
		}
	}
	if len(addresses) == 0 {
		return nil, fmt.Errorf("no pod of %s has a sandbox address", c.Name)
	}
	return redis.NewClusterClient(&redis.ClusterOptions{Addrs: addresses, Password: c.Password, Protocol: 2}), nil
}

// loopbackAddress refuses the pods of a real cluster, whose addresses mean something else here.
func loopbackAddress(pod *corev1.Pod) (string, error) {
	if !net.ParseIP(pod.Status.PodIP).IsLoopback() {
		return "", fmt.Errorf("pod %s has no sandbox address (it has %q)", pod.Name, pod.Status.PodIP)
	}
	return net.JoinHostPort(pod.Status.PodIP, "6379"), nil
}
