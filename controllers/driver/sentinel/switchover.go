package sentinel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/driver/podclient"
	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	// pause outlasts a hand-over on a slow link. It ends by itself if ballast dies.
	pause = 30 * time.Second
	// sendWithin is how far into the pause a failover may still be asked for.
	sendWithin = 5 * time.Second
	// A Sentinel reads a replica's priority every 10 s.
	steerTimeout = 15 * time.Second
	// promoteTimeout is how long the Sentinels get to promote a replica, or to end a failover.
	promoteTimeout = 20 * time.Second
	askEvery       = 10 * time.Millisecond
)

// Group is a plain Redis with its Sentinels, as they were just read, and the connections to them.
type Group struct {
	Servers              []*topology.Member
	Sentinels            []Sentinel
	Nodes, SentinelNodes *pool.Pool
}

func (g Group) server(name string) *topology.Member {
	return lo.FindOrElse(g.Servers, nil, func(m *topology.Member) bool { return m.Name == name && m.Err == nil })
}

// leader picks the Sentinel to ask, with what it knows: one that may promote the candidate.
func (g Group) leader(h workload.Handover) (Sentinel, *Watch, error) {
	// One that stays is better than one that is about to restart with the old primary.
	for _, s := range slices.SortedStableFunc(slices.Values(g.Sentinels), func(a, b Sentinel) int {
		return lo.Ternary(a.Name == h.From.Name, 1, 0) - lo.Ternary(b.Name == h.From.Name, 1, 0)
	}) {
		if watch := s.WatchOf(g.Servers); watch != nil && !s.Tilted && slices.Contains(watch.reached(g.Servers), g.server(h.To.Name)) {
			return s, watch, nil
		}
	}
	return Sentinel{}, nil, fmt.Errorf("no Sentinel knows %s as a replica that it may promote", h.To.Name)
}

func (g Group) coordinates(s Sentinel) bool {
	return s.Coordinates && lo.EveryBy(g.Servers, func(m *topology.Member) bool { return m.Err != nil || m.Info.Valkey })
}

// mustSteer reports whether the Sentinel could choose a replica that will not do.
func (g Group) mustSteer(watch *Watch, h workload.Handover) bool {
	return slices.ContainsFunc(watch.Replicas, func(replica Instance) bool {
		server := replica.Among(g.Servers)
		return !replica.Down() && (server == nil || replica.RunID != server.Info.RunID || server.Name != h.To.Name && !slices.Contains(h.Others, server.Name))
	})
}

// Plan is workload.Switcher.PlanSwitchover.
func (g Group) Plan(h workload.Handover) (string, error) {
	s, watch, err := g.leader(h)
	if err != nil {
		return "", err
	}
	from, to, steer := g.server(h.From.Name), h.To.Name, g.mustSteer(watch, h)
	if !steer && len(h.Others) > 0 {
		to += " or " + strings.Join(h.Others, " or ") + ", as the Sentinel chooses"
	}
	switch rival := func(m *topology.Member) bool { return m.Name != h.To.Name && m.Info.Replica && m.Info.Priority == 1 }; {
	case from == nil:
		return "", fmt.Errorf("%s has stopped answering", h.From.Name)
	case !from.ConfigKnown && (steer || !g.coordinates(s)):
		return "", fmt.Errorf("%s does not allow CONFIG, without which a hand-over that is cut short could lose writes", from.Name)
	case steer && slices.ContainsFunc(g.Servers, rival):
		return "", fmt.Errorf("another replica has replica-priority 1, so the Sentinel cannot be made to choose %s; raise that", h.To.Name)
	case g.coordinates(s):
		return fmt.Sprintf("Hand %s over to %s, by Valkey's coordinated failover. Writes wait meanwhile, and none is lost", from.Name, to), nil
	}
	return fmt.Sprintf("Hand %s over to %s: pause its writes, let the replicas catch up, have the Sentinel in %s fail over, and make %[1]s a replica. No write is lost", from.Name, to, s.Name), nil
}

