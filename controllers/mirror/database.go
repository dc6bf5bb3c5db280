package mirror

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"syscall"

	"modernc.org/sqlite"
	sqlitelib "modernc.org/sqlite/lib"
)

const (
	fileName      = "mirror.db"
	schemaVersion = 1
	pageSize      = 4096
)

// Times are Unix nanoseconds. An object with no body is known to be gone.
const tables = `
CREATE TABLE IF NOT EXISTS objects (
	resource TEXT NOT NULL, selector TEXT NOT NULL, namespace TEXT NOT NULL, name TEXT NOT NULL,
	uid TEXT NOT NULL, version INTEGER NOT NULL, seen INTEGER NOT NULL, body BLOB,
	PRIMARY KEY (resource, namespace, name, selector));
CREATE TABLE IF NOT EXISTS subsets (
	resource TEXT NOT NULL, selector TEXT NOT NULL, namespace TEXT NOT NULL,
	state TEXT NOT NULL, as_of INTEGER NOT NULL,
	PRIMARY KEY (resource, selector, namespace));
CREATE TABLE IF NOT EXISTS notes (
	topic TEXT NOT NULL, namespace TEXT NOT NULL, name TEXT NOT NULL, seen INTEGER NOT NULL, body BLOB NOT NULL,
	PRIMARY KEY (topic, namespace, name));`

type newerError struct{ version int }

func (e newerError) Error() string { return fmt.Sprintf("it is in format %d", e.version) }

// database is one open file.
type database struct {
	*sql.DB
	path string
	file fs.FileInfo
}

func address(path, options string) string {
	return (&url.URL{Scheme: "file", Path: path, RawQuery: "_pragma=busy_timeout(1000)&" + options}).String()
}

// openDatabase gives a database that can at least be read.
func openDatabase(ctx context.Context, dir string, size int64) (*database, error) {
	path, err := filepath.Abs(filepath.Join(dir, fileName))
	if err != nil {
		return nil, err
	}
	d := &database{path: path}
	if d.file, err = ensureFile(path); err != nil {
		return nil, err
	}
	version, err := versionAt(ctx, path)
	if err == nil && version > schemaVersion {
		err = newerError{version}
	}
	if err == nil {
		d.DB, err = sql.Open("sqlite", address(path, fmt.Sprintf(
			"_txlock=immediate&_pragma=synchronous(NORMAL)&_pragma=journal_size_limit(4194304)&_pragma=max_page_count(%d)", size/pageSize)))
	}
	if err != nil {
		return nil, d.setAsideIfCorrupt(err)
	}
	d.SetMaxOpenConns(3)
	if version == 0 {
		if err := d.create(ctx); err != nil {
			_ = d.Close()
			return nil, d.setAsideIfCorrupt(err)
		}
	}
	return d, nil
}

// ensureFile makes the file private before SQLite sees it, which gives its other files the same
// mode. It opens no existing file, since closing one would drop this process's locks on it.
func ensureFile(path string) (fs.FileInfo, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if created, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600); err == nil {
		_ = created.Close()
	} else if !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return os.Stat(path)
}

// versionAt only reads, so that a store of a newer ballast stays as it is.
func versionAt(ctx context.Context, path string) (version int, err error) {
	db, err := sql.Open("sqlite", address(path, "mode=ro"))
	if err != nil {
		return 0, err
	}
	defer func() { _ = db.Close() }()
	return version, db.QueryRowContext(ctx, "PRAGMA user_version").Scan(&version)
}

func (d *database) create(ctx context.Context) error {
	if _, err := d.ExecContext(ctx, "PRAGMA auto_vacuum=INCREMENTAL; PRAGMA journal_mode=WAL"); err != nil {
		return err
	}
	return d.execAtomically(ctx, fmt.Sprintf("%s PRAGMA user_version=%d", tables, schemaVersion))
}

func (d *database) execAtomically(ctx context.Context, statements string, arguments ...any) error {
	return d.transact(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, statements, arguments...)
		return err
	})
}

func (d *database) transact(ctx context.Context, work func(*sql.Tx) error) error {
	tx, err := d.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := work(tx); err != nil {
		_ = tx.Rollback()
		return err
	}
	return tx.Commit()
}

// replaced reports whether the path has come to name another file, or none.
func (d *database) replaced() bool {
	now, err := os.Stat(d.path)
	return err != nil || !os.SameFile(now, d.file)
}

// setAsideIfCorrupt passes err on. Another process may have rebuilt the file already.
func (d *database) setAsideIfCorrupt(err error) error {
	if isCorrupt(err) && !d.replaced() {
		_ = os.Remove(d.path + "-wal")
		_ = os.Remove(d.path + "-shm")
		return errors.Join(err, os.Rename(d.path, d.path+".corrupt"))
	}
	return err
}

func codeOf(err error) int {
	if failure := (*sqlite.Error)(nil); errors.As(err, &failure) {
		return failure.Code() & 0xff
	}
	return 0
}

// isCorrupt counts SQLITE_ERROR too: with our fixed statements it means tables that are not ours.
func isCorrupt(err error) bool {
	code := codeOf(err)
	return code == sqlitelib.SQLITE_CORRUPT || code == sqlitelib.SQLITE_NOTADB || code == sqlitelib.SQLITE_ERROR
}

func isFull(err error) bool {
	return codeOf(err) == sqlitelib.SQLITE_FULL || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// explain words a failure for the header: what is wrong first, since a narrow screen cuts the end.
func explain(err error, dir string) string {
	path := filepath.Join(dir, fileName)
	switch code := codeOf(err); {
	case errors.As(err, new(newerError)):
		return fmt.Sprintf("the mirror was written by a newer ballast, and is not used: upgrade, or pass --state-dir (%s: %v)", path, err)
	case isCorrupt(err):
		return fmt.Sprintf("the mirror was corrupt, and is rebuilt from live data; the old file is %s.corrupt", path)
	case isFull(err):
		return fmt.Sprintf("the mirror is full, and falls behind: free disk space, or raise --mirror-size (%s)", path)
	case code == sqlitelib.SQLITE_BUSY || code == sqlitelib.SQLITE_LOCKED:
		return fmt.Sprintf("the mirror is locked, and falls behind: end the program that holds %s", path)
	case code == sqlitelib.SQLITE_READONLY || code == sqlitelib.SQLITE_CANTOPEN || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS):
		return fmt.Sprintf("the mirror is read-only, and falls behind: make it writable, or pass --state-dir (%s)", path)
	}
	return fmt.Sprintf("the mirror cannot be written: check the disk, or pass --state-dir (%s: %v)", path, err)
}
