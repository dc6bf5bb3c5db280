package credential

import (
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// setting is what one run may use.
type setting struct {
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

// place gives a command a process group of its own where it can, so that what it starts ends with
// it. after puts the terminal back as it was.
func (s setting) place(command *exec.Cmd) (after func()) {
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
