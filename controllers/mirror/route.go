package mirror

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// Kind is a kind of request.
type Kind int

// The kinds of request.
const (
	// Read is one object, a list or a watch.
	Read Kind = iota
	// Private is a read whose answer is never stored: a Secret, a token, a log.
	Private
	Write
	Recover
)

// Route is where a request goes.
type Route int

// The routes.
const (
	// ServerThenMirror stores the server's answer. The mirror answers instead after an error that
	// kube.IsOutage accepts: a timeout or a 5xx, but no 401, 403 or 404.
	ServerThenMirror Route = iota
	ServerOnly
	MirrorOnly
	// Queued waits on disk for the link.
	Queued
	Refused
)

var routes = map[Kind]struct{ linkUp, linkDown Route }{
	Read:    {ServerThenMirror, MirrorOnly},
	Private: {ServerOnly, Refused},
	Write:   {ServerOnly, Refused},
	Recover: {ServerOnly, Queued},
}

// RouteOf says where a request goes. A server that rejects the credentials is up as far as reads
// go, so that its 401 is shown.
func RouteOf(kind Kind, link state.Link) Route {
	if link.Unreachable() || link.Rejected && kind != Read && kind != Private {
		return routes[kind].linkDown
	}
	return routes[kind].linkUp
}

// ReadOf gives the kind of a read of a resource. Custom resources that hold secrets or tokens
// nearly always say so in their names.
func ReadOf(resource schema.GroupVersionResource) Kind {
	named := func(word string) bool { return strings.Contains(resource.Resource, word) }
	return lo.Ternary(slices.ContainsFunc([]string{"secret", "token", "credential", "password"}, named), Private, Read)
}

// ObjectDeadline is how long the server gets for one object before the mirror answers.
const ObjectDeadline = 4 * time.Second

// Fetch reads one object by its route. asOf is zero where the server gave it.
func (m *Mirror) Fetch(ctx context.Context, client *kube.Client, resource schema.GroupVersionResource, name state.Name) (_ *unstructured.Unstructured, asOf time.Time, err error) {
	route := RouteOf(ReadOf(resource), client.Link.State())
	if route == Refused {
		return nil, asOf, client.Link.Check(ctx)
	}
	cause := kube.ErrOffline
	if route != MirrorOnly {
		asking, cancel := context.WithTimeout(ctx, ObjectDeadline)
		defer cancel()
		asked := time.Now()
		object, err := client.Dynamic.Resource(resource).Namespace(name.Namespace).Get(asking, name.Name, metav1.GetOptions{})
		if err == nil {
			m.Put(kube.Subset{Resource: resource}, copyOf(object.DeepCopy()))
		} else if apierrors.IsNotFound(err) {
			m.Missing(resource, name, asked)
		}
		if route == ServerOnly || !kube.IsOutage(err) {
			return object, asOf, err
		}
		cause = err
	}
	m.Flush(ctx)
	body, asOf, err := m.Get(ctx, resource, name)
	if errors.Is(err, ErrGone) {
		return nil, asOf, apierrors.NewNotFound(resource.GroupResource(), name.Name)
	} else if err != nil {
		return nil, asOf, fmt.Errorf("%w, and it was %w", cause, err)
	}
	object := &unstructured.Unstructured{}
	return object, asOf, object.UnmarshalJSON(body)
}
