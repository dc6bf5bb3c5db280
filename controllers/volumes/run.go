package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	stepClaims   runner.StepName = "changing the claims"
	stepEvict    runner.StepName = "evicting the leaders"
	stepRecreate runner.StepName = "re-creating the StatefulSet"
	stepFinish   runner.StepName = "finishing"

	// bindTimeout is how long a PVC that a scale-up has just made is waited for.
	bindTimeout = 10 * time.Second
)

var pollBackoff = worker.Backoff{First: 100 * time.Millisecond, Max: 2 * time.Second, Factor: 1.02}

// checkpoint is what cannot be told from the cluster afterwards.
type checkpoint struct {
	// Checksum is that of the saved StatefulSet.
	Checksum string    `json:"seal,omitempty"`
	Eviction *eviction `json:"eviction,omitempty"`
}

// job is one entry into a resize operation.
type job struct {
	*Controller
	run    *runner.Run
	plan   plan
	target state.Ref
	saved  checkpoint
	steps  *stepper
	// leaders is nil unless leaders are to be evicted.
	leaders *evictor

	edited bool
	// total counts the PVCs, and notes says of some why they are not finished.
	total int
	notes map[string]string
	// scaledIn marks the PVCs that the TiDB operator passes over, since they have no pod.
	scaledIn map[string]bool
	// movedAt is the time of the last progress.
	movedAt time.Time
}

func (s *Controller) resize(ctx context.Context, run *runner.Run, p plan) (outcome state.Outcome, err error) {
	j := &job{Controller: s, run: run, plan: p, target: run.Journal().Target, steps: s.newStepper(p.Goal), notes: map[string]string{}, scaledIn: map[string]bool{}, movedAt: time.Now()}
	if err := run.Checkpoint(&j.saved); err != nil {
		return outcome, runner.Unfinished(err)
	}
	if p.Tidb != nil && p.Tidb.Evict {
		j.leaders = &evictor{job: j, notAwaited: map[string]bool{}}
		defer func() { err = j.leaders.leave(ctx, err) }()
	}
	if p.Restore != nil && run.Journal().Step == "" {
		j.saved.Checksum = p.Restore.Checksum
		if err := j.reach(ctx, stepRecreate, true); err != nil {
			return outcome, err
		}
	}
	if p.Recreate || p.Discard {
		defer func() { err = j.discardCopy(ctx, err) }()
	}
	if !j.deleteBegun() {
		if err := j.changeClaims(ctx); err != nil {
			return outcome, err
		}
	}
	if j.plan.Recreate {
		if err := j.recreate(ctx); err != nil {
			return outcome, err
		}
		// A scale-up meanwhile has made its PVCs from the old template.
		if err := j.growAll(ctx); err != nil {
			return outcome, err
		}
	}
	return j.result(ctx)
}

// deleteBegun reports whether the StatefulSet has been deleted, or is about to be.
func (j *job) deleteBegun() bool {
	journal := j.run.Journal()
	return journal.Critical || journal.Step == stepFinish
}

