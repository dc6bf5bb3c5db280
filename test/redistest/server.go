// Package redistest runs real Redis and Valkey servers on loopback addresses for
// tests and benchmarks, with no Kubernetes.
package redistest

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ballast-ops/ballast/internal/sandbox/programs"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

// Flavor is one of the servers that ballast is tested against.
type Flavor string

// Redis is whichever is on PATH or in the sandbox's cache. The others are named by
// BALLAST_TEST_REDIS8 and BALLAST_TEST_VALKEY, and their tests are skipped without,
// or fail under CI=true.
const (
	Redis  Flavor = "redis"
	Redis8 Flavor = "redis8"
	Valkey Flavor = "valkey"
)

// Flavors lists them all.
var Flavors = []Flavor{Redis, Redis8, Valkey}

// Password is that of the default user on every server.
const Password = "s3cret-for-tests"

var findRedis = sync.OnceValues(func() (string, error) {
	if path, err := exec.LookPath("redis-server"); err == nil {
		return path, nil
	}
	found, err := programs.Find(context.Background(), func(string) {})
	return found.Redis, err
})

// Program returns the path of the flavor's server.
func (f Flavor) Program(t testing.TB) string {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("the servers need Linux's whole 127.0.0.0/8")
	}
	if f != Redis {
		variable := "BALLAST_TEST_" + strings.ToUpper(string(f))
		if os.Getenv(variable) == "" {
			sandboxtest.Missing(t, fmt.Sprintf("install %s, and name its server program in %s", f, variable))
		}
		path, err := exec.LookPath(os.Getenv(variable))
		if err != nil {
			t.Fatalf("%s: %v", variable, err)
		}
		return path
	}
	path, err := findRedis()
	if path == "" {
		sandboxtest.Missing(t, fmt.Sprintf("no redis-server: %v", err))
	}
	return path
}

// Overlap is for TestMain. These tests mostly wait for gossip, so four run at once even on few cores.
func Overlap() {
	if runtime.GOMAXPROCS(0) < 4 {
		_ = flag.Set("test.parallel", "4") // The command line, parsed later, still overrides it.
	}
}

// Each runs a test once for each flavor, side by side.
func Each(t *testing.T, test func(*testing.T, Flavor)) {
	t.Parallel()
	for _, flavor := range Flavors {
		t.Run(string(flavor), func(t *testing.T) { t.Parallel(); test(t, flavor) })
	}
}

// Server is one process, and a client for it.
type Server struct {
	*redis.Client
	ID, IP string

	cluster *Cluster
	program string
	dir     string
	process *exec.Cmd
}

// Address is where it listens.
func (s *Server) Address() string { return net.JoinHostPort(s.IP, "6379") }

// Start runs the server at a new address, with whatever its folder holds.
func (s *Server) Start() {
	s.cluster.t.Helper()
	s.IP = s.cluster.nextIP()
	s.StartAgain()
}

// StartAgain is Start at the address that the server had, as when a container restarts.
func (s *Server) StartAgain() {
	c := s.cluster
	c.t.Helper()
	args := []string{
		"--bind", s.IP, "--bind-source-addr", s.IP, "--dir", s.dir, "--logfile", "log", "--save", "", "--protected-mode", "no",
		"--cluster-enabled", "yes", "--cluster-announce-ip", s.IP, "--repl-diskless-sync-delay", "0",
		"--cluster-node-timeout", fmt.Sprint(cmp.Or(c.spec.NodeTimeout, 5*time.Second).Milliseconds()),
		"--requirepass", Password, "--masterauth", Password,
	}
	options := &redis.Options{Addr: s.Address(), Password: Password, Protocol: 2, ReadTimeout: time.Minute, DialerRetries: 1, MaxRetries: -1}
	if certs := c.spec.TLS; certs != nil {
		args, options.TLSConfig = append(args, TLSArgs(certs.Dir)...), certs.Client
	}
	s.process = exec.Command(s.program, append(args, c.spec.Args...)...)
	s.process.SysProcAttr = diesWithParent()
	c.Must(s.process.Start())
	s.Client = redis.NewClient(options)
	sandboxtest.Eventually(c.t, "the server at "+s.IP+" answers", func() (err error) {
		if s.ID, err = s.Do(context.Background(), "cluster", "myid").Text(); err == nil {
			err = s.Ping(context.Background()).Err()
		}
		return err
	})
}

// Crash gives the heart of the report in the server's log, if it has crashed.
func (s *Server) Crash() string {
	log, _ := os.ReadFile(filepath.Join(s.dir, "log")) // no log, no report
	_, report, _ := strings.Cut(string(log), "BUG REPORT START")
	return report[:min(len(report), 2500)]
}

// Kill ends the process at once.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.Close()
		_ = s.process.Process.Kill()
		_ = s.process.Wait()
		s.process = nil
	}
}

// Signal sends the process a signal, such as SIGSTOP.
func (s *Server) Signal(signal syscall.Signal) { s.cluster.Must(s.process.Process.Signal(signal)) }

// Wipe empties the folder of a server that has been killed.
func (s *Server) Wipe() { s.dir = s.cluster.t.TempDir() }

// Remove deletes one file, if it is there, of a server that has been killed.
func (s *Server) Remove(file string) { s.cluster.Must(os.RemoveAll(filepath.Join(s.dir, file))) }

// Run sends a command that has to succeed, and returns its reply as text.
func (s *Server) Run(args ...any) string {
	s.cluster.t.Helper()
	reply, err := s.Do(context.Background(), args...).Result()
	if err != nil {
		s.cluster.t.Fatalf("%v on %s: %v", args[:min(len(args), 5)], s.IP, err)
	}
	return fmt.Sprint(reply)
}

// Self is the server's own line of CLUSTER NODES.
func (s *Server) Self() string {
	for line := range strings.Lines(s.ClusterNodes(context.Background()).Val()) {
		if strings.Contains(line, "myself") {
			return strings.TrimSpace(line)
		}
	}
	return ""
}

// IsMaster reports the live role.
func (s *Server) IsMaster() bool { return strings.Contains(s.Self(), "myself,master") }

// Field returns one field of INFO, or "".
func (s *Server) Field(name string) string {
	_, rest, _ := strings.Cut(s.Info(context.Background()).Val(), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// CutOff breaks a replica's link to its master until mend is called.
func (s *Server) CutOff() (mend func()) {
	s.Run("config", "set", "masterauth", "wrong")
	s.Run("client", "kill", "type", "master")
	return func() { s.Run("config", "set", "masterauth", Password) }
}

// Keys counts all its keys, also those of slots that it does not serve.
func (s *Server) Keys() (keys int) {
	_, counts, _ := strings.Cut(s.Info(context.Background(), "keyspace").Val(), "db0:keys=")
	_, _ = fmt.Sscanf(counts, "%d", &keys) // no line means no key
	return keys
}

func (s *Server) lastLog() string {
	text, _ := os.ReadFile(filepath.Join(s.dir, "log"))
	// Valkey logs each slot of a move, which would crowd out the rest.
	lines := slices.DeleteFunc(strings.Split(string(text), "\n"), regexp.MustCompile(`\* ((Assigning|Importing|Migrating|Marking) slot|Slot|Mismatch) `).MatchString)
	return strings.Join(lines[max(0, len(lines)-40):], "\n")
}
