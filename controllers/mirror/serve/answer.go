package serve

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/ballast-ops/ballast/controllers/mirror"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	// offlineVersion is the resourceVersion of every offline copy. The server refuses an update
	// that carries it, which would otherwise erase the values that the copy lacks.
	offlineVersion = "1"
	// copyAnnotation marks an offline copy.
	copyAnnotation = "ballast.ops/offline-copy"
)

func expired() *metav1.Status {
	return failure(http.StatusGone, metav1.StatusReasonExpired, "the link is back, and what came from the mirror is out of date: list again")
}

// holds reports whether the mirror could answer a call.
func (s *server) holds(ctx context.Context, c *call) bool {
	if c.subset.Resource.Empty() {
		return true
	}
	s.Mirror.Flush(ctx)
	_, _, status := s.load(ctx, c)
	return status == nil || status.Code == http.StatusNotFound
}

// answer gives what the mirror has. why says why the server does not.
func (s *server) answer(w http.ResponseWriter, c *call, why string) {
	if c.subset.Resource.Empty() {
		s.answerDiscovery(w, c)
		return
	}
	s.Mirror.Flush(c.Context())
	objects, known, status := s.load(c.Context(), c)
	if !known.AsOf.IsZero() {
		text := fmt.Sprintf("%s: this is ballast's mirror as of %s, %s ago, which lacks environment values, arguments and ConfigMap data",
			why, state.Timestamp(known.AsOf), state.FormatDuration(time.Since(known.AsOf)))
		if len(known.Only) > 0 {
			text += "; only these namespaces were synced: " + state.JoinMax(known.Only, 5)
		}
		warning, _ := utilnet.NewWarningHeader(299, "-", state.Sanitize(text)) // Sanitize leaves nothing that it refuses
		w.Header().Set("Warning", warning)
	}
	for _, object := range objects {
		mark(object, known.AsOf)
	}
	switch {
	case status != nil:
		status.Message = why + ", and " + status.Message
		reply(w, int(status.Code), status)
	case c.watch:
		s.watchMirror(w, c, objects)
	case c.name != "":
		reply(w, http.StatusOK, shape(c, objects[0]))
	default:
		reply(w, http.StatusOK, s.shapeList(c, objects))
	}
}

func (s *server) load(ctx context.Context, c *call) (objects []*unstructured.Unstructured, known kube.SavedState, status *metav1.Status) {
	what := c.subset.Resource.GroupResource().String()
	never := func() *metav1.Status {
		return failure(http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable, "the mirror has never synced %s, so it cannot say what is there; try again when the link is back", what)
	}
	add := func(body []byte) {
		if object := new(unstructured.Unstructured); object.UnmarshalJSON(body) == nil {
			objects = append(objects, object)
		}
	}
	if c.name != "" {
		what += " " + strconv.Quote(c.name)
		body, asOf, err := s.Mirror.Get(ctx, c.subset.Resource, c.object())
		if errors.Is(err, mirror.ErrGone) {
			return nil, kube.SavedState{AsOf: asOf}, failure(http.StatusNotFound, metav1.StatusReasonNotFound, "%s was not found when last read", what)
		}
		add(body)
		if len(objects) == 0 {
			return nil, known, never()
		}
		return objects, kube.SavedState{AsOf: asOf}, nil
	}
	if c.query.Get("continue") != "" {
		return nil, known, failure(http.StatusGone, metav1.StatusReasonExpired, "the list broke off; ask for it again")
	}
	// The list of everything serves any selector. Failing that, this very selection may have been read.
	everything := c.subset
	everything.Labels, everything.Fields = "", ""
	listed := s.Mirror.Load(ctx, everything, add)
	if listed.State == state.Live {
		objects, status = selected(c, objects)
	}
	if everything != c.subset {
		fromEverything := objects
		objects = nil
		if exact := s.Mirror.Load(ctx, c.subset, add); exact.State == state.Live && (listed.State != state.Live || status != nil || exact.AsOf.After(listed.AsOf)) {
			listed, status = exact, nil
		} else {
			objects = fromEverything
		}
	}
	if listed.State != state.Live {
		if c.subset.Namespace != "" {
			what += " in " + c.subset.Namespace
		}
		return nil, known, never()
	}
	return objects, listed, status
}

func mark(object *unstructured.Unstructured, asOf time.Time) {
	annotations := map[string]string{copyAnnotation: "as of " + asOf.UTC().Format(time.RFC3339) + "; only some fields are kept, so do not apply it"}
	maps.Copy(annotations, object.GetAnnotations())
	object.SetAnnotations(annotations)
	object.SetResourceVersion(offlineVersion)
}

