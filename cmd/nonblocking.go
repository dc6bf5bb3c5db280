package cmd

import (
	"bytes"
	"io"
	"sync/atomic"
	"time"
)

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
	if !s.stalled.Load() {
		select {
		case <-next.written:
		case <-time.After(stallAfter):
			s.stalled.Store(true)
		}
	}
	return len(line), nil
}
