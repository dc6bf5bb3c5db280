package admin

import (
	"context"
	"fmt"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
)

// StepKind is what a step does.
type StepKind int

const (
	stepSwitchOver StepKind = iota + 1
	stepSyncImporter
	stepCloseSlots
	stepFindKeys
	stepFinishMove
	stepCoverSlots
	stepAwaitOwner
	stepForget
	stepMeet
	stepRepoint
	stepAnnounce
	stepRejoin
	stepAddReplicas
	stepReset
	stepJoin
	stepDetach
	stepForm
	stepRetire
	stepMoveSlots
	stepGiveUp
	stepPromote
	stepReplaceMaster
	// These are steps that callers make themselves.
	StepWrite
	StepRestart
	StepShrink
	StepAddPassword
	StepStartAOF
)

// StepID is the same for two steps that would do the same to the same things.
type StepID struct {
	Kind    StepKind
	Subject string
}

// Step is one change, with the words that explain it.
type Step struct {
	ID   StepID
	Text string
	// MinAge is how long the fault must last, unchanged, before it is acted on. A
	// survey is not one instant, and gossip or another tool may be about to end it.
	MinAge time.Duration
	// GivesUp has the slots whose keys are lost, and that the step has served without them.
	GivesUp topology.Slots
	run     func(context.Context, *Session) error
}

// Decision is what a survey calls for.
type Decision struct {
	// Steps are in order. Only the first is certain: the cluster is read again after it.
	Steps []Step
	// Wait says what has to happen by itself before there is more to do.
	Wait error
	// Left explains faults that cannot be fixed without risk to data.
	Left []string
}

// Idle reports whether there is nothing to do or to wait for.
func (d Decision) Idle() bool { return len(d.Steps) == 0 && d.Wait == nil }

// Sentences words the steps for a plan.
func (d Decision) Sentences() []string {
	return lo.Map(d.Steps, func(step Step, _ int) string { return step.Text + "." })
}

func (d *Decision) add(kind StepKind, minAge time.Duration, run func(context.Context, *Session) error, format string, args ...any) {
	d.Steps = append(d.Steps, Step{ID: StepID{kind, fmt.Sprintln(args...)}, Text: fmt.Sprintf(format, args...), MinAge: minAge, run: run})
}

// givingUp marks the step that was added last.
func (d *Decision) givingUp(slots topology.Slots) { d.Steps[len(d.Steps)-1].GivesUp = slots }

func (d *Decision) leave(format string, args ...any) {
	d.Left = append(d.Left, fmt.Sprintf(format, args...))
}

// Debouncer remembers since when a step has been the next one.
type Debouncer struct {
	id    StepID
	since time.Time
}

// Due returns the decision's first step once that is old enough.
func (p *Debouncer) Due(decision Decision, now time.Time) (Step, bool) {
	if len(decision.Steps) == 0 {
		*p = Debouncer{}
		return Step{}, false
	}
	step := decision.Steps[0]
	if step.ID != p.id {
		*p = Debouncer{step.ID, now}
	}
	return step, now.Sub(p.since) >= step.MinAge
}

// NewStep makes a step of a caller's own.
func NewStep(kind StepKind, subject, text string, run func(context.Context, *Session) error) Step {
	return Step{ID: StepID{kind, subject}, Text: text, run: run}
}
