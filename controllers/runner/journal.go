package runner

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/confirmed"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

const journalVersion = 1

// Journal is the stored form of an operation.
type Journal struct {
	Version   int             `json:"version"`
	Kind      string          `json:"kind"`
	System    string          `json:"system"`
	Command   string          `json:"command"`
	Target    state.Ref       `json:"target"`
	TargetUID types.UID       `json:"targetUID,omitempty"`
	Workloads []string        `json:"workloads"`
	Plan      json.RawMessage `json:"plan"`
	AskedBy   string          `json:"askedBy"`
	Started   time.Time       `json:"started"`

	State      state.OperationState `json:"state"`
	Step       StepName             `json:"step,omitempty"`
	Critical   bool                 `json:"critical,omitempty"`
	Checkpoint json.RawMessage      `json:"checkpoint,omitempty"`
	Progress   state.Progress       `json:"progress,omitzero"`
	Message    string               `json:"message,omitempty"`
	Updated    time.Time            `json:"updated"`
	// Resumed has the newest times at which it was taken up again.
	Resumed []Resumption `json:"resumed,omitempty"`
	// Report is what the work measured.
	Report json.RawMessage `json:"report,omitempty"`
	// Nested is the operation that this one is running as one of its steps.
	Nested *Journal `json:"nested,omitempty"`

	// These belong to the place where the journal is kept.
	Name state.Name `json:"-"`
	uid  types.UID
	// resourceVersion is the one that the next write must find.
	resourceVersion string
	cancelledBy     string
	// unreadable is set on the outline of a journal in a newer format.
	unreadable error
}

// Resumption says who took up an interrupted operation, and when.
type Resumption struct {
	By   string    `json:"by"`
	Time time.Time `json:"time"`
}

const resumptionsKept = 10

// noteResumed enters a resumption once, however often a failing link makes it try again.
func (j *Journal) noteResumed(at time.Time) {
	if !slices.ContainsFunc(j.Resumed, func(r Resumption) bool { return r.Time.Equal(at) }) {
		j.Resumed = append(lo.Subset(j.Resumed, 1-resumptionsKept, resumptionsKept), Resumption{By: kube.Person(), Time: at})
	}
}

func newJournal(spec Operation) (*Journal, error) {
	plan, err := json.Marshal(spec.Plan)
	if err != nil {
		return nil, fmt.Errorf("cannot encode the plan of %s: %w", spec.Kind, err)
	}
	target, now := spec.Request.Command().Target, time.Now().UTC()
	subject := cmp.Or(target.Name, target.Kind)
	if target.Kind == state.KindAddress {
		subject = "redis"
	}
	subject = strings.TrimRight(subject[:min(len(subject), 40)], "-.")
	return &Journal{
		Version: journalVersion, Kind: spec.Kind, System: spec.System, Command: spec.Request.Command().String(),
		Target: target, TargetUID: spec.TargetUID, Workloads: slices.Compact(slices.Sorted(slices.Values(spec.Workloads))),
		Plan: plan, AskedBy: kube.Person(), Started: now, Updated: now, State: state.Running,
		Name: state.Name{Namespace: target.Namespace, Name: spec.Kind + "-" + subject + "-" + strings.ToLower(rand.Text()[:5])},
	}, nil
}

// newerFormat is the error of a journal that cannot be run here. Every format keeps its version,
// workloads and state as they are, so that its outline can still hold others back.
type newerFormat struct {
	error
	outline *Journal
}

// listed gives what a list holds of a journal: nil for one that is damaged, or newer and finished.
func listed(journal *Journal, err error) *Journal {
	var newer newerFormat
	if errors.As(err, &newer) && !newer.outline.State.Final() {
		return newer.outline
	}
	return journal
}

func decodeJournal(name state.Name, text []byte) (*Journal, error) {
	var header struct {
		Version   int                  `json:"version"`
		Workloads []string             `json:"workloads"`
		State     state.OperationState `json:"state"`
	}
	if err := json.Unmarshal(text, &header); err == nil && header.Version > journalVersion {
		err := fmt.Errorf("operation %s was written by a newer ballast (format %d); use that version", name.Name, header.Version)
		return nil, newerFormat{err, &Journal{Name: name, Workloads: header.Workloads, State: header.State, Critical: true, AskedBy: "a newer ballast", unreadable: err}}
	}
	journal := &Journal{Name: name}
	err := json.Unmarshal(text, journal)
	// Whoever can write a journal in one namespace must not aim it at another.
	if err == nil && (journal.Version < 1 || len(journal.Workloads) == 0 || journal.Target.Namespace != name.Namespace) {
		err = fmt.Errorf("its version, workloads or target are wrong")
	}
	if err != nil {
		return nil, fmt.Errorf("the journal of operation %s is damaged: %w; delete the ConfigMap or file, then run %s, which names what the operation left", name.Name, err, state.Ballast("check").In(name.Namespace).Hint())
	}
	return journal, nil
}

func (j *Journal) confirmedID() confirmed.ID {
	return confirmed.Of(j.uid, fmt.Append(nil, j.Name, j.Kind, j.Target, string(j.Plan)))
}

func (j *Journal) overlaps(other *Journal) bool {
	return lo.Some(j.Workloads, other.Workloads)
}

// FindUnfinished returns the first journal of a system that is open on any of some workloads, or nil.
func FindUnfinished(journals []*Journal, system string, workloads []string) *Journal {
	return lo.FindOrElse(journals, nil, func(j *Journal) bool {
		return !j.State.Final() && j.System == system && lo.Some(j.Workloads, workloads)
	})
}

// Hint gives the command, resume or cancel, that acts on the operation.
func (j *Journal) Hint(verb string) string {
	return state.Ballast(verb).With(j.Name.Name).In(j.Name.Namespace).Hint()
}

// RerunHint gives the command that began the operation.
func (j *Journal) RerunHint() string { return state.Ballast(j.Command).In(j.Name.Namespace).Hint() }

// outcome gives the result of a journal that is final.
func (j *Journal) outcome() (state.Outcome, error) {
	switch j.State {
	case state.Failed:
		return state.Outcome{}, fmt.Errorf("%s failed: %s", j.Name.Name, j.Message)
	case state.Cancelled:
		return state.Outcome{}, fmt.Errorf("%s was %w", j.Name.Name, ErrCancelled)
	}
	return state.Outcome{Message: j.Message}, nil
}
