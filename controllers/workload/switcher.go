package workload

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
)

// Switcher is a Driver that can move a primary to one of its replicas, and lose no write.
type Switcher interface {
	// PlanSwitchover says in a sentence how it would be done, or why it cannot be. It changes nothing.
	PlanSwitchover(ctx context.Context, w *Workload, h Handover) (string, error)
	// Switchover asks for the change, and can be repeated. Its caller reads the result back.
	Switchover(ctx context.Context, w *Workload, h Handover) error
}

// Handover names the two ends of a switchover.
type Handover struct {
	From, To Member
	// Others would do as well as To, for a database that chooses by itself.
	Others []string
	// BeforeRestart is true where From is to restart next.
	BeforeRestart bool
	// Keep stores, before they are changed, the settings that a Finisher has to put back.
	Keep func(ctx context.Context, unfinished Unfinished) error
	// Holder names the operation, and Held fails once that has lost its locks.
	Holder string
	Held   func() error
}

// Unfinished is what a switchover leaves to do if it is cut short. Journals store it.
type Unfinished struct {
	From     string    `json:"from"`
	Settings []Setting `json:"settings,omitempty"`
}

// Setting is the value that a server had.
type Setting struct {
	Pod   string `json:"pod"`
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Finisher is a Switcher whose switchover has several steps.
type Finisher interface {
	// FinishSwitchover rolls forward or back from any of them, by what it observes.
	FinishSwitchover(ctx context.Context, w *Workload, unfinished Unfinished) error
}

// ErrFixedRoles marks a database whose primary cannot be moved for good, and so restarts in its place.
var ErrFixedRoles = errors.New("a switchover would not last")

// RestartChecker is a Driver that knows of members which would not come back as they were.
type RestartChecker interface {
	CheckRestart(ctx context.Context, w *Workload) error
}

// OperatorRestarter is a Driver whose operator may have a restart of its own.
type OperatorRestarter interface {
	// PlanOperatorRestart is empty where the operator has none. It changes nothing.
	PlanOperatorRestart(ctx context.Context, w *Workload) (steps, warnings []string, err error)
	// AskToRestart marks the operator's resource. It can be repeated.
	AskToRestart(ctx context.Context, w *Workload, mark string) error
	// AwaitsSwitchover reports whether the operator leaves the primary to a person, and waits for that now.
	AwaitsSwitchover(w *Workload) bool
	// Restarted reports whether the operator is done with a pod.
	Restarted(pod *corev1.Pod, mark string) bool
}

// Labeller is a Driver of databases whose role labels are ballast's to keep.
type Labeller interface {
	// LabelRoles puts them right, after work that may have moved a primary or replaced a pod.
	LabelRoles(ctx context.Context, w *Workload) error
}

// LabelRoles does nothing for a database whose labels are someone else's.
func (w *Workload) LabelRoles(ctx context.Context) error {
	if labeller, keeps := w.Driver.(Labeller); keeps && w.Disagreement == nil {
		return labeller.LabelRoles(ctx, w)
	}
	return nil
}
