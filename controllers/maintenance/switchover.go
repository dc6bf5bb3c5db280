package maintenance

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/internal/state"
)

// switchoverPlan is what the journal of a switchover holds.
type switchoverPlan struct {
	// Pods are to hold no primary afterwards. From are those of them that held one.
	Pods []string `json:"pods"`
	From []string `json:"from,omitempty"`
	To   string   `json:"to,omitempty"`
	// Node, if set, is the node that the pods run on. Avoid names those that are about to be drained.
	Node  string   `json:"node,omitempty"`
	Avoid []string `json:"avoid,omitempty"`
}

// errNoDriver marks a database that ballast cannot switch over.
var errNoDriver = errors.New("ballast knows it by its labels alone, and has no way to move its primary; use its operator's own command")

// ProposeSwitchover plans the move of one database's primary, or of every primary on a node.
func (s *Controller) ProposeSwitchover(ctx context.Context, request SwitchoverRequest) (*runner.Proposal, error) {
	if request.Target.Kind == state.KindNode {
		return s.proposeVacate(ctx, request.Target.Name)
	}
	w, err := readAgreed(ctx, func() (*workload.Workload, error) { return s.Workloads.Find(ctx, request.Target) })
	if err != nil {
		return nil, err
	}
	proposal, err := s.planSwitchover(ctx, w, request, nil)
	if err != nil {
		return nil, fmt.Errorf("cannot switch over in %s: %w", w.Name, err)
	}
	return proposal, nil
}

// vacated lists the members that a request wants no primary in. nothing says why there is no work, if so.
func vacated(w *workload.Workload, request SwitchoverRequest) (pods []string, nothing string, _ error) {
	to, known := w.Member(request.To)
	switch named, _ := w.Member(request.Target.Name); {
	case request.To != "" && !known:
		return nil, "", fmt.Errorf("--to %s is none of its members: %s", request.To, state.JoinMax(workload.Names(w.Members), 6))
	case to.Primary:
		return nil, to.Name + " is the primary already", nil
	case request.Node != "":
		return workload.Names(w.On(request.Node)), fmt.Sprintf("no primary of %s runs on node %s", w.Name, request.Node), nil
	case request.Target.Kind == state.KindPod && (named.Primary || request.To == ""):
		return []string{request.Target.Name}, request.Target.Name + " is no primary, so there is nothing to hand over", nil
	case w.Sharded && request.To == "":
		return nil, "", fmt.Errorf("it has %d primaries: name one as pod/NAME, or its replica with --to", len(w.Primaries()))
	case w.Sharded:
		return []string{to.Follows}, "", nil
	}
	return workload.Names(w.Primaries()), "", nil
}

func (s *Controller) planSwitchover(ctx context.Context, w *workload.Workload, request SwitchoverRequest, avoid []string) (*runner.Proposal, error) {
	switcher, can := w.Driver.(workload.Switcher)
	if !can {
		return nil, cmp.Or(w.Unchecked, errNoDriver)
	}
	pods, nothing, err := vacated(w, request)
	if err != nil {
		return nil, err
	}
	p, shown := switchoverPlan{Pods: pods, To: request.To, Node: request.Node, Avoid: avoid}, state.Plan{Title: "Switch over in " + w.Name}
	for _, from := range w.Primaries() {
		if !slices.Contains(pods, from.Name) {
			continue
		}
		if replicas := workload.Names(w.ReplicasOf(from.Name)); request.To != "" && !slices.Contains(replicas, request.To) {
			return nil, fmt.Errorf("%s is no replica of %s", request.To, from.Name)
		} else if len(replicas) > 0 && lo.Every(pods, replicas) {
			return nil, fmt.Errorf("%s shares its node with its replica %s; move that replica's pod to another node first, or use `ballast drain`", from.Name, strings.Join(replicas, ", "))
		}
		h, err := s.handover(ctx, w, from, request.To, pods, avoid)
		if err != nil {
			return nil, fmt.Errorf("%w; %s says more", err, state.Ballast("check").On(w.Target).Hint())
		}
		step, err := switcher.PlanSwitchover(ctx, w, h)
		if err != nil {
			return nil, err
		}
		p.From, shown.Steps = append(p.From, from.Name), append(shown.Steps, step+".")
		shown.Table = append(shown.Table, memberRow(from, "steps down"), memberRow(h.To, lo.Ternary(len(h.Others) == 0, "takes over", "is first choice")))
	}
	if len(p.From) == 0 {
		// A member that was not read may be a primary.
		if err := cmp.Or(w.Unchecked, lo.Ternary(nothing == "", w.Serving(), nil)); err != nil || nothing == "" {
			return nil, cmp.Or(err, errors.New("it has no primary to move"))
		}
		return runner.Nothing(nothing), nil
	}
	shown.Table = slices.Insert(shown.Table, 0, memberHeading)
	shown.Steps = append(shown.Steps, "Wait until the new primary takes writes, and the old one follows it.")
	return &runner.Proposal{Plan: shown, Task: &runner.Operation{Kind: state.OperationSwitchover, System: system, Request: request, Workloads: w.Parts, Plan: p}}, nil
}

