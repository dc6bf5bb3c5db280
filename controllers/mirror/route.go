package mirror

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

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
	for _, word := range []string{"secret", "token", "credential", "password"} {
		if strings.Contains(resource.Resource, word) {
			return Private
		}
	}
	return Read
}
