// Package sentinel asks every Sentinel of a Redis what it believes, and judges whether they could
// replace its primary.
package sentinel

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/samber/lo"
	"github.com/samber/lo/parallel"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pods"
	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/state"
)

// Sentinel is one Sentinel as it answered, or failed to.
type Sentinel struct {
	pool.Endpoint
	Pod     *corev1.Pod
	Tilted  bool
	Watches []Watch
	// Coordinates is true for Valkey 9.0 and later, which can hand over with no loss.
	Coordinates bool
	// Shared is true where its workload watches more than one Redis.
	Shared bool
}

// Watch is one primary that a Sentinel monitors.
type Watch struct {
	Instance
	Name             string
	Quorum           int
	DownAfter        time.Duration
	Replicas, Others []Instance
	// NoQuorum is the reply to CKQUORUM, if that is an error.
	NoQuorum string
}

// Instance is a server, or another Sentinel, as a Sentinel sees it.
type Instance struct {
	Host, Port, RunID string
	Flags             []string
	Priority          int
	// SilentFor is the age of its last good reply to a PING.
	LinkDownFor, SilentFor time.Duration
}

func instanceOf(fields map[string]string) Instance {
	return Instance{
		Host: fields["ip"], Port: fields["port"], RunID: fields["runid"], Flags: strings.Split(fields["flags"], ","),
		Priority: number(cmp.Or(fields["slave-priority"], fields["replica-priority"])), LinkDownFor: millis(fields["master-link-down-time"]),
		SilentFor: millis(fields["last-ok-ping-reply"]),
	}
}

func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

func millis(text string) time.Duration { return time.Duration(number(text)) * time.Millisecond }

// Down reports whether the Sentinel has given up on the instance, or cannot reach it.
func (i Instance) Down() bool {
	return lo.Some(i.Flags, []string{"s_down", "o_down", "disconnected"})
}

// Among finds the instance by its run, or else by its address.
func (i Instance) Among(servers []*topology.Member) *topology.Member {
	if m, found := lo.Find(servers, func(m *topology.Member) bool { return m.Info.RunID == i.RunID && i.RunID != "" }); found {
		return m
	}
	name, _, _ := strings.Cut(i.Host, ".")
	return lo.FindOrElse(servers, nil, func(m *topology.Member) bool {
		host, _, _ := net.SplitHostPort(m.Address)
		return host == i.Host || name == m.Name
	})
}

// AskAll asks the Sentinels of a namespace, through a pool made from Finder.SentinelConfig.
func AskAll(ctx context.Context, finder *pods.Finder, nodes *pool.Pool, namespace string) ([]Sentinel, error) {
	all, err := finder.SentinelPods(ctx, namespace)
	if err != nil {
		return nil, err
	}
	endpoints, err := nodes.Endpoints(ctx)
	byName := lo.KeyBy(all, (*corev1.Pod).GetName)
	endpoints = slices.DeleteFunc(endpoints, func(e pool.Endpoint) bool { return byName[e.Name] == nil })
	slices.SortFunc(endpoints, func(a, b pool.Endpoint) int { return state.CompareNames(a.Name, b.Name) })
	return parallel.Map(endpoints, func(endpoint pool.Endpoint, _ int) Sentinel {
		s := Sentinel{Endpoint: endpoint, Pod: byName[endpoint.Name]}
		s.Err = nodes.Query(ctx, endpoint, s.read)
		return s
	}), err
}

