package state

import (
	"context"
	"slices"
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
	cleaned := make([]string, len(texts))
	for i, text := range texts {
		cleaned[i] = Sanitize(text)
	}
	return cleaned
}

// Proposal is a plan that waits for its answer.
type Proposal struct {
	Plan Plan
	// Execute does the work, until it is done or ctx ends. report must not block.
	Execute func(ctx context.Context, report func(Progress)) (Outcome, error)
}
