package redis

import (
	"context"
	"time"

	"github.com/ballast-ops/ballast/internal/state"
)

// recall shows the mirror's rows for a namespace that has not been surveyed yet, and says when to
// try the survey again.
func (s *System) recall(ctx context.Context, namespace string, watch *namespaceWatch) time.Duration {
	if !watch.recalled && s.env.Settings.Process.ReadsMirror() {
		rows, asOf := s.env.Mirror.Redis(ctx, namespace)
		s.mu.Lock()
		watch.recalled, watch.mirrored = true, true
		s.mu.Unlock()
		s.env.Store.SetSource(state.Source{Resource: state.SourceRedis, Namespace: namespace, State: state.Stale, AsOf: asOf, Catching: true})
		s.env.Store.Redis.Replace(namespace, rows...)
	}
	return time.Second
}

// show publishes rows that are live, in place of any from the mirror.
func (s *System) show(namespace string, watch *namespaceWatch, servers int, rows []state.RedisCluster) {
	s.env.Store.Redis.Replace(namespace, rows...)
	s.env.Mirror.KeepRedis(namespace, rows)
	s.mu.Lock()
	doubted := watch.mirrored
	watch.servers, watch.mirrored, watch.recalled = servers, false, true
	s.mu.Unlock()
	if doubted {
		s.env.Store.SetSource(state.Source{Resource: state.SourceRedis, Namespace: namespace, State: state.Live})
	}
}

// Mirrored reports whether the rows of a namespace come from an earlier run.
func (s *System) Mirrored(namespace string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.watched[namespace] != nil && s.watched[namespace].mirrored
}
