package redis

import (
	"context"
	"time"

	redisdriver "github.com/ballast-ops/ballast/controllers/driver/redis"
	"github.com/ballast-ops/ballast/internal/state"
)

// recall shows the mirror's rows for a namespace that has not been surveyed yet, and says when to
// try the survey again.
func (s *Controller) recall(ctx context.Context, namespace string, watch *namespaceWatch) time.Duration {
	if !watch.recalled && s.Process.ShowsMirror {
		rows, asOf := s.Mirror.Redis(ctx, namespace)
		s.mu.Lock()
		watch.recalled, watch.mirrored = true, true
		s.mu.Unlock()
		s.Store.SetSource(state.Source{Resource: state.SourceRedis, Namespace: namespace, State: state.Stale, AsOf: asOf, Catching: true})
		s.replaceRows(namespace, rows)
	}
	return time.Second
}

// show publishes rows that are live, in place of any from the mirror.
func (s *Controller) show(namespace string, watch *namespaceWatch, servers int, rows []state.RedisCluster) {
	s.replaceRows(namespace, rows)
	s.Mirror.KeepRedis(namespace, rows)
	s.mu.Lock()
	doubted := watch.mirrored
	watch.servers, watch.mirrored, watch.recalled = servers, false, true
	s.mu.Unlock()
	if doubted {
		s.Store.SetSource(state.Source{Resource: state.SourceRedis, Namespace: namespace, State: state.Live})
	}
}

func (s *Controller) replaceRows(namespace string, rows []state.RedisCluster) {
	databases := make([]state.Database, len(rows))
	for i, row := range rows {
		databases[i] = redisdriver.DatabaseOf(row)
	}
	s.Store.Redis.Replace(namespace, rows...)
	s.Store.Databases.Replace(namespace, databases...)
}
