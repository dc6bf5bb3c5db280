package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	attemptTimeout = 20 * time.Second
	// slowAfter is when an unconfirmed attempt starts to count as failing.
	slowAfter = 90 * time.Second
	// batchDelay lets the results of many records go into one write.
	batchDelay = 100 * time.Millisecond
)

var (
	attemptBackoff = worker.Backoff{First: 250 * time.Millisecond, Max: 10 * time.Second, Factor: 2}
	confirmBackoff = worker.Backoff{First: 100 * time.Millisecond, Max: 500 * time.Millisecond, Factor: 1.5}
	selectBackoff  = worker.Backoff{First: time.Second, Max: 10 * time.Second, Factor: 1.5}
	recoverBackoff = worker.Backoff{First: 20 * time.Millisecond, Max: 400 * time.Millisecond, Factor: 2}
)

var errDaemonsFault = worker.Terminalf("it was injected by Chaos Mesh's daemon, which alone can undo it; start Chaos Mesh, or re-create the pod and force the clean-up")
var errNeedsDaemon = errors.New("its targets were chosen by Chaos Mesh, which alone can inject them; start Chaos Mesh, or delete the experiment and apply it again")

// tracker is this process's memory of one experiment. Each record retries on its own.
type tracker struct {
	uid types.UID
	// written is the object as our last write left it, for while the cache is behind.
	written *object
	// nextSelection and selections pace the search for targets.
	nextSelection time.Time
	selections    int
	// lastNotice keeps a Schedule from repeating itself.
	lastNotice notice

	mu       sync.Mutex
	attempts map[string]*attempt
	results  map[string]result
	// placed is what may be in place by our hand, to be undone if the experiment vanishes.
	placed  map[string]fault.Injection
	running int
}

type attempt struct {
	operation        string
	running          bool
	tries            int
	first, notBefore time.Time
	// readingBack is true while a pause is undone, and its pod has yet to start again.
	readingBack bool
}

func newTracker(uid types.UID) *tracker {
	return &tracker{uid: uid, attempts: map[string]*attempt{}, results: map[string]result{}, placed: map[string]fault.Injection{}}
}

func (t *tracker) busy() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.running > 0
}

// awaitIdle lets the attempts under way land, so that none injects after the recovery has looked.
func (t *tracker) awaitIdle(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	for t.busy() && worker.Sleep(ctx, 10*time.Millisecond) == nil {
	}
}

// launch starts the attempts that are due, and says when the next one is.
func (c *reconciler) launch(o *object, t *tracker, now time.Time) (next time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	applier := c.applier(o)
	for _, r := range o.records() {
		key, operation := r.key(), o.operationOn(r)
		a := t.attempts[key]
		if _, unstored := t.results[key]; unstored || a != nil && a.running {
			continue
		}
		// Only a stored Wait phase permits an attempt.
		if operation == "" || r.Phase == state.NotInjected || r.Phase == state.Injected {
			delete(t.attempts, key)
			if r.Phase == state.NotInjected {
				delete(t.placed, key)
			}
			continue
		}
		if a == nil || a.operation != operation {
			a = &attempt{operation: operation, first: now}
			t.attempts[key] = a
		}
		if wait := a.notBefore.Sub(now); wait > 0 {
			next = sooner(next, wait)
			continue
		}
		a.running, t.running = true, t.running+1
		if operation == opApply && !o.oneShot() {
			t.placed[key] = o.injection(r)
		}
		readingBack := a.readingBack
		started := c.Workers.Go("chaos attempt", func(ctx context.Context) {
			outcome := c.try(ctx, o, r, operation, readingBack, applier)
			if t.finish(key, outcome) {
				c.work.Add(o.ref())
			} else {
				c.work.AddAfter(o.ref(), batchDelay)
			}
		})
		if !started {
			a.running, t.running = false, t.running-1
		}
	}
	return next
}

func sooner(a, b time.Duration) time.Duration {
	if a <= 0 || b > 0 && b < a {
		return b
	}
	return a
}

// finish keeps a result for the next reconcile, and reports whether it was the last one under way.
func (t *tracker) finish(key string, outcome result) (last bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	a := t.attempts[key]
	a.running, a.tries, t.running = false, a.tries+1, t.running-1
	wait := attemptBackoff.Delay(a.tries)
	limit := slowAfter
	a.readingBack = fault.IsNotStarted(outcome.err)
	if a.readingBack {
		limit = restartTimeout
	}
	switch {
	case errors.As(outcome.err, new(*kube.HeldError)):
		a.notBefore = outcome.at.Add(confirmBackoff.Max)
		return t.running == 0
	case worker.IsWaiting(outcome.err) && outcome.at.Sub(a.first) > limit:
		outcome.err = fmt.Errorf("after %s: %v", state.FormatDuration(limit), outcome.err) //nolint:errorlint // it must no longer count as pending
	case worker.IsWaiting(outcome.err):
		wait = confirmBackoff.Delay(a.tries - 1)
	}
	a.notBefore, t.results[key] = outcome.at.Add(wait), outcome
	return t.running == 0
}

