package ui

import (
	"slices"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/views"
)

// pager is a dialog that only scrolls.
type pager struct{ dialog views.Dialog }

func newPager(title string, text ...string) *pager {
	return &pager{views.Dialog{Title: title, Text: text}}
}

func (p *pager) show(screen *views.Screen) { screen.Dialog = &p.dialog }

func (p *pager) key(m *model, key keyPress) tea.Cmd {
	action := m.config.Keys.Action(key.String())
	if rows, scrolls := scrollBy(action, m.screen.Height-6); scrolls {
		p.dialog.Scroll += rows
	} else if key.Type == tea.KeyEsc || slices.Contains([]string{"back", "quit", "detail", "help"}, action) {
		m.mode = nil
	}
	return nil
}

// findingsPager follows the store, so that a finding that was fixed goes away.
type findingsPager struct {
	pager
	store *state.Store
}

func (p *findingsPager) show(screen *views.Screen) {
	all := slices.Concat(p.store.Findings.All(), screen.Snapshot.Status.Unchecked())
	// An empty list says that nothing is wrong, where nil would show nothing.
	p.dialog.Findings = append([]state.Finding{}, all...)
	p.pager.show(screen)
}
