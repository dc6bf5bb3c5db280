package state

import (
	"errors"
	"fmt"
	"slices"
)

// SelectedObject names the Kubernetes object behind the selected row.
func (snap *Snapshot) SelectedObject() (Ref, bool) {
	if role, ok := snap.Roles.Selected(); ok {
		return Ref{Kind: KindPod, Namespace: role.Namespace, Name: role.Pod}, true
	}
	if experiment, ok := snap.Chaos.Selected(); ok {
		return experiment.Ref(), true
	}
	if volume, ok := snap.Volumes.Selected(); ok {
		return Ref{Kind: KindClaim, Namespace: volume.Namespace, Name: volume.Claim}, true
	}
	if workload := snap.Related.Workload; workload.StatefulSet {
		return Ref{Kind: KindStatefulSet, Namespace: workload.Namespace, Name: workload.Name}, true
	}
	pod, ok := snap.SelectedPod()
	return Ref{Kind: KindPod, Namespace: pod.Namespace, Name: pod.Pod}, ok
}

// SelectedPod is the selected row's own pod, or else the primary of its workload, or else any member.
func (snap *Snapshot) SelectedPod() (Role, bool) {
	if role, ok := snap.Roles.Selected(); ok {
		return role, true
	}
	members := snap.Related.Roles
	if len(members) == 0 {
		return Role{}, false
	}
	wanted := func(r Role) bool { return r.Primary && r.Serving() }
	if volume, ok := snap.Volumes.Selected(); ok {
		wanted = func(r Role) bool { return r.Pod == volume.Pod }
	}
	return members[max(0, slices.IndexFunc(members, wanted))], true
}

// SelectedCluster gives the Redis Cluster that the selected row is, or is part of.
func (snap *Snapshot) SelectedCluster() (RedisCluster, error) {
	cluster, ok := snap.Redis.Selected()
	if !ok && len(snap.Related.Redis) > 0 {
		cluster, ok = snap.Related.Redis[0], true
	}
	switch {
	case !ok:
		return cluster, errors.New("select a Redis Cluster, or one of its pods, first")
	case cluster.Mode == "":
		return cluster, fmt.Errorf("%s is %s: %s", cluster.Name, cluster.State, cluster.Reason)
	case cluster.Mode != RedisClusterMode:
		return cluster, fmt.Errorf("%s does not run in cluster mode", cluster.Name)
	}
	return cluster, nil
}
