package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/samber/lo/parallel"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/worker"
)

const askTimeout = 5 * time.Second

// Survey asks every node for its own account. A node that does not answer is
// reported in the result; the error is for not knowing whom to ask.
func (p *Pool) Survey(ctx context.Context) (*topology.Cluster, error) {
	servers, err := p.Servers(ctx)
	if err != nil {
		return nil, err
	}
	return topology.Assemble(servers), nil
}

// Servers is Survey for endpoints that need not form one cluster.
func (p *Pool) Servers(ctx context.Context) ([]*topology.Member, error) {
	endpoints, err := p.config.Endpoints(ctx)
	if err != nil {
		return nil, err
	}
	if p.config.Follow {
		return p.follow(ctx, endpoints), context.Cause(ctx)
	}
	return p.askAll(ctx, endpoints), context.Cause(ctx)
}

// follow asks the seeds, then every node that an answer names and that has not answered.
func (p *Pool) follow(ctx context.Context, seeds []Endpoint) []*topology.Member {
	servers := p.askAll(ctx, seeds)
	if !slices.ContainsFunc(servers, func(m *topology.Member) bool { return len(m.View) > 1 }) {
		// The seeds are down, or have left the cluster: try the nodes met before.
		servers = append(servers, p.askAll(ctx, p.knownBesides(seeds))...)
	}
	for {
		var next []Endpoint
		for _, server := range servers {
			for _, peer := range server.View {
				address := peer.Address()
				asked := slices.ContainsFunc(servers, func(m *topology.Member) bool { return m.ID == peer.ID || m.Address == address })
				queued := slices.ContainsFunc(next, func(e Endpoint) bool { return e.Address == address })
				if peer.IP != "" && !asked && !queued {
					next = append(next, Endpoint{Name: address, Address: address, Credentials: seeds[0].Credentials})
				}
			}
		}
		if len(next) == 0 {
			return distinct(servers)
		}
		servers = append(servers, p.askAll(ctx, next)...)
	}
}

// distinct drops a node that was reached a second time under another address.
func distinct(servers []*topology.Member) []*topology.Member {
	seen := map[string]bool{}
	return topology.Filter(servers, func(m *topology.Member) bool {
		again := seen[m.ID] && m.ID != ""
		seen[m.ID] = true
		return !again
	})
}

func (p *Pool) knownBesides(seeds []Endpoint) []Endpoint {
	p.mu.Lock()
	defer p.mu.Unlock()
	var known []Endpoint
	for _, n := range p.nodes {
		if !slices.Contains(seeds, n.Endpoint) {
			known = append(known, n.Endpoint)
		}
	}
	return known
}

func (p *Pool) askAll(ctx context.Context, endpoints []Endpoint) []*topology.Member {
	return parallel.Map(endpoints, func(endpoint Endpoint, _ int) *topology.Member { return p.Ask(ctx, endpoint) })
}

// Ask reads one server.
func (p *Pool) Ask(ctx context.Context, endpoint Endpoint) *topology.Member {
	m := &topology.Member{Name: endpoint.Name, Address: endpoint.Address, Host: endpoint.Host, Instance: endpoint.Instance, MemoryLimit: endpoint.MemoryLimit}
	m.Container, m.CLI, m.ContainerLimit = endpoint.Container, endpoint.CLI, endpoint.MemoryLimit
	if err := p.login(ctx, endpoint, func(ctx context.Context, n *node) error { return p.read(ctx, n, m) }); err != nil {
		return &topology.Member{Name: m.Name, Address: m.Address, Host: m.Host, Container: m.Container, Err: err}
	}
	return m
}

// Endpoints lists the servers as they are now.
func (p *Pool) Endpoints(ctx context.Context) ([]Endpoint, error) { return p.config.Endpoints(ctx) }

// Query runs commands that can be repeated on one server, under the timeout of a survey.
func (p *Pool) Query(ctx context.Context, endpoint Endpoint, query func(context.Context, *redis.Client) error) error {
	return p.login(ctx, endpoint, func(ctx context.Context, n *node) error { return query(ctx, n.client) })
}

