//go:build integration

package admin

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/test/redistest"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestMain(m *testing.M) {
	redistest.Overlap()
	m.Run()
}

// rig treats its servers as the pods of a workload: all of them are known.
type rig struct {
	*redistest.Cluster
	t *testing.T
}

func newRig(t *testing.T, flavor redistest.Flavor, args ...string) rig {
	spec := redistest.Spec{Flavor: flavor, Slots: []int{5461, 5462, 5461}, Replicas: true, Keys: 30000, NodeTimeout: 2 * time.Second, Args: args}
	return rig{redistest.Start(t, spec), t}
}

// converge returns the steps that were taken, and what was left.
func (r rig) converge(decide func(*topology.Cluster) Decision) (steps, left string) {
	r.t.Helper()
	config := pool.Fixed(pool.Credentials{Password: redistest.Password}, r.Addresses()...)
	config.Follow = false
	session := &Session{Nodes: pool.New(config), Doing: func(step string) {
		if !strings.HasPrefix(step, "waiting") {
			steps += step + "\n"
		}
	}}
	defer session.Nodes.Close()
	ctx, cancel := context.WithTimeout(r.t.Context(), 3*time.Minute)
	defer cancel()
	decision, err := session.Converge(ctx, decide)
	if err != nil {
		r.t.Fatalf("%v after:\n%s%+v", err, steps, decision)
	}
	return steps, strings.Join(decision.Left, "\n")
}

func (r rig) repair(rules Rules) (steps, left string) {
	r.t.Helper()
	rules.AllPods = true
	return r.converge(func(c *topology.Cluster) Decision { return Repair(c, rules) })
}

// mends checks that a repair takes certain steps, and leaves a sound cluster with every key.
func (r rig) mends(want ...string) {
	r.t.Helper()
	steps, left := r.repair(Rules{})
	for _, text := range want {
		if !strings.Contains(steps, text) || left != "" {
			r.t.Fatalf("want %q; it took:\n%sand left: %s", text, steps, left)
		}
	}
	r.AwaitAgreement()
	r.CheckKeys()
}

func TestRepairSlots(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		r := newRig(t, flavor)
		a, b, c := r.Servers[0], r.Servers[1], r.Servers[2]
		mine, theirs := a.FilledSlots(0, 4), b.FilledSlots(5461, 1)
		r.HalfMove(mine[0], a, b)
		r.HalfMove(mine[1], a, b)
		a.Run("cluster", "setslot", mine[1], "stable")
		r.HalfMove(mine[2], a, c)
		c.Run("cluster", "setslot", mine[2], "stable")
		r.HalfMove(theirs[0], b, a) // With the others this makes a cycle.
		r.mends("Finish the interrupted move")

		// The source was told first, and the target never.
		r.HalfMove(mine[3], a, c)
		for _, key := range a.ClusterGetKeysInSlot(t.Context(), mine[3], 100).Val() {
			a.Run("migrate", c.IP, 6379, key, 0, 5000, "auth", redistest.Password)
		}
		a.Run("cluster", "setslot", mine[3], "node", c.ID)
		r.mends() // Valkey mends this by itself.

		// A master believes in an owner whose epoch is too high for gossip to correct it.
		b.Run("cluster", "setslot", 3000, "node", c.ID)
		r.mends()

		r.HalfMove(c.FilledSlots(12000, 1)[0], c, b)
		r.FailOver(r.Servers[5])
		r.mends("Finish the interrupted move")
		c = r.Servers[5]

		split := a.FilledSlots(1000, 1)[0]
		r.HalfMove(split, a, b)
		c.Run("cluster", "setslot", split, "importing", a.ID)
		if steps, left := r.repair(Rules{}); steps != "" || !strings.Contains(left, "open toward several masters") {
			t.Fatalf("it took %q and left %q", steps, left)
		}
	})
}

func TestRepairAddresses(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		r := newRig(t, flavor, "--appendonly", "yes", "--appendfsync", "no")
		for _, s := range r.Servers {
			s.Kill()
		}
		for _, s := range r.Servers {
			s.Start()
		}
		r.mends("present address")
	})
}

