package runner

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// folderStore serves targets that are in no Kubernetes cluster.
type folderStore struct{ dir string }

func (s folderStore) path(name state.Name, extension string) string {
	return filepath.Join(s.dir, filepath.Base(name.Name)+extension)
}

func (s folderStore) list(ctx context.Context, _ string) ([]*Journal, error) {
	files, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var journals []*Journal
	for _, file := range files {
		if name, ok := strings.CutSuffix(file.Name(), ".json"); ok {
			if journal := listed(s.get(ctx, state.Name{Name: name})); journal != nil {
				journals = append(journals, journal)
			}
		}
	}
	return journals, nil
}

func (s folderStore) get(_ context.Context, name state.Name) (*Journal, error) {
	text, err := os.ReadFile(s.path(name, ".json"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errNoJournal
	} else if err != nil {
		return nil, err
	}
	journal, err := decodeJournal(name, text)
	if err == nil {
		journal.cancelledBy = s.cancelledBy(name)
	}
	return journal, err
}

func (s folderStore) cancelledBy(name state.Name) string {
	who, _ := os.ReadFile(s.path(name, ".cancel")) // no file, no request
	return state.Sanitize(string(who))
}

func (s folderStore) create(ctx context.Context, journal *Journal) error {
	_, err := s.save(ctx, journal)
	return err
}

func (s folderStore) save(_ context.Context, journal *Journal) (string, error) {
	text := lo.Must(json.Marshal(journal))
	err := renameio.WriteFile(s.path(journal.Name, ".json"), text, 0o600, renameio.WithStaticPermissions(0o600), renameio.WithTempDir(s.dir))
	return s.cancelledBy(journal.Name), err
}

func (s folderStore) askToCancel(_ context.Context, name state.Name) error {
	return os.WriteFile(s.path(name, ".cancel"), []byte(kube.Person()), 0o600)
}

func (s folderStore) remove(_ context.Context, name state.Name) error {
	_ = os.Remove(s.path(name, ".cancel"))
	return os.Remove(s.path(name, ".json"))
}

func (s folderStore) lockPath(workload string) string {
	return filepath.Join(s.dir, fmt.Sprintf("%.12x.lock", sha256.Sum256([]byte(workload))))
}

func (s folderStore) lock(_ context.Context, workload state.Name, purpose string, _ func(*kube.HeldError)) (heldLock, error) {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot keep the journal in the state folder: %w; choose another with --state-dir", err)
	}
	file := flock.New(s.lockPath(workload.Name))
	got, err := file.TryLock()
	if err != nil {
		return nil, err
	}
	if !got {
		return nil, s.holder(workload.Name)
	}
	note := fmt.Sprintf("%s pid %d\n%s", kube.Person(), os.Getpid(), purpose)
	_ = os.WriteFile(file.Path(), []byte(note), 0o600) // it only names the holder to others
	return fileLock{file}, nil
}

func (s folderStore) holder(workload string) *kube.HeldError {
	note, _ := os.ReadFile(s.lockPath(workload))
	holder, purpose, _ := strings.Cut(string(note), "\n")
	return &kube.HeldError{Holder: state.Sanitize(holder), Purpose: state.Sanitize(purpose), Renewing: true}
}

// workedBy names the process that is running the operation, if one is.
func (s folderStore) workedBy(journal *Journal) string {
	file := flock.New(s.lockPath(journal.Workloads[0]))
	if free, err := file.TryRLock(); free || err != nil {
		_ = file.Unlock()
		return ""
	}
	if held := s.holder(journal.Workloads[0]); journal.isPurpose(held.Purpose) {
		return held.Holder
	}
	return ""
}

// fileLock cannot be lost while the process lives.
type fileLock struct{ file *flock.Flock }

func (fileLock) Context() context.Context { return context.Background() }
func (fileLock) Err() error               { return nil }
func (l fileLock) Release()               { _ = l.file.Unlock() }
