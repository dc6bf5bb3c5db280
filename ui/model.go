package ui

import (
	"context"
	"errors"
	"slices"
	"time"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/ballast-ops/ballast/controllers/history"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
	"github.com/ballast-ops/ballast/views"
)

const (
	// snapshotPause bounds the frames that a burst of changes can cause.
	snapshotPause  = 25 * time.Millisecond
	noticeLifetime = 12 * time.Second
)

type (
	changedMsg struct{ session *Session }
	clockMsg   time.Time
	// stepMsg carries the result of background work back to the model's goroutine.
	stepMsg func() tea.Cmd
)

type model struct {
	ctx    context.Context
	config Config
	work   *work
	out    *display

	session     *Session
	changes     <-chan struct{}
	unsubscribe func()
	left        chan struct{}

	// past is nil while the present is shown, and fleet with one context.
	past    *history.Player
	fleet   *fleet
	inFleet bool

	view    state.View
	queries map[state.View]*state.Query
	// moved holds the views whose cursor the user has placed.
	moved map[state.View]bool
	// mode gets the keys while it is set, so that typing can start no action.
	mode mode

	screen      views.Screen
	noticeUntil time.Time
	frame       string
	// lastStderr is the last of Config.Messages.
	lastStderr string
}

// mode is a prompt or a dialog.
type mode interface {
	key(m *model, key keyPress) tea.Cmd
	show(screen *views.Screen)
}

func newModel(ctx context.Context, config Config, out *display) *model {
	m := &model{ctx: ctx, config: config, out: out, view: config.View, work: &work{changed: make(chan struct{}, 1)}}
	m.screen.KeyOf = config.Keys.Key
	m.work.sessions, m.work.pinned = slices.Clone(config.Fleet), config.Fleet
	m.enter(config.Session)
	if m.returnToNow(); len(config.Fleet) > 0 {
		m.fleet = newFleet(config.Fleet, m.work.changed)
		m.showFleet()
	} else if !config.At.IsZero() {
		m.goTo(config.At)
	}
	return m
}

// enter puts a session on screen.
func (m *model) enter(session *Session) {
	if m.session != nil {
		m.unsubscribe()
		close(m.left)
		m.session.Engine.SetActiveView(state.ViewNone)
		m.session.Engine.Focus(nil)
	}
	m.session, m.left, m.past, m.inFleet = session, make(chan struct{}), nil, false
	m.changes, m.unsubscribe = session.Engine.Store().Subscribe()
	m.screen.Theme, m.screen.Hints = &session.Theme, session.Hints
	m.queries, m.moved = map[state.View]*state.Query{}, map[state.View]bool{}
	for _, view := range state.Views() {
		m.queries[view] = &state.Query{View: view}
	}
	m.work.keep(session)
	session.Engine.SetActiveView(m.view)
	if session.Warning != "" {
		m.say(session.Warning, themes.Warn)
	}
}

func (m *model) Init() tea.Cmd { return tea.Batch(m.awaitChange(), m.awaitMessage, tick()) }

func (m *model) awaitMessage() tea.Msg {
	select {
	case line := <-m.config.Messages:
		return stepMsg(func() tea.Cmd { m.showStderr(line); return m.awaitMessage })
	case <-m.ctx.Done():
		return nil
	}
}

func (m *model) awaitChange() tea.Cmd {
	session, changes, left, last := m.session, m.changes, m.left, time.Now()
	return func() tea.Msg {
		select {
		case <-changes:
		case <-m.work.changed:
		case <-left:
			return nil
		case <-m.ctx.Done():
			return nil
		case <-session.Engine.Context().Done():
			// An engine also stops when the user has moved on to another.
			cause := context.Cause(session.Engine.Context())
			if errors.Is(cause, context.Canceled) {
				return nil
			}
			m.work.fail(cause)
			return tea.Quit()
		}
		time.Sleep(snapshotPause - time.Since(last))
		return changedMsg{session}
	}
}

// tick moves the clock that ages and countdowns are drawn by. It takes no snapshot.
func tick() tea.Cmd {
	return tea.Every(time.Second, func(now time.Time) tea.Msg { return clockMsg(now) })
}

// Update catches panics itself, since bubbletea prints them where the alternate screen hides them.
func (m *model) Update(msg tea.Msg) (_ tea.Model, cmd tea.Cmd) {
	err := m.config.Guard("the console", func() error {
		cmd = m.update(msg)
		m.draw()
		if _, isKey := msg.(tea.KeyMsg); isKey {
			m.out.awaitAnswer()
		}
		return nil
	})
	if err != nil {
		m.work.fail(err)
		return m, tea.Quit
	}
	return m, cmd
}

