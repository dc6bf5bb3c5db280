package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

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

// SwitchOver is the step that hands a master's slots to its replica. The master
// holds its clients' writes until the replica has them all, so none is lost.
func SwitchOver(master, replica *topology.Member) Step {
	return Step{ID: StepID{stepSwitchOver, master.ID + replica.ID}, Text: fmt.Sprintf("Hand %s over to its replica %s", master.Name, replica.Name), run: func(ctx context.Context, s *Session) error {
		if err := s.do(ctx, replica, "cluster", "failover"); err != nil {
			return err
		}
		late := errors.New("the replica did not catch up and win the vote in time; the master goes on serving")
		if err := s.awaitPromotion(ctx, replica, late); err != nil {
			return err
		}
		return s.await(ctx, (*topology.Cluster).Agreed)
	}}
}

// failoverWindow is a little more than Redis gives a planned failover before it drops it.
const failoverWindow = 6 * time.Second

func (s *Session) awaitPromotion(ctx context.Context, replica *topology.Member, late error) error {
	_, err := s.Nodes.Await(ctx, failoverWindow, func(now *topology.Cluster) error {
		if promoted := now.Member(replica.ID); promoted == nil || !promoted.IsMaster() {
			return late
		}
		return nil
	})
	return err
}
