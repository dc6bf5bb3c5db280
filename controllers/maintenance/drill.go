package maintenance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	// helperTimeout is how long a fault may take to come into place.
	helperTimeout                  = time.Minute
	stepFault      runner.StepName = "fault in place"
	stepRecovering runner.StepName = "recovering"
	// partitionMargin covers the time between a partition's start and its confirmation.
	partitionMargin = 5 * time.Second
	// watchEvery paces the search for a new primary, and readEvery what costs a request.
	watchEvery = 25 * time.Millisecond
	readEvery  = 200 * time.Millisecond
)

var errAborted = errors.New("aborted")

// drill is one run.
type drill struct {
	*Controller
	plan
	run       *runner.Run
	journal   runner.Journal
	injector  fault.Injector
	injection fault.Injection
	report    state.DrillReport

	// faultAt is when the fault was sent, or for a partition when it was confirmed.
	faultAt   time.Time
	confirmed bool
	// left is why the last undo did not read the fault back as ended.
	left error
	// log is nil where the driver cannot ask a member, and writes without --writes.
	log    *failoverLog
	writes workload.Writes
	// stoppedAt is when the node was seen to have stopped the old primary.
	stoppedAt time.Time
	// restarts and gracePeriod are the old primary's, from before the fault.
	restarts    int32
	gracePeriod time.Duration
}

func (s *Controller) run(ctx context.Context, run *runner.Run, p plan) (state.Outcome, error) {
	d := s.newDrill(run, p)
	// Timings cannot be picked up again, and a second fault was not asked for.
	if d.journal.Step != "" || run.CancelAsked() || time.Since(d.journal.Started) > time.Minute {
		return d.abort(ctx, errors.New("it was interrupted"))
	}
	w, err := d.prepare(ctx)
	if err != nil {
		return state.Outcome{}, err
	}
	if d.writes != nil {
		defer d.writes.Close()
	}
	if reader, asks := w.Driver.(workload.MemberReader); asks {
		watching, stop := context.WithCancel(ctx)
		d.log, d.report.Source = newFailoverLog(d.Primary), w.Source
		defer d.watch(watching, reader)()
		defer stop()
	}
	if err := run.Reach(ctx, runner.Step{Name: stepFault}); err != nil {
		return state.Outcome{}, err
	}
	if err := d.awaitNewPrimary(ctx); err != nil {
		return d.abort(ctx, err)
	}
	d.report.FaultEndedEarly = d.Fault != kill && d.primaryWent()
	if d.undo(ctx); d.log != nil {
		d.log.isolate(false, time.Now())
	}
	if err := run.Reach(ctx, runner.Step{Name: stepRecovering}); err != nil {
		return d.abort(ctx, err)
	}
	unhealthy := d.awaitHealth(ctx)
	if errors.Is(unhealthy, errAborted) || ctx.Err() != nil {
		return d.abort(ctx, unhealthy)
	}
	d.conclude(ctx)
	if d.Writes {
		if d.report.Writes, err = d.writes.Count(ctx, cmp.Or(d.report.NewPrimary, d.Primary)); err != nil {
			unhealthy = errors.Join(unhealthy, fmt.Errorf("its writes could not be read back: %w", err))
		}
	}
	if !d.confirmed && d.stoppedAt.IsZero() {
		unhealthy = errors.Join(unhealthy, fmt.Errorf("the node had not stopped %s by then, so the fault may not have taken effect", d.Primary))
	}
	reasons := judge(&d.report, unhealthy)
	outcome := state.Outcome{Message: d.report.Verdict, Report: &d.report}
	if d.report.Passed {
		return outcome, nil
	}
	err = errors.New(reasons)
	if d.mayHaveFault() {
		err = runner.Unfinished(err)
	}
	return outcome, err
}

