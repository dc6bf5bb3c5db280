//go:build integration

package mover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pool"
	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
	"github.com/ballast-ops/ballast/test/redistest"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestMain(m *testing.M) {
	redistest.Overlap()
	m.Run()
}

// rig is a cluster whose first master, a, gives slots to its second, b.
type rig struct {
	*redistest.Cluster
	t     *testing.T
	nodes *pool.Pool
	a, b  *redistest.Server
	notes []string
}

const keys = 40000

func newRig(t *testing.T, spec redistest.Spec) *rig {
	spec.Keys = keys
	if spec.Slots == nil {
		spec.Slots = []int{8000, 4000, 4384}
	}
	c := redistest.Start(t, spec)
	r := &rig{Cluster: c, t: t, a: c.Servers[0], b: c.Servers[1], nodes: pool.New(pool.Fixed(pool.Credentials{Password: redistest.Password}, c.Addresses()...))}
	t.Cleanup(r.nodes.Close)
	return r
}

func span(first, last int) topology.Slots { return topology.Slots{{First: first, Last: last}} }

func (r *rig) plan(slots topology.Slots) []Move {
	cluster, err := r.nodes.Survey(r.t.Context())
	r.Must(err)
	return []Move{NewMove(cluster, r.a.ID, r.b.ID, slots)}
}

func (r *rig) run(moves []Move, options Options) error {
	ctx, cancel := context.WithTimeout(r.t.Context(), 3*time.Minute)
	defer cancel()
	options.Note = func(note string) { r.notes = append(r.notes, note) }
	return Run(ctx, r.nodes, moves, options)
}

// finish runs a plan to its end, and checks that no key is lost or left behind.
func (r *rig) finish(moves []Move, options Options) {
	r.t.Helper()
	r.Must(r.run(moves, options))
	cluster, err := r.nodes.Survey(r.t.Context())
	r.Must(err)
	r.Must(cluster.Settled())
	if left := moves[0].Slots.Without(cluster.MasterOf(r.b.ID).Slots); len(left) > 0 {
		r.t.Fatalf("%s did not move", left.Brief())
	}
	r.CheckKeys()
	sandboxtest.Eventually(r.t, "no key is on two masters", func() error {
		if cluster, _ := r.nodes.Survey(r.t.Context()); cluster.Keys() != keys {
			return fmt.Errorf("the masters hold %d keys", cluster.Keys())
		}
		return nil
	})
}

// stop runs a plan that is cancelled from the start.
func (r *rig) stop(moves []Move, options Options) {
	r.t.Helper()
	closed := make(chan struct{})
	close(closed)
	options.Stop = closed
	if err := r.run(moves, options); !errors.Is(err, ErrStopped) {
		r.t.Fatalf("a cancel gives %v", err)
	}
}

func (r *rig) wantRefusal(err error, text string) {
	r.t.Helper()
	if !worker.IsTerminal(err) || !strings.Contains(err.Error(), text) {
		r.t.Fatalf("got %v, want a refusal with %q", err, text)
	}
}

func (r *rig) wantNote(text string) {
	r.t.Helper()
	if !strings.Contains(strings.Join(r.notes, "\n"), text) {
		r.t.Fatalf("no note has %q: %q", text, r.notes)
	}
}

