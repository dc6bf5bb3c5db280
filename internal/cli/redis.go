package cli

import (
	"fmt"

	"github.com/ballast-ops/ballast/internal/state"
)

func listRedis(store *state.Store) listing {
	return tabulate(store.Redis.All(), "pods", "NAMESPACE NAME STATE NODES |", func(c state.RedisCluster) []string {
		return []string{c.Namespace, c.Name, c.State, fmt.Sprint(len(c.Nodes))}
	})
}
