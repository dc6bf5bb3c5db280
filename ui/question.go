package ui

import (
	"fmt"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
	"github.com/ballast-ops/ballast/views"
)

// question shows a plan and starts on Cancel.
type question struct {
	dialog  views.Dialog
	answers []answer
	// name is where the plan's TypedName is typed.
	name *field
}

type answer struct {
	label string
	do    func(m *model) tea.Cmd
}

func newQuestion(title string, plan *state.Plan, answers ...answer) *question {
	q := &question{dialog: views.Dialog{Title: title, Plan: plan, Buttons: []string{"Cancel"}}, answers: answers}
	for _, a := range answers {
		q.dialog.Buttons = append(q.dialog.Buttons, a.label)
	}
	if plan.TypedName != "" {
		q.name = new(newField(action.Field{Label: "Type " + plan.TypedName, Hint: "then tab to Go ahead"}))
	}
	return q
}

// show puts the focus on a button even while a name is typed: letters go to the name regardless.
func (q *question) show(screen *views.Screen) {
	if q.name != nil {
		q.dialog.Fields = []views.Field{q.name.view()}
	}
	screen.Dialog = &q.dialog
}

func (q *question) key(m *model, key keyPress) tea.Cmd {
	dialog, buttons := &q.dialog, len(q.dialog.Buttons)
	dialog.Error = ""
	switch key.Type {
	case tea.KeyEsc:
		m.mode = nil
	case tea.KeyTab, tea.KeyRight:
		dialog.Button = (dialog.Button + 1) % buttons
	case tea.KeyShiftTab, tea.KeyLeft:
		dialog.Button = (dialog.Button + buttons - 1) % buttons
	case tea.KeyEnter:
		return q.choose(m, key)
	default:
		rows, scrolls := scrollBy(m.config.Keys.Action(key.String()), m.screen.Height/2)
		if scrolls && (q.name == nil || key.Type != tea.KeyRunes) {
			dialog.Scroll += rows
		} else if q.name != nil {
			q.name.edit(key)
		}
	}
	return nil
}

func (q *question) choose(m *model, key keyPress) tea.Cmd {
	dialog := &q.dialog
	switch named := q.name != nil && q.name.text() == dialog.Plan.TypedName; {
	case dialog.Button == 0 && q.name != nil && q.name.text() != "":
		// Enter after typing the name is a reflex, and must not throw the plan away.
		dialog.Button = 1
		if !named {
			dialog.Error = fmt.Sprintf("That is not %s.", dialog.Plan.TypedName)
		}
	case dialog.Button == 0:
		m.mode = nil
		m.say("Cancelled. Nothing was changed.", themes.Faint)
	case q.name != nil && !named:
		dialog.Error = fmt.Sprintf("Type %s first.", dialog.Plan.TypedName)
	case m.screen.TooSmall():
		dialog.Error = "The window was too small to show this. Press Enter again to confirm."
	case key.batched:
		dialog.Error = "That Enter arrived together with other keys. Press it again to confirm."
	default:
		m.mode = nil
		return q.answers[dialog.Button-1].do(m)
	}
	return nil
}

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
