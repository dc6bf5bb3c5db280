package maintenance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// drainCheckpoint names each database that had a member on a node that the drain has come to.
type drainCheckpoint struct {
	Version   int             `json:"version"`
	Databases []movedDatabase `json:"databases"`
}

type movedDatabase struct {
	Namespace string   `json:"namespace"`
	Parts     []string `json:"parts"`
}

// begin waits for health before a node's cordon, at which an operator may already move a primary.
func (d *drainer) begin(ctx context.Context, i int) error {
	node, began := d.Nodes[i], time.Now()
	var here []*workload.Workload
	err := d.run.Poll(ctx, worker.Every(time.Second), func() (err error) {
		if pending := d.pendingMembers(); len(pending) > 0 {
			return fmt.Errorf("node %s is not drained, since not every database is healthy: %s", node, strings.Join(pending, "; "))
		}
		if here, _, err = d.databasesOn(ctx, node); err == nil {
			err = d.checkHealth(ctx, node, here)
		}
		return lo.Ternary(time.Since(began) > healthTimeout, err, waitOn(err))
	})
	if err != nil {
		return err
	}
	d.moved.Version = checkpointVersion
	for _, w := range here {
		if !slices.ContainsFunc(d.moved.Databases, isSame(w)) {
			d.moved.Databases = append(d.moved.Databases, movedDatabase{w.Namespace, w.Parts})
		}
	}
	return d.run.Reach(ctx, runner.Step{Name: stepOf(node), Checkpoint: d.moved})
}

func isSame(w *workload.Workload) func(movedDatabase) bool {
	return func(moved movedDatabase) bool { return moved.Namespace == w.Namespace && lo.Some(moved.Parts, w.Parts) }
}

// checkHealth asks the gate about the databases on the next node, and about those that earlier nodes held.
func (d *drainer) checkHealth(ctx context.Context, node string, here []*workload.Workload) error {
	all := slices.Clone(here)
	for _, moved := range d.moved.Databases {
		if slices.ContainsFunc(here, func(w *workload.Workload) bool { return isSame(w)(moved) }) {
			continue
		}
		w, err := d.Workloads.Read(ctx, moved.Namespace, moved.Parts...)
		if err != nil {
			return err
		}
		all = append(all, w)
	}
	for _, w := range all {
		leaving := workload.Names(inRestartOrder(w.On(node)))
		refusal := w.Gate(workload.Change{Disruption: workload.Restart, Members: leaving[:min(1, len(leaving))]})
		if refusal == nil && slices.ContainsFunc(d.moved.Databases, isSame(w)) {
			refusal = checkRestarted(w)
		}
		if refusal != nil {
			return fmt.Errorf("%s in %s is not healthy: %w", w.Target, w.Namespace, refusal)
		}
	}
	return nil
}

// lastLook is how long a database that was healthy after its move gets to be so at the drain's end.
const lastLook = 20 * time.Second

// checkMoved reads back, at the end, each database whose members have all found a node.
func (d *drainer) checkMoved(ctx context.Context) error {
	began := time.Now()
	return d.run.Poll(ctx, worker.Every(time.Second), func() error {
		var unhealthy []string
		for _, moved := range d.moved.Databases {
			w, err := d.Workloads.Read(ctx, moved.Namespace, moved.Parts...)
			if err != nil {
				return waitOn(err)
			} else if err := checkRestarted(w); err != nil && len(d.pendingOf(moved)) == 0 {
				unhealthy = append(unhealthy, fmt.Sprintf("%s in %s is not healthy: %v; %s says more", w.Target, w.Namespace, err, state.Ballast("check").On(w.Target).Hint()))
			}
		}
		if len(unhealthy) == 0 {
			return nil
		}
		err := errors.New(strings.Join(unhealthy, "; "))
		return lo.Ternary(time.Since(began) > lastLook, err, waitOn(err))
	})
}

// pendingMembers has a sentence for each member that has left a node and found no other.
func (d *drainer) pendingMembers() []string {
	return lo.FlatMap(d.moved.Databases, func(moved movedDatabase, _ int) []string { return d.pendingOf(moved) })
}

func (d *drainer) pendingOf(moved movedDatabase) (pending []string) {
	for _, part := range moved.Parts {
		for _, pod := range d.Workloads.Pods().Get(state.Name{Namespace: moved.Namespace, Name: part}) {
			pending = append(pending, whyPending(pod, part))
		}
	}
	return lo.Compact(pending)
}
