package state

import (
	"strings"
	"time"

	"github.com/samber/lo"
)

// The phases of a chaos record, and the desired phases of an experiment.
const (
	NotInjected = "Not Injected"
	Injected    = "Injected"
	DesireRun   = "Run"
	DesireStop  = "Stop"
)

// ChaosState is where an experiment or a Schedule stands.
type ChaosState string

// The states of an experiment. The last two are a Schedule's.
const (
	ChaosWaiting    ChaosState = "waiting"
	ChaosInjecting  ChaosState = "injecting"
	ChaosActive     ChaosState = "active"
	ChaosRecovering ChaosState = "recovering"
	ChaosStuck      ChaosState = "stuck"
	ChaosDeleting   ChaosState = "deleting"
	ChaosRecovered  ChaosState = "recovered"
	ChaosFinished   ChaosState = "finished"
	ChaosFailed     ChaosState = "failed"
	ChaosScheduled  ChaosState = "scheduled"
	ChaosPaused     ChaosState = "paused"
)

// KindWorkflow is Chaos Mesh's Workflow as it is written in a target. ballast can only abort one.
const KindWorkflow = "workflow"

// ChaosKinds lists Chaos Mesh's kinds of experiment, and Schedule, as they are written in a target.
func ChaosKinds() []string {
	return []string{
		"podchaos", "networkchaos", "stresschaos", "schedule", "iochaos", "timechaos", "dnschaos", "httpchaos", "jvmchaos",
		"kernelchaos", "blockchaos", "awschaos", "azurechaos", "gcpchaos", "physicalmachinechaos",
	}
}

// Experiment is a Chaos Mesh experiment or Schedule.
type Experiment struct {
	UID          string     `json:"-"`
	Namespace    string     `json:"namespace"`
	Kind         string     `json:"kind"`
	Name         string     `json:"name"`
	Action       string     `json:"action,omitempty"`
	DesiredPhase string     `json:"desiredPhase"`
	Records      []Record   `json:"records"`
	State        ChaosState `json:"state"`
	// Reason says why it is waiting or stuck, or what became of a target.
	Reason   string    `json:"reason,omitempty"`
	Created  time.Time `json:"created"`
	Deadline time.Time `json:"deadline,omitzero"`
	AskedBy  string    `json:"askedBy,omitempty"`
	// Watcher names a lasting ballast that has taken it up.
	Watcher string `json:"-"`
	// Cron and NextRun are set for a Schedule.
	Cron    string    `json:"schedule,omitempty"`
	NextRun time.Time `json:"nextRun,omitzero"`
	// DeletedAt is when its deletion began.
	DeletedAt time.Time `json:"-"`
	// InForce is true while a fault of it is, or may be, in place.
	InForce bool   `json:"inForce"`
	Touches []Name `json:"-"`
}

// Record is one target of an experiment.
type Record struct {
	ID             string        `json:"id"`
	Phase          string        `json:"phase"`
	InjectedCount  int           `json:"injectedCount"`
	RecoveredCount int           `json:"recoveredCount"`
	Events         []RecordEvent `json:"events,omitempty"`
	// Note says what became of the target, such as "pod replaced".
	Note string `json:"note,omitempty"`
	// EndedEarly is true where the pod went while it had the fault. Phase does not show that.
	EndedEarly bool `json:"endedEarly,omitempty"`
	// GaveUp and Unconfirmed make apply fail. Restored means that the pod has its own images, whatever Phase says.
	GaveUp, Unconfirmed, Restored bool `json:"-"`
}

// RecordEvent is one attempt to apply or recover a record.
type RecordEvent struct {
	Type      string    `json:"type"`
	Operation string    `json:"operation"`
	Timestamp time.Time `json:"timestamp"`
	Message   string    `json:"message,omitempty"`
}

// Ref names the experiment as a target.
func (e Experiment) Ref() Ref {
	return Ref{Kind: strings.ToLower(e.Kind), Namespace: e.Namespace, Name: e.Name}
}

// Over reports whether nothing is in force and nothing is still to come.
func (e Experiment) Over() bool {
	return e.State == ChaosRecovered || e.State == ChaosFinished || e.State == ChaosFailed || e.State == ChaosPaused
}

// Key implements Row.
func (e Experiment) Key() Key {
	return Key{ID: e.UID, Troubled: e.InForce || e.State == ChaosStuck, Namespace: e.Namespace, Name: e.Name}
}

// Workloads implements Row.
func (e Experiment) Workloads() []Name { return e.Touches }

// SearchText implements Row.
func (e Experiment) SearchText() string {
	words := []string{e.Name, e.Namespace, e.Kind, e.Action, string(e.State)}
	for _, record := range e.Records {
		words = append(words, record.ID)
	}
	return strings.Join(words, " ")
}

// Injected counts the records that are exactly Injected, and whose pod is still there.
func (e Experiment) Injected() int {
	return lo.CountBy(e.Records, func(record Record) bool { return record.Phase == Injected && !record.EndedEarly })
}
