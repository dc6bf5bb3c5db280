package driver

import "slices"

// RunCapped is Run with at most 15 s of CPU time and 4 GiB of data, so that input which would
// exhaust either ends the process, and not the machine.
func (u *User) RunCapped(args ...string) Result {
	u.t.Helper()
	p := &Process{t: u.t, command: u.command(args)}
	p.command.Path = "/bin/sh"
	p.command.Args = slices.Concat([]string{"sh", "-c", `ulimit -t 15 && ulimit -d 4194304 && exec "$@"`, "sh"}, p.command.Args)
	p.command.Stdout, p.command.Stderr = &p.stdout, &p.stderr
	if err := p.command.Start(); err != nil {
		u.t.Fatal(err)
	}
	p.supervise()
	return p.Wait()
}