var memberHeading = []string{"POD", "ROLE", "NODE", "PART"}

func memberRow(m workload.Member, part string) []string {
	return []string{m.Name, cmp.Or(m.Role, "-"), lo.FromPtr(m.Pod).Spec.NodeName, part}
}

func (s *Controller) runSwitchover(ctx context.Context, run *runner.Run, p switchoverPlan) (state.Outcome, error) {
	session := s.newSession(run, 0, p.Avoid)
	if err := session.finishSwitchover(ctx); err != nil {
		return state.Outcome{}, err
	}
	// A plan with no From leaves it to the present roles.
	err := session.await(ctx, healthTimeout, func(w *workload.Workload) error {
		p.From = lo.Union(p.From, lo.Intersect(p.Pods, workload.Names(w.Primaries())))
		return waitOn(lo.Ternary(len(p.From) == 0, cmp.Or(w.Unchecked, w.Serving()), nil))
	})
	for _, from := range p.From {
		if err == nil {
			err = session.switchOver(ctx, from, p.To, p.Pods)
		}
	}
	return state.Outcome{Message: cmp.Or(strings.Join(session.moved, "; "), "no primary is left in "+state.JoinMax(p.Pods, 4))}, err
}

// databasesOn reads each database that has a pod on a node, in the namespaces that are watched.
func (s *Controller) databasesOn(ctx context.Context, node string) (all []*workload.Workload, pods int, _ error) {
	informer := s.Cache.Pods()
	if err := informer.WaitSynced(ctx); err != nil {
		return nil, 0, err
	}
	here := slices.DeleteFunc(informer.List(""), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != node })
	groups := lo.Uniq(lo.FilterMap(here, func(pod *corev1.Pod, _ int) (state.Name, bool) {
		return s.Workloads.GroupOf(pod), s.Workloads.IsMember(pod)
	}))
	slices.SortFunc(groups, func(a, b state.Name) int { return state.CompareNames(a.String(), b.String()) })
	all = make([]*workload.Workload, len(groups))
	var reading errgroup.Group
	reading.SetLimit(atOnce)
	for i, group := range groups {
		reading.Go(func() (err error) {
			all[i], err = readAgreed(ctx, func() (*workload.Workload, error) { return s.Workloads.Read(ctx, group.Namespace, group.Name) })
			return err
		})
	}
	if err := reading.Wait(); err != nil {
		return nil, 0, err
	}
	all = slices.DeleteFunc(all, func(w *workload.Workload) bool { return len(w.On(node)) == 0 })
	return lo.UniqBy(all, func(w *workload.Workload) state.Name {
		return state.Name{Namespace: w.Namespace, Name: slices.Min(w.Parts)}
	}), len(here), nil
}

// unfinishedOn lists the journals of a kind that were begun for a node, and have not ended.
func (s *Controller) unfinishedOn(ctx context.Context, kind, node string) (found []*runner.Journal, _ error) {
	namespaces := s.Cache.Scope.Namespaces
	if len(namespaces) == 0 {
		namespaces = []string{lo.Ternary(s.Cache.Pods().State("") == state.Forbidden, s.Cache.Scope.Home, "")}
	}
	for _, namespace := range namespaces {
		journals, err := s.Runner.ListInCluster(ctx, namespace)
		if err != nil {
			return nil, err
		}
		found = append(found, slices.DeleteFunc(journals, func(j *runner.Journal) bool {
			var plan struct{ Node string } // as in both switchoverPlan and restartPlan
			return j.Kind != kind || j.State.Final() || json.Unmarshal(j.Plan, &plan) != nil || plan.Node != node
		})...)
	}
	return found, nil
}

func (s *Controller) continuing(journal *runner.Journal) runner.Task {
	return runner.TaskFunc(func(ctx context.Context, run *runner.Run) (state.Outcome, error) {
		return s.Runner.Continue(ctx, journal, run.Progress)
	})
}

func covers(journal *runner.Journal, w *workload.Workload) bool {
	return journal.Name.Namespace == w.Namespace && lo.Some(journal.Workloads, w.Parts)
}

// primariesOn names the members on a node that lead, or may.
func primariesOn(w *workload.Workload, node string) []string {
	return workload.Names(lo.Filter(w.On(node), func(m workload.Member, _ int) bool {
		return m.Primary || m.Role == "" && w.Unchecked != nil && m.Down == ""
	}))
}