func TestStopsAnywhereAndRollsForward(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		r := newRig(t, redistest.Spec{Flavor: flavor, Replicas: true})
		// Each fence is passed once before it ends a run, so every step is the last one at some time.
		cut := errors.New("cut off")
		for writes := range int32(12) {
			moves := r.plan(span(100*int(writes), 100*int(writes)+39))
			var asked atomic.Int32
			err := r.run(moves, Options{Method: Classic, Fence: func() error {
				if asked.Add(1) > writes {
					return cut
				}
				return nil
			}})
			if !errors.Is(err, cut) {
				t.Fatalf("after %d writes: %v", writes, err)
			}
			r.Must(r.run(moves, Options{}))
		}

		moves, stop := r.plan(span(2000, 7999)), make(chan struct{})
		once := sync.OnceFunc(func() { close(stop) })
		err := r.run(moves, Options{Method: Classic, Stop: stop, Progress: func(p Progress) {
			if p.Slots > 100 {
				once()
			}
		}})
		if left := r.Disagreement(); !errors.Is(err, ErrStopped) || left != nil {
			t.Fatalf("a cancel gives %v and leaves %v", err, left)
		}
		var last Progress
		r.finish(moves, Options{Progress: func(p Progress) { last = p }})
		if atomic := flavor != redistest.Redis; last.Slots != 6000 || atomic && last.Method != Atomic {
			t.Errorf("progress ends at %+v", last)
		}
	})
}

func TestDrainedMasterTurnsReplica(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		for _, method := range []Method{Classic, Auto} {
			r := newRig(t, redistest.Spec{Flavor: flavor, Slots: []int{200, 8000, 8184}})
			r.finish(r.plan(span(0, 199)), Options{Method: method})
		}
	})
}

func TestOpenSlotSurvivesFailover(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		r := newRig(t, redistest.Spec{Flavor: flavor, Replicas: true})
		moves := r.plan(span(0, 499))
		r.HalfMove(r.a.FilledSlots(0, 1)[0], r.a, r.b)
		r.FailOver(r.Servers[3])
		r.finish(moves, Options{})

		r.a, r.Servers[3] = r.Servers[3], r.a
		moves = r.plan(span(500, 999))
		r.HalfMove(r.a.FilledSlots(500, 1)[0], r.a, r.b)
		// With both ends failed over, Redis has no marker left and the moved key is a stray.
		r.FailOver(r.Servers[3])
		r.FailOver(r.Servers[4])
		r.finish(moves, Options{Record: &Record{Checked: span(500, 999)}})
	})
}

func TestRefusals(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		r := newRig(t, redistest.Spec{Flavor: flavor})
		slot, third := r.a.FilledSlots(5000, 1)[0], r.Servers[2]
		third.Run("cluster", "setslot", slot, "importing", r.a.ID)
		r.wantRefusal(r.run(r.plan(span(0, 99)), Options{}), "something else is moving slot")
		r.wantRefusal(r.run(r.plan(span(slot, slot)), Options{}), "something else is moving slot")
		third.Run("cluster", "setslot", slot, "stable")
		r.wantRefusal(r.run(r.plan(span(16000, 16001)), Options{}), "no longer serves")

		r.b.Run("config", "set", "maxmemory", 1)
		moves := r.plan(span(0, 99))
		r.wantRefusal(r.run(moves, Options{Method: Classic}), "do not fit")
		r.b.Run("config", "set", "maxmemory", 0)
		r.finish(moves, Options{})

		// Someone rolled a move back and left a key behind. An atomic move would drop it, or crash.
		r.HalfMove(slot, r.a, r.b)
		r.a.Run("cluster", "setslot", slot, "stable")
		r.b.Run("cluster", "setslot", slot, "stable")
		moves = r.plan(span(5000, 5099))
		r.wantRefusal(r.run(moves, Options{}), "a move would revive or destroy")
		// Where the move itself left it, the key is the only copy.
		r.wantRefusal(r.run(moves, Options{Method: Atomic, Record: &Record{Checked: span(5000, 5099)}}), "use --method auto")
		r.finish(moves, Options{Record: &Record{Checked: span(5000, 5099)}})
	})
}

func TestFallsBackWhenAtomicKeepsFailing(t *testing.T) {
	t.Parallel()
	r := newRig(t, redistest.Spec{Flavor: redistest.Valkey})
	r.a.Run("config", "set", "masterauth", "wrong")
	moves := r.plan(span(0, 499))
	r.wantRefusal(r.run(moves, Options{Method: Atomic}), "failed 3 times")
	r.finish(moves, Options{})
	r.wantNote("falling back to the classic method")
	r.wantNote("AUTH")
}