// applier decodes the spec at most once for all the records of a reconcile.
func (c *reconciler) applier(o *object) func(context.Context, record) error {
	decoded := sync.OnceValues(o.experiment)
	return func(ctx context.Context, r record) error {
		e, err := decoded()
		injection := o.injection(r)
		if err != nil {
			return worker.Terminal(err)
		} else if o.needsDaemon() {
			return worker.Terminal(errNeedsDaemon)
		} else if injection.Target.UID == "" && o.oneShot() {
			return worker.Terminalf("this record has no pod UID, so a kill might hit a successor; delete the experiment and apply it again")
		}
		if err := c.selector.mayReach(ctx, o.Namespace, injection.Target.Namespace); err != nil {
			return err
		}
		return faultFor(c.Injector, o, e, r.SelectorKey).Apply(ctx, injection)
	}
}

func (c *reconciler) try(ctx context.Context, o *object, r record, operation string, readingBack bool, apply func(context.Context, record) error) result {
	outcome := result{operation: operation, round: r.RecoveredCount}
	c.recoverer.slots <- struct{}{}
	defer func() { <-c.recoverer.slots }()
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	work := func(ctx context.Context) (err error) {
		if operation == opApply {
			return apply(ctx, r)
		}
		outcome.undone, err = c.recoverer.undo(ctx, o, r)
		return err
	}
	// A back-off of minutes must not keep the Lease from others.
	if readingBack {
		outcome.err = work(ctx)
	} else {
		outcome.err = c.underLease(ctx, o, work)
	}
	outcome.at = time.Now()
	return outcome
}

func (c *Recoverer) undo(ctx context.Context, o *object, r record) (undone bool, err error) {
	injection, cluster := o.injection(r), c.Injector
	if o.needsDaemon() {
		_, err := c.Client.CoreV1().Pods(injection.Target.Namespace).Get(ctx, injection.Target.Pod, metav1.GetOptions{})
		return false, kube.IgnoreNotFound(cmp.Or(err, errDaemonsFault))
	}
	if o.action() != spec.PodFailure {
		return cluster.Recover(ctx, injection)
	}
	undone, err = fault.Pause{Injector: cluster}.Recover(ctx, injection)
	if err == nil && !undone && r.InjectedCount > 0 {
		err = cluster.CheckRestarted(ctx, injection.Target)
	}
	return undone, err
}

// faultFor turns a spec into the fault for the records of one selector.
func faultFor(cluster fault.Injector, o *object, e spec.Experiment, selectorKey string) fault.Fault {
	switch {
	case e.Stress != nil:
		arguments, _ := e.Stress.Arguments() // checked by Decode
		return fault.Stress{Injector: cluster, Arguments: arguments}
	case e.Network != nil:
		return networkFault(cluster, e.Network, selectorKey, peersOf(o, selectorKey))
	case e.Pod.Action == spec.PodKill:
		return fault.KillPod{Injector: cluster, GraceSeconds: e.Pod.GracePeriod}
	case e.Pod.Action == spec.ContainerKill:
		return fault.KillContainer{Injector: cluster}
	}
	return fault.Pause{Injector: cluster}
}

// peersOf gives the far ends for one selector's pods: the other selector's, as they were chosen.
func peersOf(o *object, selectorKey string) []fault.Peer {
	var peers []fault.Peer
	if selectorKey == spec.MainKey {
		peers = append(peers, o.targets.External...)
	}
	for _, r := range o.records() {
		if address, err := netip.ParseAddr(o.targets.Records[r.key()].IP); err == nil && r.SelectorKey != selectorKey {
			peers = append(peers, fault.Peer{Prefix: netip.PrefixFrom(address, address.BitLen())})
		}
	}
	return peers
}

func networkFault(cluster fault.Injector, n *spec.Network, selectorKey string, peers []fault.Peer) fault.Fault {
	outbound, inbound, device := n.Direction != "from", n.Direction != "to", n.Device
	if selectorKey == spec.TargetKey {
		outbound, inbound, device = inbound, outbound, n.TargetDevice
	}
	percent, drops := n.DropPercent()
	switch {
	case n.Action == spec.Partition:
		return fault.Drop{Injector: cluster, Outbound: outbound, Inbound: inbound, Peers: peers, Device: device, Percent: percent}
	case !outbound:
		return fault.Untouched{Injector: cluster}
	case drops:
		return fault.Drop{Injector: cluster, Outbound: true, Peers: peers, Device: device, Percent: percent}
	}
	qdisc, _ := n.Qdisc() // checked by Decode
	return fault.Shape{Injector: cluster, Peers: peers, Device: cmp.Or(device, "eth0"), Qdisc: qdisc}
}
