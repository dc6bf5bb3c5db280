package ui

import (
	"context"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
	"github.com/ballast-ops/ballast/views"
)

// waiting shows while something is read. It drops every key but esc, so that nothing typed ahead
// lands in the dialog that follows.
type waiting struct {
	title  string
	cancel context.CancelFunc
}

func (w *waiting) show(screen *views.Screen) {
	screen.Dialog = &views.Dialog{Title: w.title, Text: []string{"Reading live state..."}}
}

func (w *waiting) key(m *model, key keyPress) tea.Cmd {
	if key.Type == tea.KeyEsc {
		w.cancel()
		m.mode = nil
	}
	return nil
}

// await runs read in the background, and then what it returns, unless the user has given up.
func (m *model) await(title string, read func(context.Context) func()) tea.Cmd {
	ctx, cancel := context.WithCancel(m.ctx)
	mode := &waiting{title, cancel}
	m.mode = mode
	return func() tea.Msg {
		defer cancel()
		var then func()
		if err := m.config.Guard(title, func() error { then = read(ctx); return nil }); err != nil {
			m.work.fail(err)
			return tea.Quit()
		}
		return stepMsg(func() tea.Cmd {
			if m.mode == mode {
				m.mode = nil
				then()
			}
			return nil
		})
	}
}

func (m *model) plan(a action.Action, request state.Request, from *form) tea.Cmd {
	session := m.session
	return m.await(state.Sanitize(request.Command().String()), func(ctx context.Context) func() {
		proposal, err := session.Engine.Plan(ctx, request)
		return func() {
			switch {
			case err != nil:
				from.refuse(m, err)
			case proposal.Plan.Nothing:
				m.say(proposal.Plan.Title, themes.Good)
			default:
				answers := []answer{{"Go ahead", func(m *model) tea.Cmd {
					m.work.start(session, request.Command(), a.Key.Detachable, proposal)
					return nil
				}}}
				if other, ok := request.(action.Alternative); ok {
					if label, instead := other.Instead(); instead != nil {
						answers = append(answers, answer{label, func(m *model) tea.Cmd { return m.plan(a, instead, from) }})
					}
				}
				m.mode = newQuestion("Plan", &proposal.Plan, answers...)
			}
		}
	})
}
