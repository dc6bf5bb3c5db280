package admin

import (
	"cmp"
	"fmt"

	redisdriver "github.com/ballast-ops/ballast/controllers/driver/redis"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/workload"
)

// HandOver returns the step that moves a master's slots to a replica that stays, or why the gate refuses it.
func HandOver(cluster *topology.Cluster, master *topology.Member, stays func(*topology.Member) bool) (Step, error) {
	leaving := append(redisdriver.NamesOf(topology.Filter(cluster.ReplicasOf(master.ID), func(m *topology.Member) bool { return !stays(m) })), master.Name)
	w := redisdriver.WorkloadOf(cluster)
	successor, err := w.Successor(master.Name, leaving)
	if err := cmp.Or(w.Gate(workload.Change{Disruption: workload.Switchover, Members: leaving}), err); err != nil {
		return Step{}, err
	}
	return SwitchOver(master, cluster.Named(successor.Name)), nil
}

// NextRestart returns one of some pods that can restart with no copy at risk, or else the
// switchover that makes one so, or else what the gate waits for.
func NextRestart(cluster *topology.Cluster, pods []string) (pod string, first *Step, wait error) {
	if err := redisdriver.WorkloadOf(cluster).Gate(workload.Change{Disruption: workload.Maintenance}); err != nil {
		return "", nil, err
	}
	for _, pod := range pods {
		if m := cluster.Named(pod); m != nil && m.InSync() {
			return pod, nil, nil
		}
	}
	master := cluster.Named(pods[0])
	if master == nil {
		return "", nil, fmt.Errorf("%s is being replaced", pods[0])
	}
	step, err := HandOver(cluster, master, func(*topology.Member) bool { return true })
	return "", &step, err
}
