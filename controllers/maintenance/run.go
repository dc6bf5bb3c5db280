package maintenance

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/chaos"
	"github.com/ballast-ops/ballast/controllers/chaos/fault"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	// helperTimeout is how long a fault may take to come into place.
	helperTimeout  = time.Minute
	stepFault      = "fault in place"
	stepRecovering = "recovering"
	// partitionMargin covers the time between a partition's start and its confirmation.
	partitionMargin = 5 * time.Second
)

var errAborted = errors.New("aborted")

// drill is one run.
type drill struct {
	*System
	plan
	run       *runner.Run
	journal   runner.Journal
	cluster   fault.Cluster
	injection fault.Injection
	report    state.DrillReport

	// faultAt is when the fault was sent, or for a partition when it was confirmed.
	faultAt   time.Time
	confirmed bool
	// left is why the last undo did not read the fault back as ended.
	left  error
	shard *shard
}

func (s *System) run(ctx context.Context, run *runner.Run, p plan) (state.Outcome, error) {
	d := s.newDrill(run, p)
	// Timings cannot be picked up again, and a second fault was not asked for.
	if d.journal.Step != "" || run.CancelAsked() || time.Since(d.journal.Started) > time.Minute {
		return d.abort(ctx, errors.New("it was interrupted"))
	}
	if err := d.prepare(ctx); err != nil {
		return state.Outcome{}, err
	}
	defer d.shard.close()
	if err := run.Reach(ctx, runner.Step{Name: stepFault}); err != nil {
		return state.Outcome{}, err
	}
	if err := d.failOver(ctx); err != nil {
		return d.abort(ctx, err)
	}
	d.report.FaultEndedEarly = d.Fault != kill && d.primaryWent()
	d.undo(ctx)
	if err := run.Reach(ctx, runner.Step{Name: stepRecovering}); err != nil {
		return d.abort(ctx, err)
	}
	unwell := d.awaitHealth(ctx)
	if errors.Is(unwell, errAborted) || ctx.Err() != nil {
		return d.abort(ctx, unwell)
	}
	if d.Writes {
		var err error
		if d.report.Writes, err = d.shard.countWrites(ctx); err != nil {
			unwell = errors.Join(unwell, fmt.Errorf("its writes could not be read back: %w", err))
		}
	}
	if !d.confirmed {
		unwell = errors.Join(unwell, fmt.Errorf("the node had not stopped %s by then, so the fault may not have taken effect", d.Primary))
	}
	judge(&d.report, unwell)
	outcome := state.Outcome{Message: d.report.Verdict, Report: &d.report}
	if d.report.Passed {
		return outcome, nil
	}
	err := errors.New(strings.TrimPrefix(d.report.Verdict, "failed: "))
	if d.mayHaveFault() {
		err = runner.Unfinished(err)
	}
	return outcome, err
}

func (s *System) newDrill(run *runner.Run, p plan) *drill {
	journal := run.Journal()
	namespace := journal.Name.Namespace
	d := &drill{
		System: s, plan: p, run: run, journal: journal, cluster: s.chaos.Cluster(),
		injection: fault.Injection{
			Owner:  fault.Owner{Kind: fault.OwnerDrill, Namespace: namespace, Name: journal.Name.Name, UID: run.Owner().UID},
			Target: fault.Target{Namespace: namespace, Pod: p.Primary, UID: p.PrimaryUID},
			Until:  time.Now().Add(helperTimeout + p.ExpectWithin), For: p.ExpectWithin,
		},
		report: state.DrillReport{
			Context: s.env.Client.Context, Namespace: namespace, Target: journal.Target.String(), Fault: p.Fault, AskedBy: journal.AskedBy,
			Started: time.Now().UTC(), OldPrimary: p.Primary, ExpectWithinSeconds: p.ExpectWithin.Seconds(),
		},
	}
	if p.Fault == partition {
		d.injection.For += partitionMargin
		return d
	}
	// The clock starts after the restore Job and the last checks, which take seconds.
	allow := d.cluster.Allow
	d.cluster.Allow = func(ctx context.Context, pod *corev1.Pod) error {
		err := allow(ctx, pod)
		if err == nil {
			d.faultAt = time.Now()
		}
		return err
	}
	return d
}

func (d *drill) cast() cast { return d.castOf(d.journal.Name.Namespace, d.journal.Workloads) }

