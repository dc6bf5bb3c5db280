package redistest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// Spec describes a cluster.
type Spec struct {
	Flavor Flavor
	// Slots are for each master, and add up to 16384.
	Slots []int
	// Replicas gives each master one: server len(Slots)+i follows server i.
	Replicas bool
	// Keys 0 to Keys-1 are written, as Key and Value give them.
	Keys        int
	NodeTimeout time.Duration
	Args        []string
	TLS         *Certificates
}

// Cluster is a formed cluster that lasts until its test ends.
type Cluster struct {
	Servers []*Server

	t      testing.TB
	spec   Spec
	subnet [2]int
	hosts  int
}

// Key names the i-th key that a cluster starts with.
func Key(i int) string { return "key:" + strconv.Itoa(i) }

// Value is the 100 bytes under Key(i).
func Value(i int) string { return fmt.Sprintf("%0100d", i) }

// Start returns once the cluster serves and its replicas hold all keys.
func Start(t testing.TB, spec Spec) *Cluster {
	t.Helper()
	spec.Flavor.Program(t)
	c := &Cluster{t: t, spec: spec, subnet: reserveSubnet(t)}
	first := 0
	for i, count := range spec.Slots {
		master := c.Add()
		master.Run("cluster", "set-config-epoch", i+1)
		if count > 0 {
			master.Run("cluster", "addslotsrange", first, first+count-1)
		}
		first += count
	}
	for spec.Replicas && len(c.Servers) < 2*len(spec.Slots) {
		c.Add().Run("cluster", "set-config-epoch", len(c.Servers))
	}
	for i, s := range c.Servers {
		for _, peer := range c.Servers[:i] {
			s.Run("cluster", "meet", peer.IP, 6379)
		}
	}
	for i, replica := range c.Servers[len(spec.Slots):] {
		sandboxtest.Eventually(t, "a replica knows its master", func() error { return replica.ClusterReplicate(context.Background(), c.Servers[i].ID).Err() })
	}
	c.AwaitAgreement()
	c.load()
	return c
}

// reserveSubnet holds a port on a subnet's first address, so that no other test, in any process, takes that subnet too.
func reserveSubnet(t testing.TB) (subnet [2]int) {
	t.Helper()
	sandboxtest.Eventually(t, "a free subnet", func() error {
		subnet = [2]int{100 + rand.N(150), 100 + rand.N(50)}
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", fmt.Sprintf("127.%d.%d.1:6379", subnet[0], subnet[1]))
		if err == nil {
			t.Cleanup(func() { _ = listener.Close() })
		}
		return err
	})
	return subnet
}

// Configure changes a setting on every server, also for when it restarts.
func (c *Cluster) Configure(name, value string) {
	c.spec.Args = append(slices.Clone(c.spec.Args), "--"+name, value)
	for _, s := range c.running() {
		s.Run("config", "set", name, value)
	}
}

// Add starts a server that is in no cluster.
func (c *Cluster) Add() *Server { return c.AddOf(c.spec.Flavor) }

// Join adds a server to the cluster: a replica of master, or with nil an empty master.
func (c *Cluster) Join(s, master *Server) *Server {
	c.t.Helper()
	for _, peer := range c.running() {
		if peer != s {
			s.Run("cluster", "meet", peer.IP, 6379)
		}
	}
	if master != nil {
		sandboxtest.Eventually(c.t, "a replica knows its master", func() error { return s.ClusterReplicate(context.Background(), master.ID).Err() })
	}
	c.AwaitAgreement()
	return s
}

// AddOf is Add for a server of another flavor.
func (c *Cluster) AddOf(flavor Flavor) *Server {
	s := &Server{cluster: c, program: flavor.Program(c.t), dir: c.t.TempDir()}
	c.t.Cleanup(func() {
		if s.Kill(); c.t.Failed() && testing.Verbose() {
			c.t.Logf("the log of %s ends:\n%s", s.IP, s.lastLog())
		}
	})
	s.Start()
	c.Servers = append(c.Servers, s)
	return s
}