func (s *Controller) newDrill(run *runner.Run, p plan) *drill {
	journal := run.Journal()
	namespace := journal.Name.Namespace
	d := &drill{
		Controller: s, plan: p, run: run, journal: journal, injector: s.Injector,
		injection: fault.Injection{
			Owner:  fault.Owner{Kind: fault.OwnerDrill, Namespace: namespace, Name: journal.Name.Name, UID: run.Owner().UID},
			Target: fault.Target{Namespace: namespace, Pod: p.Primary, UID: p.PrimaryUID},
			Until:  time.Now().Add(helperTimeout + p.ExpectWithin), For: p.ExpectWithin, AcceptLoss: p.AcceptLoss,
		},
		report: state.DrillReport{
			Context: s.Client.Context, Namespace: namespace, Target: journal.Target.String(), Fault: p.Fault, AskedBy: journal.AskedBy,
			Started: time.Now().UTC(), OldPrimary: p.Primary, ExpectWithinSeconds: p.ExpectWithin.Seconds(),
		},
	}
	if p.Fault == partition {
		d.injection.For += partitionMargin
		return d
	}
	// The clock starts after the restore Job and the last checks, which take seconds.
	allow := d.injector.Allow
	d.injector.Allow = func(ctx context.Context, pod *corev1.Pod, acceptLoss bool) error {
		err := allow(ctx, pod, acceptLoss)
		if err == nil {
			d.faultAt = time.Now()
		}
		return err
	}
	return d
}

func (d *drill) readWorkload(ctx context.Context) (*workload.Workload, error) {
	return d.Workloads.Read(ctx, d.journal.Name.Namespace, d.journal.Workloads...)
}

// prepare asks the gate again, since the plan's question may have been open for long.
func (d *drill) prepare(ctx context.Context) (*workload.Workload, error) {
	w, err := readAgreed(ctx, func() (*workload.Workload, error) { return d.readWorkload(ctx) })
	if err != nil {
		return nil, fmt.Errorf("nothing was done: %w", err)
	}
	if m, _ := w.Member(d.Primary); !m.Primary || m.Pod == nil || m.Pod.UID != d.PrimaryUID {
		return nil, fmt.Errorf("%s is no longer the primary, so nothing was done; run the drill again", d.Primary)
	} else if err := w.Gate(workload.Change{Disruption: workload.Drill, Members: []string{d.Primary}, AcceptLoss: d.AcceptLoss}); err != nil {
		return nil, fmt.Errorf("nothing was done: %w", err)
	}
	pod, err := d.readPrimary(ctx)
	if err == nil && d.Fault == pause {
		d.restarts, d.gracePeriod = kube.PodRestarts(pod), time.Duration(lo.FromPtr(pod.Spec.TerminationGracePeriodSeconds))*time.Second
		err = d.injector.RequireRestorer(ctx, []*corev1.Pod{pod})
	}
	if writer, can := w.Driver.(workload.Writer); err == nil && d.Writes && can {
		shard := lo.FilterMap(append([]string{d.Primary}, d.Standbys...), func(name string, _ int) (*corev1.Pod, bool) { return d.Cache.Pods().Get(w.Namespace, name) })
		d.writes, err = writer.StartWrites(ctx, shard, "ballast:drill:"+d.journal.Name.Name, helperTimeout+d.ExpectWithin+healthTimeout)
	} else if err == nil && d.Writes {
		err = errors.New("its servers cannot be asked any more, so nothing was done")
	}
	return w, err
}

// conclude goes by who leads at the end: the first member to take over may not be the one that stays.
func (d *drill) conclude(ctx context.Context) {
	if pod, at := d.successor(ctx); pod != "" && (pod != d.report.NewPrimary || d.log != nil) {
		// A primary that leads again once its fault has ended was never replaced.
		if pod == d.Primary && d.Fault != kill && !d.report.FaultEndedEarly {
			d.report.NewPrimary, d.report.FailoverSeconds = "", nil
		} else {
			d.report.NewPrimary, d.report.FailoverSeconds = pod, state.Seconds(at.Sub(d.faultAt))
		}
	}
	if !d.confirmed && !d.stoppedAt.IsZero() {
		d.report.ShutdownSeconds = state.Seconds(d.stoppedAt.Sub(d.faultAt))
	}
	if d.log != nil {
		d.log.fillIn(&d.report, time.Now())
	}
}

func (d *drill) readPrimary(ctx context.Context) (*corev1.Pod, error) {
	pod, err := d.Client.CoreV1().Pods(d.journal.Name.Namespace).Get(ctx, d.Primary, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot read pod %s: %w", d.Primary, err)
	}
	return pod, nil
}

