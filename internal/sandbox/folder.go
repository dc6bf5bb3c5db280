package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
)

const (
	folderPrefix = "ballast-sandbox-"
	ownerLock    = "owner.lock"
)

// folder holds all of one sandbox's files. Its lock is held while the sandbox
// lives, so a folder whose lock is free was left by a killed run.
type folder struct {
	root string
	lock *flock.Flock
}

func newFolder() (*folder, error) {
	parent, err := filepath.Abs(os.TempDir())
	if err != nil {
		return nil, err
	}
	sweep(parent)
	root, err := os.MkdirTemp(parent, folderPrefix)
	if err != nil {
		return nil, fmt.Errorf("create the sandbox's folder: %w; set TMPDIR to a writable folder", err)
	}
	// The lock gets its name only once held, or another start could sweep us.
	f := &folder{root: root, lock: flock.New(filepath.Join(root, ownerLock+".new"))}
	err = errors.Join(f.lock.Lock(), os.Rename(f.lock.Path(), f.path(ownerLock)), os.Mkdir(f.path("logs"), 0o700))
	if err != nil {
		f.remove()
		return nil, err
	}
	return f, nil
}

func (f *folder) path(parts ...string) string {
	return filepath.Join(append([]string{f.root}, parts...)...)
}

// remove deletes the lock last, so that an interrupted removal is swept later.
func (f *folder) remove() {
	entries, _ := os.ReadDir(f.root)
	for _, entry := range entries {
		if entry.Name() != ownerLock {
			_ = os.RemoveAll(f.path(entry.Name()))
		}
	}
	_ = os.RemoveAll(f.root)
	_ = f.lock.Unlock()
}

func sweep(parent string) {
	entries, _ := os.ReadDir(parent) // Creating our own folder reports any trouble.
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), folderPrefix) {
			continue
		}
		left := &folder{root: filepath.Join(parent, entry.Name())}
		if info, err := os.Lstat(left.path(ownerLock)); err != nil || !info.Mode().IsRegular() {
			continue
		}
		left.lock = flock.New(left.path(ownerLock), flock.SetFlag(os.O_RDONLY))
		if free, _ := left.lock.TryLock(); free {
			left.remove()
		}
	}
}
