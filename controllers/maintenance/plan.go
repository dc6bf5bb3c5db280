// Package maintenance fails a workload's primary, times the failover, and ends the fault.
package maintenance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/controllers/chaos"
	"github.com/ballast-ops/ballast/controllers/chaos/fault"
	"github.com/ballast-ops/ballast/controllers/chaos/spec"
	"github.com/ballast-ops/ballast/controllers/redis"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/system"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// The faults of a drill.
const (
	pause     = "pause"
	kill      = "kill"
	partition = "partition"
)

// System plans and runs drills.
type System struct {
	env   *system.Env
	redis *redis.System
	chaos *chaos.System
	// learnRoles returns once the store has the roles and the Redis rows.
	learnRoles func(context.Context)
}

// New makes the system and registers its runner.
func New(env *system.Env, redis *redis.System, chaos *chaos.System, learnRoles func(context.Context)) *System {
	s := &System{env: env, redis: redis, chaos: chaos, learnRoles: learnRoles}
	runner.Register(env.Operations, fault.OwnerDrill, s.run)
	return s
}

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
	Redis        bool          `json:"redis,omitempty"`
	Writes       bool          `json:"writes,omitempty"`
}

// Propose checks that the workload can afford a drill.
func (s *System) Propose(ctx context.Context, request DrillRequest) (*system.Proposal, error) {
	action := map[string]string{pause: spec.PodFailure, kill: spec.PodKill, partition: spec.Partition}[request.Fault]
	switch {
	case action == "":
		return nil, fmt.Errorf("%q is not a drill's fault: use pause, kill or partition", request.Fault)
	case request.ExpectWithin < time.Second || request.ExpectWithin > time.Hour:
		return nil, fmt.Errorf("cannot expect a failover within %s: give from 1s to 1h", request.ExpectWithin)
	case request.Fault == partition && s.env.Settings.ChaosImage == "":
		return nil, fault.ErrNoHelperImage
	}
	target := request.Target
	c, named, err := s.find(ctx, target)
	if err != nil {
		return nil, err
	}
	p := plan{Fault: request.Fault, ExpectWithin: request.ExpectWithin, Redis: c.redis != nil, Writes: request.Writes}
	pod, err := s.aim(ctx, c, named, &p)
	if err == nil {
		err = s.env.Client.Require(ctx, target.Namespace, chaos.PodPermissions(action)...)
	}
	var described state.Plan
	if err == nil {
		described, err = s.check(ctx, p, c, pod, request.AcceptLoss)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot drill %s: %w", target, err)
	}
	return &system.Proposal{
		Plan: described,
		Operation: &runner.Spec{
			Kind: fault.OwnerDrill, System: state.SystemChaos, Request: request, TargetUID: pod.UID, Workloads: c.workloads, Plan: p,
		},
	}, nil
}

// check refuses a fault that would lose data, and describes any other.
func (s *System) check(ctx context.Context, p plan, c cast, pod *corev1.Pod, acceptLoss bool) (state.Plan, error) {
	pods := []*corev1.Pod{pod}
	warnings, err := s.chaos.CheckTargets(ctx, pods)
	if err == nil && p.Fault != partition && !acceptLoss {
		err = s.chaos.RefuseLoss(pods)
	}
	if err == nil && p.Fault == pause {
		err = fault.CheckPausable(pod)
	}
	if err != nil {
		return state.Plan{}, err
	}
	if pod.Labels["vault-active"] != "" && p.Fault != partition {
		warnings = append(warnings, "Without auto-unseal, "+pod.Name+" comes back sealed, and the drill fails unless you unseal it.")
	}
	described := describe(p, c, append(warnings, chaos.Impact(ctx, s.env, pods)...))
	if p.Fault == pause {
		steps, warnings := s.chaos.DescribePause(ctx, pods)
		described.Steps, described.Warnings = append(steps, described.Steps...), append(described.Warnings, warnings...)
	}
	return described, nil
}

func (s *System) find(ctx context.Context, target state.Ref) (c cast, namedPod string, err error) {
	s.learnRoles(ctx)
	workload := target.Name
	if target.Kind == state.KindPod {
		pod, err := s.env.Client.CoreV1().Pods(target.Namespace).Get(ctx, target.Name, metav1.GetOptions{})
		if err != nil {
			return c, "", kube.ReadError(err, target, "ballast get roles")
		}
		role, _ := s.env.Store.Roles.Get(string(pod.UID))
		workload, namedPod = role.Workload, pod.Name
	} else if _, err := s.env.Client.AppsV1().StatefulSets(target.Namespace).Get(ctx, target.Name, metav1.GetOptions{}); err != nil {
		return c, "", kube.ReadError(err, target, "ballast get roles")
	}
	if !s.env.Cache.Pods().Live(target.Namespace) {
		return c, "", fmt.Errorf("cannot drill %s: its pods are %s", target, s.env.Cache.Pods().State(target.Namespace))
	}
	c = s.castOf(target.Namespace, []string{workload})
	if c.redis == nil && !slices.ContainsFunc(c.roles, func(r state.Role) bool { return r.Role != "" || r.Elects }) {
		return c, "", fmt.Errorf("cannot drill %s: its pods have no role that ballast can read; add its label to role-labels in the config file, or run `ballast probe` beside it", target)
	}
	return c, namedPod, nil
}

func (s *System) aim(ctx context.Context, c cast, named string, p *plan) (*corev1.Pod, error) {
	err := c.unwell()
	if err != nil {
		return nil, fmt.Errorf("%w, so it cannot afford to lose its primary; `ballast get roles` shows each pod", err)
	}
	namespace := c.roles[0].Namespace
	if p.Primary, p.Standbys, err = c.choose(named); err != nil {
		return nil, err
	}
	if p.Writes && !p.Redis {
		return nil, errors.New("--writes is for Redis only; drop it")
	}
	for _, role := range c.roles {
		p.Members = append(p.Members, role.Pod)
		if pod, found := s.env.Cache.Pods().Get(namespace, role.Pod); found && len(fault.HelpersOf(pod)) > 0 {
			return nil, fmt.Errorf("%s has a fault of %s; recover that first", role.Pod, fault.HelpersOf(pod)[0].Owner)
		}
	}
	pod, err := s.env.Client.CoreV1().Pods(namespace).Get(ctx, p.Primary, metav1.GetOptions{})
	switch {
	case err != nil:
		return nil, err
	case pod.Labels[fault.ProtectedLabel] == "true":
		return nil, fmt.Errorf("its primary %s is labelled %s=true", pod.Name, fault.ProtectedLabel)
	case p.Fault == partition && pod.Spec.HostNetwork:
		return nil, fmt.Errorf("%s uses the host's network; use --fault pause", pod.Name)
	}
	p.PrimaryUID = pod.UID
	return pod, nil
}

func describe(p plan, c cast, impact []string) state.Plan {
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
		role, _ := c.role(pod)
		part := "may take over"
		if pod == p.Primary {
			part = strings.ToUpper(p.Fault)
		}
		described.Table = append(described.Table, []string{pod, role.Role, part})
	}
	if p.Writes {
		described.Steps = append(described.Steps, "Meanwhile write to one key, ballast:drill:..., which expires.")
	}
	if p.Writes && p.Fault == partition {
		described.Warnings = append(described.Warnings, "Port-forward is not cut, so through it the writes may show no outage where your clients have one.")
	}
	return described
}