func (c *Cluster) nextIP() string {
	c.hosts++
	return fmt.Sprintf("127.%d.%d.%d", c.subnet[0], c.subnet[1], 10+c.hosts)
}

// Must fails the test on an error.
func (c *Cluster) Must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *Cluster) running() []*Server {
	return slices.DeleteFunc(slices.Clone(c.Servers), func(s *Server) bool { return s.process == nil })
}

// Addresses lists the servers that run.
func (c *Cluster) Addresses() []string {
	var addresses []string
	for _, s := range c.running() {
		addresses = append(addresses, s.Address())
	}
	return addresses
}

// URL is the cluster as a target of a command.
func (c *Cluster) URL() string {
	if c.spec.TLS != nil {
		return "rediss://" + c.Addresses()[0]
	}
	return "redis://" + c.Addresses()[0]
}

// Disagreement returns why the running servers are not one sound cluster, or nil.
// It reads their tables by itself, so that it is a check on ballast's reading.
func (c *Cluster) Disagreement() error {
	first := ""
	for _, s := range c.running() {
		nodes := s.ClusterNodes(context.Background()).Val()
		if strings.Contains(nodes, "myself,slave") { // A Valkey replica that restarts keeps markers that mean nothing.
			nodes = regexp.MustCompile(` \[\S+\]`).ReplaceAllString(nodes, "")
		}
		if strings.Contains(nodes, "[") || strings.Contains(nodes, "fail") || strings.Contains(nodes, "handshake") || strings.Contains(nodes, "disconnected") {
			return fmt.Errorf("%s has:\n%s", s.IP, nodes)
		}
		if !strings.Contains(s.ClusterInfo(context.Background()).Val(), "cluster_state:ok") {
			return fmt.Errorf("cluster_state is not ok on %s", s.IP)
		}
		var table []string
		for line := range strings.Lines(nodes) {
			fields := strings.Fields(line)
			table = append(table, strings.Join(append([]string{fields[0], fields[3]}, fields[8:]...), " "))
		}
		if slices.Sort(table); first == "" {
			first = strings.Join(table, "\n")
		}
		if got := strings.Join(table, "\n"); got != first || len(table) != len(c.running()) {
			return fmt.Errorf("%s has:\n%s\nbut the first has:\n%s", s.IP, got, first)
		}
	}
	return nil
}

// AwaitAgreement waits for one sound cluster whose replicas are all linked.
func (c *Cluster) AwaitAgreement() {
	c.t.Helper()
	sandboxtest.Eventually(c.t, "the cluster agrees", func() error {
		for _, s := range c.running() {
			if strings.Contains(s.Info(context.Background(), "replication").Val(), "master_link_status:down") {
				return fmt.Errorf("%s has no link to its master", s.IP)
			}
		}
		return c.Disagreement()
	})
}

// Client returns a client of the whole cluster, at its present addresses.
func (c *Cluster) Client() *redis.ClusterClient {
	options := &redis.ClusterOptions{Password: Password, Protocol: 2, MaxRedirects: 8, ReadTimeout: 30 * time.Second}
	for _, s := range c.running() {
		// A server outside the cluster would tell the client that there are no nodes.
		if len(s.ClusterSlots(context.Background()).Val()) > 0 { //nolint:staticcheck // it is what cluster clients route by
			options.Addrs = append(options.Addrs, s.Address())
		}
	}
	if c.spec.TLS != nil {
		options.TLSConfig = c.spec.TLS.Client
	}
	client := redis.NewClusterClient(options)
	c.t.Cleanup(func() { _ = client.Close() })
	return client
}

const batchSize = 10000

func (c *Cluster) load() {
	ctx, client := context.Background(), c.Client()
	for first := 0; first < c.spec.Keys; first += batchSize {
		batch := client.Pipeline()
		for i := first; i < min(first+batchSize, c.spec.Keys); i++ {
			batch.Set(ctx, Key(i), Value(i), 0)
		}
		_, err := batch.Exec(ctx)
		c.Must(err)
	}
	for i, replica := range c.Servers[len(c.spec.Slots):] {
		sandboxtest.Eventually(c.t, "the replicas have the keys", func() error {
			if replica.Keys() != c.Servers[i].Keys() {
				return fmt.Errorf("%s is behind", replica.IP)
			}
			return nil
		})
	}
}

