package ui

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

// action is a key that changes something. offer gives its form for the selected row, or the
// reason that it cannot act. It runs for every frame, so it only looks at the snapshot.
type action struct {
	name  string
	offer func(snap *state.Snapshot) (*form, error)
}

// actions is in the order of a view's line of keys, of which 80 columns hold only the first.
func actions(view state.View) []action {
	ending := []action{{"recover", offerRecover}, {"operations", offerOperations}}
	general := []action{{"apply", offerApply}, {"resize", offerResize}, {"drill", offerDrill}}
	redis := []action{{"rebalance", offerRebalance}, {"scale", offerScale}, {"repair", offerRepair}, {"switchover", offerSwitchover}}
	if view == state.ViewRedis {
		return slices.Concat(ending, redis, general)
	}
	return slices.Concat(ending, general, redis)
}

// offered names the actions that can act on the selected row.
func (m *model) offered() []string {
	var names []string
	for _, a := range actions(m.view) {
		if _, err := a.offer(&m.screen.Snapshot); err == nil && writable(a.name, m.screen.Snapshot.Status) == nil {
			names = append(names, a.name)
		}
	}
	return names
}

func writable(action string, status state.Status) error {
	if status.ReadOnly {
		return kube.ErrReadOnly
	}
	if status.Link.State == state.Offline && !strings.HasPrefix(action, "recover") { // a recover is queued
		return errors.New("the link is down, so nothing can be changed; try again when the header says live")
	}
	return nil
}

func (m *model) act(name string) tea.Cmd {
	offer := m.offerOf(name)
	if offer == nil {
		return nil
	}
	f, err := offer(&m.screen.Snapshot)
	if refused := writable(name, m.screen.Snapshot.Status); refused != nil {
		err = refused
	}
	if err != nil {
		m.say(fmt.Sprintf("Cannot %s: %v.", strings.Replace(name, "operations", "resume or cancel", 1), err), themes.Warn)
		return nil
	}
	m.moved[m.view] = m.moved[m.view] || m.view != state.ViewTimeline
	if len(f.fields) == 0 || f.prefilled {
		return f.send(m)
	}
	m.mode = f
	return nil
}

func (m *model) offerOf(name string) func(*state.Snapshot) (*form, error) {
	switch name {
	case "manage":
		return m.offerManage
	case "recover-all":
		return func(*state.Snapshot) (*form, error) { return direct(state.RecoverRequest{All: true}), nil }
	}
	all := actions(m.view)
	if at := slices.IndexFunc(all, func(a action) bool { return a.name == name }); at >= 0 {
		return all[at].offer
	}
	return nil
}

func offerOperations(snap *state.Snapshot) (*form, error) {
	operations := snap.Operations
	if len(operations) == 0 {
		return nil, errors.New("no operation is unfinished; the timeline has the past ones")
	}
	which := field{label: "Operation"}
	for _, op := range operations {
		which.choices = append(which.choices, choice{op.Key().ID, fmt.Sprintf("%s, asked by %s", op.State, op.AskedBy)})
	}
	verb := choiceField("Do", choice{"resume", "go on from where it stopped"}, choice{"cancel", "stop at the next safe point"})
	if operations[0].State == state.Running {
		verb.choose("cancel")
	}
	alone := len(operations) == 1 && operations[0].State == state.Interrupted
	return &form{title: "Operations", fields: []field{which, verb}, prefilled: alone, request: func(values []string) (state.Request, error) {
		at := slices.IndexFunc(operations, func(op state.Operation) bool { return op.Key().ID == values[0] })
		return state.ResumeRequest{Operation: operations[at].Ref(), Cancel: values[1] == "cancel"}, nil
	}}, nil
}

func (m *model) offerManage(snap *state.Snapshot) (*form, error) {
	engine, context := m.session.Engine, snap.Status.Context
	f := &form{title: "Manage", text: []string{"Choose the systems whose every object in these namespaces this console reconciles."}}
	for _, system := range state.Systems() {
		toggle := choiceField(system, choice{"no", "only what you confirm"}, choice{"yes", "everything, whoever made it"})
		if engine.Manages(system) {
			toggle.choose("yes")
		}
		f.fields = append(f.fields, toggle)
	}
	f.submit = func(m *model, values []string) tea.Cmd {
		var managed []string
		for i, system := range state.Systems() {
			if values[i] == "yes" {
				managed = append(managed, system)
			}
		}
		plan := &state.Plan{Title: "Reconcile only what you confirm", Context: context}
		if len(managed) > 0 {
			plan.Title = "Reconcile everything of: " + state.JoinMax(managed, len(managed))
			plan.Warnings = []string{"What others have put in the cluster, experiments included, will be carried out with your rights and with no further question."}
			plan.Steps = []string{"ballast still stands back where it sees the system's own operator running."}
		}
		m.mode = newQuestion("Plan", plan, answer{"Go ahead", func(*model) tea.Cmd { engine.Manage(managed); return nil }})
		return nil
	}
	return f, nil
}
