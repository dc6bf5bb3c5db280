package ui

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	tea "github.com/charmbracelet/bubbletea"
	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

// offered names the actions that can act on the selected row. They are in the order of the line of
// keys, of which 80 columns hold only the first.
func (m *model) offered() (names []string) {
	listed := slices.DeleteFunc(slices.Clone(m.config.Actions), func(a action.Action) bool { return a.Key == nil || a.Key.Rank == 0 })
	rankHere := func(a action.Action) int {
		if a.Key.View == m.view {
			return 0
		}
		return a.Key.Rank
	}
	slices.SortStableFunc(listed, func(a, b action.Action) int { return cmp.Or(rankHere(a)-rankHere(b), a.Key.Rank-b.Key.Rank) })
	for _, a := range listed {
		if _, err := m.formOf(a); err == nil {
			names = append(names, a.Name)
		}
	}
	return names
}

func (m *model) formOf(a action.Action) (*action.Form, error) {
	if err := m.writable(a.QueuesOffline); err != nil {
		return nil, err
	}
	return a.Key.Form(&m.screen.Snapshot)
}

func (m *model) writable(queuesOffline bool) error {
	switch status := m.screen.Snapshot.Status; {
	case !status.Past.At.IsZero():
		return errors.New("this is the past, which is read-only" + lo.Ternary(status.Past.Recording, "", "; press "+m.config.Keys.Key("now")+" for now"))
	case status.ReadOnly:
		return kube.ErrReadOnly
	case status.Link.State == state.Offline && !queuesOffline:
		return errors.New("the link is down, so nothing can be changed; try again when the header says live")
	}
	return nil
}

// act opens the form of an action, or its plan where there is nothing to ask.
func (m *model) act(name string) tea.Cmd {
	a, found := lo.Find(m.config.Actions, func(a action.Action) bool { return a.Name == name && a.Key != nil })
	if !found {
		return nil
	}
	declared, err := m.formOf(a)
	if err != nil {
		m.say(fmt.Sprintf("Cannot %s: %v.", cmp.Or(a.Key.Verb, a.Name), err), themes.Warn)
		return nil
	}
	m.moved[m.view] = m.moved[m.view] || m.view != state.ViewTimeline
	f := newForm(declared.Title, declared.Fields...)
	f.submit = func() tea.Cmd { return m.plan(a, declared.Request(), f) }
	if len(f.fields) == 0 || declared.Prefilled {
		return f.send(m)
	}
	m.mode = f
	return nil
}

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
