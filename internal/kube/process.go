package kube

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strings"
	"sync"
	"syscall"

	"github.com/ballast-ops/ballast/internal/state"
)

// Person names who runs this process, as user@host.
var Person = sync.OnceValue(func() string {
	name := os.Getenv("USER")
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	if name == "" {
		name = fmt.Sprint(os.Getuid())
	}
	host, _ := os.Hostname()
	return state.Sanitize(strings.ReplaceAll(name+"@"+host, " ", "_"))
})

// processTable names the set of process ids that this process can see; empty where unknown.
var processTable = sync.OnceValue(func() string {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, linkErr := os.Readlink("/proc/self/ns/pid")
	if err != nil || linkErr != nil {
		return ""
	}
	return fmt.Sprintf("%.6x", sha256.Sum256(append(boot, namespace...)))
})

// newIdentity makes a Lease's holderIdentity: "user@host pid 123 TABLE/NONCE".
func newIdentity() string {
	return fmt.Sprintf("%s pid %d %s/%s", Person(), os.Getpid(), processTable(), strings.ToLower(rand.Text()[:6]))
}

// holderName shortens an identity to what a person needs.
func holderName(identity string) string {
	if words := strings.Fields(identity); len(words) == 4 {
		identity = strings.Join(words[:3], " ")
	}
	return state.Sanitize(identity)
}

// knownDead reports whether the holder ran on this machine and has ended, so that nobody need
// wait for its Lease.
func knownDead(identity string) bool {
	var person, place string
	var pid int
	if _, err := fmt.Sscanf(identity, "%s pid %d %s", &person, &pid, &place); err != nil || pid <= 0 {
		return false
	}
	table, _, _ := strings.Cut(place, "/")
	return table != "" && table == processTable() && errors.Is(syscall.Kill(pid, 0), syscall.ESRCH)
}