func (j *job) changeClaims(ctx context.Context) error {
	if j.run.CancelAsked() {
		return j.cancelled()
	}
	for _, stage := range []func(context.Context) error{j.yieldToOperator, j.checkSet, j.growAll, j.editCluster, j.yieldToOperator} {
		if err := stage(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (j *job) cancelled() error {
	return fmt.Errorf("%w; PVCs that were asked to change will still do so", runner.ErrCancelled)
}

func (j *job) reach(ctx context.Context, step runner.StepName, critical bool) error {
	return j.run.Reach(ctx, runner.Step{Name: step, Critical: critical, Checkpoint: j.saved})
}

// checkSet makes sure that the StatefulSet is the one that was planned for, or its successor.
func (j *job) checkSet(ctx context.Context) error {
	if j.plan.Set == "" || j.plan.watches() {
		return nil
	}
	set, err := j.Client.AppsV1().StatefulSets(j.target.Namespace).Get(ctx, j.plan.Set, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("cannot read sts/%s: %w", j.plan.Set, err)
	}
	if template := templateOf(set, j.plan.Volume); set.UID != j.plan.UID && (template == nil || j.plan.Goal.changesTemplate(template)) {
		return fmt.Errorf("sts/%s has been replaced since the plan was made; run the command again for a new plan", j.plan.Set)
	}
	return nil
}

func (j *job) listClaims(ctx context.Context) ([]*claim, error) {
	if j.plan.Claim == "" {
		claims, err := j.Client.ClaimsOf(ctx, state.Name{Namespace: j.target.Namespace, Name: j.plan.Set}, j.plan.Volume)
		return slices.DeleteFunc(claims, func(c *claim) bool { return !j.plan.covers(c.Name) }), err
	}
	c, err := j.readClaim(ctx, j.plan.Claim)
	return []*claim{c}, err
}

func (j *job) readClaim(ctx context.Context, name string) (*claim, error) {
	c, err := j.Client.CoreV1().PersistentVolumeClaims(j.target.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot read pvc/%s: %w", name, err)
	}
	if j.plan.Claim != "" && c.UID != j.plan.UID {
		return nil, fmt.Errorf("pvc/%s has been replaced since the plan was made; run the command again for a new plan", name)
	}
	return c, nil
}

// growAll keeps the first few unfinished PVCs moving until none is left.
func (j *job) growAll(ctx context.Context) error {
	claims, err := j.listClaims(ctx)
	if err != nil {
		return err
	}
	j.total = len(claims)
	var left []string
	for _, c := range claims {
		j.steps.mounters[c.Name] = j.plan.podOf(c.Name)
		delete(j.notes, c.Name)
		if !isBound(c) || outstanding(c, j.plan.Goal) {
			left = append(left, c.Name)
		}
	}
	if j.run.Journal().Step == "" {
		if err := j.reach(ctx, stepClaims, false); err != nil {
			return err
		}
	}
	for len(left) > 0 {
		j.report(j.total - len(left))
		err := j.run.Poll(ctx, pollBackoff, func() (err error) {
			left, err = j.advanceFirst(ctx, left)
			return err
		})
		if err != nil {
			return err
		}
	}
	j.report(j.total)
	if j.leaders != nil {
		return j.leaders.restore(ctx) // an earlier entry may have ended just short of this
	}
	return nil
}

// advanceFirst moves the first few PVCs on, and gives those that are left. It is Waiting until one has finished.
func (j *job) advanceFirst(ctx context.Context, names []string) (left []string, waiting error) {
	// Once the template is new, stopping would mislead unless a PVC is really stuck.
	if j.run.CancelAsked() && (!j.deleteBegun() || time.Since(j.movedAt) > 5*time.Second) {
		return names, j.cancelled()
	}
	parallel := min(len(names), max(j.plan.Parallel, 1))
	for _, name := range names[:parallel] {
		switch now, err := j.advance(ctx, name); {
		case err != nil && !worker.IsWaiting(err):
			return names, err
		case err != nil || !now.settled():
			left, waiting = append(left, name), cmp.Or(waiting, worker.Waiting("%s: %w", name, cmp.Or(err, errors.New(now.reason))))
		}
	}
	if len(left) < parallel {
		j.movedAt, waiting = time.Now(), nil
	}
	return append(left, names[parallel:]...), waiting
}

func (j *job) report(done int) {
	j.run.Progress(state.Progress{Done: int64(done), Total: int64(j.total), Unit: "PVCs"})
}

func (j *job) advance(ctx context.Context, name string) (now claimStatus, err error) {
	c, err := j.readClaim(ctx, name)
	if apierrors.IsNotFound(err) && j.plan.Claim == "" {
		j.notes[name] = "deleted meanwhile"
		return claimStatus{deferred: true}, nil
	} else if err != nil {
		return now, err
	}
	if j.leaders != nil && isBound(c) {
		if err := j.leaders.clear(ctx, j.plan.podOf(name), outstanding(c, j.plan.Goal)); err != nil {
			return now, err
		}
	}
	if err := j.run.Held(); err != nil {
		return now, err
	}
	if err := j.editCluster(ctx); err != nil {
		return now, err
	}
	switch g := j.plan.Goal; {
	case !j.plan.watches():
		now, err = j.steps.step(ctx, c)
	case isBound(c) && (g.changesRequest(c) || g.changesClass(c) || g.changesAttributes(c)):
		now, err = j.awaitOperator(ctx, c)
	default:
		now, err = j.steps.observe(ctx, c)
	}
	switch {
	case err != nil:
		return now, err
	case now.failed() && infeasible(c):
		return now, fmt.Errorf("pvc/%s: %s; %s", name, now.reason, lowerHint(c))
	case now.failed() && isBound(c):
		return now, fmt.Errorf("pvc/%s: %s", name, now.reason)
	case !isBound(c) && !c.CreationTimestamp.Time.Before(j.run.Journal().Started.Truncate(time.Second)) && time.Since(j.movedAt) < bindTimeout:
		now.deferred = false
	case now.failed() || now.deferred:
		now.deferred, j.notes[name] = true, now.reason
	}
	if now.settled() && j.leaders != nil {
		err = j.leaders.restore(ctx)
	}
	return now, err
}

// result reads the PVCs back. One that was passed over may have finished since. The resize fails
// if any will not reach the goal unless someone acts.
func (j *job) result(ctx context.Context) (state.Outcome, error) {
	claims, err := j.listClaims(ctx)
	if err != nil {
		return state.Outcome{}, err
	}
	var short []string
	for _, c := range claims {
		if _, noted := j.notes[c.Name]; !noted || j.scaledIn[c.Name] {
			continue
		}
		now, err := j.steps.observe(ctx, c)
		switch {
		case err != nil:
			return state.Outcome{}, err
		case now.needsRestart || now.failed() || j.plan.Goal.unasked(c):
			short = append(short, c.Name)
		case now.phase == state.VolumeModified:
			delete(j.notes, c.Name)
		}
	}
	if len(short) > 0 {
		return state.Outcome{}, fmt.Errorf("%s; see to %s, then run the command again", j.summary(), state.JoinMax(short, 3))
	}
	return state.Outcome{Message: j.summary()}, nil
}

func (j *job) summary() string {
	finished, count := j.total, state.Count(j.total, "PVC")
	for name := range j.notes {
		if j.plan.covers(name) {
			finished--
			count = fmt.Sprintf("%d of %s", finished, state.Count(j.total, "PVC"))
		}
	}
	text := fmt.Sprintf("%s: %s at %s", j.target, count, j.plan.Goal)
	switch {
	case j.plan.Restore != nil:
		text += ", and the StatefulSet is back"
	case j.plan.Recreate:
		text += ", and the template with them"
	}
	parts := []string{text}
	for _, name := range slices.SortedFunc(maps.Keys(j.notes), state.CompareNames) {
		parts = append(parts, name+": "+j.notes[name])
	}
	if j.plan.Remains != "" {
		parts = append(parts, j.plan.Remains)
	}
	return strings.Join(parts, "; ")
}
