package maintenance

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ballast-ops/ballast/internal/state"
)

// cast is a workload, or a Redis that spans several, as the store sees it.
type cast struct {
	workloads []string
	roles     []state.Role
	desired   int
	redis     *state.RedisCluster
}

func (s *System) castOf(namespace string, workloads []string) cast {
	c := cast{workloads: workloads}
	if clusters := s.env.Store.Redis.Of(state.Name{Namespace: namespace, Name: workloads[0]}); len(clusters) > 0 {
		c.redis, c.workloads = &clusters[0], nil
		for _, member := range c.redis.Members {
			c.workloads = append(c.workloads, member.Name)
		}
	}
	for _, workload := range c.workloads {
		roles := s.env.Store.Roles.Of(state.Name{Namespace: namespace, Name: workload})
		desired := len(roles)
		if set, found := s.env.Cache.StatefulSets().Get(namespace, workload); found && set.Spec.Replicas != nil {
			desired = int(*set.Spec.Replicas)
		}
		c.roles, c.desired = append(c.roles, roles...), c.desired+desired
	}
	return c
}

func (c cast) role(pod string) (state.Role, bool) {
	if at := slices.IndexFunc(c.roles, func(r state.Role) bool { return r.Pod == pod }); at >= 0 {
		return c.roles[at], true
	}
	return state.Role{}, false
}

// unwell says why the cast is not in full health, or is nil.
func (c cast) unwell() error {
	for _, role := range c.roles {
		if !role.Serving() {
			return fmt.Errorf("%s is %s", role.Pod, role.Status)
		}
	}
	if len(c.roles) < c.desired {
		return fmt.Errorf("only %d of %d pods exist", len(c.roles), c.desired)
	}
	if c.redis != nil {
		for _, node := range c.redis.Nodes {
			if node.Down || node.Role == state.RedisReplica && !node.InSync {
				return fmt.Errorf("Redis in %s is down or not in sync", node.Pod) //nolint:staticcheck // it begins with a name
			}
		}
		if c.redis.State == state.RedisDown || c.redis.State == state.RedisUnreachable || c.redis.Busy {
			return fmt.Errorf("its Redis is %s %s", c.redis.State, c.redis.Reason)
		}
	}
	if leaders := c.leaders(); len(leaders) != 1 && !c.sharded() {
		return fmt.Errorf("it has %d primaries", len(leaders))
	}
	return nil
}

func (c cast) sharded() bool { return c.redis != nil && c.redis.Mode == state.RedisClusterMode }

func (c cast) leaders() []state.Role {
	return slices.DeleteFunc(slices.Clone(c.roles), func(r state.Role) bool { return !r.Primary })
}

// choose finds the primary to fail: the workload's one, or that of the named pod's shard, or of
// the first shard that has a replica.
func (c cast) choose(named string) (primary string, standbys []string, err error) {
	if !c.sharded() {
		primary = c.leaders()[0].Pod
		for _, role := range c.roles {
			if role.Pod != primary {
				standbys = append(standbys, role.Pod)
			}
		}
	} else if c.redis.Shards < 3 {
		return "", nil, errors.New("a Redis Cluster needs three masters to elect a replica; add shards first")
	}
	for _, master := range c.shards() {
		var replicas []string
		for _, node := range c.redis.Nodes {
			if node.MasterID == master.ID {
				replicas = append(replicas, node.Pod)
			}
		}
		if named == master.Pod || slices.Contains(replicas, named) || named == "" && len(standbys) == 0 {
			primary, standbys = master.Pod, replicas
		}
	}
	if primary == "" {
		return "", nil, fmt.Errorf("%s is in no shard that has slots; name another pod", named)
	} else if len(standbys) == 0 {
		return "", nil, fmt.Errorf("%s has no replica to take over, so a drill would only be an outage; add one first", primary)
	}
	return primary, standbys, nil
}

func (c cast) shards() []state.RedisNode {
	if !c.sharded() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(c.redis.Nodes), func(n state.RedisNode) bool { return n.Slots == 0 })
}
