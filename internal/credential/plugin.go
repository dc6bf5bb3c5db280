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
	"path/filepath"
	"strings"
	"sync"
	"time"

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
	keeper        *Keeper
	config, relay clientcmdapi.ExecConfig
	// turn lets one run go at a time.
	turn sync.Mutex

	mu       sync.Mutex
	question []byte
	abandon  context.CancelFunc
	output   []byte
	failure  error
	ended    time.Time
}

// Failure says why the last run gave no credentials, or is nil.
func (p *Plugin) Failure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failure
}

// credentials answers client-go's question, or gives nothing.
func (p *Plugin) credentials(question []byte) []byte {
	p.turn.Lock()
	defer p.turn.Unlock()
	ctx, abandon := context.WithCancel(p.keeper.life)
	defer abandon()
	p.mu.Lock()
	p.question, p.abandon = question, abandon
	output, recent := p.output, time.Since(p.ended) < reuseFor
	p.mu.Unlock()
	if recent {
		return output
	}
	if !hasTerminal() || p.keeper.terminal.Err() != nil {
		return p.note(p.run(ctx, setting{stderr: os.Stderr, silence: silentLimit}))
	}
	p.keeper.keyboard.Lock()
	defer p.keeper.keyboard.Unlock()
	attended := setting{stdin: os.Stdin, stderr: os.Stderr, silence: personLimit}
	if p.keeper.impatient.Load() {
		attended.silence, attended.alone = silentLimit, true
	}
	return p.note(p.run(p.keeper.terminal, attended))
}

// Login runs the plugin on the terminal, in place of any run that is under way. The next request
// gets its credentials.
func (p *Plugin) Login(ctx context.Context, stdin, stderr *os.File) error {
	p.mu.Lock()
	if p.abandon != nil {
		p.abandon()
	}
	p.mu.Unlock()
	p.turn.Lock()
	defer p.turn.Unlock()
	output, err := p.run(ctx, setting{stdin: stdin, stderr: stderr, silence: personLimit, alone: true})
	p.note(output, err)
	return err
}

func (p *Plugin) note(output []byte, err error) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.output, p.failure, p.ended = output, err, time.Now()
	return output
}

func (p *Plugin) run(ctx context.Context, s setting) ([]byte, error) {
	name := filepath.Base(p.config.Command)
	interactive := s.stdin != nil && term.IsTerminal(int(s.stdin.Fd())) && p.config.InteractiveMode != clientcmdapi.NeverExecInteractiveMode
	if !interactive && p.config.InteractiveMode == clientcmdapi.AlwaysExecInteractiveMode {
		return nil, fmt.Errorf("%s needs a terminal", name)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer p.keeper.endIfSlowAtExit(ctx)()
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
	said := &speech{to: s.stderr, began: sync.OnceFunc(func() { slow.Stop(); limit.Reset(personLimit) })}
	command := p.command(ctx, interactive)
	command.Stdout, command.Stderr = &output, said
	defer s.place(command)()
	if interactive {
		command.Stdin = s.stdin
	}
	switch err := command.Run(); {
	case ctx.Err() != nil:
		return nil, fmt.Errorf("%s: %w", name, context.Cause(ctx))
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, os.ErrNotExist):
		return nil, errors.New(strings.TrimSpace(p.config.Command + " is not installed. " + p.config.InstallHint))
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		return nil, fmt.Errorf("%s: %w%s", name, err, said.lastLine())
	case output.Len() == 0:
		return nil, fmt.Errorf("%s printed no credentials", name)
	}
	return output.Bytes(), nil
}

func (p *Plugin) command(ctx context.Context, interactive bool) *exec.Cmd {
	info := clientauthentication.ExecCredential{}
	info.APIVersion, info.Kind = p.config.APIVersion, "ExecCredential"
	p.mu.Lock()
	_ = json.Unmarshal(p.question, &info) // There is none before the first request.
	p.mu.Unlock()
	info.Spec.Interactive = interactive
	question, _ := json.Marshal(info) // It holds nothing but what was just decoded.

	command := exec.CommandContext(ctx, p.config.Command, p.config.Args...)
	command.Env = os.Environ()
	for _, variable := range p.config.Env {
		command.Env = append(command.Env, variable.Name+"="+variable.Value)
	}
	command.Env = append(command.Env, infoVariable+"="+string(question))
	// A browser or an agent that it started may keep its output open.
	command.WaitDelay = 500 * time.Millisecond
	return command
}

// speech passes on what a plugin says, and keeps the end of it.
type speech struct {
	to    io.Writer
	began func()
	tail  []byte
}

func (s *speech) Write(text []byte) (int, error) {
	s.began()
	s.tail = append(s.tail, text...)
	s.tail = s.tail[max(0, len(s.tail)-300):]
	_, _ = s.to.Write(text)
	return len(text), nil
}

// lastLine is in brackets, or empty. Call it once the plugin has ended.
func (s *speech) lastLine() string {
	text := strings.TrimSpace(string(s.tail))
	if text == "" {
		return ""
	}
	return " (" + state.Sanitize(text[strings.LastIndexByte(text, '\n')+1:]) + ")"
}
