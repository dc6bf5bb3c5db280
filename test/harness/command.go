// Package harness uses ballast as a person does: as a process, through its arguments, its output
// and a terminal. The test binary itself plays the program, so nothing has to be built.
package harness

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ballast-ops/ballast/cmd"
	"github.com/ballast-ops/ballast/internal/earlyterm"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

const (
	// AsProgram is the variable that makes the test binary act as ballast.
	AsProgram = "BALLAST_TEST_AS_PROGRAM"
	// hangLimit is far beyond any honest run.
	hangLimit = 5 * time.Minute
)

// Main is for TestMain.
func Main(m *testing.M) int {
	if os.Getenv(AsProgram) != "" {
		return cmd.Main(os.Args)
	}
	earlyterm.Restore()
	return sandboxtest.Main(m)
}

// User is one person, with a home and a state folder of their own.
type User struct {
	t testing.TB
	// Kubeconfig and Namespace are passed to every command, unless empty.
	Kubeconfig, Namespace string
	// Home holds the user's .config and .local/state.
	Home string
	// Env is added to a bare environment.
	Env   []string
	Stdin string
}

// NewUser makes a user of a cluster.
func NewUser(t testing.TB, kubeconfig, namespace string) *User {
	return &User{t: t, Kubeconfig: kubeconfig, Namespace: namespace, Home: t.TempDir()}
}

// InSandbox makes an administrator of the shared sandbox, in a fresh namespace.
func InSandbox(t testing.TB) *User {
	return NewUser(t, sandboxtest.Shared(t).Kubeconfig(), sandboxtest.Namespace(t))
}

func (u *User) command(args []string) *exec.Cmd {
	self, err := os.Executable()
	if err != nil {
		u.t.Fatal(err)
	}
	if u.Namespace != "" && !slices.Contains(args, "-A") && !slices.Contains(args, "-n") {
		args = slices.Concat([]string{"-n", u.Namespace}, args)
	}
	command := exec.Command(self, args...)
	command.Env = slices.Concat([]string{
		AsProgram + "=1", "HOME=" + u.Home, "PATH=" + os.Getenv("PATH"), "KUBECONFIG=" + u.Kubeconfig, "AWS_EC2_METADATA_DISABLED=true",
		"GORACE=" + os.Getenv("GORACE"),
	}, u.Env)
	return command
}

// Result is what a finished command left.
type Result struct {
	// Code is -1 after a signal.
	Code           int
	Stdout, Stderr string
}

// Output is both streams.
func (r Result) Output() string { return r.Stdout + r.Stderr }

