package harness

import (
	"os/exec"
	"slices"
)

// capped gives a command at most 10 s of CPU time and 4 GiB of data, so that input which would
// exhaust either ends the process, and not the machine.
func capped(command *exec.Cmd) *exec.Cmd {
	command.Path = "/bin/sh"
	command.Args = slices.Concat([]string{"sh", "-c", `ulimit -t 10 && ulimit -d 4194304 && exec "$@"`, "sh"}, command.Args)
	return command
}

// RunCapped is Run with caps on CPU time and memory.
func (u *User) RunCapped(args ...string) Result {
	u.t.Helper()
	return u.start(capped(u.command(args))).Wait()
}

// OpenCapped is Open with the same caps.
func (u *User) OpenCapped(width, height int, args ...string) *Terminal {
	u.t.Helper()
	return u.onTerminal(width, height, capped(u.command(args)), true)
}
