package ui

import (
	"strings"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/views"
)

// form asks for a few values. A form with no field goes straight to its plan.
type form struct {
	title  string
	text   []string
	fields []field
	// request turns the values into what is to be planned. A form that plans nothing has submit instead.
	request func(values []string) (state.Request, error)
	submit  func(m *model, values []string) tea.Cmd

	// prefilled goes straight to its plan, and shows only if that is refused.
	prefilled bool

	focus int
	err   error
}

// direct is the form of a request that needs no values.
func direct(request state.Request) *form {
	return &form{request: func([]string) (state.Request, error) { return request, nil }}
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
	values := make([]string, len(f.fields))
	for i := range f.fields {
		values[i] = strings.TrimSpace(f.fields[i].text())
	}
	if f.submit != nil {
		return f.submit(m, values)
	}
	request, err := f.request(values)
	if err != nil {
		f.refuse(m, err)
		return nil
	}
	return m.plan(request, f)
}

// refuse keeps what the user typed, so that it can be corrected.
func (f *form) refuse(m *model, err error) {
	if f.err, m.mode = err, f; len(f.fields) == 0 {
		m.mode = newPager("Refused", state.ErrorText(err))
	}
}
