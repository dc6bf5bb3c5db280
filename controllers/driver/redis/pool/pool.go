// Package pool keeps one plain connection pool to each Redis node, reads the
// cluster's topology through them, and holds the lock that lives in the nodes.
package pool

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"
	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
)

// go-redis logs to stderr, which would tear the screen. Its errors are returned as well.
func init() { logging.Disable() }

// Credentials get a client into a node.
type Credentials struct {
	User     string
	Password string
	// OldPassword is tried when Password is turned down, while one replaces the other.
	OldPassword string
	TLS         *tls.Config // nil for plain TCP
}

// String keeps the password out of anything that prints an Endpoint.
func (Credentials) String() string { return "[credentials]" }

// Endpoint is one server and the way to it.
type Endpoint struct {
	Name     string // its pod, or its address
	Address  string
	Host     string // its Kubernetes node, if known
	Instance string // changes when another server takes the address
	Err      error  // set when it cannot be dialled at all, such as a pending pod
	// MemoryLimit is its container's, or zero.
	MemoryLimit int64
	// CLI is redis-cli with the flags that it needs in Container.
	Container, CLI string
	// SkipsLoopback and NotReady are for Config.Dial.
	SkipsLoopback, NotReady bool
	Credentials
}

// Config says where the nodes are.
type Config struct {
	// Endpoints lists the servers as they are now. It is called before each survey.
	Endpoints func(context.Context) ([]Endpoint, error)
	// Dial opens a stream to a server, without TLS. Nil means plain TCP.
	Dial func(context.Context, Endpoint) (net.Conn, error)
	// Timeout bounds a survey's questions to one node, where the default is too short.
	Timeout time.Duration
	// Hangs, if set, is the error that Dial's connections give for a silent server, which gets no second try.
	Hangs error
	// Follow also reaches the nodes that those servers name, with the same credentials.
	Follow bool
	// Rejected, if set, hears of an endpoint whose credentials were turned down.
	Rejected func(Endpoint)
	// Confirm, if set, checks at the source that an address still belongs to its endpoint.
	Confirm func(context.Context, Endpoint) error
}

// Fixed returns the Config for a cluster known by the addresses of some of its nodes.
func Fixed(credentials Credentials, addresses ...string) Config {
	endpoints := lo.Map(addresses, func(address string, _ int) Endpoint {
		return Endpoint{Name: address, Address: address, Credentials: credentials}
	})
	return Config{Follow: true, Endpoints: func(context.Context) ([]Endpoint, error) { return endpoints, nil }}
}

const (
	dialTimeout = 10 * time.Second
	// A MIGRATE of a big key is slow, and must not be abandoned while it runs.
	readTimeout        = 2 * time.Minute
	connectionsPerNode = 32
)

var errClosed = errors.New("the connections to Redis are closed")

// Pool is safe for use by several goroutines.
type Pool struct {
	*connections
	askTimeout time.Duration
}

type connections struct {
	config Config
	token  string // in the name of every connection, so that a successor can cut them

	mu     sync.Mutex
	nodes  map[string]*node // by Endpoint.Name
	closed bool
}

type node struct {
	Endpoint
	client   *redis.Client
	notReady atomic.Bool
	// What the server can do is asked once for each of its runs. Guarded by Pool.mu.
	runID  string
	atomic topology.Atomic
	// timeouts counts the surveys in a row that it has not answered. Guarded by Pool.mu.
	timeouts int
}

// New returns a pool that dials nothing until it is used.
func New(config Config) *Pool {
	if config.Dial == nil {
		config.Dial = dialDirect
	}
	return &Pool{&connections{config: config, token: strings.ToLower(rand.Text()[:12]), nodes: map[string]*node{}}, max(askTimeout, config.Timeout)}
}

// WithSurveyTimeout returns the same pool, with surveys that wait less long for a silent node.
func (p *Pool) WithSurveyTimeout(timeout time.Duration) *Pool {
	return &Pool{p.connections, min(timeout, askTimeout)}
}

func dialDirect(ctx context.Context, endpoint Endpoint) (net.Conn, error) {
	return (&net.Dialer{KeepAlive: 15 * time.Second}).DialContext(ctx, "tcp", endpoint.Address)
}

// Close ends every connection, which also interrupts commands in flight.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for _, n := range p.nodes {
		_ = n.client.Close()
	}
}

