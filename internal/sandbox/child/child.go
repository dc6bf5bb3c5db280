// Package child runs programs that cannot outlive this process.
package child

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/ballast-ops/ballast/internal/worker"
)

// Process is a started program.
type Process struct {
	cmd  *exec.Cmd
	log  string
	done chan struct{}
}

// Start runs cmd in a process group of its own, so that a terminal's Ctrl-C
// does not reach it, and appends its output to the file at logPath.
func Start(cmd *exec.Cmd, logPath string) (*Process, error) {
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr = log, log
	tieToParent(cmd)

	p := &Process{cmd: cmd, log: logPath, done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The kernel sends the parent-death signal when the forking thread ends,
		// so that thread is held for as long as the child lives.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.done)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // ExitCode reports the outcome.
			killGroup(cmd.Process)
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", p.name(), err)
	}
	return p, nil
}

// Wait reports whether the program ended before ctx did.
func (p *Process) Wait(ctx context.Context) bool {
	select {
	case <-p.done:
	case <-ctx.Done():
	}
	return p.Exited()
}

// Exited reports whether the program has ended.
func (p *Process) Exited() bool { return worker.IsClosed(p.done) }

// ExitCode waits for the program's end. It is -1 after a signal.
func (p *Process) ExitCode() int {
	<-p.done
	return p.cmd.ProcessState.ExitCode()
}

// Failure waits for the program's end and describes it, with its last output.
func (p *Process) Failure() error {
	<-p.done
	return fmt.Errorf("%s ended (%s): %s", p.name(), p.cmd.ProcessState, p.lastLines(3))
}

// Stop asks the program to end, kills it after grace or once ctx ends, and waits until it is gone.
func (p *Process) Stop(ctx context.Context, grace time.Duration) {
	_ = p.cmd.Process.Signal(syscall.SIGTERM) // It fails only when the program has ended already.
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	p.Wait(ctx)
	p.Kill()
}

// Kill ends the program at once and waits until it is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It fails only when the program has ended already.
	<-p.done
}

func (p *Process) name() string { return filepath.Base(p.cmd.Path) }

func (p *Process) lastLines(n int) string {
	text, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], " | ")
}