func (d *drill) fault() fault.Fault {
	switch d.Fault {
	case kill:
		return fault.KillPod{Injector: d.injector}
	case partition:
		return fault.Drop{Injector: d.injector, Outbound: true, Inbound: true, Percent: 100}
	}
	return fault.Pause{Injector: d.injector}
}

// poll is Run.Poll that ends at a request to cancel.
func (d *drill) poll(ctx context.Context, every time.Duration, step func() error) error {
	return d.run.Poll(ctx, worker.Every(every), func() error {
		if d.run.CancelAsked() {
			return errAborted
		}
		return step()
	})
}

// awaitNewPrimary applies the fault and waits for a primary, for no longer than was asked.
func (d *drill) awaitNewPrimary(ctx context.Context) error {
	began, lastTry := time.Now(), time.Time{}
	var applying error
	return d.poll(ctx, watchEvery, func() error {
		if !d.confirmed && time.Since(lastTry) > 100*time.Millisecond {
			applying = d.fault().Apply(ctx, d.injection)
			lastTry, d.confirmed = time.Now(), applying == nil
			if !d.confirmed && !worker.IsWaiting(applying) {
				return applying
			}
			if d.confirmed && d.faultAt.IsZero() {
				d.faultAt = lastTry
			}
			if d.confirmed && d.Fault == partition && d.log != nil {
				d.log.isolate(true, d.faultAt)
			}
		}
		if d.faultAt.IsZero() && time.Since(began) > helperTimeout {
			return errors.New("the fault did not come into place: still " + applying.Error())
		} else if d.faultAt.IsZero() {
			return applying
		}
		d.report.FaultAt = d.faultAt.UTC()
		elapsed, waiting := time.Since(d.faultAt), worker.Waiting("waiting for a new primary")
		d.run.Progress(state.Progress{Done: int64(elapsed.Seconds()), Total: int64(d.ExpectWithin.Seconds()), Unit: "s", Detail: waiting.Error()})
		if pod, at := d.successor(ctx); pod != "" && d.report.NewPrimary == "" {
			d.report.NewPrimary, d.report.FailoverSeconds = pod, state.Seconds(at.Sub(d.faultAt))
		}
		if d.report.NewPrimary != "" && d.confirmed || elapsed > d.ExpectWithin {
			return nil
		}
		return waiting
	})
}

// primaryWent reports whether the pod with the fault is gone or replaced.
func (d *drill) primaryWent() bool {
	pods, target := d.Cache.Pods(), d.injection.Target
	pod, found := pods.Get(target.Namespace, target.Pod)
	return pods.Live(target.Namespace) && (!found || pod.UID != target.UID)
}

// successor finds the pod that leads now: a standby, or the old primary's replacement.
func (d *drill) successor(ctx context.Context) (name string, at time.Time) {
	if d.log != nil {
		return d.log.successor(d.faultAt)
	}
	if w, err := d.readWorkload(ctx); err == nil && w.Unavailable == nil {
		for _, name := range append(slices.Clone(d.Standbys), d.Primary) {
			if m, _ := w.Member(name); m.Primary && m.Down == "" && m.Pod.UID != d.PrimaryUID {
				return name, time.Now()
			}
		}
	}
	return "", at
}

// undo makes one attempt to end the fault and read that back.
func (d *drill) undo(ctx context.Context) {
	undone, err := d.fault().Recover(ctx, d.injection)
	if sent := !d.faultAt.IsZero() || d.journal.Step != ""; err == nil && !undone && sent && d.Fault == pause {
		err = d.injector.CheckRestarted(ctx, d.injection.Target) // the restore Job came first
	}
	d.left = err
}

func (d *drill) mayHaveFault() bool { return d.left != nil && !fault.IsNotStarted(d.left) }

