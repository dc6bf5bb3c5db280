package kube

import (
	"context"
	"io"
	"net/http"
	"strings"
	"time"
)

const defaultRequestTimeout = time.Minute

// guardedTransport enforces --readonly below all other code, and bounds every request but
// watches and tunnels.
type guardedTransport struct {
	next     http.RoundTripper
	readOnly bool
	timeout  time.Duration
}

func (t *guardedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if t.readOnly && changesCluster(request) {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, ErrReadOnly
	}
	if p, isProbe := request.Context().Value(probeKey{}).(*probe); isProbe {
		p.markSent()
	}
	if request.URL.Query().Get("watch") == "true" || isPortForward(request) {
		return t.next.RoundTrip(request)
	}
	timeout := t.timeout
	if timeout == 0 {
		timeout = defaultRequestTimeout
	}
	ctx, cancel := context.WithTimeout(request.Context(), timeout)
	response, err := t.next.RoundTrip(request.WithContext(ctx))
	if err != nil {
		cancel()
		return nil, err
	}
	response.Body = cancelOnClose{response.Body, cancel}
	return response, nil
}

// WrappedRoundTripper lets client-go reach the transport's TLS settings and idle connections.
func (t *guardedTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

func changesCluster(request *http.Request) bool {
	if request.Method == http.MethodGet || request.Method == http.MethodHead {
		return false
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