func (m *model) update(msg tea.Msg) (cmd tea.Cmd) {
	switch msg := msg.(type) {
	case clockMsg:
		if m.inFleet {
			m.snapshot() // for the links
		} else if m.past == nil {
			m.screen.Snapshot.Now = time.Time(msg)
		}
		return tick()
	case changedMsg:
		if msg.session == m.session {
			cmd = m.awaitChange()
		}
	case tea.WindowSizeMsg:
		m.screen.Width, m.screen.Height = msg.Width, msg.Height
	case stepMsg:
		cmd = msg()
	case tea.KeyMsg:
		var cmds []tea.Cmd
		for _, key := range splitKeys(msg) {
			key.batched = key.batched || m.out.behind()
			// Each key acts on the rows that are on screen, not on newer ones.
			cmds = append(cmds, m.press(key))
			m.snapshot()
		}
		return tea.Batch(cmds...)
	}
	m.snapshot()
	return cmd
}

func (m *model) snapshot() {
	m.screen.Fleet, m.screen.InFleet, m.screen.Hints = nil, m.fleet != nil, m.session.Hints
	if m.inFleet {
		m.screen.Fleet, m.screen.Actions = m.fleetView(), nil
		m.screen.Snapshot = state.Snapshot{Now: time.Now(), Query: m.fleet.query}
		if row, selected := m.screen.Fleet.Page.Selected(); selected {
			m.screen.Hints = m.fleet.session(row.Context).Hints
		}
	} else {
		m.snapshotContext()
	}
	var ended []ending
	m.screen.Tasks, ended = m.work.view()
	for _, e := range ended {
		m.announce(e)
		m.work.keep(m.session)
	}
}

func (m *model) snapshotContext() {
	store, query := m.store(), m.queries[m.view]
	// Until the user moves, the cursor stays at the top while the first rows arrive.
	if !m.moved[m.view] && (m.view == state.ViewTimeline || m.syncing()) {
		query.Cursor = state.Cursor{}
	}
	if _, arrived := store.Workloads.Get(m.config.Select); arrived && m.view == state.ViewOverview && !m.moved[m.view] {
		query.Cursor.ID, m.moved[m.view] = m.config.Select, true
	}
	query.Height = views.ListHeight(m.view, m.screen.Height)
	m.screen.Snapshot = store.Snapshot(*query, m.now())
	*query = m.screen.Snapshot.Query
	m.session.Engine.Focus(m.screen.Snapshot.Related.Workload.Parts)
	m.screen.Actions = m.offered()
}

func (m *model) syncing() bool {
	return slices.ContainsFunc(m.screen.Snapshot.Status.Sources, func(s state.Source) bool { return s.State == state.Syncing })
}

func (m *model) announce(e ending) {
	if e.outcome.Report != nil && m.mode == nil {
		m.mode = newPager(e.outcome.Report.Title(), views.ReportLines(e.outcome.Report)...)
	} else if m.mode == nil && len(e.text()) > views.NoticeLines*m.screen.Width {
		// Its end, which says what to do next, would be cut off.
		m.mode = newPager("Result", e.text())
	}
	if e.err != nil {
		m.say(e.text(), themes.Bad)
		// A failure waits for a key, since the user may have looked away.
		m.noticeUntil = time.Time{}
	} else if m.screen.Notice.Tone != themes.Bad {
		m.say(e.text(), themes.Good)
	}
}

func (m *model) say(text string, tone themes.Tone) {
	m.screen.Notice = views.Notice{Text: state.Sanitize(text), Tone: tone}
	m.noticeUntil = time.Now().Add(noticeLifetime)
}

func (m *model) draw() {
	if !m.noticeUntil.IsZero() && time.Now().After(m.noticeUntil) {
		m.screen.Notice, m.noticeUntil = views.Notice{}, time.Time{}
	}
	screen := m.screen
	if m.mode != nil {
		m.mode.show(&screen)
	} else if m.needsLogin() && (screen.Notice.Text == "" || screen.Notice.Text == m.lastStderr) {
		screen.Notice = views.Notice{Text: loginHint + m.lastStderr, Tone: themes.Warn}
	} else if screen.Notice.Text == "" {
		screen.Notice = views.Notice{Text: m.config.Welcome, Tone: themes.Accent}
	}
	if screen.Width > 0 {
		m.frame = views.Frame(&screen)
	}
}

func (m *model) View() string { return m.frame }
