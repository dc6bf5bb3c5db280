package cmd

import (
	"bytes"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/ballast-ops/ballast/internal/config"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const logLimit = 4 << 20

// openLog is standard error when headless, and otherwise a file, since the terminal belongs to the user.
func openLog(options config.Options, process state.Process) io.Writer {
	if process.Unattended {
		return newNonBlockingWriter(os.Stderr)
	}
	return &logFile{path: filepath.Join(options.StateDir, "ballast.log")}
}

func newLogger(out io.Writer, format string, hints state.Hints) *slog.Logger {
	settings := &slog.HandlerOptions{ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
		if kind := attr.Value.Kind(); attr.Key != slog.LevelKey && (kind == slog.KindString || kind == slog.KindAny) {
			attr.Value = slog.StringValue(hints.Text(state.Sanitize(attr.Value.String())))
		}
		return attr
	}}
	if format == "json" {
		return slog.New(slog.NewJSONHandler(out, settings))
	}
	return slog.New(slog.NewTextHandler(out, settings))
}

// quietLibraries drops what client-go says by itself: ballast reports the same errors where they matter.
func quietLibraries() { klog.SetLogger(logr.Discard()) }

// logFile opens at its first line, so that a run with nothing to say leaves no file. It keeps
// one older file, and never fails its caller.
type logFile struct {
	path string
	mu   sync.Mutex
}

func (l *logFile) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = os.MkdirAll(filepath.Dir(l.path), 0o700)
	if info, err := os.Stat(l.path); err == nil && info.Size() > logLimit {
		_ = os.Rename(l.path, l.path+".1")
	}
	if file, err := os.OpenFile(l.path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600); err == nil {
		_, _ = file.Write(line)
		_ = file.Close()
	}
	return len(line), nil
}

const (
	queuedLines = 4096
	// stallAfter is how long one write may take before its reader counts as stalled.
	stallAfter = 250 * time.Millisecond
)

// nonBlockingWriter keeps a terminal or pipe that has stopped reading from stalling whoever logs. While the
// reader keeps up, Write returns once the line is out, so none is lost at exit. While it does not,
// lines wait in a queue, and those that do not fit are dropped.
type nonBlockingWriter struct {
	queue   chan queuedLine
	stalled atomic.Bool
}

type queuedLine struct {
	line    []byte
	written chan struct{}
}

func newNonBlockingWriter(out io.Writer) *nonBlockingWriter {
	s := &nonBlockingWriter{queue: make(chan queuedLine, queuedLines)}
	go func() {
		for next := range s.queue {
			_, _ = out.Write(next.line)
			if len(s.queue) == 0 {
				s.stalled.Store(false)
			}
			close(next.written)
		}
	}()
	return s
}

func (s *nonBlockingWriter) Write(line []byte) (int, error) {
	next := queuedLine{bytes.Clone(line), make(chan struct{})}
	select {
	case s.queue <- next:
	default:
		return len(line), nil
	}
	if !s.stalled.Load() && !worker.ClosedWithin(next.written, stallAfter) {
		s.stalled.Store(true)
	}
	return len(line), nil
}
