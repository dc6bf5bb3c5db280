package kube

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

const (
	probeEvery = 1500 * time.Millisecond
	// silenceLimit is how long a probe may go with no byte from the server on any connection.
	silenceLimit = 3 * time.Second
)

// Link knows whether the API server answers. Watches go silent when it does not, so it probes.
type Link struct {
	host     string
	server   rest.Interface
	dialer   *connrotation.Dialer
	lastByte atomic.Int64

	mu      sync.Mutex
	link    state.Link
	changed chan struct{}
}

func newLink(host string) *Link {
	l := &Link{host: host, link: state.Link{State: state.Connecting, Since: time.Now()}, changed: make(chan struct{})}
	base := &net.Dialer{Timeout: 10 * time.Second, KeepAlive: 30 * time.Second}
	l.dialer = connrotation.NewDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := base.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return heardConn{conn, &l.lastByte}, nil
	})
	return l
}

func (l *Link) dial(ctx context.Context, network, address string) (net.Conn, error) {
	return l.dialer.DialContext(ctx, network, address)
}

type heardConn struct {
	net.Conn
	lastByte *atomic.Int64
}

func (c heardConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if n > 0 {
		c.lastByte.Store(time.Now().UnixNano())
	}
	return n, err
}

// Run probes until ctx ends, and publishes each change.
func (l *Link) Run(ctx context.Context, publish func(state.Link)) {
	var answer chan error
	for ctx.Err() == nil {
		// A credential plugin can block a request past its context, so the probe is timed from
		// outside, and no second one is piled on a first that is stuck.
		if answer == nil {
			answer = make(chan error, 1)
			go func(answer chan<- error) { answer <- l.server.Get().AbsPath("/version").MaxRetries(0).Do(ctx).Error() }(answer)
		}
		answered, reason := l.await(ctx, answer)
		if ctx.Err() != nil {
			return
		}
		if l.set(reason) {
			publish(l.State())
		}
		if !answered {
			// Closing the dead connections fails the requests that wait on them.
			l.dialer.CloseAll()
			select {
			case <-answer:
				answered = true
			case <-time.After(100 * time.Millisecond):
			}
		}
		if answered {
			answer = nil
		}
		pause := probeEvery
		if reason != "" {
			pause = 500 * time.Millisecond
		}
		_ = worker.Sleep(ctx, pause)
	}
}

// await waits for the probe for as long as bytes keep coming: a slow link is not a dead one.
func (l *Link) await(ctx context.Context, answer <-chan error) (answered bool, reason string) {
	for wait := silenceLimit; wait > 0; wait = silenceLimit - time.Since(time.Unix(0, l.lastByte.Load())) {
		select {
		case err := <-answer:
			return true, l.explain(err)
		case <-ctx.Done():
			return false, ""
		case <-time.After(wait):
		}
	}
	return false, fmt.Sprintf("no answer from %s in %s; check the network, or a credential plugin that is waiting", l.host, silenceLimit)
}

func (l *Link) explain(err error) string {
	var transport *url.Error
	switch {
	case err == nil, apierrors.IsForbidden(err), apierrors.IsTooManyRequests(err), apierrors.IsNotFound(err):
		return ""
	case apierrors.IsUnauthorized(err):
		return l.host + " rejects the credentials; log in again"
	case errors.As(err, &transport):
		err = transport.Err
	}
	return state.Clean(fmt.Sprintf("cannot reach %s: %v; check the network and the context", l.host, err))
}

func (l *Link) set(reason string) (changed bool) {
	next := state.Link{State: state.Online, Since: time.Now(), Reason: reason}
	if reason != "" {
		next.State = state.Offline
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if next.State == l.link.State {
		next.Since = l.link.Since
	}
	if next == l.link {
		return false
	}
	l.link = next
	close(l.changed)
	l.changed = make(chan struct{})
	return true
}

// Close drops all connections.
func (l *Link) Close() { l.dialer.CloseAll() }

// State gives the present state.
func (l *Link) State() state.Link {
	link, _ := l.watch()
	return link
}

func (l *Link) watch() (state.Link, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.link, l.changed
}

func (l *Link) waitFor(ctx context.Context, wanted func(state.LinkState) bool) (state.Link, error) {
	for {
		link, changed := l.watch()
		if wanted(link.State) {
			return link, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return link, context.Cause(ctx)
		}
	}
}

// WaitOnline blocks while the link is down.
func (l *Link) WaitOnline(ctx context.Context) error {
	_, err := l.waitFor(ctx, func(s state.LinkState) bool { return s == state.Online })
	return err
}

// Check waits for the first probe, and refuses if the link is down.
func (l *Link) Check(ctx context.Context) error {
	link, err := l.waitFor(ctx, func(s state.LinkState) bool { return s != state.Connecting })
	if err == nil && link.State == state.Offline {
		return state.Refuse("offline: %s", link.Reason)
	}
	return err
}

// WhileOnline gives a context that ends, with a refusal as its cause, when the link goes down.
func (l *Link) WhileOnline(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		if link, err := l.waitFor(ctx, func(s state.LinkState) bool { return s == state.Offline }); err == nil {
			cancel(state.Refuse("offline: %s", link.Reason))
		}
	}()
	return ctx, func() { cancel(nil) }
}
