package maintenance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	// system keeps two of these operations off one database, even while the first is interrupted.
	system = "maintenance"
	// lookEvery paces the reading of a whole database.
	lookEvery = 400 * time.Millisecond
)

// session is one operation at work on one database. It decides each step from what it reads just before.
type session struct {
	*Controller
	run     *runner.Run
	journal runner.Journal
	// members is how many pods the database had when the work was planned.
	members int
	// avoid names nodes that are about to be drained.
	avoid []string
	// moved has a sentence for each change of primary that this process has seen through.
	moved []string
}

// checkpoint is what a switchover or a restart stores as it goes.
type checkpoint struct {
	Version    int                  `json:"version"`
	Unfinished *workload.Unfinished `json:"unfinished,omitempty"`
}

const checkpointVersion = 1

func checkVersion(version int) error {
	if version > checkpointVersion {
		return runner.Unfinished(fmt.Errorf("its checkpoint was written by a newer ballast (format %d); use that version", version))
	}
	return nil
}

func (s *Controller) newSession(run *runner.Run, members int, avoid []string) *session {
	return &session{Controller: s, run: run, journal: run.Journal(), members: members, avoid: avoid}
}

func (s *session) read(ctx context.Context) (*workload.Workload, error) {
	w, err := s.Workloads.Read(ctx, s.journal.Name.Namespace, s.journal.Workloads...)
	if err == nil {
		w.Desired = max(w.Desired, s.members)
	}
	return w, err
}

// await repeats step on fresh readings for as long as it is worker.Waiting. Only time with the link
// up counts toward the timeout. Every wait is a safe point, so it ends at a request to cancel.
func (s *session) await(ctx context.Context, timeout time.Duration, step func(*workload.Workload) error) error {
	deadline := time.Now().Add(timeout)
	return s.run.Poll(ctx, worker.Every(lookEvery), func() error {
		if s.run.CancelAsked() && !s.run.Journal().Critical {
			return fmt.Errorf("%w at a safe point", runner.ErrCancelled)
		}
		w, err := s.read(ctx)
		if err != nil {
			err = worker.Waiting("%w", err)
		} else {
			err = step(w)
		}
		if s.Client.Link.State().State != state.Online {
			deadline = time.Now().Add(timeout)
		}
		if worker.IsWaiting(err) && time.Now().After(deadline) {
			return runner.Unfinished(fmt.Errorf("it has waited for %s: %s; %s says more", state.FormatDuration(timeout), err.Error(), state.Ballast("check").On(s.journal.Target).Hint()))
		}
		return err
	})
}

// waitOn turns the gate's refusal into a reason to wait.
func waitOn(refusal error) error {
	if refusal == nil {
		return nil
	}
	return worker.Waiting("%w", refusal)
}

// handover chooses the replica that is to take over from a primary. leaving are members that will not do.
func (s *Controller) handover(ctx context.Context, w *workload.Workload, from workload.Member, to string, leaving, avoid []string) (workload.Handover, error) {
	replicas := w.ReplicasOf(from.Name)
	if named, _ := w.Member(to); to != "" && named.WhyNoSuccessor() != "" {
		return workload.Handover{}, fmt.Errorf("%s, so it cannot take over without loss", named.WhyNoSuccessor())
	} else if to != "" {
		leaving = lo.Without(workload.Names(replicas), to)
	}
	// A replica on a node that is being emptied would have to hand over again.
	doomed := lo.Filter(replicas, func(m workload.Member, _ int) bool {
		return m.Pod != nil && (slices.Contains(avoid, m.Pod.Spec.NodeName) || s.isCordoned(ctx, m.Pod.Spec.NodeName))
	})
	if _, err := w.Successor(from.Name, slices.Concat(leaving, workload.Names(doomed))); err == nil {
		leaving = slices.Concat(leaving, workload.Names(doomed))
	}
	successor, err := w.Successor(from.Name, leaving)
	if err := cmp.Or(w.Gate(workload.Change{Disruption: workload.Switchover, Members: []string{from.Name}}), err); err != nil {
		return workload.Handover{}, err
	}
	others := lo.Filter(replicas, func(m workload.Member, _ int) bool {
		return m.Name != successor.Name && !slices.Contains(leaving, m.Name) && m.WhyNoSuccessor() == ""
	})
	return workload.Handover{From: from, To: successor, Others: workload.Names(others)}, nil
}

// isCordoned is false where nodes may not be read.
func (s *Controller) isCordoned(ctx context.Context, name string) bool {
	node, err := s.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	return err == nil && node.Spec.Unschedulable
}

const (
	// changeTimeout is how long a switchover that was asked for may take to show.
	changeTimeout = 90 * time.Second
	// labelTimeout is how long an operator gets to move its role label.
	labelTimeout = 30 * time.Second
	attempts     = 3
)

