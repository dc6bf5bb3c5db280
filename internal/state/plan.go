package state

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Request is something that a key or a subcommand asks for. Each system declares its own.
type Request interface {
	// Subject is the target as the user named it.
	Subject() Ref
	// Command is the request as a canonical command line, without "ballast" and the namespace.
	// A request continues an unfinished operation that has the same command.
	Command() string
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
	// Nothing means that the target is already as asked; Title says so.
	Nothing bool
}

// Cleaned gives a copy that is safe to print.
func (p Plan) Cleaned() Plan {
	p.Title, p.NeedsPerson, p.TypedName = Clean(p.Title), Clean(p.NeedsPerson), Clean(p.TypedName)
	p.Target = Ref{Clean(p.Target.Kind), Clean(p.Target.Namespace), Clean(p.Target.Name)}
	p.Steps, p.Warnings, p.Table = cleanAll(p.Steps), cleanAll(p.Warnings), slices.Clone(p.Table)
	for i, row := range p.Table {
		p.Table[i] = cleanAll(row)
	}
	return p
}

func cleanAll(texts []string) []string {
	cleaned := make([]string, len(texts))
	for i, text := range texts {
		cleaned[i] = Clean(text)
	}
	return cleaned
}

// Proposal is a plan that waits for its answer.
type Proposal struct {
	Plan Plan
	// Execute does the work, until it is done or ctx ends. report must not block.
	Execute func(ctx context.Context, report func(Progress)) (Outcome, error)
}

// ErrStoppedByUser, as the cause of a context's end, leaves an operation interrupted, and keeps a
// later console from continuing it unasked.
var ErrStoppedByUser = errors.New("stopped with Ctrl-C")

// Progress is how far a piece of work has come.
type Progress struct {
	Done   int64  `json:"done"`
	Total  int64  `json:"total"`
	Unit   string `json:"unit,omitempty"`
	Detail string `json:"detail,omitempty"`
	// Left is an estimate; zero when there is none.
	Left time.Duration `json:"-"`
}

// Outcome is the end of a piece of work that did not fail.
type Outcome struct {
	Message string
	// Drill is set by a drill, also when its verdict is a failure.
	Drill *DrillReport
}

type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// Refuse makes the error of a request that was turned down before any write.
func Refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// IsRefusal reports whether err came from Refuse.
func IsRefusal(err error) bool { return errors.As(err, new(refusal)) }

func (p Progress) String() string {
	var parts []string
	if p.Total > 0 {
		parts = append(parts, strings.TrimSpace(fmt.Sprintf("%d/%d %s", p.Done, p.Total, p.Unit)))
	}
	if p.Detail != "" {
		parts = append(parts, p.Detail)
	}
	if p.Left > 0 {
		parts = append(parts, Span(p.Left)+" left")
	}
	return Clean(strings.Join(parts, "  "))
}

// ErrDetached, as the cause of a context's end, leaves the faults that the work began in force.
var ErrDetached = errors.New("left running")
