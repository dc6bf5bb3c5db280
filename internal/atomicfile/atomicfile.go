// Package atomicfile writes a file so that a reader, or a crash, finds the old content or the new.
package atomicfile

import (
	"errors"
	"os"
	"path/filepath"
)

// Write returns once text is on the disk at path, which only its owner may read.
func Write(path string, text []byte) error {
	draft, err := os.CreateTemp(filepath.Dir(path), ".ballast-draft-")
	if err != nil {
		return err
	}
	_, err = draft.Write(text)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		_ = os.Remove(draft.Name())
	}
	return err
}
