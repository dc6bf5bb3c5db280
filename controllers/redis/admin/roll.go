package admin

import (
	"fmt"

	"github.com/ballast-ops/ballast/controllers/redis/topology"
)

// NextRestart returns one of some pods that can restart with no copy at risk, or else the
// switchover that makes one so. Call it only while every pod answers and every replica is in sync.
func NextRestart(cluster *topology.Cluster, pods []string) (pod string, first *Step, wait error) {
	for _, pod := range pods {
		if m := cluster.Named(pod); m != nil && m.InSync() {
			return pod, nil, nil
		}
	}
	master := cluster.Named(pods[0])
	if master == nil {
		return "", nil, fmt.Errorf("%s is being replaced", pods[0])
	}
	replica, err := Successor(cluster, master, func(*topology.Member) bool { return true })
	if err != nil {
		return "", nil, err
	}
	return "", new(SwitchOver(master, replica)), nil
}
