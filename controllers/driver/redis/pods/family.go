package pods

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/kube"
)

// Family is the workloads that make up one Redis, with their servers.
type Family struct {
	Installation
	Workloads []string
	Servers   []*topology.Member
}

// Families sorts the servers of a namespace. Workloads belong together when
// their labels say so, when their nodes know each other, or when one replicates another.
func Families(pods []*corev1.Pod, servers []*topology.Member) []Family {
	byName := lo.KeyBy(pods, (*corev1.Pod).GetName)
	workloadOf := func(server *topology.Member) string {
		if pod := byName[server.Name]; pod != nil {
			return Workload(pod)
		}
		workload, _ := kube.SplitOrdinal(server.Name)
		return workload
	}
	links := topology.Links{}
	for _, pod := range pods {
		if name := installationOf(pod).Name; name != "" {
			links.Join(Workload(pod), "installation/"+name)
		}
	}
	for _, group := range topology.Groups(servers) {
		for _, server := range group {
			links.Join(workloadOf(server), workloadOf(group[0]))
		}
	}
	for _, server := range servers {
		// A replica that has lost its link still names its master.
		host, _, _ := net.SplitHostPort(server.Info.MasterAddress)
		name, _, _ := strings.Cut(host, ".")
		for _, pod := range pods {
			if host != "" && !server.Info.ClusterEnabled && (pod.Status.PodIP == host || pod.Name == name || Workload(pod) == name) {
				links.Join(workloadOf(server), Workload(pod))
			}
		}
		// Clusters restored from one snapshot can share this id, so it joins only plain servers.
		if id := server.Info.ReplicationID; id != "" && !server.Info.ClusterEnabled && (server.Info.Replica || server.Info.Replicas > 0) {
			links.Join(workloadOf(server), "replication/"+id)
		}
	}
	var families []Family
	for _, group := range links.Split(topology.ByName(servers), workloadOf) {
		family := Family{Servers: group}
		for _, server := range group {
			if workload := workloadOf(server); !slices.Contains(family.Workloads, workload) {
				family.Workloads = append(family.Workloads, workload)
			}
			if pod := byName[server.Name]; pod != nil {
				family.Installation = cmp.Or(family.Installation, installationOf(pod))
			}
		}
		family.Name = cmp.Or(family.Name, commonStem(family.Workloads))
		families = append(families, family)
	}
	return families
}

// WorkloadCalled returns a workload of what redis/NAME means, or "": a Redis resource or another
// installation, and only failing that a workload of that name, which may be another Redis.
func WorkloadCalled(pods []*corev1.Pod, name string) (workload string) {
	for _, pod := range pods {
		if installationOf(pod).Name == name {
			return Workload(pod)
		}
		if Workload(pod) == name {
			workload = name
		}
	}
	return workload
}

// siblings returns a workload together with those that its labels tie it to.
func siblings(pods []*corev1.Pod, workload string) []string {
	siblings := []string{workload}
	i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return Workload(pod) == workload })
	if i < 0 {
		return siblings
	}
	for _, pod := range pods {
		if name := installationOf(pod).Name; name != "" && name == installationOf(pods[i]).Name {
			siblings = append(siblings, Workload(pod))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(siblings)))
}

// commonStem returns the dash-separated words that all names start with, or else the first name.
func commonStem(names []string) string {
	words := strings.Split(names[0], "-")
	for _, name := range names[1:] {
		other := strings.Split(name, "-")
		same := 0
		for same < min(len(words), len(other)) && words[same] == other[same] {
			same++
		}
		words = words[:same]
	}
	return cmp.Or(strings.Join(words, "-"), names[0])
}

// ErrNoRedis marks a workload in whose pods no Redis server runs.
var ErrNoRedis = errors.New("runs no Redis server")

// Family returns the Redis that a workload is part of, and the pool that surveyed it, which the caller closes.
func (f *Finder) Family(ctx context.Context, namespace, workload string) (Family, *pool.Pool, error) {
	return f.FamilyThrough(ctx, f.Config, namespace, workload)
}

// FamilyThrough is Family with a choice of Config or HealthConfig.
func (f *Finder) FamilyThrough(ctx context.Context, config func(string, ...string) pool.Config, namespace, workload string) (Family, *pool.Pool, error) {
	all, err := f.Pods(ctx, namespace)
	if err != nil {
		return Family{}, nil, err
	}
	among := func(workloads []string) (Family, *pool.Pool, error) {
		nodes := pool.New(config(namespace, workloads...))
		servers, err := nodes.Servers(ctx)
		for _, family := range Families(all, servers) {
			if err == nil && slices.Contains(family.Workloads, workload) {
				return family, nodes, nil
			}
		}
		nodes.Close()
		return Family{}, nil, cmp.Or(err, ErrNoRedis)
	}
	family, nodes, err := among(siblings(all, workload))
	if err != nil || !family.lacksServers() {
		return family, nodes, err
	}
	// The nodes that are missed may run in workloads that no label ties to this one.
	nodes.Close()
	if family, nodes, err = among(nil); err != nil {
		return family, nil, err
	}
	nodes.Close()
	return among(family.Workloads)
}

// lacksServers reports whether the servers name, feed or follow one that is not among them.
func (f Family) lacksServers() bool {
	cluster := topology.Assemble(f.Servers)
	if len(cluster.Members) > 0 {
		return len(cluster.Missing()) > 0
	}
	fed := lo.SumBy(cluster.Unjoined, func(m *topology.Member) int { return m.Info.Replicas })
	return fed != lo.CountBy(cluster.Unjoined, func(m *topology.Member) bool { return m.Info.Replica })
}
