package ui

import (
	"context"
	"fmt"
	"slices"
	"strings"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
	"github.com/ballast-ops/ballast/views"
)

// look opens one of the dialogs that change nothing.
func (m *model) look(action string) tea.Cmd {
	snap := &m.screen.Snapshot
	object, selected := snap.SelectedObject()
	switch {
	case action == "help":
		m.mode = newPager("Keys", m.help()...)
	case action == "findings":
		m.mode = &findingsPager{pager{views.Dialog{Title: "Findings", Commands: true}}, m.store()}
	case action == "detail" && snap.Query.Cursor.ID != "":
		m.mode = &pager{views.Dialog{Title: "Detail", Detail: true}}
	case !selected:
		m.say("Select a workload, pod, experiment, PVC or Redis first.", themes.Warn)
	case action == "kubectl":
		m.mode = &pager{views.Dialog{Title: "kubectl", Commands: true, Text: kubectlLines(snap, object, m.session.Hints)}}
	case action == "yaml" && m.past != nil:
		m.say("The past keeps rows, and no objects.", themes.Warn)
	case action == "yaml":
		engine := m.session.Engine
		return m.await(object.String(), func(ctx context.Context) func() {
			lines, err := engine.Describe(ctx, object)
			if err != nil {
				lines = []string{state.ErrorText(err)}
			}
			return func() { m.mode = &pager{views.Dialog{Title: object.String(), Text: lines, Verbatim: err == nil}} }
		})
	}
	return nil
}

func (m *model) help() []string {
	var lines []string
	section := ""
	for _, binding := range m.config.Keys.Bindings() {
		if binding.Section != section {
			section = binding.Section
			lines = append(lines, "# "+section)
		}
		lines = append(lines, fmt.Sprintf("  %-15s %s", strings.Join(binding.Keys, " "), binding.Help))
	}
	return lines
}

func kubectlLines(snap *state.Snapshot, object state.Ref, hints state.Hints) []string {
	kubectl := fmt.Sprintf("kubectl%s -n %s ", hints.Flags, object.Namespace)
	lines := []string{kubectl + "describe " + object.String()}
	if pod, ok := snap.SelectedPod(); ok {
		lines = append(lines, "",
			fmt.Sprintf("%slogs -f --tail=200 %s -c %s", kubectl, pod.Pod, pod.Container), "",
			fmt.Sprintf("%sexec -it %s -c %s -- sh", kubectl, pod.Pod, pod.Container))
	}
	return lines
}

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
