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
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// restartPlan is what the journal of a restart holds.
type restartPlan struct {
	// Pods are restarted once each: a pod with another UID is done.
	Pods []plannedPod `json:"pods"`
	// Members is how many pods must be back at the end.
	Members    int  `json:"members"`
	AcceptLoss bool `json:"acceptLoss,omitempty"`
	// Mark, if set, is given to the operator, which does the restart.
	Mark string `json:"mark,omitempty"`
	// Node, if set, is the node that the pods run on. Avoid names those that are about to be drained.
	Node  string   `json:"node,omitempty"`
	Avoid []string `json:"avoid,omitempty"`
	// GracePeriod replaces the pods' own.
	GracePeriod *int64 `json:"gracePeriodSeconds,omitempty"`
}

type plannedPod struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid"`
}

// restart is one run.
type restart struct {
	*session
	restartPlan
}

func (s *Controller) runRestart(ctx context.Context, run *runner.Run, p restartPlan) (state.Outcome, error) {
	r := restart{s.newSession(run, p.Members, p.Avoid), p}
	err := r.finishSwitchover(ctx)
	if err == nil && p.Mark != "" {
		err = r.followOperator(ctx)
	}
	for done := p.Mark != ""; err == nil && !done; {
		done, err = r.step(ctx)
	}
	if err != nil {
		return state.Outcome{}, err
	}
	end, err := r.awaitHealth(ctx)
	return state.Outcome{Message: strings.Join(slices.Concat([]string{"restarted " + state.JoinMax(r.names(), 6)}, r.moved, []string{end}), "; ")}, err
}

func (p restartPlan) names() []string {
	return lo.Map(p.Pods, func(pod plannedPod, _ int) string { return pod.Name })
}

// pending lists the members that still run in their old pods, in the order of their restart.
func (p restartPlan) pending(w *workload.Workload) []workload.Member {
	return inRestartOrder(lo.Filter(w.Members, func(m workload.Member, _ int) bool {
		return m.Pod != nil && slices.Contains(p.Pods, plannedPod{m.Name, m.Pod.UID})
	}))
}

// inRestartOrder puts first what is down already, and last what leads.
func inRestartOrder(members []workload.Member) []workload.Member {
	rank := func(m workload.Member) int {
		return slices.Index([]bool{m.Pod.DeletionTimestamp != nil, m.Down != "" && !m.Primary, m.OutOfSync, !m.Primary && !m.Synchronous, !m.Primary, true}, true)
	}
	return slices.SortedStableFunc(slices.Values(members), func(a, b workload.Member) int { return cmp.Or(rank(a)-rank(b), state.CompareNames(b.Name, a.Name)) })
}

// step restarts one pod, or moves the primary that is in the way of that.
func (r restart) step(ctx context.Context) (done bool, _ error) {
	var next workload.Member
	var leaving []string
	switches := false
	err := r.await(ctx, healthTimeout, func(w *workload.Workload) (err error) {
		pending := r.pending(w)
		r.run.Progress(state.Progress{Done: int64(len(r.Pods) - len(pending)), Total: int64(len(r.Pods)), Unit: "pods", Detail: r.run.Journal().Progress.Detail})
		// With members that could not be read, an empty list proves nothing.
		if done = len(pending) == 0; done {
			return waitOn(lo.Ternary(slices.ContainsFunc(r.Pods, r.exists), cmp.Or(w.Unchecked, errors.New("its members are not all known")), nil))
		}
		if next, leaving = pending[0], workload.Names(pending); next.Pod.DeletionTimestamp != nil {
			return nil
		}
		if err := r.checkNoRollout(w); err != nil {
			return runner.Unfinished(err)
		}
		if switches, err = r.switchesFirst(ctx, w, next, leaving, r.Avoid); err != nil || switches {
			return waitOn(cmp.Or(err, w.Gate(workload.Change{Disruption: workload.Restart})))
		}
		if err := w.Gate(workload.Change{Disruption: workload.Restart, Members: []string{next.Name}, Restarts: true, AcceptLoss: r.AcceptLoss}); err != nil {
			return waitOn(err)
		}
		return r.evict(ctx, next.Pod)
	})
	switch {
	case err != nil || done:
		return done, err
	case switches:
		return false, r.switchOver(ctx, next.Name, "", leaving)
	}
	return false, r.awaitGone(ctx, next.Pod)
}

func (r restart) exists(planned plannedPod) bool {
	pod, found := r.Cache.Pods().Get(r.journal.Name.Namespace, planned.Name)
	return found && pod.UID == planned.UID
}

// switchesFirst reports whether a member has to hand over before it restarts. Where it cannot, by
// the nature of the database, it restarts in its place.
func (s *Controller) switchesFirst(ctx context.Context, w *workload.Workload, m workload.Member, leaving, avoid []string) (bool, error) {
	switcher, can := w.Driver.(workload.Switcher)
	if !m.Primary || !can || w.Independent || len(w.ReplicasOf(m.Name)) == 0 {
		return false, nil
	}
	h, err := s.handover(ctx, w, m, "", leaving, avoid)
	if h.BeforeRestart = true; err == nil {
		_, err = switcher.PlanSwitchover(ctx, w, h)
	}
	if errors.Is(err, workload.ErrFixedRoles) {
		return false, nil
	}
	return true, err
}

