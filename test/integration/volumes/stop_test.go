//go:build integration

package volumes

import (
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ballast-ops/ballast/test/harness"
)

func createsSet(r *http.Request) bool {
	return r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/statefulsets") && !r.URL.Query().Has("dryRun")
}

// everyWayToResize begins the resize of sts/db to 20Gi, and gives the process and how to stop it.
var everyWayToResize = map[string]func(*scene) (*harness.Process, func()){
	"a subcommand": func(s *scene) (*harness.Process, func()) {
		process := s.Start(resizeArgs...)
		return process, func() { process.Signal(syscall.SIGTERM) }
	},
	"the console and q": func(s *scene) (*harness.Process, func()) {
		terminal := s.resizeInConsole()
		return terminal.Process, func() { terminal.Type("q"); terminal.Confirm() }
	},
	"the console and a hang-up": func(s *scene) (*harness.Process, func()) {
		terminal := s.resizeInConsole()
		return terminal.Process, func() { terminal.Signal(syscall.SIGHUP) }
	},
	"--no-ui": func(s *scene) (*harness.Process, func()) {
		s.killAfter("PATCH-persistentvolumeclaims-1", resizeArgs...)
		process := s.Headless("--adopt")
		return process, func() { process.Signal(syscall.SIGTERM) }
	},
}

func (s *scene) resizeInConsole() *harness.Terminal {
	terminal := s.Open(80, 24, "--view", "volumes")
	terminal.See(`data-db-1 .* Modified`, `z resize`)
	terminal.Type("z")
	terminal.See(`Size +15Gi`)
	terminal.Type("20Gi\r")
	terminal.Confirm()
	return terminal
}

// The create is held for longer than work that only reads is waited for, and than a Lease lasts
// without a renewal.
func TestEveryStopWaitsForTheStatefulSetToBeBack(t *testing.T) {
	for name, begin := range everyWayToResize {
		t.Run(name, func(t *testing.T) {
			s := parallelScene(t)
			s.database(2, "", retention("Delete"))
			before, asked, let := s.identities(), make(chan struct{}), make(chan struct{})
			noteAsked := sync.OnceFunc(func() { close(asked) })
			s.proxy.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
				if !createsSet(r) {
					return false
				}
				noteAsked()
				select {
				case <-let:
					return false
				case <-t.Context().Done():
					return true
				}
			})
			process, stop := begin(s)
			select {
			case <-asked:
			case <-process.Ended():
				t.Fatalf("it never created the StatefulSet:\n%s", process.Output())
			}
			stop()
			select {
			case <-process.Ended():
				t.Fatalf("it left the StatefulSet deleted:\n%s", process.Output())
			case <-time.After(10 * time.Second):
			}
			close(let)
			process.Wait()
			s.isWhole(before, true)
		})
	}
}
