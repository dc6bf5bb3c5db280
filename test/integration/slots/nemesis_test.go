//go:build integration

package slots_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/redistest"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

var nemesisSeeds = flag.String("nemesis-seeds", "0-5", "the seeds of TestNemesis, as FIRST-LAST")

const nemesisTimeout = 3 * time.Second

// nemesis moves slots back and forth under clients, and does one harm at a time.
type nemesis struct {
	*testing.T
	cluster *redistest.Cluster
	random  *rand.Rand
	user    *harness.User

	method, persistence string
	// even is the direction: toward even shards, or back to a small fourth one.
	even   bool
	mover  *harness.Process
	output strings.Builder
	// sourceFailedAlone is set once a source has failed with ballast dead, which exposes its open slots.
	sourceFailedAlone bool
	wasSplit          bool
	// reloaded slots had a master that restarted from an old snapshot, or none, with no move under way.
	reloaded []string
}

// The seed picks the server, the method and the persistence in turn, so that 18 seeds in a row cover them all.
func TestNemesis(t *testing.T) {
	t.Parallel()
	var first, last int
	if _, err := fmt.Sscanf(*nemesisSeeds, "%d-%d", &first, &last); err != nil {
		t.Fatalf("-nemesis-seeds: %v", err)
	}
	for seed := first; seed <= last; seed++ {
		flavor, method := redistest.Flavors[seed%3], []string{"classic", "auto"}[seed/3%2]
		persistence := []string{"aof", "rdb", "none"}[(seed+seed/3+seed/6)%3]
		t.Run(fmt.Sprintf("seed=%d/%s/%s/%s", seed, flavor, method, persistence), func(t *testing.T) {
			t.Parallel()
			n := &nemesis{T: t, random: rand.New(rand.NewPCG(uint64(seed), 2)), method: method, persistence: persistence, even: true}
			n.run(uint64(seed), flavor)
		})
	}
}

func (n *nemesis) run(seed uint64, flavor redistest.Flavor) {
	args := map[string][]string{"aof": {"--appendonly", "yes"}, "rdb": {"--save", "3600 1"}}[n.persistence]
	n.cluster = redistest.Start(n, redistest.Spec{Flavor: flavor, Slots: unevenFour, Replicas: true, Keys: 40000, NodeTimeout: nemesisTimeout, Args: args})
	history := n.cluster.StartHistory(seed)
	n.cluster.Configure("repl-diskless-sync-delay", "2") // The servers' own default is 5.
	for _, s := range n.cluster.Servers {
		if n.persistence == "rdb" {
			s.Run("save")
		}
	}
	n.user = addressUser(n)
	n.Cleanup(func() {
		for _, s := range n.cluster.Servers {
			if report := s.Crash(); report != "" {
				n.Logf("%s crashed: %s", s.IP, report)
			}
		}
		if n.mover != nil {
			n.output.WriteString("-- at the end\n" + n.mover.Output())
		}
		if n.Failed() {
			n.Logf("ballast said:\n%s", &n.output)
		}
	})
	faults := []func(){n.crash, n.crash, n.restart, n.restart, n.freeze, n.freeze, n.breakReplication, n.kill, n.interrupt, n.crashAlone}
	for i := range 3 {
		n.awaitMove()
		if i == 0 && seed%6 == 5 { // Those seeds run on Valkey, and CI has one.
			n.crashOf(n.pickIn("crash", n.random.IntN(4), true))
		} else {
			faults[n.random.IntN(len(faults))]()
		}
		n.awaitWhole()
		if n.split() != "" {
			n.mendSplit()
			n.judge(history)
			return
		}
	}
	for tries := 0; !n.finish(); tries++ {
		if tries == 3 {
			n.Fatal("the move does not finish")
		}
		n.start()
	}
	n.cluster.AwaitAgreement()
	n.judge(history)
}

func (n *nemesis) judge(history *redistest.History) {
	anomalies, confirmed, unsure := history.Check()
	// A target can die between its answer to the source and its write to its replica.
	exposed, unreplicated := namedIn(n.output.String(), "exposed"), namedIn(n.output.String(), "unreplicated")
	found := len(anomalies)
	anomalies = slices.DeleteFunc(anomalies, func(a redistest.Anomaly) bool {
		return (n.sourceFailedAlone || n.wasSplit) && within(exposed, a.Slot) || within(n.reloaded, a.Slot) || within(unreplicated, a.Slot)
	})
	// Every snapshot has these, so only a server with none may lose them.
	lost := slices.DeleteFunc(n.cluster.LostKeys(), func(a redistest.Anomaly) bool {
		return n.persistence == "none" && within(n.reloaded, a.Slot) || within(unreplicated, a.Slot)
	})
	n.Logf("result: %d confirmed writes, %d unsure, %d anomalies, %d excused, %d old keys lost; exposed %v, unreplicated %v", confirmed, unsure, len(anomalies), found-len(anomalies), len(lost), exposed, unreplicated)
	if all := append(anomalies, lost...); len(all) > 0 || confirmed == 0 {
		n.Fatalf("%v", all[:min(len(all), 12)])
	}
}