// shape gives one object in the form that was asked for.
func shape(c *call, object *unstructured.Unstructured) any {
	switch c.form {
	case asTable:
		return tableOf(c, object)
	case asMetadata:
		return map[string]any{"apiVersion": metav1.SchemeGroupVersion.String(), "kind": asMetadata, "metadata": object.Object["metadata"]}
	}
	return object.Object
}

func (s *server) shapeList(c *call, objects []*unstructured.Unstructured) any {
	if c.form == asTable {
		return tableOf(c, objects...)
	}
	list := struct {
		metav1.TypeMeta
		Metadata metav1.ListMeta `json:"metadata"`
		Items    []any           `json:"items"`
	}{s.typeOf(c, objects), metav1.ListMeta{ResourceVersion: offlineVersion}, []any{}}
	list.Kind += "List"
	for _, object := range objects {
		list.Items = append(list.Items, shape(c, object))
	}
	return list
}

func (s *server) typeOf(c *call, objects []*unstructured.Unstructured) metav1.TypeMeta {
	if c.form == asMetadata {
		return metav1.TypeMeta{APIVersion: metav1.SchemeGroupVersion.String(), Kind: asMetadata}
	}
	if len(objects) > 0 {
		return metav1.TypeMeta{APIVersion: objects[0].GetAPIVersion(), Kind: objects[0].GetKind()}
	}
	return metav1.TypeMeta{APIVersion: c.subset.Resource.GroupVersion().String(), Kind: s.kindOf(c.Context(), c.subset.Resource)}
}

// watchMirror replays the objects where the client has none, and is then silent until the link is
// back. A client that holds offline copies is told to list again; any other goes on where it was.
func (s *server) watchMirror(w http.ResponseWriter, c *call, objects []*unstructured.Unstructured) {
	w.Header().Set("Content-Type", "application/json")
	send := func(kind watch.EventType, object any) {
		_ = json.NewEncoder(w).Encode(struct { // the client has gone
			Type   watch.EventType `json:"type"`
			Object any             `json:"object"`
		}{kind, object})
	}
	from, wantsList := c.query.Get("resourceVersion"), c.query.Get("sendInitialEvents") == "true"
	replays := wantsList || (from == "" || from == "0") && c.query.Get("sendInitialEvents") != "false"
	if replays {
		for _, object := range objects {
			send(watch.Added, shape(c, object))
		}
	}
	if wantsList {
		send(watch.Bookmark, metav1.PartialObjectMetadata{TypeMeta: s.typeOf(c, objects), ObjectMeta: metav1.ObjectMeta{
			ResourceVersion: offlineVersion, Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"},
		}})
	}
	_ = http.NewResponseController(w).Flush()
	ctx := c.Context()
	if seconds, err := strconv.ParseInt(c.query.Get("timeoutSeconds"), 10, 32); err == nil && seconds > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(seconds)*time.Second)
		defer cancel()
	}
	// A failed request may be ahead of the probe, and a watch that ends at once looks broken.
	if worker.Sleep(ctx, 2*time.Second) == nil && s.Client.Link.WaitOnline(ctx) == nil && (replays || from == offlineVersion) {
		send(watch.Error, expired())
	}
}

// selected applies a call's selectors. A field that the mirror does not keep is refused, since
// it would seem to be empty in every object.
func selected(c *call, objects []*unstructured.Unstructured) ([]*unstructured.Unstructured, *metav1.Status) {
	byLabel, err := labels.Parse(c.subset.Labels)
	var byField fields.Selector
	if err == nil {
		byField, err = fields.ParseSelector(c.subset.Fields)
	}
	if err != nil {
		return nil, failure(http.StatusBadRequest, metav1.StatusReasonBadRequest, "the selector cannot be read: %v", err)
	}
	wanted := byField.Requirements()
	for _, term := range wanted {
		if !mirror.Keeps(c.subset.Resource, term.Field) {
			return nil, failure(http.StatusBadRequest, metav1.StatusReasonBadRequest, "the mirror does not keep the field %s, so it cannot select by it", term.Field)
		}
	}
	return slices.DeleteFunc(objects, func(object *unstructured.Unstructured) bool {
		values := fields.Set{}
		for _, term := range wanted {
			// The server leaves out a flag that is false.
			values[term.Field] = textAt(object, term.Field)
			if values[term.Field] == "" && term.Value == "false" {
				values[term.Field] = "false"
			}
		}
		return !byLabel.Matches(labels.Set(object.GetLabels())) || !byField.Matches(values)
	}), nil
}

// textAt gives the value at a dotted path, or "".
func textAt(object *unstructured.Unstructured, path string) string {
	value, _, _ := unstructured.NestedFieldNoCopy(object.Object, strings.Split(path, ".")...)
	if value == nil {
		return ""
	}
	return strings.Trim(fmt.Sprint(value), "[]")
}