// Disconnect ends the commands that wait for a server. Later ones dial it again.
func (p *Pool) Disconnect(m *topology.Member) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if old := p.nodes[m.Name]; old != nil && !p.closed {
		_ = old.client.Close()
		p.nodes[m.Name] = p.newNode(old.Endpoint)
		p.nodes[m.Name].timeouts = old.timeouts
	}
}

// Client returns the client of a member of one of this pool's surveys. It never
// retries and never follows a redirection.
func (p *Pool) Client(m *topology.Member) *redis.Client { return p.nodeOf(m).client }

// Credentials returns what gets a client into a member.
func (p *Pool) Credentials(m *topology.Member) Credentials { return p.nodeOf(m).Credentials }

// Confirm checks that a member's address has not passed to another server, which
// may belong to another cluster. Meeting that one would merge the two.
func (p *Pool) Confirm(ctx context.Context, m *topology.Member) error {
	if p.config.Confirm == nil {
		return nil
	}
	return p.config.Confirm(ctx, p.nodeOf(m).Endpoint)
}

// Prune closes the connections to all but the named servers. Members of
// earlier surveys must not be used afterwards.
func (p *Pool) Prune(names []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for name, n := range p.nodes {
		if !slices.Contains(names, name) {
			_ = n.client.Close()
			delete(p.nodes, name)
		}
	}
}

func (p *Pool) nodeOf(m *topology.Member) *node {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.nodes[m.Name]
}

// Do runs one command on a member and names both in the error.
func (p *Pool) Do(ctx context.Context, m *topology.Member, args ...any) error {
	if err := p.Client(m).Do(ctx, args...).Err(); err != nil {
		return fmt.Errorf("%s on %s: %w", strings.TrimSpace(fmt.Sprintln(args[:min(2, len(args))]...)), m.Name, err)
	}
	return nil
}

func (p *Pool) connect(endpoint Endpoint) (*node, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, errClosed
	}
	if old := p.nodes[endpoint.Name]; old != nil {
		// Readiness changes how long a dial may take, and is no reason to end a connection.
		same := old.Endpoint
		if same.NotReady = endpoint.NotReady; same == endpoint {
			old.notReady.Store(endpoint.NotReady)
			return old, nil
		}
		_ = old.client.Close()
	}
	p.nodes[endpoint.Name] = p.newNode(endpoint)
	return p.nodes[endpoint.Name], nil
}

func (p *Pool) newNode(endpoint Endpoint) *node {
	n, options := &node{Endpoint: endpoint}, p.options(endpoint)
	n.notReady.Store(endpoint.NotReady)
	options.Dialer = func(ctx context.Context, _, _ string) (net.Conn, error) {
		now := endpoint
		now.NotReady = n.notReady.Load()
		return p.dial(ctx, now)
	}
	n.client = redis.NewClient(options)
	return n
}

func (p *Pool) options(endpoint Endpoint) *redis.Options {
	return &redis.Options{
		Addr:     endpoint.Address,
		Dialer:   func(ctx context.Context, _, _ string) (net.Conn, error) { return p.dial(ctx, endpoint) },
		Username: endpoint.User,
		Password: endpoint.Password,
		OnConnect: func(ctx context.Context, conn *redis.Conn) error {
			// A user who may only look need not be allowed to name connections.
			if err := conn.ClientSetName(ctx, workPrefix+p.token).Err(); err != nil && !IsReply(err) {
				return err
			}
			return nil
		},
		Protocol:              2,
		MaxRetries:            -1,
		DialerRetries:         1,
		DialTimeout:           max(dialTimeout, p.config.Timeout),
		ReadTimeout:           readTimeout,
		ContextTimeoutEnabled: true,
		PoolSize:              connectionsPerNode,
		PoolTimeout:           readTimeout,
		// With a pool for pipelines, go-redis would wait for a silent server once in each.
		PipelinePoolSize:         lo.Ternary(p.config.Hangs != nil, -1, 0),
		DisableIdentity:          true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
}

func (p *Pool) dial(ctx context.Context, endpoint Endpoint) (net.Conn, error) {
	conn, err := p.config.Dial(ctx, endpoint)
	if err != nil {
		return nil, err
	}
	if endpoint.TLS == nil {
		return separateCommands(conn), nil
	}
	config := endpoint.TLS.Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(endpoint.Address)
	}
	secured := tls.Client(conn, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("TLS handshake: %w", err)
	}
	return separateCommands(secured), nil
}

// IsReply reports whether an error is a server's answer, as opposed to a broken link.
func IsReply(err error) bool {
	var reply redis.Error
	return errors.As(err, &reply)
}
