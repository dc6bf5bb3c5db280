package history

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
)

const recordingMagic = "ballast-recording"

// Recording is a span of history in one file.
type Recording struct {
	Context    string
	Namespaces []string
	Span       state.Span
	Events     []state.Event

	segments []*segment
}

func (r *Recording) entries() []entry {
	return lo.Map(r.segments, func(s *segment, i int) entry {
		return entry{s.head, fmt.Sprint(i), func() (*segment, error) { return s, nil }}
	})
}

// Player opens the recording at its last moment that was seen.
func (r *Recording) Player() (*Player, error) {
	p := &Player{Source: r, Context: r.Context, Namespaces: r.Namespaces, Events: func() []state.Event { return r.Events }}
	return p, p.Seek(r.End())
}

// End is the last moment that has rows, or else the end of its span.
func (r *Recording) End() time.Time {
	return cmp.Or(lo.Latest(lo.Map(r.segments, func(s *segment, _ int) time.Time { return s.Until })...), r.Span.Until)
}

// Write writes the recording, with the rows that a source has of its span and namespaces, if any.
func (r *Recording) Write(out io.Writer, source Source) (hasRows bool, _ error) {
	var body bytes.Buffer
	zipped := gzip.NewWriter(&body)
	about, err := codec.Marshal(r)
	size, _ := fmt.Fprintf(zipped, "%s\n", about)
	for _, e := range source.entries() {
		if err == nil && e.Overlaps(r.Span) && e.touches(r.Namespaces) {
			var lines []byte
			lines, err = r.cut(e)
			_, _ = zipped.Write(lines) // it writes to memory
			if size, hasRows = size+len(lines), hasRows || len(lines) > 0; size > maxBytes {
				return false, fmt.Errorf("its rows take more than %s: choose a shorter span, or fewer namespaces", state.MemorySize(maxBytes))
			}
		}
	}
	if err = cmp.Or(err, zipped.Close()); err == nil {
		_, err = fmt.Fprintf(out, "%s %d %d\n%s", recordingMagic, formatVersion, size, body.Bytes())
	}
	return hasRows, err
}

func (r *Recording) cut(e entry) ([]byte, error) {
	s, err := e.load()
	if err != nil || !s.Overlaps(r.Span) {
		return nil, err
	}
	h := head{state.Span{From: lo.Latest(s.From, r.Span.From), Until: lo.Earliest(s.Until, r.Span.Until)}, s.namespaces}
	if s.covers(r.Namespaces) {
		h.namespaces = r.Namespaces
	} else if len(r.Namespaces) > 0 {
		h.namespaces = lo.Intersect(s.namespaces, r.Namespaces)
	}
	out, first := bytes.NewBufferString(h.String()), s.between(0, s.count(h.From))
	write := func(c change) {
		if _, namespace, _ := c.fields(); namespace == "" || h.covers([]string{namespace}) {
			_, _ = c.writeTo(out)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(first)) {
		if row := first[key].row; len(row) > 0 {
			write(change{at: h.From.UnixNano(), key: key, row: row})
		}
	}
	for _, c := range s.changes[s.count(h.From):s.count(h.Until)] {
		write(c)
	}
	return out.Bytes(), nil
}

// ReadRecording checks all of a file, and makes its text safe for a terminal.
func ReadRecording(file io.Reader) (*Recording, error) {
	var version, size int
	in := bufio.NewReader(file)
	line, _ := in.ReadSlice('\n')
	switch n, _ := fmt.Sscanf(string(line), recordingMagic+" %d %d", &version, &size); {
	case version > formatVersion:
		return nil, errNewer
	case n != 2 || size < 0:
		return nil, errors.New("it is no recording; make one with `ballast report --recording FILE`")
	case size > maxBytes:
		return nil, fmt.Errorf("it holds more than %s of rows; record a shorter span", state.MemorySize(maxBytes))
	}
	r, err := readBody(in, size)
	if err != nil {
		return nil, fmt.Errorf("it is damaged (%w); copy it again, as a binary file", err)
	}
	return r, nil
}

func readBody(in io.Reader, size int) (*Recording, error) {
	zipped, err := gzip.NewReader(in)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(io.LimitReader(zipped, int64(size)+1))
	if err != nil || len(body) != size {
		return nil, cmp.Or(err, errors.New("its length is wrong"))
	}
	r, parts := &Recording{}, bytes.Split(bytes.TrimSuffix(body, []byte("\n")), []byte("\n"+segmentMagic))
	if codec.Unmarshal(parts[0], r) != nil || r.Span.Until.IsZero() {
		return nil, errors.New("its first line does not describe it")
	}
	state.SanitizeAll(r)
	for _, part := range parts[1:] {
		line, lines, _ := bytes.Cut(part, []byte("\n"))
		h, err := parseHead(state.Sanitize(segmentMagic + string(line)))
		if err != nil {
			return nil, err
		}
		s, err := parseSegment(h, lines)
		for i := 0; err == nil && i < len(s.changes); i++ {
			if c := &s.changes[i]; len(c.row) > 0 {
				name, _, _ := c.fields()
				c.row, err = tables[name].clean(c.row)
			}
		}
		if err != nil {
			return nil, err
		}
		r.segments = append(r.segments, s)
	}
	return r, nil
}
