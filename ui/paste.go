package ui

import (
	"bytes"
	"time"
)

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
