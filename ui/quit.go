package ui

import (
	tea "github.com/charmbracelet/bubbletea"

	"github.com/ballast-ops/ballast/internal/state"
)

type quitQuestion struct{ *question }

// quit asks first while work is under way. A second ctrl+c takes the safe answer.
func (m *model) quit() tea.Cmd {
	_, asking := m.mode.(quitQuestion)
	if len(m.screen.Tasks) == 0 || asking {
		return tea.Quit
	}
	plan := &state.Plan{Title: "Work begun here is still under way", Context: m.screen.Snapshot.Status.Context, Table: [][]string{{"WORK", "PROGRESS"}}}
	for _, task := range m.screen.Tasks {
		plan.Table = append(plan.Table, []string{task.Command, task.Progress.String()})
	}
	plan.Steps = []string{"An operation stops at its next safe point, within 30 s. The next console lists the operation, to be resumed or cancelled."}
	answers := []answer{{"Quit", func(*model) tea.Cmd { return tea.Quit }}}
	if m.work.hasFaults() {
		plan.Warnings = []string{"A fault that is left lasts until its deadline; a pause with no restore Job, until a ballast ends it."}
		answers[0].label = "Recover and quit"
		answers = append(answers, answer{"Leave faults and quit", func(m *model) tea.Cmd {
			m.work.detach()
			return tea.Quit
		}})
	}
	m.mode = quitQuestion{newQuestion("Quit", plan, answers...)}
	return nil
}
