package serve

import (
	"bufio"
	"encoding/json"
	"io"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/ballast-ops/ballast/controllers/mirror"
)

// stream hands on a watch one whole event at a time, and ends it cleanly when the link breaks, so
// that the client watches again.
type stream struct {
	io.Closer
	keeper *keeper
	call   *call
	lines  *bufio.Reader
	rest   []byte
	heard  func() time.Time
	// initial gathers the list that a watch may begin with.
	initial *mirror.List
	// unbroken is true where the watch goes on from a list that was stored.
	unbroken bool
}

func (k *keeper) watch(c *call, body io.ReadCloser, heard func() time.Time) io.ReadCloser {
	s := &stream{Closer: body, keeper: k, call: c, lines: bufio.NewReader(body), heard: heard}
	if c.query.Get("sendInitialEvents") == "true" {
		s.initial = &mirror.List{}
		return s
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	reached, known := k.reached[c.subset]
	s.unbroken = known && reached == c.query.Get("resourceVersion")
	return s
}

func (s *stream) Read(buffer []byte) (int, error) {
	if len(s.rest) == 0 {
		line, err := s.lines.ReadBytes('\n')
		if err == nil {
			s.note(line)
		}
		if s.unbroken {
			s.keeper.mirror.Current(s.call.subset, s.heard())
		}
		if err != nil {
			return 0, io.EOF
		}
		s.rest = line
	}
	n := copy(buffer, s.rest)
	s.rest = s.rest[n:]
	return n, nil
}

func (s *stream) note(line []byte) {
	var event metav1.WatchEvent
	_ = json.Unmarshal(line, &event) // it then has no type
	e, objects, ok := open(s.call, event.Object.Raw, false)
	subset, kind := s.call.subset, watch.EventType(event.Type)
	switch {
	case kind == watch.Bookmark && s.initial != nil && e.Metadata.Annotations[metav1.InitialEventsAnnotationKey] == "true":
		s.initial.Version = e.Metadata.ResourceVersion
		s.keeper.listed(subset, *s.initial)
		s.initial, s.unbroken = nil, true
	case kind == watch.Bookmark:
	case !ok:
		s.initial, s.unbroken = nil, false
	case s.initial != nil:
		s.initial.Objects = append(s.initial.Objects, objects...)
	default:
		for _, object := range objects {
			if kind == watch.Deleted {
				s.keeper.mirror.Delete(subset, object)
			} else {
				s.keeper.mirror.Put(subset, object)
			}
		}
	}
	if s.unbroken {
		s.keeper.reach(subset, e.Metadata.ResourceVersion)
	}
}
