package kube

import (
	"context"
	"net"
	"sync"
	"time"

	"k8s.io/streaming/pkg/httpstream"
)

// tunnelIdleTimeout ends the tunnels to pods that are asked only now and then.
const tunnelIdleTimeout = 15 * time.Second

// Tunnel carries the short connections to one pod, so that each costs no request to the API server.
// One that fails may end the others, so it is only for questions that can be asked again.
type Tunnel struct {
	Client         *Client
	Namespace, Pod string

	mu       sync.Mutex
	open     httpstream.Connection
	requests int
	inUse    int
	idle     *time.Timer
}

// Dial is DialPod. The tunnel closes by itself once it is idle.
func (t *Tunnel) Dial(ctx context.Context, port int) (net.Conn, error) {
	return dialWithin(ctx, t.Pod, func() (conn net.Conn, err error) {
		tunnel, request := t.acquire()
		if tunnel != nil {
			if conn, err = t.forward(tunnel, port, request); err == nil {
				return conn, nil
			}
		}
		if tunnel, err = t.Client.openTunnel(t.Namespace, t.Pod); err == nil {
			t.replace(tunnel)
			conn, err = t.forward(tunnel, port, request)
		}
		if err != nil {
			t.release()
		}
		return conn, err
	})
}

func (t *Tunnel) forward(tunnel httpstream.Connection, port, request int) (net.Conn, error) {
	return forward(tunnel, port, request, func(streams ...httpstream.Stream) {
		tunnel.RemoveStreams(streams...)
		t.release()
	})
}

func (t *Tunnel) acquire() (tunnel httpstream.Connection, request int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.requests++
	if t.inUse++; t.idle != nil {
		t.idle.Stop()
	}
	return t.open, t.requests
}

func (t *Tunnel) release() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.inUse--; t.inUse == 0 {
		t.idle = time.AfterFunc(tunnelIdleTimeout, t.Close)
	}
}

// Close ends the tunnel. A later Dial opens another.
func (t *Tunnel) Close() { t.replace(nil) }

func (t *Tunnel) replace(next httpstream.Connection) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if old := t.open; old != nil {
		go func() { _ = old.Close() }() // it waits for a node that may be gone
	}
	t.open = next
}
