package action

import (
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
)

// Form asks for the values of a request. One with no field goes straight to its plan.
type Form struct {
	Title  string
	Fields []Field
	// Prefilled goes straight to its plan too, and shows only if that is refused.
	Prefilled bool
	// Request is called once every field has been set.
	Request func() state.Request
}

// NewForm makes a form whose fields are bound to parts of request.
func NewForm[R state.Request](title string, request *R, fields ...Field) *Form {
	return &Form{Title: title, Fields: fields, Request: func() state.Request { return *request }}
}

// Direct is the form of a request that needs no values.
func Direct(request state.Request) *Form { return NewForm("", &request) }

// Field is a line of text, or a choice among a few, bound to a variable.
type Field struct {
	Label, Hint string
	// Value is the text to start with, or the choice to start on where that is not the first.
	Value   string
	Choices []Choice
	// Set stores what was entered, or says what is wrong with it.
	Set func(text string) error
}

// Choice is a value with a note beside it.
type Choice struct{ Value, Note string }

// StartOn sets the field's first value.
func (f Field) StartOn(value string) Field {
	f.Value = value
	return f
}

// Parsed is a line of text that parse reads into a variable.
func Parsed[T any](label, value, hint string, into *T, parse func(string) (T, error)) Field {
	return Field{Label: label, Value: value, Hint: hint, Set: func(text string) (err error) {
		*into, err = parse(strings.TrimSpace(text))
		return err
	}}
}

// Text is a line of text that is stored as it is.
func Text(label, value, hint string, into *string) Field {
	return Parsed(label, value, hint, into, func(text string) (string, error) { return text, nil })
}

// Select is a choice among options, each of which describe must give a different value.
func Select[T any](label string, options []T, describe func(T) Choice, set func(T)) Field {
	choices := lo.Map(options, func(option T, _ int) Choice { return describe(option) })
	return Field{Label: label, Choices: choices, Set: func(text string) error {
		set(options[slices.IndexFunc(choices, func(c Choice) bool { return c.Value == text })])
		return nil
	}}
}

// OneOf is a choice among words.
func OneOf(label string, into *string, choices []Choice) Field {
	return Select(label, choices, func(c Choice) Choice { return c }, func(c Choice) { *into = c.Value })
}

// Either is a choice between two words. It starts on the variable's value.
func Either(label string, into *bool, off, on Choice) Field {
	field := Field{Label: label, Choices: []Choice{off, on}, Set: func(text string) error {
		*into = text == on.Value
		return nil
	}}
	if *into {
		field.Value = on.Value
	}
	return field
}

// Toggle is a choice of no or yes, with a note for each.
func Toggle(label string, into *bool, no, yes string) Field {
	return Either(label, into, Choice{"no", no}, Choice{"yes", yes})
}

// AcceptLoss is the field for --accept-loss. It is there only where a fault on the selected workload could lose data.
func AcceptLoss(snap *state.Snapshot, into *bool) []Field {
	for _, database := range snap.Related.Databases {
		unsafe := func(m state.DatabaseMember) bool { return m.Volatile || m.Down || m.Unread || m.OutOfSync }
		if slices.ContainsFunc(database.Members, unsafe) || database.NoFailover != "" || database.Unreachable {
			return []Field{Toggle("Accept loss", into, "refuse what can lose writes", "go on, though writes may be lost")}
		}
	}
	return nil
}