// namedIn returns the slots that ballast has named as exposed, or as unreplicated.
func namedIn(output, as string) (ranges []string) {
	for _, match := range regexp.MustCompile(as+`: slots? ([0-9 -]+)`).FindAllStringSubmatch(output, -1) {
		ranges = append(ranges, strings.Fields(match[1])...)
	}
	return ranges
}

func within(ranges []string, slot int) bool {
	return slices.ContainsFunc(ranges, func(text string) bool {
		from, to, isRange := strings.Cut(text, "-")
		first, err := strconv.Atoi(from)
		last, _ := strconv.Atoi(to)
		return err == nil && (slot == first || isRange && slot > first && slot <= last)
	})
}

// shard finds a shard by a slot that never moves, as Redis may move replicas between shards. The fourth has no such slot.
func (n *nemesis) shard(i int) (master, replica *redistest.Server) {
	for _, s := range n.cluster.Servers {
		if self := strings.Fields(s.Self()); len(self) > 8 && self[2] == "myself,master" {
			anchor := slices.IndexFunc([]int{0, 5400, 10800}, func(slot int) bool { return within(self[8:], slot) })
			if anchor == i || anchor < 0 && i == 3 {
				master = s
			}
		}
	}
	for _, s := range n.cluster.Servers {
		if master != nil && strings.Contains(s.Self(), "myself,slave "+master.ID) {
			replica = s
		}
	}
	return master, replica
}

func (n *nemesis) smallMaster() *redistest.Server {
	master, _ := n.shard(3)
	return master
}

// victim is a node and the other node of its shard.
type victim struct {
	*redistest.Server
	partner *redistest.Server
}

// pick takes a master three times in four, and the fourth shard, which is in every move, half the time.
func (n *nemesis) pick(fault string) victim {
	return n.pickIn(fault, min(n.random.IntN(6), 3), n.random.IntN(4) > 0)
}

func (n *nemesis) pickIn(fault string, shard int, master bool) victim {
	v := victim{}
	v.Server, v.partner = n.shard(shard)
	if v.Server == nil || v.partner == nil {
		n.Fatalf("shard %d has fallen apart", shard)
	}
	if !master {
		v.Server, v.partner = v.partner, v.Server
	}
	n.Logf("%s %s: %s, of shard %d (source: %v, master: %v)", time.Now().Format("04:05.000"), fault, v.IP, shard, (shard < 3) == n.even, master)
	return v
}

func (n *nemesis) start() {
	args := []string{"rebalance", n.cluster.URL(), "--method", n.method, "--yes"}
	if !n.even {
		args = append(args, "--weight", n.smallMaster().ID+"=0.05")
	}
	// After a failover the weight names another node, so that the command is not the interrupted one.
	if match := regexp.MustCompile("finish it with `ballast resume (\\S+)`.*\n$").FindStringSubmatch(n.output.String()); match != nil {
		args = []string{"resume", match[1], "--yes"}
	}
	n.mover = n.user.Start(args...)
}

// finish waits for ballast, and reports whether it got to the end.
func (n *nemesis) finish() bool {
	if n.mover == nil {
		return false
	}
	result := n.mover.Wait()
	fmt.Fprintf(&n.output, "-- exit %d\n%s", result.Code, result.Output())
	n.mover = nil
	return result.Code == 0
}

func (n *nemesis) running() bool {
	if n.mover == nil {
		return false
	}
	select {
	case <-n.mover.Ended():
		return false
	default:
		return true
	}
}

// awaitMove returns while keys are on their way.
func (n *nemesis) awaitMove() {
	for range 8 {
		if !n.running() {
			n.even = n.even != n.finish()
			n.start()
		}
		small := n.smallMaster()
		before, step := small.Keys(), 500+n.random.IntN(3000)
		for n.running() && max(small.Keys()-before, before-small.Keys()) < step && !migratesAtomically(small) {
			time.Sleep(time.Millisecond)
		}
		if n.running() {
			return
		}
	}
	n.Fatal("no move gets under way")
}

func migratesAtomically(s *redistest.Server) bool {
	jobs := s.ClusterInfo(context.Background()).Val()
	return strings.Contains(jobs, "cluster_slot_migration_active_tasks:1")
}

