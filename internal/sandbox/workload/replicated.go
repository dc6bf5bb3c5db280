package workload

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
	"k8s.io/client-go/kubernetes"

	"github.com/ballast-ops/ballast/internal/sandbox/loop"
)

// ReplicatedRedis creates a plain Redis whose first pod is the primary of the others, and returns once
// they are in sync. args follow the server's own.
func ReplicatedRedis(ctx context.Context, client kubernetes.Interface, namespace, name string, pods int, args ...string) (*RedisCluster, error) {
	set := RedisStatefulSet(namespace, name, RedisSpec{Slots: make([]int, pods)})
	server := &set.Spec.Template.Spec.Containers[0]
	server.Ports = server.Ports[:1]
	server.Args = slices.Concat(server.Args[slices.Index(server.Args, "--requirepass"):], []string{"--repl-diskless-sync-delay", "0"}, args)
	c, err := start(ctx, client, set)
	if err != nil {
		return nil, err
	}
	primary, err := c.DialNode(ctx, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = primary.Close() }()
	host, port, _ := net.SplitHostPort(primary.Options().Addr)
	for ordinal := 1; ordinal < pods; ordinal++ {
		replica, err := c.DialNode(ctx, ordinal)
		if err != nil {
			return nil, err
		}
		err = loop.Until(ctx, c.Pod(ordinal), func() error {
			if err := replica.ReplicaOf(ctx, host, port).Err(); err != nil || strings.Contains(replica.Info(ctx, "replication").Val(), "master_link_status:up") {
				return err
			}
			return errors.New("it is not in sync")
		})
		if err = errors.Join(err, replica.Close()); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// Fill writes to the primary of a plain Redis until that is out of memory.
func (c *RedisCluster) Fill(ctx context.Context) error {
	primary, err := c.DialNode(ctx, 0)
	if err != nil {
		return err
	}
	defer func() { _ = primary.Close() }()
	for i := 0; err == nil; i++ {
		err = primary.Set(ctx, "session:"+strconv.Itoa(i), strings.Repeat("x", 4096), 0).Err()
	}
	if redis.IsOOMError(err) {
		return nil
	}
	return err
}
