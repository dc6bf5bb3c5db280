package workload

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"

	"github.com/ballast-ops/ballast/internal/sandbox/loop"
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
	c, err := start(ctx, client, set)
	if err != nil {
		return nil, err
	}
	if err := c.form(ctx, spec); err != nil {
		return nil, fmt.Errorf("form the Redis Cluster %s: %w", set.Name, err)
	}
	return c, nil
}

// start creates the password and the servers.
func start(ctx context.Context, client kubernetes.Interface, set *appsv1.StatefulSet) (*RedisCluster, error) {
	c := &RedisCluster{Namespace: set.Namespace, Name: set.Name, Password: rand.Text(), client: client}
	_, err := client.CoreV1().Secrets(c.Namespace).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: c.Name}, StringData: map[string]string{"password": c.Password},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("create Secret %s: %w", c.Name, err)
	}
	_, err = Create(ctx, client, set)
	return c, err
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

func (c *RedisCluster) form(ctx context.Context, spec RedisSpec) error {
	nodes := make([]*redis.Client, spec.pods())
	for ordinal := range nodes {
		node, err := c.DialNode(ctx, ordinal)
		if err != nil {
			return err
		}
		defer func() { _ = node.Close() }()
		nodes[ordinal] = node
	}
	if err := assignAndMeet(ctx, nodes, spec.Slots); err != nil {
		return err
	}
	masters := len(spec.Slots)
	for ordinal := masters; ordinal < len(nodes); ordinal++ {
		id, err := nodes[spec.masterOf(ordinal)].Do(ctx, "cluster", "myid").Text()
		if err != nil {
			return err
		}
		err = loop.Until(ctx, "a replica to meet its master", func() error { return nodes[ordinal].ClusterReplicate(ctx, id).Err() })
		if err != nil {
			return err
		}
	}
	for _, node := range nodes {
		if err := loop.Until(ctx, "the nodes to agree", func() error { return seesAll(ctx, node, masters, len(nodes)) }); err != nil {
			return err
		}
	}
	if err := c.fill(ctx, spec.Keys); err != nil {
		return err
	}
	for ordinal := masters; ordinal < len(nodes); ordinal++ {
		if err := awaitSync(ctx, nodes[spec.masterOf(ordinal)], nodes[ordinal]); err != nil {
			return err
		}
	}
	return nil
}

// assignAndMeet introduces every pair of nodes, which is quicker than gossip.
func assignAndMeet(ctx context.Context, nodes []*redis.Client, slots []int) error {
	first := 0
	for i, node := range nodes {
		if err := node.Do(ctx, "cluster", "set-config-epoch", i+1).Err(); err != nil {
			return err
		}
		if i < len(slots) && slots[i] > 0 {
			if err := node.Do(ctx, "cluster", "addslotsrange", first, first+slots[i]-1).Err(); err != nil {
				return err
			}
			first += slots[i]
		}
		for _, earlier := range nodes[:i] {
			host, port, _ := net.SplitHostPort(earlier.Options().Addr)
			if err := node.ClusterMeet(ctx, host, port).Err(); err != nil {
				return err
			}
		}
	}
	return nil
}

func seesAll(ctx context.Context, node *redis.Client, masters, total int) error {
	info, infoErr := node.ClusterInfo(ctx).Result()
	table, tableErr := node.ClusterNodes(ctx).Result()
	if err := errors.Join(infoErr, tableErr); err != nil {
		return err
	}
	if field(info, "cluster_state") != "ok" || strings.Contains(table, "handshake") || strings.Contains(table, "fail") ||
		strings.Count(table, "master ") != masters || strings.Count(table, "slave ") != total-masters {
		return fmt.Errorf("%s is in state %s and sees:\n%s", node.Options().Addr, field(info, "cluster_state"), table)
	}
	return nil
}

func (c *RedisCluster) fill(ctx context.Context, keys int) error {
	client, err := c.Dial(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	batch := client.Pipeline()
	for i := range keys {
		batch.Set(ctx, Key(i), Value(i), 0)
		if batch.Len() == 5000 || i == keys-1 {
			if _, err := batch.Exec(ctx); err != nil {
				return fmt.Errorf("write keys: %w", err)
			}
		}
	}
	return nil
}

func awaitSync(ctx context.Context, master, replica *redis.Client) error {
	return loop.Until(ctx, "a replica to catch up", func() error {
		sent, masterErr := master.Info(ctx, "replication").Result()
		got, replicaErr := replica.Info(ctx, "replication").Result()
		if err := errors.Join(masterErr, replicaErr); err != nil {
			return err
		}
		if link := field(got, "master_link_status"); link != "up" || offset(got) < offset(sent) {
			return fmt.Errorf("the link of %s is %s, at offset %d of %d", replica.Options().Addr, link, offset(got), offset(sent))
		}
		return nil
	})
}

func offset(info string) int64 {
	value, _ := strconv.ParseInt(field(info, "master_repl_offset"), 10, 64)
	return value
}

func field(info, name string) string {
	_, rest, _ := strings.Cut("\n"+info, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}
