package ui

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/themes"
)

const loginHint = "Type :login to run the credential plugin on this terminal. "

func (m *model) needsLogin() bool {
	link := m.screen.Snapshot.Status.Link
	return m.session.Login != nil && link.State == state.Offline && strings.Contains(link.Reason, "credential")
}

// overhear shows a line, unless a failing plugin is only repeating itself.
func (m *model) overhear(line string) {
	if line = state.Sanitize(line); line != m.overheard || !m.needsLogin() {
		m.overheard = line
		m.say(line, themes.Warn)
	}
}

// login lends the terminal to the credential plugin. Work under way goes on meanwhile.
func (m *model) login() tea.Cmd {
	if m.session.Login == nil {
		m.say("This context has no credential plugin. Log in from another terminal: a new token in the kubeconfig is picked up.", themes.Warn)
		return nil
	}
	loan := &terminalLoan{ctx: m.ctx, session: m.session, context: m.screen.Snapshot.Status.Context, out: m.out.File}
	return tea.Exec(loan, func(err error) tea.Msg {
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

// terminalLoan is a tea.ExecCommand.
type terminalLoan struct {
	ctx     context.Context
	session *Session
	context string
	in, out *os.File
}

func (l *terminalLoan) SetStdin(in io.Reader) { l.in = in.(*keyboard).File }
func (*terminalLoan) SetStdout(io.Writer)     {}
func (*terminalLoan) SetStderr(io.Writer)     {}

func (l *terminalLoan) Run() error {
	_, _ = fmt.Fprintf(l.out, "\nLogging in to %s. Ctrl-C goes back.\n", l.context)
	return l.session.Login(l.ctx, l.in, l.out)
}
