package history

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
)

const (
	writeEvery = time.Second
	// beatEvery is how often a quiet segment's end is moved on.
	beatEvery  = 5 * time.Second
	retryAfter = time.Minute
	// A segment ends after so many changes, so that a jump reads little, and in time for the bound on age.
	segmentChanges = 20_000
	segmentTime    = 6 * time.Hour
	// maxPending bounds the changes that wait for a slow disk. Past it there is a gap.
	maxPending = 100_000
)

// Recorder writes a store's changes to a folder. No change waits for the disk.
type Recorder struct {
	Folder
	Store *state.Store
	// Heard gives the time at which the server was last heard from.
	Heard func() time.Time
	// SleptSince reports whether this process was stopped for a while after a time.
	SleptSince func(time.Time) bool
	// Report is told what keeps history from being written, and "" once nothing does.
	Report func(problem string)

	mu sync.Mutex
	// pending is nil while no segment is open, or changes were dropped.
	pending []noted

	writing  sync.Mutex
	open     *openSegment
	failedAt time.Time
}

type openSegment struct {
	head
	file    *os.File
	buffer  *bufio.Writer
	zipped  *gzip.Writer
	status  state.Status
	changes int
	// last is the time of the last line, and looked that of the last write.
	last   int64
	looked time.Time
}

// Follow begins to take the store's changes. Run writes them.
func (r *Recorder) Follow() {
	for _, t := range tables {
		t.follow(r.Store, func(n noted) {
			r.mu.Lock()
			defer r.mu.Unlock()
			if n.at = time.Now().UnixNano(); len(r.pending) >= maxPending {
				r.pending = nil
			} else if r.pending != nil {
				r.pending = append(r.pending, n)
			}
		})
	}
}

// Run writes until ctx ends.
func (r *Recorder) Run(ctx context.Context) {
	ticker := time.NewTicker(writeEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			r.write(beatEvery)
		case <-ctx.Done():
			r.Flush()
			r.writing.Lock()
			defer r.writing.Unlock()
			r.close()
			return
		}
	}
}

// Flush writes all that has been seen.
func (r *Recorder) Flush() { r.write(0) }

func (r *Recorder) write(beat time.Duration) {
	r.writing.Lock()
	defer r.writing.Unlock()
	if time.Since(r.failedAt) < retryAfter {
		return
	}
	if err := r.advance(beat); err != nil {
		r.close()
		r.failedAt = time.Now()
		r.Report(fmt.Sprintf("history is not being kept: check the disk, or pass --state-dir (%s: %v)", r.Dir, cmp.Or(errors.Unwrap(err), err)))
	} else if !r.failedAt.IsZero() && r.open != nil {
		r.failedAt = time.Time{}
		r.Report("")
	}
}

func (r *Recorder) take() (now time.Time, pending []noted) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pending, r.pending = r.pending, []noted{}
	return time.Now().Round(0), pending // the wall clock runs on while a laptop sleeps
}

func (r *Recorder) advance(beat time.Duration) error {
	status := r.Store.Status()
	now, pending := r.take()
	if s := r.open; s != nil {
		awake := pending != nil && !r.SleptSince(s.looked) && !now.Before(s.looked)
		if !awake {
			r.close()
		} else if status.Link.State != state.Online {
			// What followed the server's last word was not seen.
			err := s.add(pending, lo.Latest(s.From, lo.Earliest(now, r.Heard())))
			r.close()
			return err
		} else if err := r.extend(s, status, pending, now, beat); err != nil {
			return err
		}
	}
	if r.open == nil && status.Observing() && len(status.Sources) > 0 {
		return r.begin(status, now)
	}
	return nil
}

func (r *Recorder) extend(s *openSegment, status state.Status, pending []noted, now time.Time, beat time.Duration) error {
	if s.looked = now; !reflect.DeepEqual(status, s.status) {
		s.status, pending = status, append(pending, noted{change{at: now.UnixNano(), key: keyOf(statusTable, "", ""), notable: true}, status})
	}
	if len(pending) == 0 && now.Sub(s.Until) < beat {
		return nil
	} else if err := s.add(pending, now); err != nil {
		return err
	}
	info, err := s.file.Stat()
	if s.changes += len(pending); err == nil && (s.changes >= segmentChanges || now.Sub(s.From) > min(segmentTime, r.Retention/4) || info.Size() > r.Size/8 && s.changes > 1000) {
		r.close()
	}
	return err
}

func (r *Recorder) begin(status state.Status, now time.Time) error {
	r.mu.Lock()
	if r.pending == nil {
		r.pending = []noted{}
	}
	r.mu.Unlock()
	if err := os.MkdirAll(r.Dir, 0o700); err != nil {
		return err
	}
	r.sweep(now)
	file, err := os.CreateTemp(r.Dir, fmt.Sprintf("%d-*%s", now.Unix(), suffix))
	if err != nil {
		return err
	}
	s := &openSegment{head: head{state.Span{From: now, Until: now}, status.Namespaces}, file: file, buffer: bufio.NewWriter(file), status: status, last: now.UnixNano(), looked: now}
	r.open, s.zipped = s, gzip.NewWriter(s.buffer)
	_, _ = s.buffer.WriteString(s.String()) // its error is kept for the flush
	err = s.encode(noted{change{key: keyOf(statusTable, "", "")}, status})
	for _, name := range slices.Sorted(maps.Keys(tables)) {
		tables[name].list(r.Store, func(n noted) { err = cmp.Or(err, s.encode(n)) })
	}
	return cmp.Or(err, s.add(nil, now))
}

func (s *openSegment) encode(n noted) (err error) {
	if s.last = max(s.last, n.at); n.value != nil {
		n.row, err = codec.Marshal(n.value)
	}
	if n.at = s.last; err == nil {
		_, err = n.writeTo(s.zipped)
	}
	return err
}

// add moves the end on only once the changes are in the file, so that a crash claims no time too much.
func (s *openSegment) add(changes []noted, until time.Time) (err error) {
	for _, n := range changes {
		err = cmp.Or(err, s.encode(n))
	}
	s.last = max(s.last, until.UnixNano())
	_, _ = fmt.Fprintln(s.zipped, s.last) // its error is kept for the flush
	if err = cmp.Or(err, s.zipped.Flush(), s.buffer.Flush()); err == nil {
		s.Until = until
		_, err = s.file.WriteAt([]byte(s.String()), 0)
	}
	return err
}

func (r *Recorder) close() {
	if s := r.open; s != nil {
		// The head vouches only for what was flushed before.
		_, _, _ = s.zipped.Close(), s.buffer.Flush(), s.file.Close()
	}
	r.open = nil
}
