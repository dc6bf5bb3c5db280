package chaos

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const orderVersion = 1

// recoverOrder is a recover that the server has yet to acknowledge.
type recoverOrder struct {
	Target state.Ref `json:"target"`
	// UID is empty for a drill, whose name is never used twice.
	UID    types.UID `json:"uid,omitempty"`
	Delete bool      `json:"delete,omitempty"`
}

type storedOrder struct {
	Version int `json:"version"`
	recoverOrder
}

// recoverQueue keeps orders in files of their own, since the mirror may be rebuilt at any time.
type recoverQueue struct{ dir string }

// openRecoverQueue uses a folder below dir, which it creates with the first order.
func openRecoverQueue(dir string) *recoverQueue {
	return &recoverQueue{filepath.Join(dir, "recover-queue")}
}

func (q *recoverQueue) path(o recoverOrder) string {
	return filepath.Join(q.dir, fmt.Sprintf("%.12x.json", sha256.Sum256(fmt.Append(nil, o.Target.Args(), o.UID, o.Delete))))
}

// Add returns once the order is on the disk, whole.
func (q *recoverQueue) Add(o recoverOrder) error {
	text, err := json.Marshal(storedOrder{orderVersion, o})
	if err = errors.Join(err, os.MkdirAll(q.dir, 0o700)); err != nil {
		return err
	}
	return renameio.WriteFile(q.path(o), text, 0o600, renameio.WithStaticPermissions(0o600), renameio.WithTempDir(q.dir))
}

// Remove takes an acknowledged order off the queue.
func (q *recoverQueue) Remove(o recoverOrder) { _ = os.Remove(q.path(o)) } // one left behind is sent again, which does no harm

// List gives the orders. Those of a newer ballast are left for it.
func (q *recoverQueue) List() (orders []recoverOrder) {
	entries, _ := os.ReadDir(q.dir) // no folder, no order
	for _, entry := range entries {
		var o storedOrder
		text, err := os.ReadFile(filepath.Join(q.dir, entry.Name()))
		if filepath.Ext(entry.Name()) == ".json" && err == nil && json.Unmarshal(text, &o) == nil && o.Version == orderVersion {
			orders = append(orders, o.recoverOrder)
		}
	}
	return orders
}

const (
	// sendTimeout bounds one attempt at a queued recover. A command waits no longer than sendWait for it.
	sendTimeout = 15 * time.Second
	sendWait    = 3 * time.Second
	// linkTimeout is how long a command waits for the link, with a recover to send.
	linkTimeout = 2 * time.Minute
)

// errQueued marks a recover that got no answer and stays on the queue.
var errQueued = errors.New("it is queued, and the next run of ballast will send it")

// deliver puts an order on the queue, carries it out, and takes it off unless the server was silent.
func (r *recovery) deliver(ctx context.Context, order recoverOrder) (found bool, err error) {
	r.sending.Store(order, true)
	defer r.sending.Delete(order)
	_ = r.queue.Add(order) // in case of a kill; if it matters, it is tried again below
	if order.UID == "" {
		found, err = r.abortDrill(ctx, order.Target)
	} else {
		one := &stopper{recovery: r, order: order, began: time.Now()}
		err = r.repeat(ctx, func() error {
			err := one.round(ctx)
			// While the pods are only read back, no other command need send it too.
			if fault.IsNotStarted(err) {
				r.queue.Remove(order)
			}
			return err
		})
		found = one.found
	}
	var timedOut *timeoutError
	silent := errors.As(err, &timedOut) && (timedOut.last == nil || kube.IsOutage(timedOut.last) || kube.IsTransient(timedOut.last))
	if !silent {
		r.queue.Remove(order)
		return found, err
	}
	if unsaved := r.queue.Add(order); unsaved != nil {
		return found, fmt.Errorf("%w, the server has not answered, and it could not be queued: %w", timedOut.cause, unsaved)
	}
	return found, fmt.Errorf("%w, and the server has not answered; %w", timedOut.cause, errQueued)
}

func (r *recovery) abortDrill(ctx context.Context, drill state.Ref) (found bool, err error) {
	err = r.repeat(ctx, func() error {
		journal, err := r.Runner.Get(ctx, state.Name{Namespace: drill.Namespace, Name: drill.Name})
		if state.IsRefusal(err) || err == nil && journal.State.Final() {
			return nil
		}
		found = true
		if err == nil {
			_, err = r.Runner.Cancel(ctx, journal, func(state.Progress) {})
		}
		return err
	})
	return found, err
}

// ProposeQueuedRecover plans a recover from the rows, while the link is down.
func (c *Recoverer) ProposeQueuedRecover(request RecoverRequest) (*runner.Proposal, error) {
	status := c.Store.Status()
	status.Link = c.Client.Link.State()
	orders := c.ordersFor(request)
	if len(orders) == 0 {
		what := request.Target.String() + " is not"
		if request.All {
			what = "no fault in force is"
		}
		return nil, state.Refuse("offline, and %s in the mirror, so there is nothing to queue: run this again when the link is back (%s)", what, status.Link.Reason)
	}
	plan := state.Plan{
		Title: "Queue: " + request.Command().String(), Table: [][]string{{"NAMESPACE", "WHAT", "UID"}},
		Steps:    []string{"Keep the recover on this machine, and send it when the link is back.", "Send it only to the same object, never to a later one of that name."},
		Warnings: []string{"The link is down, so nothing is recovered yet: " + status.Link.Reason},
	}
	for _, order := range orders {
		plan.Table = append(plan.Table, []string{order.Target.Namespace, order.Target.String(), string(order.UID)})
	}
	if request.Delete {
		plan.Steps = append(plan.Steps, "Then delete it.")
	}
	if request.All {
		plan.Title += " in " + cmp.Or(state.JoinMax(status.Namespaces, 5), "every namespace")
		plan.Warnings = append(plan.Warnings, fmt.Sprintf("This is what was in force %s ago. Run it again once the link is back, for what began since.", state.FormatDuration(time.Since(status.AsOf()))))
	}
	return &runner.Proposal{Plan: plan, Task: runner.TaskFunc(func(ctx context.Context, run *runner.Run) (state.Outcome, error) {
		return c.enqueue(ctx, request, orders, run.Progress)
	})}, nil
}

