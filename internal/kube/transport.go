package kube

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"
)

const (
	defaultRequestTimeout = time.Minute
	// watchStartTimeout is for the headers of a watch, which a proxy that buffers never passes on.
	watchStartTimeout = 15 * time.Second
)

// ErrOffline is the answer to a request that was not sent, since the link is down.
var ErrOffline = errors.New("the link is down")

// guardedTransport enforces --readonly below all other code, fails requests at once while the link
// is down, and bounds every request but streams.
type guardedTransport struct {
	next     http.RoundTripper
	link     *Link
	readOnly bool
	timeout  time.Duration
}

func (t *guardedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if markSent, isProbe := request.Context().Value(probeKey{}).(context.CancelFunc); isProbe {
		markSent()
	} else if err := t.refusal(request); err != nil {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, err
	}
	if watch := request.URL.Query().Get("watch"); watch == "true" || watch == "1" {
		return t.startWatch(request)
	} else if isStream(request) {
		return t.next.RoundTrip(request)
	}
	ctx, cancel := context.WithTimeout(request.Context(), cmp.Or(t.timeout, defaultRequestTimeout))
	return t.send(request.WithContext(ctx), cancel)
}

// send calls cancel once the response has been closed, or if there is none.
func (t *guardedTransport) send(request *http.Request, cancel context.CancelFunc) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err != nil {
		cancel()
		return nil, err
	}
	response.Body = cancelOnClose{response.Body, cancel}
	return response, nil
}

func (t *guardedTransport) startWatch(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(request.Context())
	limit := time.AfterFunc(cmp.Or(t.timeout, watchStartTimeout), cancel)
	response, err := t.send(request.WithContext(ctx), cancel)
	if inTime := limit.Stop(); err != nil && !inTime {
		// client-go would take a timeout error for an empty watch.
		err = errors.New("no answer to a watch; a proxy may be holding it back")
	}
	return response, err
}

func (t *guardedTransport) refusal(request *http.Request) error {
	if t.readOnly && changesCluster(request) {
		return ErrReadOnly
	}
	if t.link.State().Unreachable() {
		return ErrOffline
	}
	return nil
}

func isStream(request *http.Request) bool {
	return request.URL.Query().Get("follow") == "true" || request.Header.Get("Upgrade") != "" || isPortForward(request)
}

// WrappedRoundTripper lets client-go reach the transport's TLS settings and idle connections.
func (t *guardedTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

func changesCluster(request *http.Request) bool {
	if request.Method == http.MethodGet || request.Method == http.MethodHead {
		// An exec or an attach over WebSocket is a GET too.
		return request.Header.Get("Upgrade") != "" && !isPortForward(request)
	}
	path := request.URL.Path
	review := strings.HasSuffix(path, "/authorization.k8s.io/v1/selfsubjectaccessreviews") ||
		strings.HasSuffix(path, "/authentication.k8s.io/v1/selfsubjectreviews")
	return request.Method != http.MethodPost || !review && !isPortForward(request)
}

func isPortForward(request *http.Request) bool {
	parts := strings.Split(request.URL.Path, "/")
	return len(parts) >= 7 && parts[len(parts)-1] == "portforward" && parts[len(parts)-3] == "pods" && parts[len(parts)-5] == "namespaces"
}

type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (c cancelOnClose) Close() error {
	defer c.cancel()
	return c.ReadCloser.Close()
}
