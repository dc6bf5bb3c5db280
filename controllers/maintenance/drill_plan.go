package maintenance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/workload"
	"github.com/ballast-ops/ballast/controllers/workload/fault"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// The faults of a drill.
const (
	pause     = "pause"
	kill      = "kill"
	partition = "partition"
)

// plan is what the journal holds.
type plan struct {
	Primary    string    `json:"primary"`
	PrimaryUID types.UID `json:"primaryUID"`
	// Standbys are the pods that may take over.
	Standbys []string `json:"standbys"`
	// Members are all the pods that must be back at the end.
	Members      []string      `json:"members"`
	Fault        string        `json:"fault"`
	ExpectWithin time.Duration `json:"expectWithin"`
	Writes       bool          `json:"writes,omitempty"`
	AcceptLoss   bool          `json:"acceptLoss,omitempty"`
	// Degraded is true where the database was not in full health before, so that the drill does not wait for that.
	Degraded bool `json:"degraded,omitempty"`
}

var faultPermissions = map[string][]kube.Permission{pause: fault.PausePermissions, kill: fault.KillPermissions, partition: fault.HelperPermissions}

// ProposeDrill plans a drill that the health gate allows.
func (s *Controller) ProposeDrill(ctx context.Context, request DrillRequest) (*runner.Proposal, error) {
	switch {
	case faultPermissions[request.Fault] == nil:
		return nil, fmt.Errorf("%q is not a drill's fault: use pause, kill or partition", request.Fault)
	case request.ExpectWithin < time.Second || request.ExpectWithin > time.Hour:
		return nil, fmt.Errorf("cannot expect a failover within %s: give from 1s to 1h", request.ExpectWithin)
	case request.Fault == partition && s.Injector.HelperImage == "":
		return nil, fault.ErrNoHelperImage
	}
	w, err := readAgreed(ctx, func() (*workload.Workload, error) { return s.Workloads.Find(ctx, request.Target) })
	if err != nil {
		return nil, err
	}
	p, pod, err := s.aim(ctx, w, request)
	if err == nil {
		err = s.Client.Require(ctx, w.Namespace, faultPermissions[p.Fault]...)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot drill %s: %w", request.Target, err)
	}
	described := describe(p, w, workload.BudgetImpact(ctx, s.Client, []*corev1.Pod{pod}))
	if p.Fault == pause {
		steps, warnings := s.Injector.DescribePause(ctx, []*corev1.Pod{pod})
		described.Steps, described.Warnings = append(steps, described.Steps...), append(described.Warnings, warnings...)
	}
	return &runner.Proposal{Plan: described, Task: &runner.Operation{
		Kind: state.OperationDrill, System: state.SystemChaos, Request: request, TargetUID: pod.UID, Workloads: w.Parts, Plan: p,
	}}, nil
}

// choosePrimary gives the workload's primary, or that of the named pod's shard, or of the first shard that has a replica.
func choosePrimary(w *workload.Workload, target state.Ref) string {
	primaries := workload.Names(w.Primaries())
	if named, _ := w.Member(target.Name); w.Sharded && target.Kind == state.KindPod {
		primaries = slices.DeleteFunc(primaries, func(name string) bool { return name != named.Name && name != named.Follows })
	}
	if len(primaries) == 0 {
		return ""
	}
	return primaries[max(0, slices.IndexFunc(primaries, func(name string) bool { return len(w.ReplicasOf(name)) > 0 }))]
}

