package maintenance

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// askEvery paces the questions to each member during a drill.
const askEvery = 100 * time.Millisecond

// failoverLog follows the members of one shard, each by its own word, from before a fault until the
// drill ends. It is safe for concurrent use.
type failoverLog struct {
	oldPrimary string
	// isolated is true where the old primary is cut off from its clients, and not from ballast.
	isolated bool

	mu      sync.Mutex
	members map[string]*memberLog
	closed  bool
	// stopped is when no member took writes any more, and resumed when one last began to again.
	firstStop, stopped, resumed time.Time
	outage                      time.Duration
	// twoSince is set while two members take writes.
	twoSince     time.Time
	twoPrimaries time.Duration
	// confirmed is the furthest that the old primary is known to have written.
	confirmed   workload.Progress
	confirmedAt time.Time
	// timeline is the one that the old primary led before the fault.
	timeline int64
}

type memberLog struct {
	last workload.Member
	// ledAt is when it last began to take writes, and promoted its progress then.
	ledAt    time.Time
	promoted workload.Progress
	// received is its last progress as a replica.
	received   workload.Progress
	receivedAt time.Time
	// restarted is true once it has been down.
	restarted bool
	// wroteBeside is true if its data changed while another member took writes too.
	wroteBeside bool
}

func newFailoverLog(oldPrimary string) *failoverLog {
	return &failoverLog{oldPrimary: oldPrimary, members: map[string]*memberLog{}}
}

// note takes one answer. A member that could not be asked stays as it was.
func (l *failoverLog) note(m workload.Member, at time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if m.Unread != nil || l.closed {
		return
	}
	log := l.members[m.Name]
	if log == nil {
		log = &memberLog{}
		l.members[m.Name] = log
	}
	before := log.last
	log.last, log.restarted = m, log.restarted || m.Down != ""
	wrote := m.Position != before.Position && (m.Changes == 0 || m.Changes != before.Changes)
	switch {
	case m.Leads() && !before.Leads():
		log.ledAt, log.promoted = at, m.Progress
	case m.Replica && m.Down == "":
		log.received, log.receivedAt = m.Progress, at
	case m.Leads() && wrote && m.Changes != 0 && m.History == before.History && !l.twoSince.IsZero():
		log.wroteBeside = true
	}
	if m.Name == l.oldPrimary && m.Primary && m.Down == "" && !log.restarted && wrote && cmp.Or(l.confirmed.History, m.History) == m.History {
		l.confirmed, l.confirmedAt = m.Progress, at
	}
	if m.Name == l.oldPrimary && m.Primary && !log.restarted {
		l.timeline = m.Timeline
	}
	l.count(at)
}

// inFirstStop reports whether the old primary has stopped answering, and none has led since.
func (l *failoverLog) inFirstStop() (timeline int64, stopped bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.timeline, !l.stopped.IsZero() && l.resumed.IsZero()
}

// relayed notes that the old primary still took writes at that time, through a replica.
func (l *failoverLog) relayed(at time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.resumed.IsZero() && at.After(l.stopped) {
		l.firstStop, l.stopped = at, at
	}
}

// isolate notes that clients can no longer reach the old primary.
func (l *failoverLog) isolate(isolated bool, at time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.isolated = isolated
	l.count(at)
}

func (l *failoverLog) count(at time.Time) {
	if l.members[l.oldPrimary] == nil {
		return
	}
	leaders := l.leaders()
	reachable := lo.Ternary(l.isolated, lo.Without(leaders, l.oldPrimary), leaders)
	switch down := l.stopped.After(l.resumed); {
	case len(reachable) == 0 && !down:
		l.stopped = lo.Latest(at, l.resumed.Add(time.Nanosecond))
		l.firstStop = cmp.Or(l.firstStop, at)
	case len(reachable) > 0 && down:
		l.resumed, l.outage = at, l.outage+at.Sub(l.stopped)
	}
	if two := len(leaders) > 1; two && l.twoSince.IsZero() {
		l.twoSince = at
	} else if !two && at.Before(l.twoSince) && !l.isolated {
		// The old primary's silence is known only after its successor's first answer, and began before.
		l.firstStop, l.outage = cmp.Or(l.firstStop, at), l.outage+l.twoSince.Sub(at)
		l.stopped, l.resumed, l.twoSince = at, l.twoSince, time.Time{}
	} else if !two && !l.twoSince.IsZero() {
		l.twoPrimaries, l.twoSince = l.twoPrimaries+at.Sub(l.twoSince), time.Time{}
	}
}

func (l *failoverLog) leaders() []string {
	return slices.Sorted(maps.Keys(lo.PickBy(l.members, func(_ string, log *memberLog) bool { return log.last.Leads() })))
}