// Switchover loses no write at whichever step it ends. Sentinel alone lets the old primary take
// writes for many seconds more, so that is first made to need all its replicas: from the moment that
// one is promoted it refuses writes, with or without ballast. The pause covers the time until then.
func (g Group) Switchover(ctx context.Context, h workload.Handover) error {
	s, watch, err := g.leader(h)
	from := g.server(h.From.Name)
	if err != nil || from == nil || !from.IsMaster() {
		return cmp.Or(err, fmt.Errorf("%s is no longer the primary", h.From.Name))
	}
	// The Sentinel may find one of the others again just before it chooses.
	others := lo.Compact(lo.Map(h.Others, func(name string, _ int) *topology.Member { return g.server(name) }))
	candidates, changes := lo.Union(watch.promotable(g.Servers), others), []workload.Setting{}
	steer := g.mustSteer(watch, h)
	if steer {
		candidates, changes = []*topology.Member{g.server(h.To.Name)}, append(changes, workload.Setting{Pod: h.To.Name, Name: "replica-priority", Value: "1"})
	}
	fence := []workload.Setting{{Pod: from.Name, Name: "min-replicas-max-lag", Value: "10"}, {Pod: from.Name, Name: "min-replicas-to-write", Value: strconv.Itoa(from.Info.Replicas)}}
	if g.coordinates(s) {
		fence = nil
	}
	unfinished := workload.Unfinished{From: from.Name}
	for _, setting := range slices.Concat(changes, fence) {
		was, err := g.Nodes.Client(g.server(setting.Pod)).ConfigGet(ctx, setting.Name).Result()
		if err != nil {
			return fmt.Errorf("CONFIG GET on %s: %w", setting.Pod, err)
		}
		unfinished.Settings = append(unfinished.Settings, workload.Setting{Pod: setting.Pod, Name: setting.Name, Value: was[setting.Name]})
	}
	if err := cmp.Or(h.Keep(ctx, unfinished), h.Held()); err != nil {
		return err
	}
	if steer {
		if err := g.steer(ctx, s, changes[0]); err != nil {
			return err
		}
	}
	if g.coordinates(s) {
		return g.failOver(ctx, s, watch.Name, "coordinated")
	}
	if err := g.pauseAndCatchUp(ctx, from, fence, candidates, h.Held); err != nil {
		return err
	}
	if err := g.failOver(ctx, s, watch.Name); err != nil {
		return err
	}
	return g.demoteOnceReplaced(ctx, s, from)
}

func (g Group) set(ctx context.Context, setting workload.Setting) error {
	return g.Nodes.Do(ctx, g.server(setting.Pod), "config", "set", setting.Name, setting.Value)
}

// refresh asks one Sentinel again.
func (g Group) refresh(ctx context.Context, s Sentinel) (*Watch, error) {
	if err := g.SentinelNodes.Query(ctx, s.Endpoint, s.read); err != nil {
		return nil, fmt.Errorf("the Sentinel in %s: %w", s.Name, err)
	} else if watch := s.WatchOf(g.Servers); watch != nil {
		return watch, nil
	}
	return nil, fmt.Errorf("the Sentinel in %s no longer monitors it", s.Name)
}

// until repeats a step that reports whether it is done.
func until(ctx context.Context, timeout, every time.Duration, late string, step func() (bool, error)) error {
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); {
		if done, err := step(); done || err != nil {
			return err
		} else if err := worker.Sleep(ctx, every); err != nil {
			return err
		}
	}
	return errors.New(late)
}

// steer makes a replica the Sentinel's first choice, since its failover takes no target.
func (g Group) steer(ctx context.Context, s Sentinel, priority workload.Setting) error {
	if err := g.set(ctx, priority); err != nil {
		return err
	}
	return until(ctx, steerTimeout, 200*time.Millisecond, "the Sentinel did not notice the priority of "+priority.Pod, func() (bool, error) {
		watch, err := g.refresh(ctx, s)
		return err == nil && slices.ContainsFunc(watch.Replicas, func(i Instance) bool { return i.Priority == 1 && i.Among(g.Servers) == g.server(priority.Pod) }), err
	})
}

func (g Group) info(ctx context.Context, m *topology.Member) (topology.Info, error) {
	reply, err := g.Nodes.Client(m).Info(ctx, "replication").Result()
	if err != nil {
		err = fmt.Errorf("INFO on %s: %w", m.Name, err)
	}
	return topology.ParseInfo(reply), err
}

