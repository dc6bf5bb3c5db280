package cmd

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// meter prints progress on a goroutine of its own, so that a blocked terminal stalls no work.
type meter struct {
	out     *os.File
	hints   state.Hints
	latest  atomic.Pointer[state.Progress]
	done    chan struct{}
	stopped <-chan struct{}
}

func startMeter(out *os.File, hints state.Hints) *meter {
	m := &meter{out: out, hints: hints, done: make(chan struct{})}
	m.stopped = worker.WhenDone(m.run)
	return m
}

func (m *meter) report(progress state.Progress) {
	progress.Detail = m.hints.Text(progress.Detail)
	m.latest.Store(&progress)
}

func (m *meter) stop() {
	close(m.done)
	worker.ClosedWithin(m.stopped, time.Second)
}

// run redraws one line on a terminal. Elsewhere it adds a line when more than a countdown has changed.
func (m *meter) run() {
	inPlace, every := isTerminal(m.out) && os.Getenv("TERM") != "dumb", 500*time.Millisecond
	if inPlace {
		every = 100 * time.Millisecond
		defer func() { _, _ = fmt.Fprint(m.out, "\r\x1b[K") }()
	}
	var shown state.Progress
	for {
		select {
		case <-m.done:
			// A log must not end on a count that the work has since completed.
			if last := m.latest.Load(); !inPlace && last != nil && last.Total > 0 && last.Done == last.Total && shown.Unit == last.Unit && shown.Done < last.Done {
				_, _ = fmt.Fprintln(m.out, last.String())
			}
			return
		case <-time.After(every):
		}
		progress := m.latest.Load()
		if progress == nil || progress.String() == "" {
			continue
		}
		compared := *progress
		compared.Operation = shown.Operation
		compared.Left = compared.Left.Round(time.Second)
		if !inPlace {
			compared.Left = 0
		}
		if compared == shown {
			continue
		}
		shown = compared
		if inPlace {
			_, _ = fmt.Fprint(m.out, "\r\x1b[K", ansi.Truncate(bar(*progress)+progress.String(), widthOf(m.out)-1, "~"))
		} else {
			_, _ = fmt.Fprintln(m.out, progress.String())
		}
	}
}

func bar(progress state.Progress) string {
	const width = 20
	if progress.Total <= 0 {
		return ""
	}
	filled := int(max(0, min(progress.Done, progress.Total)) * width / progress.Total)
	return "[" + strings.Repeat("#", filled) + strings.Repeat(".", width-filled) + "] "
}
