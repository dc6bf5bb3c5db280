package ui

import (
	"slices"

	"github.com/charmbracelet/bubbles/cursor"
	"github.com/charmbracelet/bubbles/textinput"
	tea "github.com/charmbracelet/bubbletea"

	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/views"
)

// form asks for a few values.
type form struct {
	title  string
	text   []string
	fields []field
	// submit runs once every field has been stored in its variable.
	submit func() tea.Cmd

	focus int
	err   error
}

func newForm(title string, fields ...action.Field) *form {
	f := &form{title: title}
	for _, declared := range fields {
		f.fields = append(f.fields, newField(declared))
	}
	return f
}

func (f *form) show(screen *views.Screen) {
	dialog := &views.Dialog{Title: f.title, Text: f.text, Focus: f.focus}
	for i := range f.fields {
		dialog.Fields = append(dialog.Fields, f.fields[i].view())
	}
	if f.err != nil {
		dialog.Error = state.ErrorText(f.err)
	}
	screen.Dialog = dialog
}

func (f *form) key(m *model, key keyPress) tea.Cmd {
	switch key.Type {
	case tea.KeyEsc:
		m.mode = nil
	case tea.KeyTab, tea.KeyDown:
		f.focus = (f.focus + 1) % len(f.fields)
	case tea.KeyShiftTab, tea.KeyUp:
		f.focus = (f.focus + len(f.fields) - 1) % len(f.fields)
	case tea.KeyEnter:
		return f.send(m)
	default:
		f.err = nil
		f.fields[f.focus].edit(key)
	}
	return nil
}

func (f *form) send(m *model) tea.Cmd {
	for _, field := range f.fields {
		if err := field.Set(field.text()); err != nil {
			f.refuse(m, err)
			return nil
		}
	}
	return f.submit()
}

// refuse keeps what the user typed, so that it can be corrected.
func (f *form) refuse(m *model, err error) {
	f.err, m.mode = err, f
	if len(f.fields) == 0 {
		m.mode = newPager("Refused", state.ErrorText(err))
	}
}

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
