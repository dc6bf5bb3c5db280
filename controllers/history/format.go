// Package history keeps every change of the rows, so that any view can be shown as it was.
// docs/history.md describes the format.
package history

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ballast-ops/ballast/internal/state"
)

const (
	formatVersion = 1
	segmentMagic  = "ballast-history"
	// headLayout has times of a fixed width, so that the end can be moved on in place.
	headLayout = segmentMagic + " %d %019d %019d %s\n"
	// maxBytes bounds the lines of a segment, and those of a whole recording.
	maxBytes = 512 << 20
)

var errNewer = errors.New("it was written by a newer ballast; use that version")

// head says what a segment covers. One process writes a segment, while its rows follow the cluster.
type head struct {
	state.Span
	// namespaces is empty for all.
	namespaces []string
}

func (h head) String() string {
	return fmt.Sprintf(headLayout, formatVersion, h.From.UnixNano(), h.Until.UnixNano(), cmp.Or(strings.Join(h.namespaces, ","), "*"))
}

func parseHead(line string) (h head, _ error) {
	var version int
	var from, until int64
	var namespaces string
	if _, err := fmt.Sscanf(line, segmentMagic+" %d %d %d %s", &version, &from, &until, &namespaces); version > formatVersion {
		return h, errNewer
	} else if err != nil || from <= 0 || until < from {
		return h, errors.New("the head of a segment is damaged")
	}
	if h.Span = (state.Span{From: time.Unix(0, from), Until: time.Unix(0, until)}); namespaces != "*" {
		h.namespaces = strings.Split(namespaces, ",")
	}
	return h, nil
}

// covers reports whether the segment has all of some namespaces. None means all.
func (h head) covers(namespaces []string) bool {
	return len(h.namespaces) == 0 || len(namespaces) > 0 && !slices.ContainsFunc(namespaces, func(namespace string) bool { return !slices.Contains(h.namespaces, namespace) })
}

func (h head) touches(namespaces []string) bool {
	return len(namespaces) == 0 || slices.ContainsFunc(namespaces, func(namespace string) bool { return h.covers([]string{namespace}) })
}

// change is one line: a row as it became, or with no row its end. A segment begins with all its rows.
// A line with only a time says that nothing else had changed by then.
type change struct {
	at int64
	// notable is false where only a figure has moved, such as a lag.
	notable bool
	// key is the table, the namespace and the row's ID, with tabs between.
	key string
	row []byte
	// previous is the index of the last change with that key, or -1.
	previous int
}

func keyOf(table, namespace, id string) string {
	return table + "\t" + namespace + "\t" + strconv.Quote(id)
}

func (c change) fields() (table, namespace, id string) {
	table, rest, _ := strings.Cut(c.key, "\t")
	namespace, rest, _ = strings.Cut(rest, "\t")
	id, _ = strconv.Unquote(rest)
	return table, namespace, id
}

func (c change) writeTo(out io.Writer) (int, error) {
	mark := '.'
	if c.notable {
		mark = '!'
	}
	return fmt.Fprintf(out, "%d\t%c\t%s\t%s\n", c.at, mark, c.key, c.row)
}

// segment is one in memory. Its rows are decoded only when they are shown.
type segment struct {
	head
	changes []change
	// moments are the times to step to: its start, and the end of each burst of notable changes.
	moments []int64
	// reached is the time of its last line.
	reached int64
}

const (
	burstPause = int64(20 * time.Millisecond)
	burstLimit = int64(500 * time.Millisecond)
)

// parseSegment keeps pointers into lines.
func parseSegment(h head, lines []byte) (*segment, error) {
	s, last := &segment{head: h, moments: []int64{h.From.UnixNano()}}, map[string]int{}
	at, burst := h.From.UnixNano(), int64(0)
	for line := range bytes.Lines(lines) {
		fields := bytes.SplitN(bytes.TrimSuffix(line, []byte("\n")), []byte("\t"), 6)
		next, err := strconv.ParseInt(string(fields[0]), 10, 64)
		if err != nil || next < at || len(fields) != 1 && (len(fields) != 6 || tables[string(fields[2])] == nil) {
			return nil, fmt.Errorf("line %d of a segment is damaged", len(s.changes)+1)
		} else if at, s.reached = next, next; at > h.Until.UnixNano() || len(fields) == 1 {
			continue
		}
		c := change{at: at, notable: string(fields[1]) == "!", key: string(bytes.Join(fields[2:5], []byte("\t"))), row: fields[5]}
		c.previous, last[c.key] = last[c.key]-1, len(s.changes)+1
		s.changes = append(s.changes, c)
		if end := &s.moments[len(s.moments)-1]; c.notable && at-*end < burstPause && at-burst < burstLimit {
			*end = at
		} else if c.notable && at > *end {
			s.moments, burst = append(s.moments, at), at
		}
	}
	return s, nil
}

// count is how many changes had happened by a time.
func (s *segment) count(at time.Time) int {
	n, _ := slices.BinarySearchFunc(s.changes, at.UnixNano()+1, func(c change, at int64) int { return cmp.Compare(c.at, at) })
	return n
}

// between gives the last word on each row that differs after from changes and after to changes.
func (s *segment) between(from, to int) map[string]change {
	differing := map[string]change{}
	for i := from; i < to; i++ {
		differing[s.changes[i].key] = s.changes[i]
	}
	for i := from - 1; i >= to; i-- {
		if c := s.changes[i]; c.previous >= 0 {
			differing[c.key] = s.changes[c.previous]
		} else {
			differing[c.key] = change{key: c.key}
		}
	}
	return differing
}