func TestAtomicJobIsAdoptedOrCancelled(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		if flavor == redistest.Redis {
			t.Skip("it may have no atomic migration")
		}
		r := newRig(t, redistest.Spec{Flavor: flavor})
		// Slowing the snapshot keeps a job running for a few seconds.
		r.a.Run("config", "set", "rdb-key-save-delay", 1000)
		abandon := func(moves []Move) {
			cut := errors.New("cut off")
			if err := r.run(moves, Options{Fence: func() error {
				if cluster, _ := r.nodes.Survey(t.Context()); len(cluster.InJobs()) > 0 {
					return cut
				}
				return nil
			}}); !errors.Is(err, cut) {
				t.Fatalf("no job was left running: %v", err)
			}
		}
		moves := r.plan(span(0, 3999))
		abandon(moves)
		r.wantRefusal(r.run(r.plan(span(7000, 7001)), Options{}), "something else is moving")
		r.stop(moves, Options{})
		if counts := r.SlotCounts(); !slices.Equal(counts, []int{4000, 4384, 8000}) {
			t.Fatalf("a cancel leaves slots %v", counts)
		}
		moves = r.plan(span(0, 999))
		abandon(moves)
		r.finish(moves, Options{})
	})
}

func TestMigrateThatTimesOutIsSentAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, redistest.Spec{Flavor: redistest.Redis, NodeTimeout: 3 * time.Second})
	slot := r.a.FilledSlots(0, 1)[0]
	freeze := sync.OnceFunc(func() {
		r.b.Signal(syscall.SIGSTOP)
		time.AfterFunc(2300*time.Millisecond, func() { r.b.Signal(syscall.SIGCONT) }) // MIGRATE gives up after 2 s.
	})
	r.finish(r.plan(span(slot, slot)), Options{Method: Classic, Fence: func() error {
		if strings.Contains(r.a.Self(), "->-") {
			freeze()
		}
		return nil
	}})
	stats := r.a.Run("info", "errorstats")
	if !strings.Contains(stats, "errorstat_IOERR") {
		t.Errorf("no MIGRATE timed out:\n%s", stats)
	}
}

func TestWeighFindsBigKeys(t *testing.T) {
	t.Parallel()
	r := newRig(t, redistest.Spec{Flavor: redistest.Redis})
	big := "{" + r.a.ClusterGetKeysInSlot(t.Context(), r.a.FilledSlots(77, 1)[0], 1).Val()[0] + "}\x1b big"
	r.a.Run("setrange", big, 12<<20, "x")
	cluster, err := r.nodes.Survey(t.Context())
	r.Must(err)
	load, err := EstimateLoad(t.Context(), r.nodes, cluster.Member(r.a.ID), span(0, 7999))
	if err != nil || load.Keys != int64(r.a.Keys()) || len(load.Big) != 1 || load.Big[0].Name != big || load.Bytes < 14<<20 || load.Unsearched {
		t.Fatalf("got %+v, %v", load, err)
	}
}

// The replica's link is cut after the run has last looked, which stands in for a target that dies before it has replicated.
func TestKeysThatATargetDidNotReplicateAreNamed(t *testing.T) {
	t.Parallel()
	r := newRig(t, redistest.Spec{Flavor: redistest.Redis, Replicas: true, NodeTimeout: 2 * time.Second})
	slot, successor, record := r.a.FilledSlots(0, 1)[0], r.Servers[4], &Record{}
	cut := sync.OnceFunc(func() { successor.CutOff() })
	crash := sync.OnceFunc(r.b.Kill)
	r.Must(r.run(r.plan(span(slot, slot)), Options{
		Record: record, Rules: Rules{MoveRisks: state.MoveRisks{AcceptFewerCopies: true}},
		Fence: func() error {
			if strings.Contains(r.a.Self(), "->-") {
				cut()
			}
			return nil
		},
		Progress: func(p Progress) {
			if p.Keys > 0 {
				crash()
			}
		},
	}))
	if !slices.Equal(record.Unreplicated, span(slot, slot)) || !record.MayHaveLost() {
		t.Fatalf("the record is %+v", record)
	}
}