// switchOver moves one primary, and returns once the new one takes writes and the old one follows it.
func (s *session) switchOver(ctx context.Context, from, to string, leaving []string) error {
	var asked time.Time
	var failure error
	tries := 0
	err := s.await(ctx, healthTimeout, func(w *workload.Workload) error {
		old, _ := w.Member(from)
		switcher, can := w.Driver.(workload.Switcher)
		switch {
		case !can || old.Role == "":
			return waitOn(cmp.Or(w.Unchecked, fmt.Errorf("the role of %s is not known", from)))
		case !old.Primary:
			return nil
		case w.MovesOnCordon && old.Pod != nil && s.isCordoned(ctx, old.Pod.Spec.NodeName):
			return worker.Waiting("waiting for %s to move the primary off its cordoned node", w.Operator)
		case failure == nil && time.Since(asked) < changeTimeout:
			return worker.Waiting("waiting for %s to step down", from)
		case tries == attempts:
			return fmt.Errorf("%s is still the primary: %s", from, cmp.Or(failure, errors.New("the switchover was accepted, and nothing changed")).Error())
		}
		h, err := s.handover(ctx, w, old, to, leaving, s.avoid)
		if err == nil {
			_, err = switcher.PlanSwitchover(ctx, w, h)
		}
		if err != nil {
			return waitOn(err)
		}
		if err := s.run.Reach(ctx, runner.Step{Name: runner.StepName("switching over from " + from)}); err != nil {
			return err
		}
		s.say("switching over from %s", from)
		tries, asked = tries+1, time.Now()
		if failure, err = s.send(ctx, w, switcher, h); err != nil {
			return err
		} else if failure != nil && !s.Client.Link.Answers(ctx) {
			tries--
		}
		return worker.Waiting("waiting for %s to step down", from)
	})
	if err == nil {
		err = s.awaitFollowing(ctx, from, to)
	}
	if errors.Is(err, runner.ErrCancelled) && s.run.Journal().Step == runner.StepName("switching over from "+from) {
		return fmt.Errorf("%w, but the switchover had been asked for, and its end was not seen; run %s", runner.ErrCancelled, state.Ballast("check").On(s.journal.Target).Hint())
	}
	return err
}

// send goes on to a safe point after a stop. failure is the switchover's own, which may be tried again.
func (s *session) send(stop context.Context, w *workload.Workload, switcher workload.Switcher, h workload.Handover) (failure, err error) {
	ctx, release := s.run.WithGrace(stop)
	defer release()
	h.Holder, h.Held = s.journal.Name.Name+","+kube.Person(), s.run.Held
	h.Keep = func(ctx context.Context, unfinished workload.Unfinished) error {
		return s.run.Reach(ctx, runner.Step{Name: s.run.Journal().Step, Critical: true, Checkpoint: checkpoint{checkpointVersion, &unfinished}})
	}
	failure = switcher.Switchover(ctx, w, h)
	return failure, s.finishSwitchover(ctx)
}

// finishSwitchover ends what this process, or an earlier one, has left in the middle.
func (s *session) finishSwitchover(ctx context.Context) error {
	var stored checkpoint
	if err := s.run.Checkpoint(&stored); err != nil || stored.Unfinished == nil {
		return err
	} else if err := checkVersion(stored.Version); err != nil {
		return err
	}
	err := s.await(ctx, healthTimeout, func(w *workload.Workload) error {
		finisher, can := w.Driver.(workload.Finisher)
		if !can {
			return waitOn(cmp.Or(w.Unchecked, errors.New("its servers cannot be asked")))
		}
		return waitOn(finisher.FinishSwitchover(ctx, w, *stored.Unfinished))
	})
	if err != nil {
		return err
	}
	return s.run.Reach(ctx, runner.Step{Name: s.run.Journal().Step, Checkpoint: checkpoint{Version: checkpointVersion}})
}

// awaitFollowing reads a switchover's result back.
func (s *session) awaitFollowing(ctx context.Context, from, to string) error {
	var served time.Time
	return s.await(ctx, healthTimeout, func(w *workload.Workload) error {
		old, _ := w.Member(from)
		successor, _ := w.Member(old.Follows)
		switch err := cmp.Or(w.Serving(), w.Unchecked); {
		case err != nil:
			return waitOn(err)
		case old.Primary:
			return fmt.Errorf("%s is the primary again; %s shows why", from, state.Ballast("get timeline --since 10m").In(w.Namespace).Hint())
		case old.Down != "" || old.OutOfSync || !old.Replica || !successor.Leads():
			return worker.Waiting("the old primary does not follow yet: %s", cmp.Or(old.WhyNoSuccessor(), from+" names no primary"))
		}
		// Services select by the label, so clients reach the new primary only once that has moved.
		if err := w.LabelRoles(ctx); err != nil {
			return waitOn(err)
		} else if served = cmp.Or(served, time.Now()); !w.Sharded && s.labelLags(w) && time.Since(served) < labelTimeout {
			return worker.Waiting("waiting for the role label to move to %s", successor.Name)
		} else if !w.Sharded && s.labelLags(w) {
			return fmt.Errorf("%s took over from %s, but its role label has not moved, so a Service may still lead to %[2]s; %s says more", successor.Name, from, state.Ballast("check").On(s.journal.Target).Hint())
		} else if to != "" && successor.Name != to {
			return fmt.Errorf("%s took over from %s, instead of %s", successor.Name, from, to)
		}
		s.moved = append(s.moved, fmt.Sprintf("%s took over from %s", successor.Name, from))
		return nil
	})
}

func (s *session) labelLags(w *workload.Workload) bool {
	pods := w.Pods()
	for i, role := range s.Labels.Roles(pods) {
		if m, _ := w.Member(pods[i].Name); role.Current && role.Name != "" && m.Down == "" && m.Primary != role.Primary {
			return true
		}
	}
	return false
}

func (s *session) say(format string, args ...any) {
	progress := s.run.Journal().Progress
	progress.Detail = fmt.Sprintf(format, args...)
	s.run.Progress(progress)
}