func (s *Sentinel) read(ctx context.Context, client *redis.Client) error {
	list := func(batch redis.Pipeliner, args ...any) *redis.MapStringStringSliceCmd {
		command := redis.NewMapStringStringSliceCmd(ctx, append([]any{"sentinel"}, args...)...)
		_ = batch.Process(ctx, command) // it is only queued
		return command
	}
	instances := func(command *redis.MapStringStringSliceCmd) []Instance {
		return lo.Map(command.Val(), func(fields map[string]string, _ int) Instance { return instanceOf(fields) })
	}
	batch := client.Pipeline()
	info, masters := batch.Info(ctx), list(batch, "masters")
	if _, err := batch.Exec(ctx); err != nil {
		return err
	}
	s.Tilted, s.Watches = topology.Fields(info.Val())["sentinel_tilt"] == "1", nil
	major, _, _ := strings.Cut(topology.Fields(info.Val())["valkey_version"], ".")
	s.Coordinates = number(major) >= 9
	var collect []func()
	for _, fields := range masters.Val() {
		name := fields["name"]
		replicas, others, quorum := list(batch, "replicas", name), list(batch, "sentinels", name), batch.Do(ctx, "sentinel", "ckquorum", name)
		collect = append(collect, func() {
			watch := Watch{
				Instance: instanceOf(fields), Name: name, Quorum: number(fields["quorum"]), DownAfter: millis(fields["down-after-milliseconds"]),
				Replicas: instances(replicas), Others: instances(others),
			}
			if redis.HasErrorPrefix(quorum.Err(), "NOQUORUM") {
				watch.NoQuorum = quorum.Err().Error()
			}
			s.Watches = append(s.Watches, watch)
		})
	}
	commands, _ := batch.Exec(ctx)
	for _, command := range commands {
		if err := command.Err(); err != nil && !redis.HasErrorPrefix(err, "NOQUORUM") {
			return err
		}
	}
	for _, add := range collect {
		add()
	}
	return nil
}

// WatchOf gives what the Sentinel monitors among some servers, or nil.
func (s Sentinel) WatchOf(servers []*topology.Member) *Watch {
	for i, watch := range s.Watches {
		if slices.ContainsFunc(append([]Instance{watch.Instance}, watch.Replicas...), func(seen Instance) bool { return seen.Among(servers) != nil }) {
			return &s.Watches[i]
		}
	}
	return nil
}

// Assign gives each family its Sentinels. They go by workload, so that one which is down or has
// forgotten its primary is still counted.
func Assign(sentinels []Sentinel, families []pods.Family, servers []*corev1.Pod) [][]Sentinel {
	assigned := make([][]Sentinel, len(families))
	byName := lo.KeyBy(servers, (*corev1.Pod).GetName)
	var lost []Sentinel
	for _, group := range lo.PartitionBy(sentinels, func(s Sentinel) string { return pods.Workload(s.Pod) }) {
		var watched, installedWith []int
		for i, family := range families {
			if slices.ContainsFunc(group, func(s Sentinel) bool { return s.WatchOf(family.Servers) != nil }) || slices.Contains(family.Workloads, pods.Workload(group[0].Pod)) {
				watched = append(watched, i)
			} else if slices.ContainsFunc(family.Servers, func(m *topology.Member) bool { return sameRelease(byName[m.Name], group[0].Pod) }) {
				installedWith = append(installedWith, i)
			}
		}
		if len(watched) == 0 {
			watched = installedWith
		}
		for i := range group {
			group[i].Shared = len(watched) > 1
		}
		for _, i := range watched {
			assigned[i] = append(assigned[i], group...)
		}
		if len(watched) == 0 && !slices.ContainsFunc(group, Sentinel.watchesSomethingAlive) {
			lost = append(lost, group...)
		}
	}
	// Sentinels that have lost every address can be meant only for the one Redis that has replicas and none.
	unwatched := lo.Filter(lo.Range(len(families)), func(i, _ int) bool {
		return len(assigned[i]) == 0 && len(families[i].Servers) > 1 && len(topology.Assemble(families[i].Servers).Members) == 0
	})
	if len(unwatched) == 1 {
		assigned[unwatched[0]] = lost
	}
	return assigned
}

func (s Sentinel) watchesSomethingAlive() bool {
	return slices.ContainsFunc(s.Watches, func(watch Watch) bool { return !watch.Down() })
}

func sameRelease(server, sentinel *corev1.Pod) bool {
	return server != nil && slices.ContainsFunc([]string{"app.kubernetes.io/instance", "redisfailovers.databases.spotahome.com/name"}, func(label string) bool {
		return server.Labels[label] != "" && server.Labels[label] == sentinel.Labels[label]
	})
}