// prepare checks again what the plan did, since its question may have been open for long.
func (d *drill) prepare(ctx context.Context) (err error) {
	d.learnRoles(ctx)
	c := d.cast()
	if role, _ := c.role(d.Primary); !role.Primary || role.UID != string(d.PrimaryUID) {
		return fmt.Errorf("%s is no longer the primary, so nothing was done; run the drill again", d.Primary)
	} else if err := c.unwell(); err != nil {
		return fmt.Errorf("%w, so nothing was done; see `ballast check`", err)
	}
	pod, err := d.readPrimary(ctx)
	if err == nil && d.Fault == pause {
		err = d.chaos.RequireRestorer(ctx, []*corev1.Pod{pod})
	}
	if err != nil {
		return err
	}
	if d.Redis {
		d.shard, err = d.openShard(ctx, c)
	}
	return err
}

func (d *drill) readPrimary(ctx context.Context) (*corev1.Pod, error) {
	pod, err := d.env.Client.CoreV1().Pods(d.journal.Name.Namespace).Get(ctx, d.Primary, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot read pod %s: %w", d.Primary, err)
	}
	return pod, nil
}

func (d *drill) fault() fault.Fault {
	switch d.Fault {
	case kill:
		return fault.KillPod{Cluster: d.cluster}
	case partition:
		return fault.Drop{Cluster: d.cluster, Outbound: true, Inbound: true, Percent: 100}
	}
	return fault.Pause{Cluster: d.cluster}
}

