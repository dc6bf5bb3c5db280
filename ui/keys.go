package ui

import (
	"math"
	"slices"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/views"
)

// keyPress is one key.
type keyPress struct {
	tea.KeyMsg
	// batched is true when it arrived together with others.
	batched bool
}

// splitKeys separates what a slow link has joined: "jjj" into three keys, and alt+r into esc and r.
func splitKeys(msg tea.KeyMsg) []keyPress {
	if msg.Paste {
		return []keyPress{{msg, true}}
	}
	var keys []keyPress
	batched := msg.Alt || len(msg.Runes) > 1
	if msg.Alt {
		keys, msg.Alt = append(keys, keyPress{tea.KeyMsg{Type: tea.KeyEsc}, true}), false
	}
	switch msg.Type {
	case tea.KeyRunes:
		for _, r := range msg.Runes {
			keys = append(keys, keyPress{tea.KeyMsg{Type: tea.KeyRunes, Runes: []rune{r}}, batched})
		}
		return keys
	case tea.KeyCtrlJ:
		return append(keys, keyPress{tea.KeyMsg{Type: tea.KeyEnter}, true})
	default:
		return append(keys, keyPress{msg, batched})
	}
}

// scrollBy gives the rows that a moving action moves by.
func scrollBy(action string, page int) (rows int, moves bool) {
	rows, moves = map[string]int{"up": -1, "down": 1, "page-up": -page, "page-down": page, "top": math.MinInt32, "bottom": math.MaxInt32}[action]
	return rows, moves
}

func (m *model) press(key keyPress) tea.Cmd {
	m.screen.Notice = views.Notice{}
	if key.Type == tea.KeyCtrlC {
		return m.quit()
	}
	action := m.config.Keys.Action(key.String())
	if action == "redraw" && key.Type != tea.KeyRunes {
		return tea.ClearScreen
	}
	if m.mode != nil {
		return m.mode.key(m, key)
	}
	if m.inFleet {
		if cmd, handled := m.pressInFleet(action); handled {
			return cmd
		}
	}
	if event, selected := m.screen.Snapshot.Timeline.Selected(); selected && action == "detail" {
		m.visit(event)
		return nil
	}
	query := m.query()
	if rows, moves := scrollBy(action, query.Height); moves {
		query.Cursor.Move, m.moved[m.view] = rows, action != "top" || m.view != state.ViewTimeline
		return nil
	}
	all := state.Views()
	switch at := slices.Index(all, m.view); action {
	case "next-view":
		m.open(all[(at+1)%len(all)])
	case "previous-view":
		m.open(all[(at+len(all)-1)%len(all)])
	case "back", "quit":
		if query.Filter == "" && action == "quit" {
			return m.quit()
		} else if query.Filter == "" && m.fleet != nil {
			m.showFleet()
		}
		query.Filter = ""
	case "earlier", "later":
		m.step(action == "later")
	case "now":
		m.returnToNow()
	case "redraw":
		return tea.ClearScreen
	case "filter":
		m.mode = newFilterPrompt(query.Filter)
	case "command":
		m.mode = newCommandPrompt()
	case "manage":
		m.manage()
	case "help", "detail", "findings", "kubectl", "yaml":
		return m.look(action)
	default:
		if slices.Contains(all, state.View(action)) {
			m.open(state.View(action))
			return nil
		}
		return m.act(action)
	}
	return nil
}

func (m *model) open(view state.View) {
	m.view = view
	if !m.moved[view] {
		m.queries[view].Cursor = state.Cursor{} // whatever is troubled now is at the top
	}
	m.session.Engine.SetActiveView(view)
}
