package cmd

import (
	"os"
	"strings"
	"sync/atomic"
)

// stderrRedirect sits between os.Stderr and the terminal. A credential plugin inherits os.Stderr as
// it was when its client was built, and would write over the screen.
type stderrRedirect struct {
	terminal, pipe *os.File
	capturing      atomic.Bool
	lines          chan string
}

func redirectStderr() (*stderrRedirect, error) {
	from, pipe, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	d := &stderrRedirect{terminal: os.Stderr, pipe: pipe, lines: make(chan string, 8)}
	os.Stderr = pipe
	go func() {
		defer func() { _ = from.Close() }()
		for buffer := make([]byte, 4096); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			if !d.capturing.Load() {
				_, _ = d.terminal.Write(buffer[:n])
			} else if text := strings.TrimSpace(string(buffer[:n])); text != "" && len(d.lines) < cap(d.lines) {
				d.lines <- text
			}
		}
	}()
	return d, nil
}

// capture stops passing text on to the terminal, and hands it over instead.
func (d *stderrRedirect) capture() <-chan string {
	d.capturing.Store(true)
	return d.lines
}

func (d *stderrRedirect) restore() {
	os.Stderr = d.terminal
	_ = d.pipe.Close()
}