// enqueue leaves the sending to the console's own loop. A command waits and sends, and so does a
// console that could not save the orders.
func (c *Recoverer) enqueue(ctx context.Context, request RecoverRequest, orders []recoverOrder, report func(state.Progress)) (state.Outcome, error) {
	var unsaved error
	for _, order := range orders {
		unsaved = cmp.Or(c.queue.Add(order), unsaved)
	}
	detail := "queued; waiting for the link"
	switch {
	case unsaved != nil:
		detail = "NOT SAVED, so keep this open until the link is back: " + unsaved.Error()
	case c.Process.StaysUp:
		c.publishQueue()
		return state.Outcome{Message: request.Command().String() + " is queued, and will be sent when the link is back"}, nil
	default:
		var cancel context.CancelFunc
		ctx, cancel = withDefaultTimeout(ctx, linkTimeout)
		defer cancel()
	}
	r := c.newRecovery(func(progress state.Progress) {
		if c.Client.Link.State().State == state.Offline {
			progress = state.Progress{Detail: detail}
		}
		report(progress)
	})
	err := r.deliverAll(ctx, orders)
	if request.All {
		r.note("That covers what the mirror knew of: run %s again for the rest.", request.Command().InScope(c.Store.Status().Namespaces).Hint())
	}
	return r.outcome("The link is back, and the recover is done."), err
}

// ordersFor takes a named experiment whatever its last known state, which may have changed.
func (c *Recoverer) ordersFor(request RecoverRequest) (orders []recoverOrder) {
	for _, row := range c.Store.Chaos.All() {
		if row.Ref() == request.Target || request.All && (!row.Over() || request.Delete) {
			orders = append(orders, recoverOrder{Target: row.Ref(), UID: types.UID(row.UID), Delete: request.Delete})
		}
	}
	for _, op := range c.Store.Operations.All() {
		if request.All && op.Kind == state.OperationDrill && !op.Finished() {
			orders = append(orders, recoverOrder{Target: op.Ref()})
		}
	}
	return orders
}

// waitingOrders are those that this process is not sending just now.
func (c *Recoverer) waitingOrders() []recoverOrder {
	return slices.DeleteFunc(c.queue.List(), func(order recoverOrder) bool {
		_, sending := c.sending.Load(order)
		return sending
	})
}

func (c *Recoverer) publishQueue() (orders []recoverOrder) {
	orders = c.waitingOrders()
	c.Store.SetQueued(lo.Map(orders, func(order recoverOrder, _ int) state.Ref { return order.Target }))
	return orders
}

// SendQueued starts an attempt at each queued recover, and says what became of those that end at
// once. The others go on for as long as this process does, and stay queued if that is not enough.
func (c *Recoverer) SendQueued(ctx context.Context) (outcomes []string) {
	orders := c.publishQueue()
	if len(orders) == 0 || c.Policy.ReadOnly || c.Client.Link.Check(ctx) != nil {
		return nil
	}
	defer c.publishQueue()
	ended := make(chan string, len(orders))
	for _, order := range orders {
		c.sending.Store(order, true)
		c.Workers.Go("queued recover", func(ctx context.Context) { ended <- c.send(ctx, order) })
	}
	ctx, cancel := context.WithTimeout(ctx, sendWait)
	defer cancel()
	for range orders {
		select {
		case outcome := <-ended:
			outcomes = append(outcomes, outcome)
		case <-ctx.Done():
			return append(outcomes, state.Count(len(orders)-len(outcomes), "queued recover")+" still under way; `ballast get chaos -A` shows the result")
		}
	}
	return outcomes
}

func (c *Recoverer) send(ctx context.Context, order recoverOrder) string {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	var found bool
	err := c.Workers.Guard("recovering", func() (err error) {
		found, err = c.newRecovery(func(state.Progress) {}).deliver(ctx, order)
		return err
	})
	text := "the queued recover was sent"
	switch {
	case worker.IsWaiting(err) && c.queue.Add(order) == nil:
		text = "the queued recover was sent, and stays queued until its pods are read back"
	case err != nil:
		text = "the queued recover failed: " + err.Error()
	case !found:
		text = "the queued recover was dropped: its target is gone, or is another of that name"
	}
	c.Log.Info(text, "namespace", order.Target.Namespace, "object", order.Target.String())
	// Each process of this user may send the same order.
	c.Store.Record(state.Event{
		ID:   fmt.Sprint("queued/", order.Target.Args(), order.UID, text),
		Time: time.Now(), Namespace: order.Target.Namespace, System: state.SystemChaos, Object: order.Target.String(), Text: text, Alarming: err != nil && !worker.IsWaiting(err),
	})
	return order.Target.Args() + ": " + text
}

// keepSending looks at the queue again and again, since any process of this user may add to it.
func (c *Recoverer) keepSending(ctx context.Context) {
	for ok := true; ok; ok = worker.Sleep(ctx, time.Second) == nil {
		c.SendQueued(ctx)
	}
}