// last gives a fault its length.
func (n *nemesis) last(least, most time.Duration) {
	time.Sleep(least + time.Duration(n.random.Int64N(int64(most-least))))
}

func (n *nemesis) awaitPromotion(s *redistest.Server) {
	sandboxtest.Eventually(n, s.IP+" is promoted", func() error {
		if !s.IsMaster() {
			return fmt.Errorf("it is %s", s.Self())
		}
		return nil
	})
}

func (n *nemesis) crash() { n.crashOf(n.pick("crash")) }

// crashOf keeps a node down until it has been replaced.
func (n *nemesis) crashOf(s victim) {
	s.Kill()
	if !s.partner.IsMaster() {
		n.awaitPromotion(s.partner)
	}
	n.last(0, time.Second)
	s.StartAgain()
}

// restart brings a node back before the cluster would fail it over, as a kubelet does.
func (n *nemesis) restart() {
	s := n.pick("restart")
	self := s.Self()
	s.Kill()
	n.last(500*time.Millisecond, 1500*time.Millisecond)
	if !n.running() && n.persistence != "aof" && !s.partner.IsMaster() {
		n.Log("the move had ended, so nothing protects the shard")
		n.reloaded = append(n.reloaded, strings.Fields(self)[8:]...)
	}
	s.StartAgain()
}

// freeze is sometimes long enough for a failover.
func (n *nemesis) freeze() {
	s := n.pick("freeze")
	s.Signal(syscall.SIGSTOP)
	if n.random.IntN(2) == 0 && !s.partner.IsMaster() {
		n.awaitPromotion(s.partner)
	}
	n.last(200*time.Millisecond, 2500*time.Millisecond)
	s.Signal(syscall.SIGCONT)
}

func (n *nemesis) breakReplication() {
	mend := n.pickIn("break replication", min(n.random.IntN(6), 3), false).CutOff()
	n.last(200*time.Millisecond, 2*time.Second)
	mend()
}

func (n *nemesis) kill() {
	n.Log("kill ballast")
	n.mover.Kill()
}

func (n *nemesis) interrupt() {
	signal := []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP}[n.random.IntN(3)]
	n.Log("interrupt ballast:", signal)
	n.mover.Signal(signal)
	n.mover.Wait()
	if open := n.cluster.OpenSlots(); open > 0 {
		n.Errorf("%v left %d markers", signal, open)
	}
}

// crashAlone fails a node while ballast is dead.
func (n *nemesis) crashAlone() {
	n.kill()
	s := n.pick("crash")
	n.sourceFailedAlone = n.sourceFailedAlone || strings.Contains(s.Self(), "->-")
	n.crashOf(s)
}

// awaitWhole ends a fault: each shard has a master and a replica that follows it, and no node doubts another.
func (n *nemesis) awaitWhole() {
	sandboxtest.Eventually(n, "every shard is whole", func() error {
		if n.split() != "" {
			return nil
		}
		for shard := range 4 {
			master, replica := n.shard(shard)
			if replica == nil || replica.Field("master_link_status") != "up" || replica.Field("master_replid") != master.Field("master_replid") {
				return fmt.Errorf("shard %d has no replica in sync:\n%s", shard, n.cluster.Servers[0].Run("cluster", "nodes"))
			}
		}
		for _, s := range n.cluster.Servers {
			if nodes := s.Run("cluster", "nodes"); strings.Contains(nodes, "fail") || strings.Count(nodes, "slave") != 4 {
				return fmt.Errorf("%s has:\n%s", s.IP, nodes)
			}
		}
		return nil
	})
}

// split returns the old target that ballast has stopped for, as it kept a few slots after its failover.
func (n *nemesis) split() string {
	if n.mover == nil || n.running() {
		return ""
	}
	if match := regexp.MustCompile(`ballast: .* a replica again with .ballast rebalance --weight (\S+=0)`).FindStringSubmatch(n.mover.Output()); match != nil {
		return match[1]
	}
	return ""
}

// mendSplit does as ballast advises.
func (n *nemesis) mendSplit() {
	n.Log("result: the shard was split")
	weight := n.split()
	n.wasSplit = true
	n.finish()
	sandboxtest.Eventually(n, "the old target is drained", func() error {
		for _, args := range [][]string{{"repair"}, {"repair", "--drop-stray-keys"}, {"rebalance", "--accept-fewer-copies", "--weight", weight}} {
			n.mover = n.user.Start(append(args, n.cluster.URL(), "--yes")...)
			if n.finish() && args[0] == "rebalance" {
				return nil
			}
		}
		return errors.New("it is not")
	})
}
