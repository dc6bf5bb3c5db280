package ui

import (
	"slices"

	"github.com/charmbracelet/bubbles/cursor"
	"github.com/charmbracelet/bubbles/textinput"
	tea "github.com/charmbracelet/bubbletea"

	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/views"
)

// field is a declared field while it is being edited.
type field struct {
	action.Field
	chosen int

	editor *textinput.Model
	// typed is false until the first edit. Typing over an untouched suggestion replaces it.
	typed bool
}

func newField(declared action.Field) field {
	chosen := slices.IndexFunc(declared.Choices, func(c action.Choice) bool { return c.Value == declared.Value })
	return field{Field: declared, chosen: max(0, chosen)}
}

func (f *field) text() string {
	switch {
	case f.Choices != nil:
		return f.Choices[f.chosen].Value
	case f.editor != nil:
		return f.editor.Value()
	}
	return f.Value
}

func (f *field) edit(key keyPress) {
	if f.Choices != nil {
		switch key.String() {
		case "left", "h":
			f.chosen = (f.chosen + len(f.Choices) - 1) % len(f.Choices)
		case "right", "l", " ":
			f.chosen = (f.chosen + 1) % len(f.Choices)
		}
		return
	}
	if f.editor == nil {
		editor := textinput.New()
		editor.CharLimit = 300
		editor.Cursor.SetMode(cursor.CursorStatic)
		editor.Focus()
		if f.typed || key.Type != tea.KeyRunes {
			editor.SetValue(f.Value)
		}
		f.editor = &editor
	}
	*f.editor, _ = f.editor.Update(key.KeyMsg)
}

func (f *field) view() views.Field {
	shown := views.Field{Label: f.Label, Value: f.text(), Hint: f.Hint, Cursor: len(f.text()), Choice: f.Choices != nil}
	if f.Choices != nil {
		shown.Hint = f.Choices[f.chosen].Note
	} else if f.editor != nil {
		shown.Cursor = f.editor.Position()
	}
	return shown
}