// successor gives the member that began to take writes last, after a moment, if one does now.
func (l *failoverLog) successor(after time.Time) (name string, at time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, leader := range l.leaders() {
		// An old primary that is back beside a promoted replica is about to be demoted.
		if log := l.members[leader]; log.ledAt.After(after) && (name == "" || name == l.oldPrimary) {
			name, at = leader, log.ledAt
		}
	}
	return name, at
}

// settled is nil once exactly one member takes writes.
func (l *failoverLog) settled() error { return l.settle(false) }

// settle can also close the log at that moment, so that one late answer does not change the report.
func (l *failoverLog) settle(closes bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if leaders := l.leaders(); len(leaders) != 1 {
		return fmt.Errorf("%d members take writes", len(leaders))
	}
	l.closed = l.closed || closes
	return nil
}

// fillIn completes a report whose NewPrimary is known.
func (l *failoverLog) fillIn(report *state.DrillReport, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	outage, two := l.outage, l.twoPrimaries
	if l.stopped.After(l.resumed) {
		outage += now.Sub(l.stopped)
	} else if !l.resumed.IsZero() {
		report.WritesBackAt = l.resumed.UTC()
	}
	if !l.twoSince.IsZero() {
		two += now.Sub(l.twoSince)
	}
	report.WritesStoppedAt = l.firstStop.UTC()
	report.OutageSeconds, report.TwoPrimariesSeconds = state.Seconds(outage), state.Seconds(two)
	if log := l.members[report.NewPrimary]; log != nil && report.NewPrimary != l.oldPrimary {
		report.Behind, report.Compared = l.behind(log), l.confirmed.History != ""
	} else if log != nil && log.promoted.History == l.confirmed.History {
		report.Behind = max(0, l.confirmed.Position-log.promoted.Position)
	}
	if report.Behind > 0 {
		report.BehindUnit = lo.Ternary(l.confirmed.Consensus, "revisions", "bytes")
	}
	for name, log := range l.members {
		if log.wroteBeside && name != report.NewPrimary {
			report.WroteBeside = name
		}
	}
}

// behind is how much of what the old primary had confirmed a promoted member is certain to lack.
func (l *failoverLog) behind(promoted *memberLog) int64 {
	// It can have had no more at its promotion than it had just after.
	had := promoted.promoted.Position
	switch {
	case promoted.promoted.Consensus:
		had = promoted.last.Position
	case promoted.promoted.ForkedFrom == l.confirmed.History && l.confirmed.History != "":
		had = promoted.promoted.ForkedAt
	// Once promoted it writes WAL of its own. What it had received stands, if that was read well after the old primary's last write.
	case promoted.receivedAt.Sub(l.confirmedAt) > 2*askEvery || l.confirmedAt.After(promoted.ledAt):
		had = min(had, cmp.Or(promoted.received.Position, had))
	}
	return max(0, l.confirmed.Position-had)
}

// watch asks each member until ctx ends, and returns once each has answered. wait ends with the asking.
func (d *drill) watch(ctx context.Context, reader workload.MemberReader) (wait func()) {
	var first, asking sync.WaitGroup
	for _, name := range append([]string{d.Primary}, d.Standbys...) {
		first.Add(1)
		answered := sync.OnceFunc(first.Done)
		asking.Go(func() {
			defer answered()
			for ctx.Err() == nil {
				m, asked := workload.Member{Name: name, Down: "missing"}, time.Now()
				if pod, found := d.Cache.Pods().Get(d.journal.Name.Namespace, name); found {
					m = reader.ReadMember(ctx, pod)
				}
				// A member that gave no answer was already silent when it was asked.
				if d.Cache.Pods().Live(d.journal.Name.Namespace) && ctx.Err() == nil {
					d.log.note(m, lo.Ternary(m.Down == "", time.Now(), asked))
				}
				answered()
				_ = worker.Sleep(ctx, askEvery)
			}
		})
		if relayer, relays := reader.(workload.Relayer); relays && name != d.Primary {
			asking.Go(func() { d.watchRelay(ctx, relayer, name) })
		}
	}
	first.Wait()
	return asking.Wait
}

// watchRelay keeps a primary that has only closed its port from counting as an outage.
func (d *drill) watchRelay(ctx context.Context, relayer workload.Relayer, replica string) {
	for worker.Sleep(ctx, askEvery) == nil {
		timeline, stopped := d.log.inFirstStop()
		pod, found := d.Cache.Pods().Get(d.journal.Name.Namespace, replica)
		if asked := time.Now(); stopped && found && relayer.Relays(ctx, pod, timeline) {
			d.log.relayed(asked)
		}
	}
}