// abort undoes the fault even if ctx has ended, and keeps what was measured.
func (d *drill) abort(ctx context.Context, cause error) (state.Outcome, error) {
	failed := worker.IsTerminal(cause) || ctx.Err() == nil && !d.run.CancelAsked() && !kube.IsTransient(cause) && d.journal.Step == ""
	undoing, cancel := d.injector.CleanUpContext(ctx)
	defer cancel()
	d.run.Progress(state.Progress{Detail: "recovering " + d.Primary})
	for d.undo(undoing); d.left != nil && !worker.IsTerminal(d.left); {
		last := d.left
		d.run.Progress(state.Progress{Detail: "recovering: " + last.Error()})
		_ = worker.Sleep(undoing, readEvery)
		d.undo(undoing)
		if d.left != nil && undoing.Err() != nil {
			d.left = last
			break
		}
	}
	end := "no fault is left on " + d.Primary
	if d.mayHaveFault() {
		end = fmt.Sprintf("%s may still have the drill's fault: %v", d.Primary, d.left)
	} else if d.left != nil {
		end = fmt.Sprintf("%v; %s waits for it", d.left, state.Ballast("recover --all").In(d.journal.Name.Namespace).Hint())
	}
	if d.log != nil && !d.faultAt.IsZero() {
		d.log.fillIn(&d.report, time.Now())
		if unsettled := d.log.settled(); unsettled != nil {
			end += fmt.Sprintf("; when it was last asked, %v, so run %s", unsettled, state.Ballast("check").In(d.journal.Name.Namespace).Hint())
		}
	}
	d.report.Result, d.report.Verdict = "aborted", fmt.Sprintf("aborted: %v; %s", cause, end)
	outcome := state.Outcome{Report: &d.report}
	switch {
	case d.mayHaveFault():
		return outcome, runner.Unfinished(fmt.Errorf("%s may still have the drill's fault: %w", d.Primary, d.left))
	case errors.Is(cause, fault.ErrNothingEndsIt):
		return state.Outcome{}, state.Refuse("%w", cause)
	case failed:
		return outcome, errors.New(d.report.Verdict)
	}
	return outcome, fmt.Errorf("%w; %s", runner.ErrCancelled, end)
}

// judge sets the result and the verdict, and gives the reasons for that.
func judge(r *state.DrillReport, unhealthy error) (reasons string) {
	switch r.NewPrimary {
	case "":
		r.Result, r.Verdict = "no failover", fmt.Sprintf("no new primary within %g s", r.ExpectWithinSeconds)
	case r.OldPrimary:
		r.Result, r.Verdict = "restart", fmt.Sprintf("%s came back as primary after %.1f s: a restart, not a failover", r.OldPrimary, *r.FailoverSeconds)
		r.FailoverSeconds = nil
		if r.Fault == kill {
			r.Verdict += "; try --fault pause"
		}
	default:
		r.Result, r.Verdict = "failover", fmt.Sprintf("%s took over from %s in %.1f s", r.NewPrimary, r.OldPrimary, *r.FailoverSeconds)
		r.Passed = *r.FailoverSeconds <= r.ExpectWithinSeconds
		if !r.Passed {
			r.Verdict += fmt.Sprintf(", later than the %g s expected", r.ExpectWithinSeconds)
		}
	}
	if r.FaultEndedEarly {
		r.Verdict += "; the fault ended early, since pod " + r.OldPrimary + " was replaced or deleted"
	}
	if r.Writes != nil && r.Writes.Lost > 0 {
		r.Passed, r.Verdict = false, r.Verdict+"; "+state.Count(int(r.Writes.Lost), "acknowledged write")+" lost"
	}
	if r.Behind > 0 || r.WroteBeside != "" {
		r.Passed, r.Verdict = false, r.Verdict+"; "+r.Loss()
	}
	if two := lo.FromPtr(r.TwoPrimariesSeconds); two >= 0.5 {
		r.Verdict += fmt.Sprintf("; there were two primaries for %.1f s", two)
	}
	if r.ShutdownSeconds != nil {
		r.Verdict += fmt.Sprintf("; %s took %.0f s to shut down", r.OldPrimary, *r.ShutdownSeconds)
	}
	if unhealthy != nil {
		r.Passed, r.Verdict = false, r.Verdict+"; "+strings.ReplaceAll(unhealthy.Error(), "\n", "; ")
	}
	reasons, r.Verdict = r.Verdict, "failed: "+r.Verdict
	if r.Passed {
		r.Verdict = "passed: " + reasons
	}
	return reasons
}
