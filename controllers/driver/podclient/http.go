package podclient

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

const (
	// maxReply is far more than any status, and keeps a wrong server from filling the memory.
	maxReply = 4 << 20
	// idleTimeout ends the tunnels to pods that are asked only now and then.
	idleTimeout = 15 * time.Second
)

// API is an HTTP server in a pod. It keeps one connection open between requests.
type API struct {
	dialer        *Dialer
	port          int
	scheme        string
	skipsLoopback bool
	transport     *http.Transport
	tunnel        *kube.Tunnel
}

type dialKey struct{}

// claimedConn knows whether any request has taken it.
type claimedConn struct {
	net.Conn
	claimed atomic.Bool
}

// withDial gives a request its way to connect. The transport would keep a connection that came too
// late for it, and etcd does not stop while one has sent nothing, so that ends with the request.
func withDial(request context.Context, dial func(context.Context) (net.Conn, error)) context.Context {
	traced := httptrace.WithClientTrace(request, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		if secure, is := got.Conn.(*tls.Conn); is {
			got.Conn = secure.NetConn()
		}
		got.Conn.(*claimedConn).claimed.Store(true)
	}})
	return context.WithValue(traced, dialKey{}, func(ctx context.Context) (net.Conn, error) {
		raw, err := dial(ctx)
		if err != nil {
			return nil, err
		}
		conn := &claimedConn{Conn: raw}
		context.AfterFunc(request, func() {
			if !conn.claimed.Load() {
				_ = conn.Close()
			}
		})
		return conn, nil
	})
}

// TunnelTo is for the questions to one pod.
func (d *Dialer) TunnelTo(pod *corev1.Pod) *kube.Tunnel {
	return &kube.Tunnel{Client: d.Client, Namespace: pod.Namespace, Pod: pod.Name}
}

// API makes a client, which speaks HTTPS if secure is set.
func (d *Dialer) API(tunnel *kube.Tunnel, port int, secure *tls.Config, skipsLoopback bool) *API {
	return &API{dialer: d, tunnel: tunnel, port: port, scheme: lo.Ternary(secure != nil, "https", "http"), skipsLoopback: skipsLoopback, transport: &http.Transport{
		TLSClientConfig: secure, IdleConnTimeout: idleTimeout, MaxIdleConnsPerHost: 2, DisableCompression: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return ctx.Value(dialKey{}).(func(context.Context) (net.Conn, error))(ctx)
		},
	}}
}

// Request is one call of an API.
type Request struct {
	Path string
	// Body, if set, is posted as JSON.
	Body          any
	Authorization string
	// Changes marks a request that is sent only once, and that may take long.
	Changes bool
}

// StatusError is an answer other than 200.
type StatusError struct {
	Code int
	Text string
}

func (e *StatusError) Error() string { return fmt.Sprintf("it answers %d: %s", e.Code, e.Text) }

// Decode is Do for a reply in JSON.
func (a *API) Decode(ctx context.Context, pod *corev1.Pod, request Request, into any) error {
	body, err := a.Do(ctx, pod, request)
	if err == nil && json.Unmarshal(body, into) != nil {
		return fmt.Errorf("the answer to %s on port %d is not the JSON that was expected", request.Path, a.port)
	}
	return err
}

// Do gives the body of the reply, also with a *StatusError.
func (a *API) Do(ctx context.Context, pod *corev1.Pod, request Request) ([]byte, error) {
	target := TargetOf(pod, a.port)
	target.SkipsLoopback = a.skipsLoopback
	if request.Changes {
		once := a.transport.Clone()
		once.DisableKeepAlives = true
		return a.send(ctx, once, request, func(ctx context.Context) (net.Conn, error) { return a.dialer.DialPatiently(ctx, target) })
	}
	ctx, cancel := context.WithTimeout(ctx, a.dialer.RequestTimeout())
	defer cancel()
	target.Tunnel = a.tunnel
	var dialled atomic.Pointer[watchedConn]
	var undialled atomic.Bool
	dial := func(ctx context.Context) (net.Conn, error) {
		conn, err := a.dialer.Dial(ctx, target)
		undialled.Store(err != nil)
		if err == nil {
			dialled.Store(conn.(*watchedConn))
		}
		return conn, err
	}
	try := func() ([]byte, error) {
		body, err := a.send(ctx, a.transport, request, dial)
		// The transport rewords some errors of a connection.
		if conn := dialled.Load(); conn != nil && body == nil {
			err = conn.explain(err)
		}
		return body, err
	}
	body, err := try()
	// A connection or a tunnel that was kept open may have died meanwhile.
	if err != nil && body == nil && !IsDown(err) && !undialled.Load() && ctx.Err() == nil {
		a.transport.CloseIdleConnections()
		a.tunnel.Close()
		dialled.Store(nil)
		body, err = try()
	}
	// A node ends a tunnel in which a connection was refused, and the API server does not pass that on.
	if errors.Is(err, ErrRefused) {
		a.tunnel.Close()
	}
	return body, err
}

func (a *API) send(ctx context.Context, transport *http.Transport, request Request, dial func(context.Context) (net.Conn, error)) ([]byte, error) {
	method := http.MethodGet
	var payload []byte
	if request.Body != nil {
		method, payload = http.MethodPost, lo.Must(json.Marshal(request.Body))
	}
	url := fmt.Sprintf("%s://localhost:%d%s", a.scheme, a.port, request.Path)
	ctx, end := context.WithCancel(ctx)
	defer end()
	sent, err := http.NewRequestWithContext(withDial(ctx, dial), method, url, bytes.NewReader(payload))
	if err != nil {
		return nil, err
	}
	sent.Header.Set("Content-Type", "application/json")
	sent.Header.Set("User-Agent", kube.FieldManager)
	if request.Authorization != "" {
		sent.Header.Set("Authorization", request.Authorization)
	}
	response, err := transport.RoundTrip(sent)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	var body json.RawMessage
	// Patroni gives no length, and a node passes on the end of a connection a second late.
	if limited := io.LimitReader(response.Body, maxReply); response.Close && response.ContentLength < 0 && response.Header.Get("Content-Type") == "application/json" {
		err = json.NewDecoder(limited).Decode(&body)
	} else {
		body, err = io.ReadAll(limited)
	}
	if err != nil {
		return nil, err
	} else if response.StatusCode != http.StatusOK {
		return body, &StatusError{response.StatusCode, state.Shorten(state.Sanitize(string(body)), 1000)}
	}
	return body, nil
}
