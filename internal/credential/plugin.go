package credential

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
	clientauthentication "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/ballast-ops/ballast/internal/state"
)

const (
	// silentLimit is for a plugin that says nothing, and personLimit for one that may have sent a
	// person to a browser or a phone.
	silentLimit = 15 * time.Second
	personLimit = 3 * time.Minute
	// reuseFor keeps a failing plugin from being run for every request.
	reuseFor = 2 * time.Second
	// slowAfter is when a user who waits at a blank terminal is told why.
	slowAfter = 3 * time.Second
)

// Plugin is one credential plugin.
type Plugin struct {
	manager       *Manager
	config, relay clientcmdapi.ExecConfig
	// running lets one run go at a time.
	running sync.Mutex

	mu      sync.Mutex
	request []byte
	abandon context.CancelFunc
	output  []byte
	failure error
	ended   time.Time
}

// Failure says why the last run gave no credentials, or is nil.
func (p *Plugin) Failure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failure
}

// credentials answers client-go's question, or gives nothing.
func (p *Plugin) credentials(request []byte) []byte {
	p.running.Lock()
	defer p.running.Unlock()
	ctx, abandon := context.WithCancel(p.manager.life)
	defer abandon()
	p.mu.Lock()
	p.request, p.abandon = request, abandon
	output, recent := p.output, time.Since(p.ended) < reuseFor
	p.mu.Unlock()
	if recent {
		return output
	}
	if !hasTerminal() || p.manager.terminal.Err() != nil {
		return p.note(p.run(ctx, runOptions{stderr: os.Stderr, silence: silentLimit}))
	}
	p.manager.keyboard.Lock()
	defer p.manager.keyboard.Unlock()
	attended := runOptions{stdin: os.Stdin, stderr: os.Stderr, silence: personLimit}
	if p.manager.shortTimeout.Load() {
		attended.silence, attended.alone = silentLimit, true
	}
	return p.note(p.run(p.manager.terminal, attended))
}

// Login runs the plugin on the terminal, in place of any run that is under way. The next request
// gets its credentials.
func (p *Plugin) Login(ctx context.Context, stdin, stderr *os.File) error {
	p.mu.Lock()
	if p.abandon != nil {
		p.abandon()
	}
	p.mu.Unlock()
	p.running.Lock()
	defer p.running.Unlock()
	output, err := p.run(ctx, runOptions{stdin: stdin, stderr: stderr, silence: personLimit, alone: true})
	p.note(output, err)
	return err
}

func (p *Plugin) note(output []byte, err error) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.output, p.failure, p.ended = output, err, time.Now()
	return output
}

func (p *Plugin) run(ctx context.Context, s runOptions) ([]byte, error) {
	name := filepath.Base(p.config.Command)
	interactive := s.stdin != nil && term.IsTerminal(int(s.stdin.Fd())) && p.config.InteractiveMode != clientcmdapi.NeverExecInteractiveMode
	if !interactive && p.config.InteractiveMode == clientcmdapi.AlwaysExecInteractiveMode {
		return nil, fmt.Errorf("%s needs a terminal", name)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer p.manager.endIfSlowAtExit(ctx)()
	started := time.Now()
	limit := time.AfterFunc(s.silence, func() { stop(fmt.Errorf("no answer in %s", state.FormatDuration(time.Since(started)))) })
	defer limit.Stop()
	slow := time.AfterFunc(slowAfter, func() {
		if s.stdin != nil {
			_, _ = fmt.Fprintf(s.stderr, "Waiting for the credential plugin %s; Ctrl-C gives up.\n", name)
		}
	})
	defer slow.Stop()

	var output bytes.Buffer
	stderr := &stderrTail{to: s.stderr, began: sync.OnceFunc(func() { slow.Stop(); limit.Reset(personLimit) })}
	command := p.command(ctx, interactive)
	command.Stdout, command.Stderr = &output, stderr
	defer s.setProcessGroup(command)()
	if interactive {
		command.Stdin = s.stdin
	}
	switch err := command.Run(); {
	case ctx.Err() != nil:
		return nil, fmt.Errorf("%s: %w", name, context.Cause(ctx))
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, os.ErrNotExist):
		return nil, errors.New(strings.TrimSpace(p.config.Command + " is not installed. " + p.config.InstallHint))
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		return nil, fmt.Errorf("%s: %w%s", name, err, stderr.lastLine())
	case output.Len() == 0:
		return nil, fmt.Errorf("%s printed no credentials", name)
	}
	return output.Bytes(), nil
}

