package views

import (
	"fmt"

	"github.com/ballast-ops/ballast/internal/state"
)

func redisView(c canvas, snap *state.Snapshot) body {
	columns := []column{{title: "CLUSTER", shrinks: 16}, {title: "STATE"}, {title: "NODES"}}
	return body{
		empty: "No Redis pod here. Try :ns all.", resources: []string{"pods"},
		total: snap.Redis.Total, unfiltered: snap.Redis.Unfiltered,
		list: list(c, snap, snap.Redis, columns, func(r state.RedisCluster) (string, []span) {
			return r.Namespace, []span{plain(r.Name), plain(r.State), plain(fmt.Sprint(len(r.Nodes)))}
		}),
	}
}
