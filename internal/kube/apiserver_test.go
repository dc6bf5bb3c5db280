package kube

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// apiServer is an in-memory API server for one resource, for use under synctest. Unlike client-go's
// fake it has resource versions, conflicts and pages, which the lock and the informers depend on.
type apiServer struct {
	kind schema.GroupVersionKind

	mu      sync.Mutex
	objects map[state.Name]*unstructured.Unstructured
	// history[i] made version i+1. A watch cannot start before version compacted.
	history   []change
	compacted int
	changed   chan struct{}
}

type change struct {
	Type   watch.EventType            `json:"type"`
	Object *unstructured.Unstructured `json:"object"`
}

func newAPIServer(apiVersion, kind string) *apiServer {
	return &apiServer{
		kind:    schema.FromAPIVersionAndKind(apiVersion, kind),
		objects: map[state.Name]*unstructured.Unstructured{}, changed: make(chan struct{}),
	}
}

// put creates or overwrites an object, as another client would.
func (s *apiServer) put(object runtime.Object) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object.DeepCopyObject())
	if err != nil {
		panic(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.store(&unstructured.Unstructured{Object: fields})
}

func (s *apiServer) get(name state.Name) *unstructured.Unstructured {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.objects[name]
}

func (s *apiServer) delete(name state.Name) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.remove(name)
}

// compact makes every watch from an earlier version fail.
func (s *apiServer) compact() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.compacted = len(s.history)
}

func (s *apiServer) store(object *unstructured.Unstructured) {
	event, uid := watch.Added, types.UID(fmt.Sprint("uid-", len(s.history)))
	if old := s.objects[NameOf(object)]; old != nil {
		event, uid = watch.Modified, old.GetUID()
	}
	object.SetGroupVersionKind(s.kind)
	object.SetUID(uid)
	s.objects[NameOf(object)] = object
	s.record(event, object)
}

func (s *apiServer) remove(name state.Name) {
	s.record(watch.Deleted, s.objects[name].DeepCopy())
	delete(s.objects, name)
}

func (s *apiServer) record(event watch.EventType, object *unstructured.Unstructured) {
	s.history = append(s.history, change{event, object})
	object.SetResourceVersion(strconv.Itoa(len(s.history)))
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *apiServer) serve(request *http.Request) *http.Response {
	if request.URL.Path == "/version" {
		return jsonResponse(http.StatusOK, struct{}{})
	}
	var name state.Name
	if _, below, namespaced := strings.Cut(request.URL.Path, "/namespaces/"); namespaced {
		parts := append(strings.Split(below, "/"), "", "")
		name = state.Name{Namespace: parts[0], Name: parts[2]}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case request.Method != http.MethodGet:
		return s.write(request, name)
	case request.URL.Query().Has("watch"):
		return s.watch(request, name.Namespace)
	case name.Name == "":
		return s.list(request, name.Namespace)
	case s.objects[name] == nil:
		return errorResponse(apierrors.NewNotFound(schema.GroupResource{}, name.Name))
	}
	return jsonResponse(http.StatusOK, s.objects[name])
}

func (s *apiServer) write(request *http.Request, name state.Name) *http.Response {
	sent := &unstructured.Unstructured{}
	if err := json.NewDecoder(request.Body).Decode(sent); err != nil {
		return errorResponse(apierrors.NewBadRequest(err.Error()))
	}
	name.Name = cmp.Or(name.Name, sent.GetName())
	precondition, _, _ := unstructured.NestedString(sent.Object, "preconditions", "resourceVersion")
	present, version := s.objects[name], cmp.Or(precondition, sent.GetResourceVersion())
	switch {
	case request.Method == http.MethodPost && present != nil:
		return errorResponse(apierrors.NewAlreadyExists(schema.GroupResource{}, name.Name))
	case request.Method != http.MethodPost && present == nil:
		return errorResponse(apierrors.NewNotFound(schema.GroupResource{}, name.Name))
	case present != nil && version != "" && version != present.GetResourceVersion():
		return errorResponse(apierrors.NewConflict(schema.GroupResource{}, name.Name, errors.New("it has changed")))
	case request.Method == http.MethodDelete:
		s.remove(name)
		return jsonResponse(http.StatusOK, present)
	}
	sent.SetNamespace(name.Namespace)
	s.store(sent)
	return jsonResponse(http.StatusOK, sent)
}

