package ui

import (
	"slices"

	"github.com/charmbracelet/bubbles/cursor"
	"github.com/charmbracelet/bubbles/textinput"
	tea "github.com/charmbracelet/bubbletea"

	"github.com/ballast-ops/ballast/views"
)

// field is a line of text, or a choice among a few.
type field struct {
	label, hint string
	// value is what a text field starts with.
	value   string
	choices []choice
	chosen  int

	editor *textinput.Model
	// typed is false until the first edit. Typing over an untouched suggestion replaces it.
	typed bool
}

// choice is a value with a note beside it.
type choice struct{ value, note string }

func textField(label, value, hint string) field { return field{label: label, value: value, hint: hint} }

func choiceField(label string, choices ...choice) field { return field{label: label, choices: choices} }

func (f *field) text() string {
	switch {
	case f.choices != nil:
		return f.choices[f.chosen].value
	case f.editor != nil:
		return f.editor.Value()
	}
	return f.value
}

func (f *field) choose(value string) {
	f.chosen = max(0, slices.IndexFunc(f.choices, func(c choice) bool { return c.value == value }))
}

func (f *field) edit(key keyPress) {
	if f.choices != nil {
		switch key.String() {
		case "left", "h":
			f.chosen = (f.chosen + len(f.choices) - 1) % len(f.choices)
		case "right", "l", " ":
			f.chosen = (f.chosen + 1) % len(f.choices)
		}
		return
	}
	if f.editor == nil {
		editor := textinput.New()
		editor.CharLimit = 300
		editor.Cursor.SetMode(cursor.CursorStatic)
		editor.Focus()
		if f.typed || key.Type != tea.KeyRunes {
			editor.SetValue(f.value)
		}
		f.editor = &editor
	}
	*f.editor, _ = f.editor.Update(key.KeyMsg)
}

func (f *field) view() views.Field {
	shown := views.Field{Label: f.label, Value: f.text(), Hint: f.hint, Cursor: len(f.text()), Choice: f.choices != nil}
	if f.choices != nil {
		shown.Hint = f.choices[f.chosen].note
	} else if f.editor != nil {
		shown.Cursor = f.editor.Position()
	}
	return shown
}
