package mirror

import (
	"bufio"
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ballast-ops/ballast/internal/state"
)

func many(namespace string, count, version int) (texts []string) {
	for i := range count {
		texts = append(texts, fmt.Sprintf("%s/p%05d %s-%d %d", namespace, i, strings.Repeat("u", 200), i, version))
	}
	return texts
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func filled(t *testing.T) (config Config, path string) {
	config = configIn(filepath.Join(t.TempDir(), "with space?#%"))
	s := open(t, config)
	s.Listed(in("old"), listOf("1", many("old", 300, 1)...))
	s.Close(t.Context())
	return config, filepath.Join(config.Dir, fileName)
}

func sideways(t *testing.T, path, statements string) *sql.DB {
	db, err := sql.Open("sqlite", address(path, ""))
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	db.SetMaxOpenConns(1)
	_, err = db.Exec(statements)
	must(t, err)
	return db
}

func TestTheFilesArePrivate(t *testing.T) {
	config := configIn(filepath.Join(t.TempDir(), "new"))
	s := open(t, config)
	s.follow(in("a"), "a/p u1 1")
	s.want(in("a"), "a/p u1 1")
	for name, want := range map[string]os.FileMode{"": 0o700, fileName: 0o600, fileName + "-wal": 0o600, fileName + "-shm": 0o600} {
		info, err := os.Stat(filepath.Join(config.Dir, name))
		must(t, err)
		if info.Mode().Perm() != want {
			t.Errorf("%q has mode %s", name, info.Mode())
		}
	}
}

func TestACorruptStoreIsSetAsideAndRebuilt(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"no database": func([]byte) []byte { return bytes.Repeat([]byte("junk"), 5000) },
		"cut short":   func(file []byte) []byte { return file[:len(file)/2] },
		"pages ruined": func(file []byte) []byte {
			return append(file[:2*pageSize], bytes.Repeat([]byte{0xff}, len(file)-2*pageSize)...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			config, path := filled(t)
			file, err := os.ReadFile(path)
			must(t, err)
			must(t, os.WriteFile(path, damage(file), 0o600))
			s := open(t, config)
			if known := s.Load(t.Context(), in("old"), func([]byte) {}); known.State == state.Live {
				t.Error("a ruined list counts as complete")
			}
			s.follow(in("a"), "a/p u1 1")
			s.want(in("a"), "a/p u1 1")
			s.wantProblem("corrupt")
			_, err = os.Stat(path + ".corrupt")
			must(t, err)
		})
	}
}

func TestARemovedStoreIsFilledAgain(t *testing.T) {
	config := configIn(filepath.Join(t.TempDir(), "state"))
	s := open(t, config)
	s.follow(in("a"), "a/p u1 1")
	s.Flush(t.Context())
	must(t, os.RemoveAll(config.Dir))
	s.Flush(t.Context())
	open(t, config).want(in("a"), "a/p u1 1")
}

func TestANewerStoreIsLeftUntouched(t *testing.T) {
	config, path := filled(t)
	must(t, sideways(t, path, "PRAGMA user_version=2").Close())
	before, err := os.ReadFile(path)
	must(t, err)
	s := open(t, config)
	s.follow(in("a"), "a/p u1 1")
	s.want(in("old"), "never")
	s.wantProblem("newer ballast")
	s.Close(t.Context())
	if after, _ := os.ReadFile(path); !bytes.Equal(before, after) {
		t.Error("the file has changed")
	}
}

func TestALockedStoreIsReadAndCatchesUpLater(t *testing.T) {
	t.Parallel()
	config, path := filled(t)
	holder := sideways(t, path, "BEGIN IMMEDIATE")
	s := open(t, config)
	s.Listed(in("a"), listOf("1", "a/p u1 1"))
	s.wantProblem("locked")
	s.want(in("old"), strings.Join(many("old", 300, 1), ", "))
	must(t, holder.Close())
	s.want(in("a"), "a/p u1 1")
	s.wantProblem("")
}

