package ui

import (
	"slices"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
	"github.com/ballast-ops/ballast/themes"
	"github.com/ballast-ops/ballast/views"
)

// fleet is the Overview of several contexts. No key changes anything here: a write needs one context.
type fleet struct {
	sessions []*Session
	rows     *state.Index[state.FleetRow]
	query    state.Query
	moved    bool
}

func contextOf(session *Session) string { return session.Engine.Store().Status().Context }

// newFleet is called before the sessions' engines watch.
func newFleet(sessions []*Session, changed chan struct{}) *fleet {
	f := &fleet{sessions: sessions, rows: state.NewFleet(func() { worker.Wake(changed) })}
	for _, session := range sessions {
		context := contextOf(session)
		session.Engine.Store().Workloads.OnChange(func(before, after *state.Workload) {
			if after != nil {
				f.rows.Put(state.FleetRow{Context: context, Workload: *after})
			} else {
				f.rows.Delete(state.FleetRow{Context: context, Workload: *before}.Key().ID)
			}
		})
	}
	return f
}

func (f *fleet) session(context string) *Session {
	if at := slices.IndexFunc(f.sessions, func(session *Session) bool { return contextOf(session) == context }); at >= 0 {
		return f.sessions[at]
	}
	return nil
}

func (m *model) fleetView() *views.Fleet {
	f, shown := m.fleet, &views.Fleet{Unusable: m.config.Unusable}
	for _, session := range f.sessions {
		store := session.Engine.Store()
		shown.Clusters = append(shown.Clusters, state.Snapshot{Status: store.Status(), Tally: store.Tally()})
	}
	if !f.moved {
		f.query.Cursor = state.Cursor{}
	}
	f.query.Height = shown.ListHeight(m.screen.Height)
	shown.Page = f.rows.Page(f.query.Cursor, f.query.Height, f.query.Filter)
	f.query.Cursor, shown.Filter = shown.Page.Cursor, f.query.Filter
	if row, found := shown.Page.Selected(); found {
		shown.Findings = f.session(row.Context).Engine.Store().Findings.OfAll(row.Workloads())
	}
	return shown
}

// query is that of the list on screen.
func (m *model) query() *state.Query {
	if m.inFleet {
		return &m.fleet.query
	}
	return m.queries[m.view]
}

func (m *model) showFleet() {
	m.inFleet, m.past = true, nil
	m.session.Engine.SetActiveView(state.ViewNone)
}

// pressInFleet is false for the keys that work as they do in one context.
func (m *model) pressInFleet(action string) (tea.Cmd, bool) {
	if rows, moves := scrollBy(action, m.fleet.query.Height); moves {
		m.fleet.query.Cursor.Move, m.fleet.moved = rows, true
		return nil, true
	} else if slices.Contains([]string{"", "back", "quit", "redraw", "filter", "command", "help"}, action) {
		return nil, false
	}
	row, selected := m.screen.Fleet.Page.Selected()
	if action != "detail" || !selected {
		m.say("Go into one context first: press "+m.config.Keys.Key("detail")+" on a row, or type :ctx NAME.", themes.Warn)
		return nil, true
	}
	m.view = state.ViewOverview
	m.enter(m.fleet.session(row.Context))
	m.queries[m.view].Cursor.ID, m.moved[m.view] = row.Workload.Key().ID, true
	return m.awaitChange(), true
}
