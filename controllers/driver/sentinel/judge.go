package sentinel

import (
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
	"github.com/ballast-ops/ballast/controllers/driver/redis/pods"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// Judge sets what the Sentinels believe beside what the servers say. It is nil where there is no Sentinel.
func Judge(sentinels []Sentinel, servers []*topology.Member) *state.RedisSentinels {
	if len(sentinels) == 0 {
		return nil
	}
	all := &state.RedisSentinels{}
	masters := topology.Filter(servers, (*topology.Member).IsMaster)
	// able are the watches of the Sentinels that could lead a failover of the real primary.
	var able []*Watch
	var reached []*topology.Member
	for _, s := range sentinels {
		shown, watch := describe(s, servers)
		all.Members = append(all.Members, shown)
		if watch == nil {
			continue
		}
		all.Name, all.Quorum = state.Sanitize(watch.Name), max(all.Quorum, watch.Quorum)
		all.Needed = max(all.Needed, watch.Quorum, shown.Voters/2+1)
		all.DeadVoters = max(all.DeadVoters, min(shown.Voters-len(sentinels), lo.CountBy(watch.Others, Instance.Down)))
		reached = append(reached, watch.reached(servers)...)
		believed := watch.Among(servers)
		switch {
		case slices.Contains(watch.Flags, "failover_in_progress"):
			all.FailingOver = true
		case len(masters) != 1:
		case believed != masters[0]:
			all.Disagreement = fmt.Sprintf("the Sentinel in %s takes %s for the primary, which is %s", s.Name, shown.Primary, masters[0].Name)
		case watch.Down():
			all.Disagreement = fmt.Sprintf("the Sentinel in %s counts %s as down, though it answers; check its auth-pass and its network", s.Name, believed.Name)
		}
		if !s.Tilted && (len(masters) != 1 || believed == masters[0]) {
			able = append(able, watch)
		}
	}
	for _, m := range servers {
		if all.Name != "" && m.InSync() && m.Info.Priority > 0 && !slices.Contains(reached, m) {
			all.Unreached = append(all.Unreached, m.Name)
		}
	}
	// One that was not asked may make up the quorum.
	if !slices.ContainsFunc(all.Members, func(m state.RedisSentinel) bool { return m.Unread }) && !all.FailingOver {
		all.NoFailover = state.Sanitize(whyNoFailover(all, able, servers, len(masters) == 1))
	}
	return all
}

func describe(s Sentinel, servers []*topology.Member) (state.RedisSentinel, *Watch) {
	shown := state.RedisSentinel{Pod: s.Name, Host: s.Host, Workload: pods.Workload(s.Pod), Container: pods.Sentinel(s.Pod).Name, CLI: s.CLI, Shared: s.Shared}
	watch := s.WatchOf(servers)
	if watch == nil && len(s.Watches) == 1 && s.Watches[0].Down() {
		watch = &s.Watches[0]
	}
	switch {
	case s.Err != nil:
		shown.Down = podclient.IsDown(s.Err) || !kube.PodReady(s.Pod)
		shown.Unread, shown.Problem = !shown.Down, state.Sanitize(s.Err.Error())
		return shown, nil
	case watch == nil:
		shown.Problem = "does not monitor it"
		return shown, nil
	case s.Tilted:
		shown.Problem = "is in TILT mode"
	}
	shown.Primary, shown.Voters = state.Sanitize(net.JoinHostPort(watch.Host, watch.Port)), len(watch.Others)+1
	if believed := watch.Among(servers); believed != nil {
		shown.Primary = believed.Name
	}
	return shown, watch
}

func whyNoFailover(all *state.RedisSentinels, able []*Watch, servers []*topology.Member, hasPrimary bool) string {
	up := lo.CountBy(all.Members, func(m state.RedisSentinel) bool { return !m.Down })
	// CKQUORUM counts a peer that answers, even if that peer monitors nothing.
	leaders := lo.Filter(able, func(w *Watch, _ int) bool {
		return w.NoQuorum == "" && len(able) >= max(w.Quorum, (len(w.Others)+1)/2+1)
	})
	switch {
	case up == 0:
		return "no Sentinel answers"
	case len(able) == 0:
		return "no Sentinel monitors its primary"
	case len(leaders) == 0 && len(able) >= all.Needed:
		return "its Sentinels do not reach each other: " + able[0].NoQuorum
	case len(leaders) == 0:
		why := fmt.Sprintf("a failover needs %d Sentinels, and %d could vote", all.Needed, len(able))
		if all.DeadVoters > 0 {
			why += fmt.Sprintf("; they still count %d that no longer exist", all.DeadVoters)
		}
		return why
	case hasPrimary && slices.ContainsFunc(servers, (*topology.Member).InSync) && !slices.ContainsFunc(leaders, func(w *Watch) bool { return len(w.promotable(servers)) > 0 }):
		return "its Sentinels know no replica that they may promote; check replica-priority"
	}
	return ""
}

// maxSilence is how long ago a replica may have last answered a Sentinel that is to choose it.
const maxSilence = 5 * time.Second

// promotable lists the replicas that a Sentinel would choose among, by its own rules.
func (w *Watch) promotable(servers []*topology.Member) []*topology.Member {
	return lo.FilterMap(w.Replicas, func(replica Instance, _ int) (*topology.Member, bool) {
		server := replica.Among(servers)
		// Its own copy of the priority is up to 10 s old, and is read again before it chooses.
		return server, server != nil && server.Info.Replica && server.Info.Priority > 0 && !replica.Down() && replica.SilentFor <= maxSilence && replica.LinkDownFor <= 10*w.DownAfter
	})
}

// reached lists the promotable replicas that have answered the Sentinel since they last started. It
// lists a replaced one as fine, under the old run id, while it dials the old address.
func (w *Watch) reached(servers []*topology.Member) []*topology.Member {
	return topology.Filter(w.promotable(servers), func(server *topology.Member) bool {
		return slices.ContainsFunc(w.Replicas, func(replica Instance) bool { return replica.RunID == server.Info.RunID })
	})
}
