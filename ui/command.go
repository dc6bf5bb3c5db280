package ui

import (
	"fmt"
	"slices"
	"strings"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
	"github.com/ballast-ops/ballast/views"
)

func (m *model) command(verb, argument string) tea.Cmd {
	status := m.screen.Snapshot.Status
	if m.inFleet && !slices.Contains([]string{"", "q", "q!", "quit", "help", "ctx", "context"}, verb) {
		m.say("Go into one context first, with :ctx NAME.", themes.Warn)
		return nil
	} else if m.session.Recording != nil && slices.Contains([]string{"ns", "namespace", "ctx", "context", "login"}, verb) {
		m.say("A recording has no cluster behind it.", themes.Warn)
		return nil
	}
	switch verb {
	case "":
	case "at":
		m.goToTyped(argument)
	case "q", "q!", "quit":
		return m.quit()
	case "help":
		return m.look("help")
	case "login":
		return m.login()
	case "ns", "namespace":
		if argument != "" {
			return m.switchTo(status.Context, argument)
		}
		f := newForm("Namespace", action.Text("Namespace", "all", "a name, several with commas, or all", &argument))
		f.submit = func() tea.Cmd { return m.switchTo(status.Context, argument) }
		m.mode = f
	case "ctx", "context":
		if slices.Contains(m.session.Contexts, argument) {
			return m.switchTo(argument, "")
		} else if argument != "" {
			m.say(fmt.Sprintf("%q is not in the kubeconfig. It has %s.", argument, state.JoinMax(m.session.Contexts, 8)), themes.Warn)
			return nil
		}
		m.chooseContext(status.Context)
	default:
		if slices.Contains(state.Views(), state.View(verb)) {
			m.open(state.View(verb))
		} else {
			m.say(fmt.Sprintf("No command %q. Try :ns NAME, :ctx NAME, a view's name such as :redis, or :q.", verb), themes.Warn)
		}
	}
	return nil
}

func (m *model) chooseContext(current string) {
	contexts := m.session.Contexts
	if len(contexts) == 0 {
		m.say("The kubeconfig has no other context.", themes.Warn)
		return
	}
	var choices []action.Choice
	for i, name := range contexts {
		choices = append(choices, action.Choice{Value: name, Note: fmt.Sprintf("%d of %d", i+1, len(contexts))})
	}
	var chosen string
	f := newForm("Context", action.OneOf("Context", &chosen, choices).StartOn(current))
	f.submit = func() tea.Cmd { return m.switchTo(chosen, "") }
	m.mode = f
}

// switchTo sends nothing to either cluster, so it works while the present one is dead.
func (m *model) switchTo(context, namespaces string) tea.Cmd {
	m.mode = nil
	if m.fleet != nil && namespaces == "" && m.fleet.session(context) != nil {
		m.enter(m.fleet.session(context))
		return m.awaitChange()
	}
	if context == m.screen.Snapshot.Status.Context && !slices.Contains(m.session.Contexts, context) {
		context = "" // it came from --server or a service account
	}
	session, err := m.config.Open(context, namespaces)
	if err != nil {
		m.say(err.Error(), themes.Bad)
		return nil
	}
	m.enter(session)
	session.Engine.Watch()
	return m.awaitChange()
}

// filterPrompt narrows the list with each key.
type filterPrompt struct{ field }

func newFilterPrompt(filter string) *filterPrompt {
	return &filterPrompt{field{Field: action.Field{Label: "/", Value: filter}, typed: true}}
}

func (p *filterPrompt) show(screen *views.Screen) { screen.Prompt = new(p.view()) }

func (p *filterPrompt) key(m *model, key keyPress) tea.Cmd {
	switch query := m.query(); key.Type {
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
	return &commandPrompt{newField(action.Field{Label: ":", Hint: "ns NAME|all, ctx NAME, at TIME, login, a view's name, q"})}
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