// A target that wakes after its failover can leave a window so: the source has given it up, and nobody has it.
func TestAPromotedTargetTakesAWindowThatNobodyServes(t *testing.T) {
	for _, keysDeleted := range []bool{false, true} {
		t.Run(fmt.Sprint("keysDeleted=", keysDeleted), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, redistest.Spec{Flavor: redistest.Redis, Replicas: true})
			slot, successor := r.a.FilledSlots(0, 1)[0], r.Servers[4]
			moves, record := r.plan(span(slot, slot)), &Record{Checked: span(slot, slot)}
			abandon := sync.OnceFunc(func() {
				for r.a.ClusterCountKeysInSlot(t.Context(), slot).Val() > 0 {
					r.HalfMove(slot, r.a, r.b)
				}
				if keysDeleted {
					cluster, err := r.nodes.Survey(t.Context())
					r.Must(cmp.Or(err, DropKeys(t.Context(), r.nodes, cluster.Member(r.b.ID), []int{slot})))
				}
				r.FailOver(successor)
				for _, s := range r.Servers {
					_ = s.ClusterDelSlots(t.Context(), slot).Err() // Some have dropped it already.
				}
			})
			options := Options{Record: record, Progress: func(Progress) { abandon() }}
			if keysDeleted {
				r.Must(r.run(moves, options))
			} else {
				r.finish(moves, options)
			}
			if record.MayHaveLost() != keysDeleted {
				t.Errorf("the record is %+v", record)
			}
		})
	}
}

func TestANewMasterGetsItsSlotsThoughItsReplicaFollowsAnother(t *testing.T) {
	t.Parallel()
	r := newRig(t, redistest.Spec{Flavor: redistest.Redis, Slots: []int{8000, 0, 8384}, Replicas: true})
	moves := r.plan(span(0, 99))
	r.Servers[4].Run("cluster", "replicate", r.Servers[2].ID)
	r.AwaitAgreement()
	r.finish(moves, Options{Rules: Rules{MoveRisks: state.MoveRisks{AcceptFewerCopies: true}}})
}

func TestNoDeleteMissesItsKeyWhileABigSlotGoesBack(t *testing.T) {
	redistest.Each(t, func(t *testing.T, flavor redistest.Flavor) {
		r := newRig(t, redistest.Spec{Flavor: flavor, Replicas: true})
		const slot, count = 77, 10 * keysPerHold
		ctx, batch, tag := t.Context(), r.a.Pipeline(), topology.TagOf(slot)
		name := func(i int) string { return fmt.Sprint(tag, i) }
		migrate := []any{"migrate", r.b.IP, 6379, "", 0, 5000, "auth", redistest.Password, "keys"}
		for i := range count {
			batch.Set(ctx, name(i), i, 0)
			migrate = append(migrate, name(i))
		}
		_, err := batch.Exec(ctx)
		r.Must(err)
		moves := r.plan(span(slot, slot))
		r.HalfMove(slot, r.a, r.b)
		r.a.Run(migrate...)
		r.Servers[4].CutOff()

		record, closed := &Record{}, make(chan error, 1)
		go func() { closed <- Close(ctx, r.nodes, moves, Options{Record: record}) }()
		for i := 0; len(closed) == 0; {
			// While the slot is open, the source answers ASK.
			if deleted, err := r.a.Del(ctx, name(i)).Result(); err == nil && i < count-1 {
				i++
				if deleted == 0 {
					t.Fatalf("the delete of key %d found nothing", i-1)
				}
			}
		}
		r.Must(<-closed)
		if len(record.Harm()) > 0 || r.b.ClusterCountKeysInSlot(ctx, slot).Val() > 0 {
			t.Errorf("the record is %+v", record)
		}
	})
}
