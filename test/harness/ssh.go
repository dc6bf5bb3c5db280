package harness

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// Bastion is OpenSSH's sshd on loopback, behind a link that can be delayed and cut. It admits only
// the account that runs the test, by a key made for it.
type Bastion struct {
	sandboxtest.Link
	user *User
	dir  string
}

// Bastion starts one that lasts until the test ends.
func (u *User) Bastion() *Bastion {
	t := u.t
	t.Helper()
	sshd, keygen := sandboxtest.NeedProgram(t, "/usr/sbin/sshd", "openssh-server"), sandboxtest.NeedProgram(t, "ssh-keygen", "openssh-client")
	b := &Bastion{user: u, dir: t.TempDir()}
	for _, key := range []string{"host", "client"} {
		OK(exec.Command(keygen, "-q", "-t", "ed25519", "-N", "", "-f", b.path(key)).CombinedOutput())(t)
	}
	knownHosts := append([]byte("bastion "), OK(os.ReadFile(b.path("host.pub")))(t)...)
	if err := os.WriteFile(b.path("known_hosts"), knownHosts, 0o600); err != nil {
		t.Fatal(err)
	}
	if os.Geteuid() == 0 {
		_ = os.MkdirAll("/run/sshd", 0o755) // sshd's service makes it, where that runs.
	} else if !terminalsComeInGroupTTY(t) {
		t.Skip("sshd needs root here, to give a terminal to the group tty: /dev/pts is mounted without that gid")
	}

	listener := OK(net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))(t)
	var sessions sync.WaitGroup
	sessions.Go(func() {
		for conn, err := listener.AcceptTCP(); err == nil; conn, err = listener.AcceptTCP() {
			sessions.Go(func() { b.serve(sshd, conn) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		if sessions.Wait(); t.Failed() {
			log, _ := os.ReadFile(b.path("log"))
			t.Logf("sshd said:\n%s", log)
		}
	})
	b.Link = sandboxtest.NewLink(t, listener.Addr().String())
	return b
}

func terminalsComeInGroupTTY(t testing.TB) bool {
	group, err := user.LookupGroup("tty")
	if err != nil {
		return true // sshd then asks for the user's own group.
	}
	near, far, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = near.Close(), far.Close() }()
	return fmt.Sprint(OK(far.Stat())(t).Sys().(*syscall.Stat_t).Gid) == group.Gid
}

func (b *Bastion) path(name string) string { return filepath.Join(b.dir, name) }

// serve hands one connection to sshd as inetd does, so that no daemon can be left behind.
func (b *Bastion) serve(sshd string, conn *net.TCPConn) {
	socket, err := conn.File()
	if _ = conn.Close(); err != nil {
		return
	}
	defer func() { _ = socket.Close() }()
	command := exec.Command(sshd, slices.Concat([]string{"-i", "-f", os.DevNull, "-h", b.path("host"), "-E", b.path("log")}, sshOptions(
		"AuthorizedKeysFile="+b.path("client.pub"), "AuthenticationMethods=publickey", "StrictModes=no", "PermitUserRC=no", "DisableForwarding=yes",
	))...)
	command.Stdin, command.Stdout = socket, socket
	_ = command.Run() // A cut link is a failure to sshd.
}

func sshOptions(options ...string) (args []string) {
	for _, option := range options {
		args = append(args, "-o", option)
	}
	return args
}

// Open runs ballast through `ssh -t`. The Terminal's process is the ssh client.
func (b *Bastion) Open(width, height int, args ...string) *Terminal {
	t := b.user.t
	t.Helper()
	remote, words := b.user.command(args), []string{`exec env -i TERM="$TERM" LANG=C.UTF-8`}
	for _, word := range slices.Concat(remote.Env, remote.Args) {
		words = append(words, state.ShellWord(word))
	}
	host, port, _ := net.SplitHostPort(b.Address())
	client := exec.Command(sandboxtest.NeedProgram(t, "ssh", "openssh-client"), slices.Concat(
		[]string{"-t", "-F", "none", "-i", b.path("client"), "-p", port},
		sshOptions("BatchMode=yes", "IdentitiesOnly=yes", "IdentityAgent=none", "HostKeyAlias=bastion", "UserKnownHostsFile="+b.path("known_hosts")),
		[]string{fmt.Sprintf("%s@%s", OK(user.Current())(t).Username, host), strings.Join(words, " ")},
	)...)
	return b.user.onTerminal(width, height, client, true)
}