func (p *Pool) login(ctx context.Context, endpoint Endpoint, read func(context.Context, *node) error) error {
	err := p.ask(ctx, endpoint, read)
	if redis.IsAuthError(err) && endpoint.OldPassword != "" {
		endpoint.Password = endpoint.OldPassword
		err = p.ask(ctx, endpoint, read)
	}
	if !redis.IsAuthError(err) {
		return err
	}
	if p.config.Rejected != nil {
		p.config.Rejected(endpoint)
	}
	return ErrAuth
}

// ErrAuth marks a node that turned the credentials down.
var ErrAuth = errors.New("the password is missing or wrong")

func (p *Pool) ask(ctx context.Context, endpoint Endpoint, read func(context.Context, *node) error) error {
	if endpoint.Err != nil {
		return endpoint.Err
	}
	n, err := p.connect(endpoint)
	if err != nil {
		return err
	}
	timeout := p.timeoutFor(n)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err = read(ctx, n)
	if err != nil && !IsReply(err) && !errors.Is(err, p.config.Hangs) && ctx.Err() == nil {
		// An idle connection may have died with an earlier run of the server.
		err = read(ctx, n)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded) {
		n.timeouts++
		return fmt.Errorf("no answer within %s (%w)", timeout.Round(time.Millisecond), err)
	}
	n.timeouts = 0
	return err
}

// timeoutFor keeps a node that hangs from slowing every survey of a pool that is in a hurry.
// Each eighth has the whole timeout, so that one which is only slow is heard again.
func (p *Pool) timeoutFor(n *node) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.askTimeout < askTimeout && n.timeouts%8 != 0 {
		return p.askTimeout / 8
	}
	return p.askTimeout
}

func (p *Pool) read(ctx context.Context, n *node, m *topology.Member) error {
	batch := n.client.Pipeline()
	info := batch.Info(ctx)
	save, timeout := batch.ConfigGet(ctx, "save"), batch.ConfigGet(ctx, "cluster-node-timeout")
	nodesFile := batch.ConfigGet(ctx, "cluster-config-file")
	stops, least := batch.ConfigGet(ctx, "stop-writes-on-bgsave-error"), batch.ConfigGet(ctx, "min-replicas-to-write")
	if _, err := batch.Exec(ctx); info.Val() == "" {
		return cmp.Or(info.Err(), err, errors.New("INFO is empty"))
	}
	m.Info = topology.ParseInfo(info.Val())
	m.MemoryLimit = cmp.Or(m.Info.MaxMemory, m.MemoryLimit)
	m.ConfigKnown, m.Snapshots = save.Err() == nil, save.Val()["save"] != ""
	m.NodesFile = nodesFile.Val()["cluster-config-file"]
	m.IgnoresFailedSaves = stops.Val()["stop-writes-on-bgsave-error"] == "no"
	m.MinReplicas, _ = strconv.Atoi(least.Val()["min-replicas-to-write"])
	m.NodeTimeout = 15 * time.Second
	if ms, err := strconv.Atoi(timeout.Val()["cluster-node-timeout"]); err == nil {
		m.NodeTimeout = time.Duration(ms) * time.Millisecond
	}
	if !m.Info.ClusterEnabled {
		return nil
	}
	var err error
	if m.Atomic, err = p.atomicOf(ctx, n, m.Info); err != nil {
		return err
	}
	nodes, state := batch.ClusterNodes(ctx), batch.ClusterInfo(ctx)
	var jobs *redis.Cmd
	if m.Atomic != topology.NoAtomic && !m.Info.Replica {
		jobs = batch.Do(ctx, jobsCommand(m.Atomic)...)
	}
	if _, err := batch.Exec(ctx); err != nil {
		return err
	}
	if m.View, err = topology.ParseNodes(nodes.Val()); err != nil {
		return err
	}
	m.Node = m.View.Self()
	m.StateOK = topology.Fields(state.Val())["cluster_state"] == "ok"
	if jobs != nil {
		m.Jobs = slices.DeleteFunc(parseJobs(m.Atomic, jobs), func(job topology.Job) bool { return !job.Active() })
	}
	return nil
}