// proposeVacate plans one operation for each database that has a primary on a node. It ends in
// failure if any primary stays, so that a drain which depends on it does not go ahead.
func (s *Controller) proposeVacate(ctx context.Context, node string) (*runner.Proposal, error) {
	all, pods, err := s.databasesOn(ctx, node)
	if err != nil {
		return nil, err
	} else if pods == 0 {
		return nil, fmt.Errorf("no pod of the chosen namespaces runs on node %q: check the name, and pass -A for all namespaces", node)
	}
	unfinished, err := s.unfinishedOn(ctx, state.OperationSwitchover, node)
	if err != nil {
		return nil, err
	}
	shown, tasks := state.Plan{Title: "Move every primary off node " + node}, runner.Sequence{}
	for _, journal := range unfinished {
		shown.Steps, tasks = append(shown.Steps, fmt.Sprintf("Continue %s: %s.", journal.Name.Name, journal.Command)), append(tasks, s.continuing(journal))
	}
	var unlisted []string
	for _, unread := range s.Store.Status().UnsyncedSources("pods") {
		if unread.State == state.NoNamespace {
			return nil, fmt.Errorf("%s; check the name", unread)
		}
		unlisted = append(unlisted, fmt.Sprintf("primaries that could not be listed stay on %s: %s", node, unread))
	}
	stays := slices.Clone(unlisted)
	for _, w := range all {
		primaries := primariesOn(w, node)
		if len(primaries) == 0 || slices.ContainsFunc(unfinished, func(j *runner.Journal) bool { return covers(j, w) }) {
			continue
		}
		proposal, err := s.planSwitchover(ctx, w, SwitchoverRequest{Target: w.Target, Node: node}, nil)
		if err == nil {
			err = s.Runner.Check(ctx, proposal.Task)
		}
		if err != nil {
			stays = append(stays, fmt.Sprintf("%s in %s stays: %v", strings.Join(primaries, ", "), w.Namespace, err))
		} else if proposal.Task != nil {
			shown.Steps, tasks = append(shown.Steps, proposal.Plan.Steps[:len(proposal.Plan.Steps)-1]...), append(tasks, proposal.Task)
		}
	}
	if len(tasks)+len(stays) == 0 {
		return runner.Nothing(fmt.Sprintf("no primary of the chosen namespaces runs on node %s%s", node, rolelessNote(all))), nil
	}
	shown.Warnings = lo.Map(stays, func(why string, _ int) string { return "Not moved: " + why + "." })
	return &runner.Proposal{Plan: shown, Task: runner.TaskFunc(func(ctx context.Context, run *runner.Run) (state.Outcome, error) {
		return s.vacate(ctx, run, node, tasks, unlisted)
	})}, nil
}

// rolelessNote names the workloads in which ballast could not tell a primary.
func rolelessNote(all []*workload.Workload) string {
	names := lo.FilterMap(all, func(w *workload.Workload, _ int) (string, bool) { return w.Name, !w.HasRoles() })
	if len(names) == 0 {
		return ""
	}
	return "; no role is known in " + state.JoinMax(names, 5)
}

// vacate goes on past a database that fails, and reads the node again at the end.
func (s *Controller) vacate(ctx context.Context, run *runner.Run, node string, tasks runner.Sequence, unlisted []string) (state.Outcome, error) {
	var said []string
	for _, task := range tasks {
		outcome, err := task.Run(ctx, run)
		if ctx.Err() != nil || errors.Is(err, runner.ErrCancelled) {
			return outcome, cmp.Or(err, context.Cause(ctx))
		} else if err != nil {
			unlisted = append(unlisted, err.Error())
		} else {
			said = append(said, outcome.Message)
		}
	}
	all, _, err := s.databasesOn(ctx, node)
	if err != nil {
		return state.Outcome{}, fmt.Errorf("cannot read node %s again: %s", node, err.Error())
	}
	stay := lo.FlatMap(all, func(w *workload.Workload, _ int) []string {
		return lo.Map(primariesOn(w, node), func(pod string, _ int) string { return pod + " in " + w.Namespace })
	})
	if len(stay) > 0 {
		unlisted = append(unlisted, fmt.Sprintf("%s on node %s: %s", state.ByNumber(len(stay), "a primary stays", "primaries stay"), node, strings.Join(stay, ", ")))
	}
	if len(unlisted) > 0 {
		return state.Outcome{}, errors.New(strings.Join(append(said, unlisted...), "; "))
	}
	return state.Outcome{Message: strings.Join(append(said, "no primary is left on node "+node+rolelessNote(all)), "; ")}, nil
}
