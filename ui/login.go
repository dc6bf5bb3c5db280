package ui

import (
	"context"
	"fmt"
	"io"
	"os"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

const loginHint = "Type :login to run the credential plugin on this terminal. "

func (m *model) needsLogin() bool {
	link := m.screen.Snapshot.Status.Link
	return m.session.Login != nil && link.State == state.Offline && link.NeedsLogin
}

// showStderr shows a line, unless a failing plugin is only repeating itself.
func (m *model) showStderr(line string) {
	line = state.Sanitize(line)
	if line != m.lastStderr || !m.needsLogin() {
		m.lastStderr = line
		m.say(line, themes.Warn)
	}
}

// login runs the credential plugin on the terminal. Work under way goes on meanwhile.
func (m *model) login() tea.Cmd {
	if m.session.Login == nil {
		m.say("This context has no credential plugin. Log in from another terminal: a new token in the kubeconfig is picked up.", themes.Warn)
		return nil
	}
	login := &loginCommand{ctx: m.ctx, session: m.session, context: m.screen.Snapshot.Status.Context, out: m.out.File}
	return tea.Exec(login, func(err error) tea.Msg {
		return stepMsg(func() tea.Cmd {
			if err != nil {
				m.say(fmt.Sprintf("Cannot log in: %v. Type :login to try again.", err), themes.Bad)
			} else {
				m.say("The credential plugin has answered.", themes.Good)
			}
			return nil
		})
	})
}

// loginCommand is a tea.ExecCommand.
type loginCommand struct {
	ctx     context.Context
	session *Session
	context string
	in, out *os.File
}

func (l *loginCommand) SetStdin(in io.Reader) { l.in = in.(*keyboard).File }
func (*loginCommand) SetStdout(io.Writer)     {}
func (*loginCommand) SetStderr(io.Writer)     {}

func (l *loginCommand) Run() error {
	_, _ = fmt.Fprintf(l.out, "\nLogging in to %s. Ctrl-C goes back.\n", l.context)
	return l.session.Login(l.ctx, l.in, l.out)
}