func (p *Pool) atomicOf(ctx context.Context, n *node, info topology.Info) (topology.Atomic, error) {
	p.mu.Lock()
	runID, kind := n.runID, n.atomic
	p.mu.Unlock()
	if runID == info.RunID {
		return kind, nil
	}
	commands, err := n.client.Do(ctx, "command", "info", "cluster|migration", "cluster|migrateslots").Slice()
	switch {
	case err != nil && !IsReply(err):
		return 0, err
	case len(commands) == 2 && commands[0] != nil:
		kind = topology.RedisAtomic
	case len(commands) == 2 && commands[1] != nil:
		kind = topology.ValkeyAtomic
	default:
		kind = topology.NoAtomic
	}
	p.mu.Lock()
	n.runID, n.atomic = info.RunID, kind
	p.mu.Unlock()
	return kind, nil
}

var surveyBackoff = worker.Backoff{First: 5 * time.Millisecond, Max: 250 * time.Millisecond, Factor: 1.5}

// Await surveys until ready returns nil. After the timeout it returns the
// last survey with ready's last complaint.
func (p *Pool) Await(ctx context.Context, timeout time.Duration, ready func(*topology.Cluster) error) (*topology.Cluster, error) {
	deadline := time.Now().Add(timeout)
	for try := 0; ; try++ {
		cluster, err := p.Survey(ctx)
		if err != nil {
			return nil, err
		}
		if err = ready(cluster); err == nil || time.Now().After(deadline) {
			return cluster, err
		}
		if err := worker.Sleep(ctx, surveyBackoff.Delay(try)); err != nil {
			return nil, err
		}
	}
}

// Jobs returns the atomic migrations that a node remembers, finished ones included.
func (p *Pool) Jobs(ctx context.Context, m *topology.Member) ([]topology.Job, error) {
	reply := p.Client(m).Do(ctx, jobsCommand(m.Atomic)...)
	if err := reply.Err(); err != nil {
		return nil, fmt.Errorf("list the migrations on %s: %w", m.Name, err)
	}
	return parseJobs(m.Atomic, reply), nil
}

func jobsCommand(kind topology.Atomic) []any {
	if kind == topology.ValkeyAtomic {
		return []any{"cluster", "getslotmigrations"}
	}
	return []any{"cluster", "migration", "status", "all"}
}

func parseJobs(kind topology.Atomic, reply *redis.Cmd) []topology.Job {
	entries, _ := reply.Slice()
	var jobs []topology.Job
	for _, entry := range entries {
		pairs, _ := entry.([]any)
		f := map[string]string{}
		for i := 0; i+1 < len(pairs); i += 2 {
			f[fmt.Sprint(pairs[i])] = fmt.Sprint(pairs[i+1])
		}
		job, slots := topology.Job{ID: f["id"], Source: f["source"], Target: f["dest"], Error: f["last_error"]}, f["slots"]
		if kind == topology.ValkeyAtomic {
			job, slots = topology.Job{ID: f["name"], Source: f["source_node"], Target: f["target_node"], Error: f["message"]}, f["slot_ranges"]
		}
		var err error
		if job.Slots, err = topology.ParseSlots(slots); err != nil {
			job.Slots = topology.AllSlots() // Unknown must not read as harmless.
		}
		switch state := f["state"]; {
		case state == "completed" || state == "success":
			job.State = topology.JobDone
		case state == "failed" && kind == topology.RedisAtomic && f["operation"] == "import":
			job.State = topology.JobRetrying
		case state == "failed" || state == "canceled" || state == "cancelled":
			job.State = topology.JobFailed
		}
		jobs = append(jobs, job)
	}
	return jobs
}