func (g Group) pauseAndCatchUp(ctx context.Context, from *topology.Member, fence []workload.Setting, candidates []*topology.Member, held func() error) error {
	for _, setting := range fence {
		if err := g.set(ctx, setting); err != nil {
			return err
		}
	}
	// The wall clock runs on while a laptop sleeps.
	began := time.Now().Round(0)
	if err := g.Nodes.Do(ctx, from, "client", "pause", pause.Milliseconds(), "write"); err != nil {
		return err
	}
	paused, err := g.info(ctx, from)
	if err != nil {
		return err
	} else if paused.Replicas != from.Info.Replicas {
		return fmt.Errorf("%s has gained or lost a replica meanwhile", from.Name)
	}
	for _, replica := range candidates {
		err := until(ctx, sendWithin, askEvery, replica.Name+" did not catch up in time", func() (bool, error) {
			info, err := g.info(ctx, replica)
			return info.MasterLinkUp && info.ReplicationID == paused.ReplicationID && info.Offset >= paused.Offset, err
		})
		if err != nil {
			return err
		}
	}
	if took := time.Now().Round(0).Sub(began); took > sendWithin {
		return fmt.Errorf("catching up took %s, which leaves too little of the pause", state.FormatDuration(took))
	}
	return held()
}

func (g Group) failOver(ctx context.Context, s Sentinel, args ...any) error {
	err := g.SentinelNodes.Do(ctx, &topology.Member{Name: s.Name}, append([]any{"sentinel", "failover"}, args...)...)
	// A pause blocks the Sentinels' own messages to the primary, so they may have begun by themselves.
	if redis.HasErrorPrefix(err, "INPROG") {
		return nil
	}
	return err
}

// demoteOnceReplaced waits for the Sentinel's word, since clients that are let go ask it where to connect.
func (g Group) demoteOnceReplaced(ctx context.Context, s Sentinel, old *topology.Member) error {
	watch := s.WatchOf(g.Servers)
	return until(ctx, promoteTimeout, 5*askEvery, "the Sentinels promoted no replica", func() (bool, error) {
		var address []string
		err := g.SentinelNodes.Query(ctx, s.Endpoint, func(ctx context.Context, client *redis.Client) (err error) {
			address, err = client.Do(ctx, "sentinel", "get-master-addr-by-name", watch.Name).StringSlice()
			return err
		})
		if err != nil || len(address) != 2 || address[0] == watch.Host && address[1] == watch.Port {
			return false, err
		}
		return true, g.demote(ctx, old, address[0], address[1])
	})
}

func (g Group) demote(ctx context.Context, old *topology.Member, host, port string) error {
	if err := g.Nodes.Do(ctx, old, "replicaof", host, port); err != nil {
		return err
	}
	// Only a replica may be let go: its waiting clients get an error, and never an acknowledgement.
	return cmp.Or(g.Nodes.Do(ctx, old, "client", "kill", "type", "normal"), g.Nodes.Do(ctx, old, "client", "unpause"))
}

// Finish is workload.Finisher.FinishSwitchover. It lets the old primary go only once it is a replica,
// or once no failover is under way and every Sentinel still names it.
func (g Group) Finish(ctx context.Context, unfinished workload.Unfinished) error {
	old := g.server(unfinished.From)
	if silent, found := lo.Find(g.Servers, func(m *topology.Member) bool { return m.Err != nil && !podclient.IsDown(m.Err) }); found {
		return worker.Waiting("%s could not be asked: %w", silent.Name, silent.Err)
	}
	if old != nil && old.IsMaster() {
		if err := g.settle(ctx, old); err != nil {
			return err
		}
	}
	if old != nil {
		if err := g.Nodes.Do(ctx, old, "client", "unpause"); err != nil {
			return err
		}
	}
	for _, setting := range unfinished.Settings {
		// One that is down has lost the setting with its process, unless a Sentinel had it saved.
		if g.server(setting.Pod) == nil {
			continue
		} else if err := g.set(ctx, setting); err != nil {
			return err
		}
		// A Sentinel rewrites the configuration file in a failover. With no file this fails, and nothing was saved.
		_ = g.Nodes.Do(ctx, g.server(setting.Pod), "config", "rewrite")
	}
	return nil
}

func (g Group) settle(ctx context.Context, old *topology.Member) error {
	rival := slices.ContainsFunc(g.Servers, func(m *topology.Member) bool { return m != old && m.IsMaster() })
	var wait error
	for _, s := range g.Sentinels {
		watch := s.WatchOf(g.Servers)
		switch {
		case s.Err != nil && !podclient.IsDown(s.Err):
			wait = worker.Waiting("the Sentinel in %s could not be asked: %w", s.Name, s.Err)
		case watch == nil:
		case watch.Among(g.Servers) != old && watch.Among(g.Servers) != nil && watch.Among(g.Servers).IsMaster():
			return g.demote(ctx, old, watch.Host, watch.Port)
		case rival || slices.Contains(watch.Flags, "failover_in_progress"):
			wait = worker.Waiting("waiting for the Sentinels to end their failover")
		}
	}
	return wait
}
