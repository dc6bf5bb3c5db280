package ui

import (
	"cmp"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers/history"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

// settled is how long after an entry of the timeline its moment is: rows follow what it tells of.
const settled = 100 * time.Millisecond

// store has the rows on screen.
func (m *model) store() *state.Store {
	if m.past != nil {
		return m.past.Store()
	}
	return m.session.Engine.Store()
}

// now is the time that ages are counted from.
func (m *model) now() time.Time { return cmp.Or(m.store().Status().Past.At, time.Now()).Local() }

// goTo stays where it is if the past cannot be read.
func (m *model) goTo(at time.Time) (went bool) {
	var past *history.Player
	var err error
	if m.session.Recording == nil {
		past, err = m.session.Engine.Past(lo.Earliest(at, time.Now()))
	} else if past, err = m.session.Recording.Player(); err == nil {
		err = past.Seek(at)
	}
	if err != nil {
		m.say(state.ErrorText(err), themes.Bad)
		return false
	}
	m.past = past
	return true
}

func (m *model) returnToNow() {
	if m.session.Recording != nil {
		m.goTo(m.session.Recording.End())
	} else {
		m.past = nil
	}
}

// step goes to the last change, or the next. Past the newest it returns to now.
func (m *model) step(forward bool) {
	fromNow := m.past == nil
	if fromNow && (forward || !m.goTo(time.Now())) {
		return
	}
	switch moved, err := m.past.Step(forward); {
	case err != nil:
		m.say(state.ErrorText(err), themes.Bad)
		m.returnToNow()
	case moved:
	case forward && m.session.Recording != nil:
		m.say("The recording has no later change.", themes.Warn)
	case forward:
		m.returnToNow()
	default:
		m.say("Nothing earlier was recorded.", themes.Warn)
		m.past = lo.Ternary(fromNow, nil, m.past)
	}
}

// visit shows the Overview at the moment of an entry of the timeline, on its workload.
func (m *model) visit(event state.Event) {
	if !m.goTo(event.Time.Add(settled)) {
		return
	}
	m.open(state.ViewOverview)
	if workloads := event.Workloads(); len(workloads) > 0 {
		m.queries[m.view].Cursor.ID, m.moved[m.view] = m.store().PartsOf(workloads[0])[0].String(), true
	}
}

func (m *model) goToTyped(text string) {
	now := time.Now()
	if m.session.Recording != nil {
		now = m.session.Recording.Span.Until.Local()
	}
	if at, err := state.ParseTime(text, now); err != nil {
		m.say(err.Error(), themes.Warn)
	} else {
		m.goTo(at)
	}
}
