// Package ui is the console: a bubbletea model that holds focus, modes and dialogs.
package ui

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	tea "github.com/charmbracelet/bubbletea"
	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/controllers"
	"github.com/ballast-ops/ballast/controllers/action"
	"github.com/ballast-ops/ballast/controllers/history"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
	"github.com/ballast-ops/ballast/keymap"
	"github.com/ballast-ops/ballast/themes"
)

// Session is one context and set of namespaces, with its engine.
type Session struct {
	Engine *controllers.Engine
	Theme  themes.Theme
	// Contexts lists the kubeconfig's contexts.
	Contexts []string
	// Hints aim suggested commands at the session's cluster.
	Hints state.Hints
	// Warning is shown when the session comes on screen.
	Warning string
	// Recording, if set, is all that the session shows. Its engine has no cluster.
	Recording *history.Recording
	// Login runs the context's credential plugin on the terminal. It is nil where there is none.
	Login func(ctx context.Context, in, out *os.File) error
}

// Config is what the console starts from.
type Config struct {
	Session *Session
	// Fleet, if set, has the sessions of several contexts, Session among them. Unusable says why others have none.
	Fleet    []*Session
	Unusable []string
	// At, if set, is the past moment to open at.
	At time.Time
	// Open starts a session. An empty namespaces means the context's own, and "all" means all.
	Open    func(context, namespaces string) (*Session, error)
	Actions []action.Action
	Keys    keymap.Map
	View    state.View
	// Select is the ID of the row that the Overview starts on, and Welcome a line for newcomers.
	Select, Welcome string
	// Messages are lines that other writers meant for the terminal, such as a credential plugin's.
	Messages <-chan string
	// Guard turns a panic into an error and logs its stack.
	Guard func(name string, work func() error) error
}

// Run shows the console until the user quits, ctx ends or the terminal goes away. Before it
// returns it recovers the faults begun here and stops every engine. It gives the results of
// the work that was still under way.
func Run(ctx context.Context, config Config, in, out *os.File) (results []string, err error) {
	ctx, hangUp := context.WithCancelCause(ctx)
	defer hangUp(nil)
	screen := &display{File: out}
	m := newModel(ctx, config, screen)
	for _, session := range lo.CoalesceSliceOrEmpty(config.Fleet, []*Session{config.Session}) {
		if session.Recording == nil {
			session.Engine.Watch()
		}
	}
	program := tea.NewProgram(m, tea.WithAltScreen(), tea.WithFPS(50), tea.WithoutSignalHandler(),
		tea.WithInput(&keyboard{File: in, hangUp: hangUp}), tea.WithOutput(screen))
	ended := make(chan error, 1)
	go func() {
		_, err := program.Run()
		ended <- err
	}()
	select {
	case err = <-ended:
		notice := time.AfterFunc(time.Second, func() {
			_, _ = fmt.Fprintf(out, "Waiting up to %s for work to reach a safe point.\n", state.FormatDuration(worker.GracePeriod))
		})
		results = m.work.stop()
		notice.Stop()
	case <-ctx.Done():
		// A terminal that has stopped reading blocks the program, so nothing here waits on it.
		go program.Quit()
		results = m.work.stop()
		select {
		case <-ended:
		case <-time.After(time.Second):
		}
	}
	return results, errors.Join(err, m.work.failure())
}