func TestRepairLostNodes(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		r := newRig(t, flavor)
		comeBackEmpty := func(servers ...*redistest.Server) {
			for _, s := range servers {
				s.Kill()
				s.Wipe()
			}
			for _, s := range servers {
				s.Start()
			}
		}
		// Two masters of three: the replicas cannot be voted in.
		r.HalfMove(r.Servers[2].FilledSlots(12000, 1)[0], r.Servers[2], r.Servers[0])
		sandboxtest.Eventually(t, "the moved key is replicated", func() error {
			if r.Servers[0].Keys() != r.Servers[3].Keys() {
				return errors.New("the replica is behind")
			}
			return nil
		})
		comeBackEmpty(r.Servers[0], r.Servers[1])
		r.mends("Promote", "Forget the failed", "Join empty pods as replicas")

		comeBackEmpty(r.Servers[2], r.Servers[5])
		if _, left := r.repair(Rules{}); !strings.Contains(left, "--accept-loss") {
			t.Fatalf("a lost shard is left with %q", left)
		}
		if steps, _ := r.repair(Rules{AcceptLoss: true}); !strings.Contains(steps, "Give up the keys") {
			t.Fatalf("it took:\n%s", steps)
		}
		if counts := r.SlotCounts(); len(counts) != 2 || counts[0]+counts[1] != topology.SlotCount {
			t.Fatalf("slots = %v", counts)
		}
	})
}

func TestKeysAreFoundOnTheOnlyOtherMaster(t *testing.T) {
	t.Parallel()
	c := redistest.Start(t, redistest.Spec{Flavor: redistest.Redis8, Slots: []int{8192, 8192}, Keys: 5000})
	source, successor := c.Servers[0], c.Servers[1]
	slot := source.FilledSlots(0, 1)[0]
	c.HalfMove(slot, source, successor)
	successor.Run("cluster", "setslot", slot, "stable") // A promoted replica has the key and no marker.
	session := &Session{Nodes: pool.New(pool.Fixed(pool.Credentials{Password: redistest.Password}, c.Addresses()...))}
	defer session.Nodes.Close()
	cluster, err := session.Nodes.Survey(t.Context())
	c.Must(err)
	holders, err := session.holders(t.Context(), cluster, topology.SlotsOf(slot))
	if err != nil || len(holders[slot]) != 1 || holders[slot][0].ID != successor.ID {
		t.Fatalf("the holders are %q, %v", topology.Names(holders[slot]), err)
	}
}

func TestReshape(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		r := newRig(t, flavor)
		r.Add()
		r.Add()
		shape := Shape{Shards: 4, Replicas: 1, Even: true, Rules: Rules{AllPods: true}}
		reshape := func(want ...int) string {
			t.Helper()
			steps, left := r.converge(func(c *topology.Cluster) Decision { return Reshape(c, shape) })
			if left != "" || !slices.Equal(r.SlotCounts(), want) {
				t.Fatalf("slots %v after:\n%s%s", r.SlotCounts(), steps, left)
			}
			r.CheckKeys()
			return steps
		}
		reshape(4096, 4096, 4096, 4096)
		if steps := reshape(4096, 4096, 4096, 4096); steps != "" {
			t.Fatalf("a second run takes:\n%s", steps)
		}

		// Two masters of different shards leave, so one shard drains and the other fails over.
		leaving := []*redistest.Server{r.Servers[0], r.Servers[1]}
		shape.Shards, shape.Leaving = 3, func(name string) bool { return name == leaving[0].Address() || name == leaving[1].Address() }
		if steps := reshape(5461, 5461, 5462); strings.Count(steps, "Hand ") != 1 || !strings.Contains(steps, "Move 4096 slots") {
			t.Fatalf("it took:\n%s", steps)
		}
		for _, s := range leaving {
			if s.Keys() != 0 || strings.Count(s.Run("cluster", "nodes"), "\n") != 1 {
				t.Fatalf("%s is not blank: %s", s.IP, s.Run("cluster", "nodes"))
			}
			s.Kill()
		}
		r.AwaitAgreement()
	})
}

