package redis

import (
	"cmp"
	"context"

	redisdriver "github.com/ballast-ops/ballast/controllers/driver/redis"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/state"
)

// activity is work that this process does on a cluster.
type activity struct {
	name   state.RedisState
	moving topology.Slots
}

// doing is the state that a row shows during each kind of operation.
var doing = map[string]state.RedisState{
	kindRebalance: "rebalancing", kindRepair: "repairing", kindScale: "scaling", kindSwitchover: "switching",
}

// markWork shows what is being done to a cluster in place of the disorder that it causes.
func (s *Controller) markWork(ctx context.Context, row *state.RedisCluster) {
	var reconciling state.RedisState
	if row.Target.Kind == state.KindRedis {
		reconciling = state.RedisState(s.operator.Doing(ctx, state.Name{Namespace: row.Namespace, Name: row.Target.Name}))
	}
	for _, workload := range row.Members {
		s.mu.Lock()
		work := s.work[workload]
		s.mu.Unlock()
		for _, op := range s.Store.Operations.Of(workload) {
			if op.State == state.Running {
				work.name = cmp.Or(work.name, doing[op.Kind])
			}
		}
		if work.name = cmp.Or(work.name, reconciling); work.name == "" {
			continue
		}
		row.Busy = true
		if len(work.moving) > 0 {
			row.Moving = redisdriver.RangesOf(work.moving)
		}
		if row.State != state.RedisDown && row.State != state.RedisUnreachable {
			row.State, row.Reason, row.Troubled = work.name, "", false
		}
		return
	}
}

func (s *Controller) setWork(namespace string, workloads []string, work activity) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, workload := range workloads {
		name := state.Name{Namespace: namespace, Name: workload}
		if s.rows != nil && s.work[name].name != work.name {
			s.rows.Add(namespace)
		}
		s.work[name] = work
		if work.name == "" {
			delete(s.work, name)
		}
	}
}
