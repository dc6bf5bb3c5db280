package ui

import (
	"fmt"
	"strconv"

	"github.com/ballast-ops/ballast/internal/state"
)

func offerRebalance(snap *state.Snapshot) (*form, error) {
	cluster, err := selectedCluster(snap)
	if err != nil {
		return nil, err
	}
	return &form{
		title: "Rebalance " + cluster.Name,
		fields: []field{
			choiceField("Even out", choice{"slots", "the same number of slots on each master"}, choice{"keys", "the same number of keys on each master"}),
			textField("Weights", "", "optional: POD=2 doubles a share, POD=0 drains"),
			choiceField("Method", choice{"auto", "atomic where the servers have it"}, choice{"classic", "key by key"}, choice{"atomic", "Redis 8.4 or Valkey 9"}),
		},
		request: func(values []string) (state.Request, error) {
			weights, err := state.ParseWeights(values[1])
			return state.RebalanceRequest{Target: cluster.Target, By: values[0], Weights: weights, Method: values[2]}, err
		},
	}, nil
}

func offerScale(snap *state.Snapshot) (*form, error) {
	cluster, err := selectedCluster(snap)
	switch {
	case err != nil:
		return nil, err
	case cluster.Operator != "":
		return nil, fmt.Errorf("the %s operator runs %s; change its size there", cluster.Operator, cluster.Name)
	case cluster.Target.Kind == state.KindPod:
		return nil, fmt.Errorf("no StatefulSet runs the pods of %s", cluster.Name)
	}
	return &form{
		title:  "Scale " + cluster.Name,
		fields: []field{textField("Shards", strconv.Itoa(max(cluster.Shards+1, 3)), fmt.Sprintf("it has %d now", cluster.Shards))},
		request: func(values []string) (state.Request, error) {
			shards, err := strconv.Atoi(values[0])
			if err != nil {
				return nil, fmt.Errorf("%q is not a number of shards", values[0])
			}
			return state.ScaleRequest{Target: cluster.Target, Shards: shards}, nil
		},
	}, nil
}

func offerRepair(snap *state.Snapshot) (*form, error) {
	cluster, err := selectedCluster(snap)
	if err != nil {
		return nil, err
	}
	return direct(state.RepairRequest{Target: cluster.Target}), nil
}

func offerSwitchover(snap *state.Snapshot) (*form, error) {
	cluster, err := selectedCluster(snap)
	if err != nil {
		return nil, err
	}
	master := field{label: "Master"}
	for _, node := range cluster.Nodes {
		if node.Slots > 0 && !node.Down {
			master.choices = append(master.choices, choice{node.Pod, fmt.Sprintf("%d slots, on %s", node.Slots, node.Host)})
		}
	}
	if len(master.choices) == 0 {
		return nil, fmt.Errorf("no master of %s answers", cluster.Name)
	}
	if pod, ok := snap.Roles.Selected(); ok {
		if master.choose(pod.Pod); master.text() != pod.Pod {
			return nil, fmt.Errorf("%s is not a master that serves slots", pod.Pod)
		}
	}
	return &form{title: "Switch over in " + cluster.Name, fields: []field{master}, request: func(values []string) (state.Request, error) {
		return state.SwitchoverRequest{Target: state.Ref{Kind: state.KindPod, Namespace: cluster.Namespace, Name: values[0]}}, nil
	}}, nil
}