func TestNoSlotIsServedEmptyWhileAPodHoldsItsKeys(t *testing.T) {
	t.Parallel()
	r := newRig(t, redistest.Redis, "--appendonly", "yes", "--appendfsync", "always")
	shard := []*redistest.Server{r.Servers[2], r.Servers[5]}
	keys := shard[0].Keys()
	for _, s := range shard {
		s.Kill()
	}
	for _, s := range shard {
		s.Remove("nodes.conf")
		s.Start()
	}
	steps, left := r.repair(Rules{AcceptLoss: true})
	if strings.Contains(steps, "Give") || !strings.Contains(left, "is outside the cluster and holds") || shard[0].Keys() != keys {
		t.Fatalf("it took %q and left %q", steps, left)
	}
	for _, s := range []*redistest.Server{r.Servers[0], r.Servers[1], r.Servers[3], r.Servers[4]} {
		for line := range strings.Lines(s.Run("cluster", "nodes")) {
			if strings.Contains(line, "fail") {
				s.Run("cluster", "forget", strings.Fields(line)[0])
			}
		}
	}
	if steps, left := r.repair(Rules{}); strings.Contains(steps, "Give") || !strings.Contains(left, "is outside the cluster and holds") {
		t.Fatalf("with the shard forgotten, it took %q and left %q", steps, left)
	}
}

func TestAReplicaIsNotPointedAtAMasterThatCameBackEmpty(t *testing.T) {
	t.Parallel()
	spec := redistest.Spec{Flavor: redistest.Redis, Slots: []int{5461, 5462, 5461}, Replicas: true, Keys: 30000, NodeTimeout: time.Minute}
	r := rig{redistest.Start(t, spec), t}
	repairTopology := r.Servers[3].CutOff()
	r.Servers[0].Kill()
	r.Servers[0].Remove("dump.rdb")
	r.Servers[0].Start()
	if steps, _ := r.repair(Rules{}); !strings.HasPrefix(steps, "Promote") {
		t.Fatalf("it took:\n%s", steps)
	}
	repairTopology()
	r.AwaitAgreement()
	r.CheckKeys()
}

// A client that learns one slot from each redirection keeps asking a drained master for a while.
func TestANodeIsNotResetWhileItRedirectsClients(t *testing.T) {
	t.Parallel()
	r := rig{redistest.Start(t, redistest.Spec{Flavor: redistest.Redis, Slots: []int{5400, 5400, 5400, 184}, Keys: 1000, Args: []string{"--cluster-allow-replica-migration", "no"}}), t}
	leaving := r.Servers[3]
	key, last := leaving.Run("randomkey"), make(chan error)
	go func() {
		var err error
		for redirections := 0; redirections < 30 && !redis.IsClusterDownError(err) && t.Context().Err() == nil; time.Sleep(100 * time.Millisecond) {
			if err = leaving.Get(t.Context(), key).Err(); err != nil {
				redirections++
			}
		}
		last <- err
	}()
	shape := Shape{Shards: 3, Even: true, Rules: Rules{AllPods: true}, Leaving: func(name string) bool { return name == leaving.Address() }}
	steps, _ := r.converge(func(c *topology.Cluster) Decision { return Reshape(c, shape) })
	if err := <-last; redis.IsClusterDownError(err) || !strings.Contains(steps, "out of the cluster") {
		t.Fatalf("the client got %v after:\n%s", err, steps)
	}
}

// An opstree image keeps nodes.conf outside its volume, so a new pod has the data files alone.
func TestAnEmptiedReplicaRejoinsWithoutItsIdentity(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		r := newRig(t, flavor, "--appendonly", "yes")
		replica := r.Servers[3]
		replica.Run("save")
		r.converge(func(c *topology.Cluster) Decision {
			m := c.Member(replica.ID)
			if m == nil {
				return Decision{}
			}
			return Decision{Steps: []Step{NewStep(StepRestart, m.Name, "Empty it", func(ctx context.Context, s *Session) error { return s.Empty(ctx, c, m) })}}
		})
		replica.Kill()
		replica.Remove("nodes.conf")
		replica.Start()
		if keys := replica.Keys(); keys > 0 {
			t.Fatalf("it starts with %d keys, and would claim their slots", keys)
		}
		r.mends()
		if replica.IsMaster() {
			t.Errorf("it is %s", replica.Self())
		}
	})
}