// Process is a running command. It is killed when the test ends.
type Process struct {
	t              testing.TB
	command        *exec.Cmd
	stdout, stderr lockedBuffer
	ended          chan struct{}
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(text []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(text)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

// Start begins a command with no terminal.
func (u *User) Start(args ...string) *Process {
	u.t.Helper()
	return u.start(u.command(args))
}

func (u *User) start(command *exec.Cmd) *Process {
	u.t.Helper()
	p := &Process{t: u.t, command: command}
	p.command.Stdin, p.command.Stdout, p.command.Stderr = strings.NewReader(u.Stdin), &p.stdout, &p.stderr
	if err := p.command.Start(); err != nil {
		u.t.Fatal(err)
	}
	p.supervise()
	return p
}

func (p *Process) supervise() {
	p.ended = make(chan struct{})
	go func() { _ = p.command.Wait(); close(p.ended) }()
	p.t.Cleanup(p.Kill)
}

// Signal sends a signal.
func (p *Process) Signal(signal syscall.Signal) { _ = p.command.Process.Signal(signal) }

// Kill sends SIGKILL and waits for the end.
func (p *Process) Kill() { p.Signal(syscall.SIGKILL); <-p.ended }

// Ended is closed when the process has ended.
func (p *Process) Ended() <-chan struct{} { return p.ended }

// Output is both streams so far.
func (p *Process) Output() string { return p.stdout.String() + p.stderr.String() }

// WaitFor waits until the output holds text.
func (p *Process) WaitFor(text string) {
	p.t.Helper()
	sandboxtest.Eventually(p.t, "output "+text, func() error { return contains(p.Output(), text) })
}

// Wait waits for the end.
func (p *Process) Wait() Result {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(hangLimit):
		p.Signal(syscall.SIGQUIT)
		<-p.ended
		p.t.Fatalf("%v hung:\n%s", p.command.Args[1:], p.Output())
	}
	return Result{p.command.ProcessState.ExitCode(), p.stdout.String(), p.stderr.String()}
}

// Run runs a command to its end.
func (u *User) Run(args ...string) Result {
	u.t.Helper()
	return u.Start(args...).Wait()
}

// Must runs a command that has to succeed.
func (u *User) Must(args ...string) Result {
	u.t.Helper()
	return u.Expect(0, "", args...)
}

// Expect runs a command that has to end with code and say text.
func (u *User) Expect(code int, text string, args ...string) Result {
	u.t.Helper()
	result := u.Run(args...)
	if result.Code != code || !strings.Contains(result.Output(), text) {
		u.t.Fatalf("ballast %s: want exit code %d and %q, got %d:\n%s", strings.Join(args, " "), code, text, result.Code, result.Output())
	}
	return result
}

// Get reads the items of `get LIST -o json`.
func Get[T any](u *User, list string, args ...string) []T {
	u.t.Helper()
	var document struct{ Items []T }
	result := u.Must(append([]string{"get", list, "-o", "json"}, args...)...)
	if err := json.Unmarshal([]byte(result.Stdout), &document); err != nil {
		u.t.Fatalf("get %s: %v:\n%s", list, err, result.Stdout)
	}
	return document.Items
}

// Write puts a file in the user's home, and gives its path.
func (u *User) Write(name, text string) string {
	u.t.Helper()
	path := filepath.Join(u.Home, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		u.t.Fatal(err)
	}
	return path
}

// Headless starts `--no-ui`, and waits until it is at work.
func (u *User) Headless(args ...string) *Process {
	u.t.Helper()
	process := u.Start(append([]string{"--no-ui"}, args...)...)
	process.WaitFor("msg=ready")
	return process
}

// Checks lists what `check` finds, as "check object". It is sorted, since findings of one moment come in any order.
func Checks(u *User) string {
	u.t.Helper()
	var document struct {
		Items []struct{ Check, Object string }
	}
	result := u.Run("check", "-o", "json")
	if err := json.Unmarshal([]byte(result.Stdout), &document); err != nil {
		u.t.Fatalf("check: %v:\n%s", err, result.Output())
	}
	var found []string
	for _, item := range document.Items {
		found = append(found, item.Check+" "+item.Object)
	}
	return strings.Join(slices.Sorted(slices.Values(found)), ", ")
}

// Becomes waits until read gives want.
func Becomes(t testing.TB, want string, read func() string) {
	t.Helper()
	sandboxtest.Eventually(t, strconv.Quote(want), func() error {
		if got := read(); got != want {
			return fmt.Errorf("it is %q", got)
		}
		return nil
	})
}

// OK fails the test on an error, and otherwise gives the value: OK(client.Get(...))(t).
func OK[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// Fetch gets a path from a process that was given --listen, as its status code and body.
func (p *Process) Fetch(path string) string {
	p.t.Helper()
	address := regexp.MustCompile(`address\W+(127\.0\.0\.1:\d+)`).FindStringSubmatch(p.Output())
	if address == nil {
		p.t.Fatalf("it does not listen:\n%s", p.Output())
	}
	response := OK(http.Get("http://" + address[1] + path))(p.t)
	defer func() { _ = response.Body.Close() }()
	return fmt.Sprintf("%d %s", response.StatusCode, OK(io.ReadAll(response.Body))(p.t))
}

// Running lists the live processes that the user started, and their descendants.
func (u *User) Running() string {
	var commands []string
	for _, process := range OK(filepath.Glob("/proc/[0-9]*"))(u.t) {
		if env, _ := os.ReadFile(process + "/environ"); bytes.Contains(env, []byte("HOME="+u.Home+"\x00")) {
			command, _ := os.ReadFile(process + "/cmdline")
			commands = append(commands, strings.TrimSpace(strings.ReplaceAll(string(command), "\x00", " ")))
		}
	}
	return strings.Join(commands, "; ")
}
