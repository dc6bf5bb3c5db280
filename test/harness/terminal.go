package harness

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/charmbracelet/x/vt"
	"github.com/creack/pty"

	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// Terminal is a command on a pseudo-terminal that answers no query, with its screen emulated.
// Output gives the raw bytes.
type Terminal struct {
	*Process
	pty *os.File

	mu     sync.Mutex
	screen *vt.Emulator
}

// Open starts a command on a terminal of that size.
func (u *User) Open(width, height int, args ...string) *Terminal {
	u.t.Helper()
	return u.onTerminal(width, height, u.command(args), true)
}

// OpenDetached is Open on a terminal that does not control the process, so that closing it ends
// the input and sends no SIGHUP.
func (u *User) OpenDetached(width, height int, args ...string) *Terminal {
	u.t.Helper()
	return u.onTerminal(width, height, u.command(args), false)
}

func (u *User) onTerminal(width, height int, command *exec.Cmd, controlling bool) *Terminal {
	u.t.Helper()
	t := &Terminal{Process: &Process{t: u.t, command: command}, screen: vt.NewEmulator(width, height)}
	t.command.Env = slices.Concat([]string{"TERM=xterm-256color", "LANG=C.UTF-8"}, t.command.Env)
	size, session := &pty.Winsize{Cols: uint16(width), Rows: uint16(height)}, &syscall.SysProcAttr{Setsid: true, Setctty: controlling}
	t.pty = OK(pty.StartWithAttrs(t.command, size, session))(u.t)
	t.supervise()
	u.t.Cleanup(t.HangUp)
	go func() { _, _ = io.Copy(io.Discard, t.screen) }()
	go t.read()
	return t
}

func (t *Terminal) read() {
	buffer := make([]byte, 1<<16)
	for {
		n, err := t.pty.Read(buffer)
		_, _ = t.stdout.Write(buffer[:n])
		t.mu.Lock()
		_, _ = t.screen.Write(buffer[:n])
		t.mu.Unlock()
		if err != nil {
			return
		}
	}
}

// HangUp closes the terminal, as a dropped SSH link does.
func (t *Terminal) HangUp() { _ = t.pty.Close() }

// Stall makes every write to the terminal block, as when its reader has stopped and the buffers
// are full.
func (t *Terminal) Stall() (resume func()) {
	t.t.Helper()
	far := OK(os.OpenFile(fmt.Sprintf("/proc/%d/fd/1", t.command.Process.Pid), os.O_RDWR|syscall.O_NOCTTY, 0))(t.t)
	t.t.Cleanup(func() { _ = far.Close() })
	flow := func(on bool) {
		if err := setFlow(far, on); err != nil {
			t.t.Fatal(err)
		}
	}
	flow(false)
	return func() { flow(true) }
}

// Resize changes the window's size.
func (t *Terminal) Resize(width, height int) {
	t.mu.Lock()
	t.screen.Resize(width, height)
	t.mu.Unlock()
	if err := pty.Setsize(t.pty, &pty.Winsize{Cols: uint16(width), Rows: uint16(height)}); err != nil {
		t.t.Fatal(err)
	}
}

// Screen is the text on the screen.
func (t *Terminal) Screen() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.screen.String()
}

// Type sends keys in one write, as a slow link delivers them.
func (t *Terminal) Type(keys string) {
	t.t.Helper()
	if _, err := t.pty.WriteString(keys); err != nil {
		t.t.Fatal(err)
	}
}

// See waits until one frame matches every regular expression.
func (t *Terminal) See(patterns ...string) {
	t.t.Helper()
	sandboxtest.Eventually(t.t, fmt.Sprintf("the screen to show %q", patterns), func() error {
		screen := t.Screen()
		for _, pattern := range patterns {
			if !regexp.MustCompile(pattern).MatchString(screen) {
				return fmt.Errorf("no %q in:\n%s", pattern, screen)
			}
		}
		return nil
	})
}

// SeeNo waits until the screen does not match a regular expression.
func (t *Terminal) SeeNo(pattern string) {
	t.t.Helper()
	sandboxtest.Eventually(t.t, "the screen to lose "+pattern, func() error {
		if screen := t.Screen(); regexp.MustCompile(pattern).MatchString(screen) {
			return fmt.Errorf("it shows:\n%s", screen)
		}
		return nil
	})
}

// Confirm answers the plan dialog with its first choice after Cancel, and types the name if it
// asks for one.
func (t *Terminal) Confirm() {
	t.t.Helper()
	t.See(`> \[ Cancel \]`)
	if asked := regexp.MustCompile(`Type (\S+) `).FindStringSubmatch(t.Screen()); asked != nil {
		t.Type(asked[1])
	}
	t.Type("\t")
	t.See(`\[ Cancel \] > \[`)
	t.Type("\r")
	t.SeeNo(`\[ Cancel \]`)
}

func contains(output, text string) error {
	if !strings.Contains(output, text) {
		return fmt.Errorf("so far:\n%s", output)
	}
	return nil
}
