package serve

import (
	"bufio"
	"encoding/json"
	"io"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/ballast-ops/ballast/controllers/mirror"
	"github.com/ballast-ops/ballast/internal/kube"
)

// maxTracked bounds the lists that clients have left unfinished, and the subsets that are tracked.
const maxTracked = 200

// recorder puts what passes by into the mirror.
type recorder struct {
	mirror *mirror.Mirror

	mu sync.Mutex
	// unfinished holds the pages so far, by the token that asks for the next.
	unfinished map[string]*mirror.List
	// reached is the version up to which a subset is known with no gap.
	reached map[kube.Subset]string
}

func newRecorder(into *mirror.Mirror) *recorder {
	return &recorder{mirror: into, unfinished: map[string]*mirror.List{}, reached: map[kube.Subset]string{}}
}

// envelope is an object, a list or a table.
type envelope struct {
	Kind     string `json:"kind"`
	Metadata struct {
		ResourceVersion, Continue string
		Annotations               map[string]string
	} `json:"metadata"`
	Items []json.RawMessage `json:"items"`
	Rows  []struct {
		Object json.RawMessage `json:"object"`
	} `json:"rows"`
}

// open gives the objects in an answer. It fails if any cannot be read, so that no list is stored
// with a gap.
func open(c *call, body []byte, isList bool) (e envelope, objects []mirror.Copy, ok bool) {
	if json.Unmarshal(body, &e) != nil || e.Kind == "Status" {
		return e, nil, false
	}
	texts := []json.RawMessage{body}
	if isList || e.Kind == asTable {
		texts = e.Items
		for _, row := range e.Rows {
			texts = append(texts, row.Object)
		}
	}
	for _, text := range texts {
		object, err := mirror.CopyOf(c.subset.Resource, strings.TrimSuffix(e.Kind, "List"), text)
		if err != nil {
			return e, nil, false
		}
		objects = append(objects, object)
	}
	return e, objects, true
}

func (k *recorder) keep(c *call, body []byte) {
	isList := c.kind == mirror.Read && c.name == ""
	e, objects, ok := open(c, body, isList)
	if !ok {
		return
	}
	var list *mirror.List
	if isList {
		list = k.pagesBefore(c)
	}
	if list != nil {
		list.Objects, list.Version = append(list.Objects, objects...), e.Metadata.ResourceVersion
	}
	if list != nil && e.Metadata.Continue == "" {
		k.listed(c.subset, *list)
		return
	}
	for _, object := range objects {
		k.mirror.Put(c.subset, object)
	}
	if list != nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		putBounded(k.unfinished, c.URL.Path+c.subset.Labels+c.subset.Fields+e.Metadata.Continue, list)
	}
}

// pagesBefore is nil for a later page of a list whose start did not come this way.
func (k *recorder) pagesBefore(c *call) *mirror.List {
	token := c.query.Get("continue")
	if token == "" {
		list := &mirror.List{}
		if c.query.Get("resourceVersionMatch") == string(metav1.ResourceVersionMatchExact) {
			return nil
		} else if c.query.Get("resourceVersion") == "" {
			list.Begun = c.began
		}
		return list
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	key := c.URL.Path + c.subset.Labels + c.subset.Fields + token
	defer delete(k.unfinished, key)
	return k.unfinished[key]
}

func putBounded[K comparable, V any](in map[K]V, key K, value V) {
	if _, known := in[key]; !known && len(in) >= maxTracked {
		clear(in)
	}
	in[key] = value
}

func (k *recorder) listed(subset kube.Subset, list mirror.List) {
	k.mirror.Listed(subset, list)
	k.reach(subset, list.Version)
}

func (k *recorder) reach(subset kube.Subset, version string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	putBounded(k.reached, subset, version)
}

// stream hands on a watch one whole event at a time, and ends it cleanly when the link breaks, so
// that the client watches again.
type stream struct {
	io.Closer
	recorder *recorder
	call     *call
	lines    *bufio.Reader
	rest     []byte
	heard    func() time.Time
	// initial gathers the list that a watch may begin with.
	initial *mirror.List
	// unbroken is true where the watch goes on from a list that was stored.
	unbroken bool
}

func (k *recorder) watch(c *call, body io.ReadCloser, heard func() time.Time) io.ReadCloser {
	s := &stream{Closer: body, recorder: k, call: c, lines: bufio.NewReader(body), heard: heard}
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
			s.recorder.mirror.Current(s.call.subset, s.heard())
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
		s.recorder.listed(subset, *s.initial)
		s.initial, s.unbroken = nil, true
	case kind == watch.Bookmark:
	case !ok:
		s.initial, s.unbroken = nil, false
	case s.initial != nil:
		s.initial.Objects = append(s.initial.Objects, objects...)
	default:
		for _, object := range objects {
			if kind == watch.Deleted {
				s.recorder.mirror.Delete(subset, object)
			} else {
				s.recorder.mirror.Put(subset, object)
			}
		}
	}
	if s.unbroken {
		s.recorder.reach(subset, e.Metadata.ResourceVersion)
	}
}