// await calls done on each change of the rows, and a few times a second, until it says so.
func (d *drill) await(ctx context.Context, done func() (bool, error)) error {
	changes, unsubscribe := d.env.Store.Subscribe()
	defer unsubscribe()
	for {
		if d.run.CancelAsked() {
			return errAborted
		} else if finished, err := done(); finished || err != nil {
			return err
		}
		select {
		case <-changes:
		case <-d.run.Cancelled():
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// failOver applies the fault and waits for a primary, for no longer than was asked.
func (d *drill) failOver(ctx context.Context) error {
	began, lastTry := time.Now(), time.Time{}
	var waitingFor error
	return d.await(ctx, func() (bool, error) {
		if !d.confirmed && time.Since(lastTry) > 100*time.Millisecond {
			err := d.fault().Apply(ctx, d.injection)
			lastTry, d.confirmed, waitingFor = time.Now(), err == nil, err
			if !d.confirmed && !fault.IsPending(err) {
				return false, err
			}
			if d.confirmed && d.faultAt.IsZero() {
				d.faultAt = lastTry
			}
		}
		if d.faultAt.IsZero() && time.Since(began) > helperTimeout {
			return false, fmt.Errorf("the fault did not come into place: still %w", waitingFor)
		} else if d.faultAt.IsZero() {
			d.run.Progress(state.Progress{Detail: waitingFor.Error()})
			return false, nil
		}
		d.report.FaultAt = d.faultAt.UTC()
		elapsed := time.Since(d.faultAt)
		d.run.Progress(state.Progress{Done: int64(elapsed.Seconds()), Total: int64(d.ExpectWithin.Seconds()), Unit: "s", Detail: "waiting for a new primary"})
		if pod, at := d.successor(ctx); pod != "" && d.report.NewPrimary == "" {
			d.report.NewPrimary, d.report.FailoverSeconds = pod, seconds(at.Sub(d.faultAt))
		}
		return d.report.NewPrimary != "" && d.confirmed || elapsed > d.ExpectWithin, nil
	})
}

// primaryWent reports whether the pod with the fault is gone or replaced.
func (d *drill) primaryWent() bool {
	pods, target := d.env.Cache.Pods(), d.injection.Target
	pod, found := pods.Get(target.Namespace, target.Pod)
	return pods.Live(target.Namespace) && (!found || pod.UID != target.UID)
}

func seconds(d time.Duration) *float64 { return new(math.Round(max(d, 0).Seconds()*1000) / 1000) }

// successor finds the pod that leads now: a standby, or the old primary's replacement.
func (d *drill) successor(ctx context.Context) (pod string, at time.Time) {
	if pod, at = d.shard.promoted(); pod != "" {
		return pod, at
	}
	c := d.cast()
	if d.shard == nil {
		for _, standby := range d.Standbys {
			if role, _ := c.role(standby); role.Primary && role.Serving() {
				return standby, time.Now()
			}
		}
	}
	role, _ := c.role(d.Primary)
	if role.UID != string(d.PrimaryUID) && role.Primary && role.Serving() && (d.shard == nil || d.shard.leadsAgain(ctx)) {
		return d.Primary, time.Now()
	}
	return "", at
}

// undo makes one attempt to end the fault and read that back.
func (d *drill) undo(ctx context.Context) {
	undone, err := d.fault().Recover(ctx, d.injection)
	if sent := !d.faultAt.IsZero() || d.journal.Step != ""; err == nil && !undone && sent && d.Fault == pause {
		err = d.cluster.CheckRestarted(ctx, d.injection.Target) // the restore Job came first
	}
	d.left = err
}

func (d *drill) mayHaveFault() bool { return d.left != nil && !fault.IsNotStarted(d.left) }

// abort undoes the fault even if ctx has ended, and keeps what was measured.
func (d *drill) abort(ctx context.Context, cause error) (state.Outcome, error) {
	failed := fault.IsPermanent(cause) || ctx.Err() == nil && !d.run.CancelAsked() && !kube.IsTransient(cause) && d.journal.Step == ""
	undoing, cancel := d.chaos.CleanUpContext(ctx)
	defer cancel()
	d.run.Progress(state.Progress{Detail: "recovering " + d.Primary})
	for d.undo(undoing); d.left != nil && !fault.IsPermanent(d.left); {
		last := d.left
		d.run.Progress(state.Progress{Detail: "recovering: " + last.Error()})
		_ = worker.Sleep(undoing, lookEvery)
		if d.undo(undoing); d.left != nil && undoing.Err() != nil {
			d.left = last
			break
		}
	}
	end := "no fault is left on " + d.Primary
	if d.mayHaveFault() {
		end = fmt.Sprintf("%s may still have the drill's fault: %v", d.Primary, d.left)
	} else if d.left != nil {
		end = fmt.Sprintf("%v; `ballast recover --all -n %s` waits for it", d.left, d.journal.Name.Namespace)
	}
	d.report.Result, d.report.Verdict = "aborted", fmt.Sprintf("aborted: %v; %s", cause, end)
	outcome := state.Outcome{Report: &d.report}
	switch {
	case d.mayHaveFault():
		return outcome, runner.Unfinished(fmt.Errorf("%s may still have the drill's fault: %w", d.Primary, d.left))
	case errors.Is(cause, chaos.ErrNothingEndsIt):
		return state.Outcome{}, state.Refuse("%w", cause)
	case failed:
		return outcome, errors.New(d.report.Verdict)
	}
	return outcome, fmt.Errorf("%w; %s", runner.ErrCancelled, end)
}

// judge gives the result and the verdict. Lost writes are reported, but replication that is
// asynchronous promises no better, so they fail no drill.
func judge(r *state.DrillReport, unwell error) {
	switch r.NewPrimary {
	case "":
		r.Result, r.Verdict = "no failover", fmt.Sprintf("no new primary within %g s", r.ExpectWithinSeconds)
	case r.OldPrimary:
		r.Result, r.Verdict = "restart", fmt.Sprintf("%s came back as primary after %.1f s: a restart, not a failover", r.OldPrimary, *r.FailoverSeconds)
		if r.FailoverSeconds = nil; r.Fault == kill {
			r.Verdict += "; try --fault pause"
		}
	default:
		r.Result, r.Verdict = "failover", fmt.Sprintf("%s took over from %s in %.1f s", r.NewPrimary, r.OldPrimary, *r.FailoverSeconds)
		if r.Passed = *r.FailoverSeconds <= r.ExpectWithinSeconds; !r.Passed {
			r.Verdict += fmt.Sprintf(", later than the %g s expected", r.ExpectWithinSeconds)
		}
	}
	if r.FaultEndedEarly {
		r.Verdict += "; the fault ended early, since pod " + r.OldPrimary + " was replaced or deleted"
	}
	if r.Writes != nil && r.Writes.Lost > 0 {
		r.Verdict += "; " + state.Count(int(r.Writes.Lost), "acknowledged write") + " lost"
	}
	if unwell != nil {
		r.Passed, r.Verdict = false, r.Verdict+"; "+strings.ReplaceAll(unwell.Error(), "\n", "; ")
	}
	if r.Passed {
		r.Verdict = "passed: " + r.Verdict
	} else {
		r.Verdict = "failed: " + r.Verdict
	}
}
