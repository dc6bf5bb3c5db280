// Package confirmed lists what this user has confirmed by key or command. A process carries on
// with those things and no others, so that looking at a cluster gives nobody the user's permissions.
package confirmed

import (
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"k8s.io/apimachinery/pkg/types"
)

// ID covers an object's UID and its content, so an edit by someone else is not confirmed.
type ID string

// Of makes the ID of an object with that content.
func Of(uid types.UID, content []byte) ID {
	return ID(fmt.Sprintf("%.16x", sha256.Sum256(append([]byte(uid+"\x00"), content...))))
}

// List is a folder of empty files, one for each ID. Where it cannot be written, the list lasts
// as long as the process.
type List struct {
	dir  string
	log  *slog.Logger
	here sync.Map
}

// Open uses a folder below dir, which it creates only when there is something to list.
func Open(dir string, log *slog.Logger) *List {
	return &List{dir: filepath.Join(dir, "confirmed-v1"), log: log}
}

// Add lists an ID.
func (l *List) Add(id ID) {
	l.here.Store(id, true)
	err := os.MkdirAll(l.dir, 0o700)
	if err == nil {
		err = os.WriteFile(l.path(id), nil, 0o600)
	}
	if err != nil {
		l.log.Warn("cannot write to the state folder, so a later run will not continue this by itself", "error", err)
	}
}

// Remove takes an ID off the list.
func (l *List) Remove(id ID) {
	l.here.Delete(id)
	_ = os.Remove(l.path(id)) // a file left behind only names something that is finished
}

// Here reports whether the ID was confirmed in this very process.
func (l *List) Here(id ID) bool {
	_, here := l.here.Load(id)
	return here
}

// Has reports whether this user confirmed the ID, in any process.
func (l *List) Has(id ID) bool {
	if l.Here(id) {
		return true
	}
	_, err := os.Stat(l.path(id))
	return err == nil
}

func (l *List) path(id ID) string { return filepath.Join(l.dir, string(id)) }
