package ui

import (
	"fmt"
	"slices"
	"strings"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

// manage asks which systems this console reconciles in full.
func (m *model) manage() {
	if err := m.writable(false); err != nil {
		m.say(fmt.Sprintf("Cannot manage: %v.", err), themes.Warn)
		return
	}
	engine, chosen := m.session.Engine, map[string]*bool{}
	var toggles []action.Field
	for _, system := range state.Systems() {
		chosen[system] = new(engine.Manages(system))
		toggles = append(toggles, action.Toggle(system, chosen[system], "only what you confirm", "everything, whoever made it"))
	}
	f := newForm("Manage", toggles...)
	f.text = []string{"For each system that you choose, this console reconciles every object in these namespaces."}
	f.submit = func() tea.Cmd {
		managed := slices.DeleteFunc(state.Systems(), func(system string) bool { return !*chosen[system] })
		plan := &state.Plan{Title: "Reconcile only what you confirm", Context: m.screen.Snapshot.Status.Context}
		if len(managed) > 0 {
			plan.Title = "Reconcile everything of: " + strings.Join(managed, ", ")
			plan.Warnings = []string{"What others have put in the cluster, experiments included, will be carried out with your permissions and with no further question."}
			plan.Steps = []string{"Where a system's own operator is running, ballast still leaves the work to that operator."}
		}
		m.mode = newQuestion("Plan", plan, answer{"Go ahead", func(*model) tea.Cmd { engine.Manage(managed); return nil }})
		return nil
	}
	m.mode = f
}
