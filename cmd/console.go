package cmd

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/samber/lo"
	"golang.org/x/term"

	"github.com/ballast-ops/ballast/controllers/history"
	"github.com/ballast-ops/ballast/internal/config"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
	"github.com/ballast-ops/ballast/keymap"
	"github.com/ballast-ops/ballast/themes"
	"github.com/ballast-ops/ballast/ui"
)

// console is what the demo, or a replay, adds to a plain start.
type console struct {
	selectRow, welcome string
	recording          *history.Recording
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

func needTerminal(namespaces ...string) error {
	instead := fmt.Sprintf("run %s, %s or --no-ui", state.Ballast("get").InScope(namespaces).Hint(), state.Ballast("check").InScope(namespaces).Hint())
	if !isTerminal(os.Stdin) || !isTerminal(os.Stdout) {
		return state.Refuse("the console needs a terminal: use `ssh -t`, or %s", instead)
	}
	if os.Getenv("TERM") == "dumb" {
		return state.Refuse("the console cannot draw on TERM=dumb: set TERM, or %s", instead)
	}
	return nil
}

func (a *app) runRoot(ctx context.Context, extras console) error {
	contexts, err := a.severalContexts()
	if err != nil {
		return err
	} else if len(contexts) > 0 {
		for _, flag := range []string{"no-ui", "manage", "at", "listen", "adopt"} {
			if a.flags.Changed(flag) {
				return state.Refuse("--%s works on exactly one context; name one with --context", flag)
			}
		}
		all := a.resolveEach(contexts)
		if lo.SomeBy(all, func(p clusterConfig) bool { return p.options.NoUI }) {
			return state.Refuse("no-ui is set, and works on exactly one context; name one with --context")
		}
		return a.runConsole(ctx, all, extras)
	}
	p, err := a.resolveCluster()
	switch {
	case err != nil:
		return err
	case p.options.NoUI && !a.at.IsZero():
		return state.Refuse("--at is for the console and for get: drop it, or --no-ui")
	case p.options.NoUI:
		return a.runHeadless(ctx, p, func() {})
	case a.flags.Changed("listen") || a.flags.Changed("adopt"):
		return state.Refuse("--listen and --adopt go with --no-ui: add it, or drop them")
	}
	return a.runConsole(ctx, []clusterConfig{p}, extras)
}

func (a *app) runConsole(ctx context.Context, all []clusterConfig, extras console) error {
	usable, unusable := lo.FilterReject(all, func(p clusterConfig, _ int) bool { return p.unusable == nil })
	if len(usable) == 0 {
		return unusable[0].unusable
	}
	p := usable[0]
	keys, err := keymap.New(a.actions, p.options.Keys)
	if err != nil {
		return state.Refuse("config file: %w", err)
	}
	if err := needTerminal(p.scope.Namespaces...); err != nil {
		return err
	}
	stderr, err := redirectStderr()
	if err != nil {
		return err
	}
	defer stderr.restore()
	a.plugins.UseShortTimeout()
	sessions, err := a.startSessions(ctx, usable)
	if err != nil {
		return err
	}
	sessions[0].Recording = extras.recording
	first, log := lo.FromPtr(p.target).Context, a.log
	results, err := ui.Run(ctx, ui.Config{
		Session: sessions[0], Fleet: lo.Ternary(p.context != "", sessions, nil), At: a.at.Time,
		Unusable: lo.Map(unusable, func(p clusterConfig, _ int) string { return state.ErrorText(p.unusable) }),
		Actions:  a.actions, Keys: keys, View: state.View(p.options.View), Select: extras.selectRow, Welcome: extras.welcome,
		Messages: stderr.capture(), Guard: worker.NewGroup(log).Guard,
		Open: func(context, namespaces string) (*ui.Session, error) {
			all := namespaces == "all"
			if all {
				namespaces = ""
			}
			p, err := a.resolve(context, namespaces, all)
			if err != nil {
				return nil, err
			}
			// What --manage asked for in one cluster was not asked for in the next.
			if p.target.Context != first && a.flags.Changed("manage") {
				p.options.Manage = nil
			}
			p.target.KeepPluginOffStdin()
			return a.session(p)
		},
	}, os.Stdin, os.Stdout)
	for _, line := range results {
		log.Info("at exit", "work", line)
		if ctx.Err() == nil { // after a signal the terminal may be gone or blocked
			fmt.Println(line)
		}
	}
	return err
}

func (a *app) startSessions(ctx context.Context, all []clusterConfig) (sessions []*ui.Session, err error) {
	for _, p := range all {
		var session *ui.Session
		if session, err = a.session(p); err != nil {
			break
		}
		sessions = append(sessions, session)
		// The plugin of a lone context that wants to ask something does so now, while the terminal is still ordinary.
		if p.context == "" && p.target != nil && p.target.HasPlugin() && session.Engine.Connected(ctx) != nil {
			err = context.Cause(ctx)
		}
		if p.target != nil {
			p.target.KeepPluginOffStdin()
		}
	}
	if a.plugins.TakeTerminal(); err != nil {
		for _, session := range sessions {
			session.Engine.Stop()
		}
	}
	return sessions, err
}

func (a *app) session(p clusterConfig) (*ui.Session, error) {
	theme, err := themes.Load(p.options.Theme, filepath.Join(config.Dir(), "themes"), os.Getenv)
	if err != nil {
		return nil, state.Refuse("%w", err)
	}
	theme.Unicode = theme.Unicode && !p.options.ASCII
	p.options.Adopt = false
	engine, err := a.engine(p, state.ConsoleProcess)
	if err != nil {
		return nil, err
	}
	session := &ui.Session{Engine: engine, Theme: theme, Contexts: lo.FromPtr(p.target).Contexts, Hints: p.hints, Warning: p.warning}
	if p.plugin != nil {
		session.Login = p.plugin.Login
	}
	return session, nil
}

// stderrRedirect sits between os.Stderr and the terminal. A credential plugin inherits os.Stderr as
// it was when its client was built, and would write over the screen.
type stderrRedirect struct {
	terminal, pipe *os.File
	capturing      atomic.Bool
	lines          chan string
}

func redirectStderr() (*stderrRedirect, error) {
	from, pipe, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	d := &stderrRedirect{terminal: os.Stderr, pipe: pipe, lines: make(chan string, 8)}
	os.Stderr = pipe
	go func() {
		defer func() { _ = from.Close() }()
		for buffer := make([]byte, 4096); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			if !d.capturing.Load() {
				_, _ = d.terminal.Write(buffer[:n])
			} else if text := strings.TrimSpace(string(buffer[:n])); text != "" && len(d.lines) < cap(d.lines) {
				d.lines <- text
			}
		}
	}()
	return d, nil
}

// capture stops passing text on to the terminal, and hands it over instead.
func (d *stderrRedirect) capture() <-chan string {
	d.capturing.Store(true)
	return d.lines
}

func (d *stderrRedirect) restore() {
	os.Stderr = d.terminal
	_ = d.pipe.Close()
}
