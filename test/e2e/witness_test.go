//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/internal/worker"
	"github.com/ballast-ops/ballast/test/redistest"
)

// witness writes a new key at a time, and records those that WAIT 1 confirmed. It follows
// redirections itself, since WAIT counts only the writes of its own connection.
type witness struct {
	forwarded
	nodes     map[string]*redis.Client
	confirmed []int
	tried     int
	stop      func()
}

func witnessKey(i int) string { return "witness:" + strconv.Itoa(i) }

func startWitness(f forwarded) *witness {
	ctx, cancel := context.WithCancel(f.Context())
	w := &witness{forwarded: f, nodes: map[string]*redis.Client{}}
	var writing sync.WaitGroup
	w.stop = func() { cancel(); writing.Wait() }
	f.Cleanup(func() {
		w.stop()
		for _, node := range w.nodes {
			_ = node.Close()
		}
	})
	pods := f.pods()
	writing.Go(func() {
		for ; worker.Sleep(ctx, 10*time.Millisecond) == nil; w.tried++ {
			if w.write(ctx, pods[w.tried%len(pods)].Status.PodIP+":6379", w.tried) == nil {
				w.confirmed = append(w.confirmed, w.tried)
			}
		}
	})
	return w
}

func (w *witness) write(ctx context.Context, address string, i int) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	asking := false
	for range 5 {
		batch := w.node(address).Pipeline()
		if asking {
			batch.Do(ctx, "asking")
		}
		set, wait := batch.Set(ctx, witnessKey(i), i, 0), batch.Do(ctx, "wait", 1, 1000)
		_, _ = batch.Exec(ctx) // Each reply carries its own error.
		if replicas, _ := wait.Int(); set.Err() == nil && set.Val() == "OK" && replicas > 0 {
			return nil
		}
		words := strings.Fields(fmt.Sprint(set.Err()))
		if len(words) != 3 || words[0] != "MOVED" && words[0] != "ASK" {
			break
		}
		asking, address = words[0] == "ASK", words[2]
	}
	return errors.New("not confirmed")
}

func (w *witness) node(address string) *redis.Client {
	if w.nodes[address] == nil {
		w.nodes[address] = redis.NewClient(&redis.Options{
			Addr: address, Password: redistest.Password, Protocol: 2, MaxRetries: -1, DialerRetries: 1, ContextTimeoutEnabled: true, Dialer: w.dial,
		})
	}
	return w.nodes[address]
}

func (w *witness) dial(ctx context.Context, _, address string) (net.Conn, error) {
	ip, _, _ := strings.Cut(address, ":")
	pods, err := w.cluster.CoreV1().Pods(w.user.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "status.podIP=" + ip})
	if err != nil || len(pods.Items) == 0 {
		return nil, errors.Join(err, fmt.Errorf("no pod has %s", ip))
	}
	return w.tunnels.DialPod(ctx, w.user.Namespace, pods.Items[0].Name, 6379)
}

// lost stops the writes, and lists the confirmed keys that do not hold their value.
func (w *witness) lost() (keys []string) {
	w.stop()
	client := w.client()
	defer func() { _ = client.Close() }()
	batch := client.Pipeline()
	replies := map[int]*redis.StringCmd{}
	for _, i := range w.confirmed {
		replies[i] = batch.Get(w.Context(), witnessKey(i))
	}
	_, _ = batch.Exec(w.Context()) // Each reply carries its own error.
	for i, reply := range replies {
		if reply.Val() != strconv.Itoa(i) {
			keys = append(keys, reply.String())
		}
	}
	return keys
}
