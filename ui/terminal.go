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

const (
	pasteStart, pasteEnd = "\x1b[200~", "\x1b[201~"
	// pasteLimit is well above what a field holds.
	pasteLimit = 2048
	// floodReads full reads in a row are no typing, but a paste that the terminal did not mark.
	floodReads = 4
	// floodGap of silence ends such a paste.
	floodGap = 200 * time.Millisecond
)

// pasteLimiter drops the bulk of a long paste. bubbletea takes quadratic time over a marked one,
// and each byte of an unmarked one would be a key.
type pasteLimiter struct {
	// tail holds the last bytes, since a mark may come in two reads.
	tail    []byte
	pasting bool
	pasted  int

	fullReads int
	lastRead  time.Time
}

// room is how much to read into a buffer, so that the end mark of a paste that was cut still fits.
func (p *pasteLimiter) room(size int) int {
	if p.pasting {
		return size - len(pasteEnd)
	}
	return size
}

// filter gives what is kept of one read. full means that more input may be waiting.
func (p *pasteLimiter) filter(input []byte, full bool, now time.Time) (kept []byte) {
	flooded := p.fullReads >= floodReads && now.Sub(p.lastRead) < floodGap
	p.lastRead = now
	switch {
	case flooded:
		return nil
	case full && !p.pasting:
		p.fullReads++
	default:
		p.fullReads = 0
	}
	for _, b := range input {
		p.tail = append(p.tail[max(0, len(p.tail)-len(pasteEnd)+1):], b)
		if p.pasting {
			p.pasted++
		}
		cut := p.pasting && p.pasted > pasteLimit
		if !cut {
			kept = append(kept, b)
		}
		switch {
		case !p.pasting && bytes.Equal(p.tail, []byte(pasteStart)):
			p.pasting, p.pasted, p.fullReads = true, 0, 0
		case p.pasting && bytes.Equal(p.tail, []byte(pasteEnd)):
			p.pasting = false
			if cut {
				kept = append(kept, pasteEnd...)
			}
		}
	}
	return kept
}