func (s *apiServer) list(request *http.Request, namespace string) *http.Response {
	limit, _ := strconv.Atoi(request.URL.Query().Get("limit"))
	page := &unstructured.UnstructuredList{}
	page.SetGroupVersionKind(s.kind.GroupVersion().WithKind(s.kind.Kind + "List"))
	page.SetResourceVersion(strconv.Itoa(len(s.history)))
	key := func(name state.Name) string { return path.Join(name.Namespace, name.Name) }
	for _, name := range slices.SortedFunc(maps.Keys(s.objects), func(a, b state.Name) int { return cmp.Compare(key(a), key(b)) }) {
		if key(name) < request.URL.Query().Get("continue") || namespace != "" && name.Namespace != namespace {
			continue
		}
		if limit > 0 && len(page.Items) == limit {
			page.SetContinue(key(name))
			break
		}
		page.Items = append(page.Items, *s.objects[name])
	}
	return jsonResponse(http.StatusOK, page)
}

func (s *apiServer) watch(request *http.Request, namespace string) *http.Response {
	version, _ := strconv.Atoi(request.URL.Query().Get("resourceVersion"))
	if version < s.compacted {
		return errorResponse(apierrors.NewResourceExpired("too old resource version"))
	}
	body, stream := io.Pipe()
	context.AfterFunc(request.Context(), func() { _ = stream.Close() })
	go func() {
		for request.Context().Err() == nil {
			s.mu.Lock()
			unsent, changed := s.history[version:], s.changed
			s.mu.Unlock()
			version += len(unsent)
			for _, event := range unsent {
				if namespace == "" || event.Object.GetNamespace() == namespace {
					_ = json.NewEncoder(stream).Encode(event) // It fails only once the watch has ended.
				}
			}
			select {
			case <-changed:
			case <-request.Context().Done():
			}
		}
	}()
	response := jsonResponse(http.StatusOK, nil)
	response.Body = body
	return response
}

func jsonResponse(code int, body any) *http.Response {
	text, err := json.Marshal(body)
	if err != nil {
		panic(err)
	}
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(bytes.NewReader(text))}
}

func errorResponse(err *apierrors.StatusError) *http.Response {
	status := err.Status()
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	return jsonResponse(int(status.Code), status)
}

// interceptor sees a request before the server does. When it returns nothing, the server answers.
type interceptor func(*http.Request) (*http.Response, error)

// connection is one process's client, over a link that a test can break.
type connection struct {
	*Client
	server  *apiServer
	workers *worker.Group

	mu          sync.Mutex
	interceptor interceptor
	endRequests []context.CancelFunc
}

// connect returns once the link is online.
func (s *apiServer) connect(t *testing.T) *connection {
	c := &connection{server: s, workers: worker.NewGroup(slog.New(slog.DiscardHandler))}
	config := &rest.Config{Host: "http://127.0.0.1:1", Transport: c, ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeJSON}}
	c.Client = connect(t, &Target{Config: config})
	c.workers.GoSupport("link", func(ctx context.Context) { c.Link.Run(ctx, func(state.Link) {}) })
	t.Cleanup(func() { c.workers.Stop(time.Minute) })
	synctest.Wait()
	return c
}

func (c *connection) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(request.Context())
	c.mu.Lock()
	intercept := c.interceptor
	c.endRequests = append(c.endRequests, cancel)
	c.mu.Unlock()
	if intercept != nil {
		if response, err := intercept(request); response != nil || err != nil {
			return response, err
		}
	}
	return c.server.serve(request.WithContext(ctx)), nil
}

func (c *connection) intercept(with interceptor) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.interceptor = with
}

// cut ends the watches and fails every new request.
func (c *connection) cut() {
	c.intercept(func(*http.Request) (*http.Response, error) { return nil, errors.New("the link is cut") })
	c.mu.Lock()
	for _, end := range c.endRequests {
		end()
	}
	c.mu.Unlock()
	synctest.Wait()
}

// freeze leaves every new request without an answer.
func (c *connection) freeze() {
	c.intercept(func(request *http.Request) (*http.Response, error) {
		<-request.Context().Done()
		return nil, request.Context().Err()
	})
}

func (c *connection) mend() { c.intercept(nil) }

// advance moves synctest's clock, and lets every goroutine finish what fell due.
func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// await advances the clock until a condition holds.
func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	synctest.Wait()
	for deadline := time.Now().Add(10 * time.Minute); !holds(); advance(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
