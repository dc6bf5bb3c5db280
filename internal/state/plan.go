package state

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
)

// Request is something that a key or a subcommand asks for. Each system declares its own.
type Request interface {
	// Command is the request in canonical form.
	Command() Command
}

// Plan is what the user reads before a write.
type Plan struct {
	Title   string
	Context string
	Target  Ref
	// Table has a heading in its first row.
	Table    [][]string
	Steps    []string
	Warnings []string
	// TypedName must be typed to confirm, when set.
	TypedName string
	// NeedsPerson says why --yes alone is not enough, when set.
	NeedsPerson string
	// OnCancel, in the review of a journal, says what a cancel would undo.
	OnCancel string
	// Nothing means that the target is already as asked; Title says so.
	Nothing bool
}

// Sanitized gives a copy that is safe to print.
func (p Plan) Sanitized() Plan {
	p.Title, p.NeedsPerson, p.TypedName = Sanitize(p.Title), Sanitize(p.NeedsPerson), Sanitize(p.TypedName)
	p.Target = Ref{Sanitize(p.Target.Kind), Sanitize(p.Target.Namespace), Sanitize(p.Target.Name)}
	p.Steps, p.Warnings, p.Table = sanitizeAll(p.Steps), sanitizeAll(p.Warnings), slices.Clone(p.Table)
	for i, row := range p.Table {
		p.Table[i] = sanitizeAll(row)
	}
	return p
}

func sanitizeAll(texts []string) []string {
	return lo.Map(texts, func(text string, _ int) string { return Sanitize(text) })
}

// Proposal is a plan that waits for its answer.
type Proposal struct {
	Plan Plan
	// Execute does the work, until it is done or ctx ends. report must not block.
	Execute func(ctx context.Context, report func(Progress)) (Outcome, error)
}

// Progress is how far a piece of work has come.
type Progress struct {
	Done   int64  `json:"done"`
	Total  int64  `json:"total"`
	Unit   string `json:"unit,omitempty"`
	Detail string `json:"detail,omitempty"`
	// Left is an estimate; zero when there is none.
	Left time.Duration `json:"-"`
	// Operation names the journal of the work, once there is one.
	Operation Name `json:"-"`
}

func (p Progress) String() string {
	var parts []string
	if p.Total > 0 {
		parts = append(parts, strings.TrimSpace(fmt.Sprintf("%d/%d %s", p.Done, p.Total, p.Unit)))
	}
	if p.Detail != "" {
		parts = append(parts, p.Detail)
	}
	if p.Left > 0 {
		parts = append(parts, FormatDuration(p.Left)+" left")
	}
	return Sanitize(strings.Join(parts, "  "))
}

// Outcome is the end of a piece of work that did not fail.
type Outcome struct {
	Message string
	// Report is set by work that measures something, also when its verdict is a failure.
	Report Report
}

// Report is what a piece of work measured. It is also encoded as JSON.
type Report interface {
	// Title is for its dialog, and Heading for a document.
	Title() string
	Heading() string
	// Facts are pairs of name and value.
	Facts() [][2]string
}

// ErrStoppedByUser, as the cause of a context's end, leaves an operation interrupted, and keeps a
// later --no-ui from continuing it unasked.
var ErrStoppedByUser = errors.New("stopped with Ctrl-C")

// ErrDetached, as the cause of a context's end, leaves the faults that the work began in force.
var ErrDetached = errors.New("left running")

type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// Refuse makes the error of a request that was turned down before any write.
func Refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// IsRefusal reports whether err came from Refuse.
func IsRefusal(err error) bool { return errors.As(err, new(refusal)) }

// ErrorText is an error as it is shown: clean, and short even if it repeats a huge input.
func ErrorText(err error) string { return Shorten(Sanitize(err.Error()), 2000) }
