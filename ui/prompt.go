package ui

import (
	"strings"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/views"
)

// filterPrompt narrows the list with each key.
type filterPrompt struct{ field }

func newFilterPrompt(filter string) *filterPrompt {
	return &filterPrompt{field{Field: action.Field{Label: "/", Value: filter}, typed: true}}
}

func (p *filterPrompt) show(screen *views.Screen) { screen.Prompt = new(p.view()) }

func (p *filterPrompt) key(m *model, key keyPress) tea.Cmd {
	switch query := m.queries[m.view]; key.Type {
	case tea.KeyEsc:
		m.mode, query.Filter = nil, ""
	case tea.KeyEnter:
		m.mode = nil
	default:
		p.edit(key)
		query.Filter = strings.TrimSpace(p.text())
	}
	return nil
}

// commandPrompt reads what follows the colon.
type commandPrompt struct{ field }

func newCommandPrompt() *commandPrompt {
	return &commandPrompt{newField(action.Field{Label: ":", Hint: "ns NAME|all, ctx NAME, login, a view's name, q"})}
}

func (p *commandPrompt) show(screen *views.Screen) { screen.Prompt = new(p.view()) }

func (p *commandPrompt) key(m *model, key keyPress) tea.Cmd {
	switch key.Type {
	case tea.KeyEsc:
		m.mode = nil
	case tea.KeyEnter:
		m.mode = nil
		verb, argument, _ := strings.Cut(strings.TrimSpace(p.text()), " ")
		return m.command(verb, strings.TrimSpace(argument))
	default:
		p.edit(key)
	}
	return nil
}