func (p *Plugin) command(ctx context.Context, interactive bool) *exec.Cmd {
	info := clientauthentication.ExecCredential{}
	info.APIVersion, info.Kind = p.config.APIVersion, "ExecCredential"
	p.mu.Lock()
	_ = json.Unmarshal(p.request, &info) // There is none before the first request.
	p.mu.Unlock()
	info.Spec.Interactive = interactive
	request, _ := json.Marshal(info) // It holds nothing but what was just decoded.

	command := exec.CommandContext(ctx, p.config.Command, p.config.Args...)
	command.Env = os.Environ()
	for _, variable := range p.config.Env {
		command.Env = append(command.Env, variable.Name+"="+variable.Value)
	}
	command.Env = append(command.Env, infoVariable+"="+string(request))
	// A browser or an agent that it started may keep its output open.
	command.WaitDelay = 500 * time.Millisecond
	return command
}

// stderrTail passes on what a plugin says, and keeps the end of it.
type stderrTail struct {
	to    io.Writer
	began func()
	tail  []byte
}

func (s *stderrTail) Write(text []byte) (int, error) {
	s.began()
	s.tail = append(s.tail, text...)
	s.tail = s.tail[max(0, len(s.tail)-300):]
	_, _ = s.to.Write(text)
	return len(text), nil
}

// lastLine is in brackets, or empty. Call it once the plugin has ended.
func (s *stderrTail) lastLine() string {
	text := strings.TrimSpace(string(s.tail))
	if text == "" {
		return ""
	}
	return " (" + state.Sanitize(text[strings.LastIndexByte(text, '\n')+1:]) + ")"
}

// runOptions is what one run may use.
type runOptions struct {
	// stdin is nil for a run that must not reach the terminal at all.
	stdin   *os.File
	stderr  io.Writer
	silence time.Duration
	// alone means that nothing else, such as a pager further down a pipeline, needs the terminal.
	alone bool
}

func hasTerminal() bool {
	terminal, err := os.Open("/dev/tty")
	return err == nil && terminal.Close() == nil
}

// setProcessGroup gives a command a process group of its own where it can, so that what it starts ends with
// it. after puts the terminal back as it was.
func (s runOptions) setProcessGroup(command *exec.Cmd) (after func()) {
	endGroup := func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	if s.stdin == nil {
		// A new session has no /dev/tty to open.
		command.SysProcAttr, command.Cancel = &syscall.SysProcAttr{Setsid: true}, endGroup
		return func() {}
	}
	terminal, ours := int(s.stdin.Fd()), syscall.Getpgrp()
	modes, err := term.GetState(terminal)
	if foreground, _ := unix.IoctlGetInt(terminal, unix.TIOCGPGRP); err != nil || !s.alone || foreground != ours {
		return func() {}
	}
	command.SysProcAttr, command.Cancel = &syscall.SysProcAttr{Foreground: true, Ctty: terminal}, endGroup
	return func() {
		// Taking the foreground back would otherwise stop this process.
		signal.Ignore(syscall.SIGTTOU)
		_ = unix.IoctlSetPointerInt(terminal, unix.TIOCSPGRP, ours)
		// One that was ended at a password prompt has left the echo off.
		_ = term.Restore(terminal, modes)
	}
}