// CheckKeys reads back every key that the cluster started with.
func (c *Cluster) CheckKeys() {
	c.t.Helper()
	if lost := c.LostKeys(); len(lost) > 0 {
		c.t.Fatalf("%d keys are lost; %s", len(lost), lost[0].Text)
	}
}

// LostKeys returns those that the cluster started with and that no longer have their value.
func (c *Cluster) LostKeys() (lost []Anomaly) {
	ctx, client := context.Background(), c.Client()
	for first := 0; first < c.spec.Keys; first += batchSize {
		batch := client.Pipeline()
		var replies []*redis.StringCmd
		for i := first; i < min(first+batchSize, c.spec.Keys); i++ {
			replies = append(replies, batch.Get(ctx, Key(i)))
		}
		_, _ = batch.Exec(ctx) // Each reply carries its own error.
		for i, reply := range replies {
			if key := Key(first + i); reply.Val() != Value(first+i) {
				lost = append(lost, Anomaly{int(c.running()[0].ClusterKeySlot(ctx, key).Val()), fmt.Sprintf("%s = %q, %v", key, reply.Val(), reply.Err())})
			}
		}
	}
	return lost
}

// OpenSlots counts the markers on the masters that run.
func (c *Cluster) OpenSlots() (count int) {
	for _, s := range c.running() {
		if self := s.Self(); strings.Contains(self, "myself,master") {
			count += strings.Count(self, "[")
		}
	}
	return count
}

// SlotCounts gives, in rising order, how many slots each master with any serves.
func (c *Cluster) SlotCounts() []int {
	var ranges []redis.ClusterSlot
	for _, s := range c.running() { // A server outside the cluster knows of none.
		if len(ranges) == 0 {
			ranges = s.ClusterSlots(context.Background()).Val() //nolint:staticcheck // it is what cluster clients route by
		}
	}
	byID := map[string]int{}
	for _, r := range ranges {
		byID[r.Nodes[0].ID] += r.End - r.Start + 1
	}
	var counts []int
	for _, count := range byID {
		counts = append(counts, count)
	}
	slices.Sort(counts)
	return counts
}

// HalfMove opens a slot between two masters, and moves one of its keys, which it returns.
func (c *Cluster) HalfMove(slot int, from, to *Server) string {
	c.t.Helper()
	to.Run("cluster", "setslot", slot, "importing", from.ID)
	from.Run("cluster", "setslot", slot, "migrating", to.ID)
	keys := from.ClusterGetKeysInSlot(context.Background(), slot, 1).Val()
	if len(keys) == 0 {
		c.t.Fatalf("slot %d has no key", slot)
	}
	from.Run("migrate", to.IP, 6379, keys[0], 0, 5000, "auth", Password)
	return keys[0]
}

// FilledSlots returns the first slots, from a given one on, in which a server has at least two keys.
func (s *Server) FilledSlots(from, count int) []int {
	var slots []int
	for slot := from; len(slots) < count && slot < 16384; slot++ {
		if s.ClusterCountKeysInSlot(context.Background(), slot).Val() >= 2 {
			slots = append(slots, slot)
		}
	}
	return slots
}

// FailOver promotes a replica by a planned failover.
func (c *Cluster) FailOver(replica *Server) {
	c.t.Helper()
	var asked time.Time
	sandboxtest.Eventually(c.t, replica.IP+" is promoted", func() error {
		if replica.IsMaster() {
			return nil
		}
		if time.Since(asked) > 6*time.Second { // Redis drops the attempt after five.
			asked = time.Now()
			if err := replica.ClusterFailover(context.Background()).Err(); err != nil {
				return err
			}
		}
		return fmt.Errorf("it is still %s", replica.Self())
	})
}
