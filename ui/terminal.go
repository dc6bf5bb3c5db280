package ui

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"regexp"
	"sync/atomic"
	"time"
)

// keyboard sees two things that bubbletea hides: the end of input, and which keys came in one read.
type keyboard struct {
	*os.File
	hangUp context.CancelCauseFunc
	pastes pasteLimiter
}

// lateReply is a terminal's answer to an earlier program's colour query, which would read as keys.
var lateReply = regexp.MustCompile(`\x1b\]\d+;[^\a\x1b]*(\a|\x1b\\)`)

func (k *keyboard) Read(buffer []byte) (int, error) {
	room := k.pastes.room(len(buffer))
	n, err := k.File.Read(buffer[:room])
	if err != nil {
		k.hangUp(errors.New("the terminal went away"))
		return n, io.EOF
	}
	n = copy(buffer, lateReply.ReplaceAll(k.pastes.filter(buffer[:n], n == room, time.Now()), nil))
	// An Enter that came with other keys was typed blind. It becomes ctrl+j, which does all that
	// Enter does except confirm a plan.
	if n > 1 {
		copy(buffer, bytes.ReplaceAll(buffer[:n], []byte("\r"), []byte("\n")))
	}
	return n, nil
}

// unansweredFor is how long a key that changed nothing on screen counts as unanswered.
const unansweredFor = 200 * time.Millisecond

// display knows whether the last key has been answered with a frame. Keys that a link held back
// can come in reads of their own, microseconds apart.
type display struct {
	*os.File
	answered atomic.Bool
	lastKey  time.Time
}

func (d *display) Write(frame []byte) (int, error) {
	d.answered.Store(true)
	return d.File.Write(frame)
}

// awaitAnswer notes that a key has been handled.
func (d *display) awaitAnswer() {
	d.lastKey = time.Now()
	d.answered.Store(false)
}

// behind reports whether a key that comes now was typed before the last one showed.
func (d *display) behind() bool { return !d.answered.Load() && time.Since(d.lastKey) < unansweredFor }
