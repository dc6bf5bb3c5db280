package workload

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/internal/sandbox/loop"
)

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