// evict goes through the API that honours disruption budgets. The UID keeps it off the pod's successor.
func (r restart) evict(ctx context.Context, pod *corev1.Pod) error {
	if err := r.run.Reach(ctx, runner.Step{Name: runner.StepName("restarting " + pod.Name)}); err != nil {
		return err
	}
	options := metav1.NewPreconditionDeleteOptions(string(pod.UID))
	options.GracePeriodSeconds = r.GracePeriod
	// The client would otherwise repeat a refused eviction by itself, long after the gate was asked.
	err := r.Client.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").MaxRetries(0).
		Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: options}).Do(ctx).Error()
	switch cause, _ := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); {
	case apierrors.IsTooManyRequests(err):
		return worker.Waiting("%s may not be evicted yet: %s", pod.Name, cmp.Or(cause.Message, err.Error()))
	case err == nil, apierrors.IsNotFound(err), apierrors.IsConflict(err):
		return nil
	case kube.IsTransient(err):
		return err
	}
	return runner.Unfinished(fmt.Errorf("cannot evict %s: %w", pod.Name, err))
}

// awaitGone has no timeout of its own: the kubelet ends the pod with its grace period.
func (r restart) awaitGone(ctx context.Context, pod *corev1.Pod) error {
	return r.run.Poll(ctx, worker.Every(50*time.Millisecond), func() error {
		switch current, _ := r.Cache.Pods().Get(pod.Namespace, pod.Name); {
		case r.run.CancelAsked():
			return fmt.Errorf("%w while %s restarts", runner.ErrCancelled, pod.Name)
		case current == nil && r.Cache.Pods().Live(pod.Namespace), current != nil && current.UID != pod.UID:
			return nil
		case current != nil && current.DeletionTimestamp != nil && time.Since(current.DeletionTimestamp.Time) > healthTimeout:
			return runner.Unfinished(fmt.Errorf("%s is still there long after its grace period: its node may be down, or a finalizer holds it; ballast never forces a deletion", pod.Name))
		}
		return worker.Waiting("waiting for %s to stop", pod.Name)
	})
}

// settleTime covers a crash in the first second of a pod that has no readiness probe.
const settleTime = 2 * time.Second

// awaitHealth says how the database was left. A pod that can run only on a cordoned node is not waited for.
func (r restart) awaitHealth(ctx context.Context) (end string, _ error) {
	var since time.Time
	err := r.await(ctx, healthTimeout, func(w *workload.Workload) error {
		if err := w.LabelRoles(ctx); err != nil {
			return waitOn(err)
		}
		for _, m := range w.Members {
			if r.Node == "" || m.Pod == nil || !slices.Contains(r.names(), m.Name) {
				continue
			}
			if end = whyPending(m.Pod, w.Name); end != "" {
				return nil
			}
		}
		err := checkRestarted(w)
		if end = lo.Ternary(w.Source == "", "every pod is Ready, and replication was not checked", w.Name+" is in full health"); err != nil {
			since = time.Time{}
			return waitOn(err)
		} else if since = cmp.Or(since, time.Now()); (w.Source == "" || r.Mark != "") && time.Since(since) < settleTime {
			return worker.Waiting("making sure that it stays up")
		}
		return nil
	})
	return end, err
}

// checkRestarted is the health that a database must be back in after a member's restart.
func checkRestarted(w *workload.Workload) error {
	err := w.Gate(workload.Change{Disruption: workload.Restart})
	if err == nil && w.Source != "" && !w.Independent {
		return w.Serving()
	}
	return err
}

// whyPending is empty unless no node can run a pod.
func whyPending(pod *corev1.Pod, database string) string {
	if down, _ := workload.DowntimeOf(pod, time.Now()); pod.Spec.NodeName != "" || down.Detail == "" || time.Since(down.Since) <= unschedulableAfter {
		return ""
	}
	return fmt.Sprintf("%s stays Pending, so %s has one copy less", pod.Name, database)
}

// unschedulableAfter gives the scheduler time to try again, as it does once a volume is free.
const unschedulableAfter = 10 * time.Second

// followOperator asks the operator once, and waits for as long as it gets on.
func (r restart) followOperator(ctx context.Context) error {
	for left := len(r.Pods) + 1; left > 0; {
		primary := ""
		err := r.await(ctx, 2*healthTimeout, func(w *workload.Workload) error {
			operator, can := w.Driver.(workload.OperatorRestarter)
			if !can {
				return waitOn(cmp.Or(w.Unchecked, errors.New("no member can be asked")))
			}
			if r.run.Journal().Step == "" {
				if err := w.Gate(workload.Change{Disruption: workload.Restart}); err != nil {
					return waitOn(err)
				} else if err := operator.AskToRestart(ctx, w, r.Mark); err != nil {
					return err
				} else if err := r.run.Reach(ctx, runner.Step{Name: "asked the operator"}); err != nil {
					return err
				}
			}
			done := lo.CountBy(w.Pods(), func(pod *corev1.Pod) bool { return operator.Restarted(pod, r.Mark) })
			r.run.Progress(state.Progress{Done: int64(done), Total: int64(len(r.Pods)), Unit: "pods", Detail: r.run.Journal().Progress.Detail})
			if remaining := len(r.Pods) - done; remaining < left {
				left = remaining
				return nil
			}
			if leader, _ := lo.First(w.Primaries()); leader.Pod != nil && operator.AwaitsSwitchover(w) && !operator.Restarted(leader.Pod, r.Mark) {
				primary = leader.Name
				return nil
			}
			return worker.Waiting("waiting for the operator%s", lo.Ternary(w.Planned == "", "", " ("+w.Planned+")"))
		})
		if err == nil && primary != "" {
			err = r.switchOver(ctx, primary, "", nil)
		}
		if errors.Is(err, runner.ErrCancelled) && r.run.Journal().Step != "" {
			return fmt.Errorf("%w; the operator has been asked already, and goes on", err)
		} else if err != nil {
			return err
		}
	}
	return nil
}