func TestTheSizeCapDropsOldSubsetsWhole(t *testing.T) {
	config := configIn(t.TempDir())
	config.Size = 1 << 20
	s := open(t, config)
	s.Listed(in("old"), listOf("1", many("old", 1000, 1)...))
	s.wantProblem("")
	s.follow(in("new"), many("new", 1000, 1)...)
	s.want(in("new"), strings.Join(many("new", 1000, 1), ", "))
	s.want(in("old"), "never")
	s.follow(in("huge"), many("huge", 5000, 1)...)
	s.wantProblem("--mirror-size")
	s.want(in("huge"), "never")
	s.Close(t.Context())
	info, err := os.Stat(filepath.Join(config.Dir, fileName))
	must(t, err)
	if info.Size() > config.Size {
		t.Errorf("the file has %d bytes", info.Size())
	}
}

const asWriter = "BALLAST_TEST_MIRROR_WRITER"

// writeForEver lists a namespace again and again, with a new version for every pod, and prints each
// problem or else a dot.
func writeForEver(dir, namespace string) {
	config := configIn(dir)
	config.Report = func(problem string) { fmt.Println(problem) }
	for m := New(config); ; fmt.Println(".") {
		version := int(time.Now().UnixMicro())
		m.Listed(in(namespace), listOf(fmt.Sprint(version), many(namespace, 100, version)...))
		m.Flush(context.Background())
	}
}

func writerCommand(t *testing.T, program, dir, namespace string) *exec.Cmd {
	command := exec.CommandContext(t.Context(), program, namespace)
	command.Env = []string{asWriter + "=" + dir}
	return command
}

// startWriter gives the first line of a writer, and the way to kill it.
func startWriter(t *testing.T, command *exec.Cmd) (first string, kill func()) {
	out, err := command.StdoutPipe()
	must(t, err)
	must(t, command.Start())
	first, err = bufio.NewReader(out).ReadString('\n')
	must(t, err)
	return first, func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	}
}

func TestFiftyKillsOfTwoWritersLeaveAStoreThatOpens(t *testing.T) {
	t.Parallel()
	config := configIn(t.TempDir())
	for round := range 25 {
		var kills []func()
		for _, namespace := range []string{"a", "b"} {
			first, kill := startWriter(t, writerCommand(t, os.Args[0], config.Dir, namespace))
			kills = append(kills, kill)
			if first != ".\n" && !strings.Contains(first, "locked") {
				t.Fatalf("round %d: %s", round, first)
			}
		}
		for _, kill := range kills {
			time.Sleep(rand.N(10 * time.Millisecond)) // moves the kill about within a write
			kill()
		}
		s := open(t, config)
		if held := s.holds(in("a")); strings.Count(held, "a/p") != 100 {
			t.Fatalf("round %d: the store holds %.100q", round, held)
		}
		var verdict string
		must(t, s.store.db.QueryRow("PRAGMA integrity_check").Scan(&verdict))
		if verdict != "ok" {
			t.Fatalf("round %d: %s", round, verdict)
		}
		s.wantProblem("")
		s.Close(t.Context())
	}
}

func TestAReadOnlyStoreSaysSo(t *testing.T) {
	dir, err := os.MkdirTemp("", "mirror")
	must(t, err)
	t.Cleanup(func() { _ = os.Chmod(dir, 0o700); _ = os.RemoveAll(dir) })
	s := open(t, configIn(dir))
	s.Close(t.Context())
	// Modes mean nothing to root, so root runs a copy of the writer as nobody.
	self, err := os.ReadFile(os.Args[0])
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "writer"), self, 0o755))
	must(t, os.Chmod(filepath.Join(dir, fileName), 0o444))
	must(t, os.Chmod(dir, 0o555))
	command := writerCommand(t, filepath.Join(dir, "writer"), dir, "a")
	if os.Getuid() == 0 {
		command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	}
	first, kill := startWriter(t, command)
	kill()
	if !strings.Contains(first, "read-only") {
		t.Errorf("got %q", first)
	}
}
