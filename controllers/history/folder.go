package history

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
)

const suffix = ".history"

// Source is where segments are kept: a Folder or a Recording.
type Source interface {
	// entries lists them, the oldest first.
	entries() []entry
}

type entry struct {
	head
	name string
	load func() (*segment, error)
}

// Folder holds the segments of one cluster and user. Any number of processes may write to it.
type Folder struct {
	Dir string
	// Size is in bytes.
	Size      int64
	Retention time.Duration
}

// entries leaves out what it cannot read, which then shows as a gap.
func (f Folder) entries() (all []entry) {
	files, _ := os.ReadDir(f.Dir)
	for _, file := range files {
		path := filepath.Join(f.Dir, file.Name())
		if !strings.HasSuffix(path, suffix) || !file.Type().IsRegular() {
			continue
		} else if s, err := readSegment(path, false); err == nil {
			all = append(all, entry{s.head, path, func() (*segment, error) { return readSegment(path, true) }})
		}
	}
	slices.SortFunc(all, func(a, b entry) int { return a.From.Compare(b.From) })
	return all
}

func readSegment(path string, whole bool) (*segment, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	in := bufio.NewReaderSize(file, 64<<10)
	line, _ := in.ReadSlice('\n')
	h, err := parseHead(string(line))
	if err != nil || !whole {
		return &segment{head: h}, err
	}
	var lines bytes.Buffer
	zipped, err := gzip.NewReader(in)
	if err == nil {
		_, err = lines.ReadFrom(io.LimitReader(zipped, maxBytes))
	}
	// An open segment has no trailer yet, and may be in the middle of a write.
	if lines.Truncate(bytes.LastIndexByte(lines.Bytes(), '\n') + 1); errors.Is(err, io.ErrUnexpectedEOF) && lines.Len() > 0 {
		err = nil
	}
	var s *segment
	if err == nil {
		s, err = parseSegment(h, lines.Bytes())
	}
	if err != nil {
		return nil, fmt.Errorf("the history in %s is damaged: %w; delete that file, and its time becomes a gap", path, err)
	}
	// If lines were lost, nothing is known past the last that was not.
	s.Until = lo.Earliest(s.Until, time.Unix(0, s.reached))
	return s, nil
}

// sweep deletes the oldest segments, and leaves room for a new one.
func (f Folder) sweep(now time.Time) {
	files, _ := os.ReadDir(f.Dir)
	room := f.Size - f.Size/8
	for _, file := range slices.Backward(files) {
		if info, err := file.Info(); err == nil && strings.HasSuffix(file.Name(), suffix) {
			// One that is this fresh may be open in another process.
			if room -= info.Size(); room < 0 && now.Sub(info.ModTime()) > 2*beatEvery || now.Sub(info.ModTime()) > f.Retention {
				_ = os.Remove(filepath.Join(f.Dir, file.Name()))
			}
		}
	}
}

// Expire is sweep for a process that records nothing: another may have been given more room.
func (f Folder) Expire(now time.Time) { Folder{f.Dir, math.MaxInt64, f.Retention}.sweep(now) }

// Watched gives the times at which a namespace was recorded. An empty one means all namespaces.
func Watched(source Source, namespace string) []state.Span {
	return lo.FilterMap(source.entries(), func(e entry, _ int) (state.Span, bool) { return e.Span, e.covers(lo.Compact([]string{namespace})) })
}