// aim makes the plan, and reads its primary's whole pod.
func (s *Controller) aim(ctx context.Context, w *workload.Workload, request DrillRequest) (p plan, pod *corev1.Pod, err error) {
	p = plan{Primary: choosePrimary(w, request.Target), Members: workload.Names(w.Members), Fault: request.Fault, ExpectWithin: request.ExpectWithin, Writes: request.Writes}
	p.AcceptLoss, p.Degraded = request.AcceptLoss, w.Healthy() != nil
	p.Standbys = workload.Names(w.ReplicasOf(p.Primary))
	_, canWrite := w.Driver.(workload.Writer)
	if w.Source == "" && w.Unchecked == nil && !w.HasRoles() {
		return p, nil, errors.New("its pods have no role that ballast can read; add its label to role-labels in the config file, or run `ballast probe` beside it")
	}
	if err := w.Gate(workload.Change{Disruption: workload.Drill, Members: []string{p.Primary}, Restarts: p.Fault != partition, AcceptLoss: request.AcceptLoss}); err != nil {
		return p, nil, err
	}
	if p.Primary == "" {
		return p, nil, fmt.Errorf("%s is in no shard that holds data; name another pod", request.Target.Name)
	} else if p.Writes && !canWrite {
		return p, nil, errors.New("--writes is for a Redis that ballast connects to; drop it")
	}
	for _, m := range w.Members {
		if helpers := fault.HelpersOf(cmp.Or(m.Pod, &corev1.Pod{})); len(helpers) > 0 {
			return p, nil, fmt.Errorf("%s has a fault of %s; recover that first", m.Name, helpers[0].Owner)
		}
	}
	pod, err = s.Client.CoreV1().Pods(w.Namespace).Get(ctx, p.Primary, metav1.GetOptions{})
	switch {
	case err != nil:
		return p, nil, err
	case pod.Labels[fault.ProtectedLabel] == "true":
		err = fmt.Errorf("its primary %s is labelled %s=true", pod.Name, fault.ProtectedLabel)
	case p.Fault == partition && pod.Spec.HostNetwork:
		err = fmt.Errorf("%s uses the host's network; use --fault pause", pod.Name)
	case p.Fault == pause:
		err = fault.CheckPausable(pod)
	}
	p.PrimaryUID = pod.UID
	return p, pod, err
}

func describe(p plan, w *workload.Workload, budgets []string) state.Plan {
	impact := append(w.Impact([]string{p.Primary}), budgets...)
	if primary, _ := w.Member(p.Primary); primary.RestartNote != "" && p.Fault != partition {
		impact = slices.Insert(impact, 0, primary.RestartNote)
	}
	if note := w.LabelsOnlyNote(); note != "" {
		impact = append(impact, note)
	}
	if _, err := w.Successor(p.Primary, nil); cmp.Or(err, w.Healthy()) != nil {
		impact = slices.Insert(impact, 0, fmt.Sprintf("Writes may be lost, and the outage may be long: %v.", cmp.Or(err, w.Healthy())))
	}
	how := map[string]string{pause: "Pause %s by swapping its images.", kill: "Delete %s at once.", partition: "Cut %s off from the network."}
	described := state.Plan{
		Title: fmt.Sprintf("Drill: %s the primary %s and time the failover", p.Fault, p.Primary), TypedName: p.Primary,
		Table:    [][]string{{"POD", "ROLE", "PART"}},
		Warnings: append([]string{fmt.Sprintf("This is a real outage: writes fail until a standby takes over, for up to %s if none does.", state.FormatDuration(p.ExpectWithin))}, impact...),
		Steps: []string{
			fmt.Sprintf(how[p.Fault], p.Primary),
			fmt.Sprintf("Wait up to %s for a new primary; then recover, and wait for full health.", state.FormatDuration(p.ExpectWithin)),
		},
	}
	for _, pod := range append([]string{p.Primary}, p.Standbys...) {
		member, _ := w.Member(pod)
		part := strings.TrimPrefix(cmp.Or(member.WhyNoSuccessor(), "may take over"), pod+" ")
		if pod == p.Primary {
			part = strings.ToUpper(p.Fault)
		}
		described.Table = append(described.Table, []string{pod, member.Role, part})
	}
	if p.Writes {
		described.Steps = append(described.Steps, "Meanwhile write to one key, ballast:drill:..., which expires.")
	}
	if p.Writes && p.Fault == partition {
		described.Warnings = append(described.Warnings, "Port-forward is not cut, so through it the writes may show no outage where your clients have one.")
	}
	return described
}
