package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/ballast-ops/ballast/internal/worker"
)

// DialPod connects to a port of a pod through the API server, with no local listener.
//
// Each connection has a tunnel of its own, since a node closes the whole tunnel when one of its
// streams fails.
func (c *Client) DialPod(ctx context.Context, namespace, pod string, port int) (net.Conn, error) {
	return dialWithin(ctx, pod, func() (net.Conn, error) {
		tunnel, err := c.openTunnel(namespace, pod)
		if err != nil {
			return nil, err
		}
		return forward(tunnel, port, 0, func(...httpstream.Stream) { _ = tunnel.Close() })
	})
}

func dialWithin(ctx context.Context, pod string, dial func() (net.Conn, error)) (net.Conn, error) {
	type result struct {
		conn net.Conn
		err  error
	}
	// The library's dial takes no context, so one that is given up on is closed when it ends.
	done := make(chan result)
	go func() {
		conn, err := dial()
		select {
		case done <- result{conn, err}:
		case <-ctx.Done():
			if err == nil {
				_ = conn.Close()
			}
		}
	}()
	var got result
	select {
	case got = <-done:
	case <-ctx.Done():
		got.err = context.Cause(ctx)
	}
	if got.err != nil {
		return nil, fmt.Errorf("port-forward to pod %s: %w", pod, got.err)
	}
	return got.conn, nil
}

func (c *Client) openTunnel(namespace, pod string) (httpstream.Connection, error) {
	url := c.CoreV1().RESTClient().Post().Resource("pods").Namespace(namespace).Name(pod).SubResource("portforward").URL()
	transport, upgrader, err := spdy.RoundTripperFor(c.Config)
	if err != nil {
		return nil, err
	}
	older := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, url)
	websocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(url, c.Config)
	if err != nil {
		return nil, err
	}
	tunnel, _, err := portforward.NewFallbackDialerForStreaming(websocket, older, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	}).Dial(portforward.PortForwardProtocolV1Name)
	return tunnel, err
}

// forward opens one connection in a tunnel. release is called when that has ended.
func forward(tunnel httpstream.Connection, port, request int, release func(...httpstream.Stream)) (conn net.Conn, err error) {
	var streams [2]httpstream.Stream
	for i, kind := range []string{corev1.StreamTypeError, corev1.StreamTypeData} {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, strconv.Itoa(port))
		headers.Set(corev1.PortForwardRequestIDHeader, strconv.Itoa(request))
		if streams[i], err = tunnel.CreateStream(headers); err != nil {
			_ = tunnel.Close()
			return nil, err
		}
	}
	_ = streams[0].Close() // nothing is sent on it
	return bridge(streams[0], streams[1], func() { release(streams[:]...) }), nil
}

// forwardedConn is one end of a pipe, because streams have no deadlines of their own.
type forwardedConn struct {
	net.Conn
	failure atomic.Pointer[error]
}

// errorWait is how long the node gets to say why a stream ended.
const errorWait = 200 * time.Millisecond

func bridge(errorStream, data httpstream.Stream, release func()) net.Conn {
	near, far := net.Pipe()
	conn := &forwardedConn{Conn: near}
	errorRead := worker.WhenDone(func() {
		if text, _ := io.ReadAll(io.LimitReader(errorStream, 1024)); len(text) > 0 {
			failure := fmt.Errorf("port-forward: %s", text)
			conn.failure.Store(&failure)
			_ = far.Close()
		}
	})
	go func() {
		_, _ = io.Copy(far, data)
		worker.ClosedWithin(errorRead, errorWait)
		_ = far.Close()
		// A stream that nobody reads would keep the tunnel from closing.
		_, _ = io.Copy(io.Discard, data)
	}()
	go func() {
		_, _ = io.Copy(data, far)
		_ = far.Close()
		_ = data.Close()
		release()
	}()
	return conn
}

func (c *forwardedConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	return n, c.explain(err)
}

func (c *forwardedConn) Write(buffer []byte) (int, error) {
	n, err := c.Conn.Write(buffer)
	return n, c.explain(err)
}

func (c *forwardedConn) explain(err error) error {
	if failure := c.failure.Load(); failure != nil && (errors.Is(err, io.EOF) || errors.Is(err, io.ErrClosedPipe)) {
		return *failure
	}
	return err
}
