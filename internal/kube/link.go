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
	probeEvery = 1700 * time.Millisecond
	// slowAfter is how long a probe may go with no byte from the server before the link counts as slow.
	slowAfter = 3 * time.Second
	// DefaultLinkTimeout is how long it may do so before the link counts as down.
	DefaultLinkTimeout = 10 * time.Second
	// loginLimit is how long a credential plugin may take at start, when it may be asking a person.
	loginLimit = 2 * time.Minute
)

// Link knows whether the API server answers. Watches go silent when it does not, so it probes.
type Link struct {
	host    string
	timeout time.Duration
	// server is asked with the user's credentials, and anonymous with none.
	server, anonymous rest.Interface
	dialer            *connrotation.Dialer
	lastByte          atomic.Int64

	mu      sync.Mutex
	link    state.Link
	changed chan struct{}
}

func newLink(host string, timeout time.Duration) *Link {
	l := &Link{host: host, timeout: timeout, link: state.Link{State: state.Connecting, Since: time.Now()}, changed: make(chan struct{})}
	base := &net.Dialer{Timeout: max(timeout, DefaultLinkTimeout), KeepAlive: 30 * time.Second}
	l.dialer = connrotation.NewDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := base.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return trackedConn{conn, &l.lastByte}, nil
	})
	return l
}

type trackedConn struct {
	net.Conn
	lastByte *atomic.Int64
}

func (c trackedConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if n > 0 {
		c.lastByte.Store(time.Now().UnixNano())
	}
	return n, err
}

// probeKey holds the function that the transport calls once a probe has its credentials.
type probeKey struct{}

// startProbe asks for the server's version. sent ends once the request is on its way, or with ctx.
func (l *Link) startProbe(ctx context.Context) (sent context.Context, answer chan error) {
	sent, markSent := context.WithCancel(ctx)
	answer = make(chan error, 1)
	go func() {
		defer markSent()
		ask := func(path string) error {
			return l.server.Get().AbsPath(path).MaxRetries(0).Do(context.WithValue(ctx, probeKey{}, markSent)).Error()
		}
		err := ask("/version")
		// A gateway may serve only the APIs.
		if apierrors.IsNotFound(err) {
			err = ask("/api")
		}
		answer <- err
	}()
	return sent, answer
}

// Run probes until ctx ends, and publishes each change.
func (l *Link) Run(ctx context.Context, publish func(state.Link)) {
	set := func(result probeResult) {
		if ctx.Err() == nil && l.set(result) {
			publish(l.State())
		}
		if result.silent {
			// Closing the dead connections fails the requests that wait on them.
			l.dialer.CloseAll()
		}
	}
	markSlow := func() {
		if link := l.State(); link.State == state.Online {
			set(probeResult{slow: true})
		}
	}
	for timeout := loginLimit; ctx.Err() == nil; timeout = slowAfter {
		attempt, giveUp := context.WithCancel(ctx)
		sent, answer := l.startProbe(attempt)
		// A credential plugin blocks every request, past any context, so it is timed from outside.
		slow := time.After(500 * time.Millisecond)
		for waiting := true; waiting; {
			select {
			case <-slow:
				if result := l.probeAnonymous(attempt, markSlow); result.reason != "" {
					set(result)
				}
			case <-sent.Done():
				waiting = false
			case <-time.After(timeout):
				set(probeResult{reason: "the kubeconfig's credential plugin has not finished; one that hangs is ended and run again", noCredentials: true})
			}
		}
		result := l.await(ctx, answer, markSlow)
		giveUp()
		set(result)
		pause := probeEvery
		if result.reason != "" {
			pause = 500 * time.Millisecond
		}
		_ = worker.Sleep(ctx, pause)
	}
}

// probeResult has no reason while the link is up.
type probeResult struct {
	reason                                string
	slow, silent, rejected, noCredentials bool
}

// probeAnonymous tells a plugin that waits for a person from one that waits for a dead network. Any answer
// will do, even a refused handshake.
func (l *Link) probeAnonymous(ctx context.Context, markSlow func()) probeResult {
	answer := make(chan error, 1)
	go func() {
		err := l.anonymous.Get().AbsPath("/version").MaxRetries(0).Do(ctx).Error()
		if failed := (*net.OpError)(nil); !errors.As(err, &failed) || failed.Op != "dial" {
			err = nil
		}
		answer <- err
	}()
	return l.await(ctx, answer, markSlow)
}

// await waits for the probe for as long as bytes keep coming: a slow link is not a dead one.
func (l *Link) await(ctx context.Context, answer <-chan error, markSlow func()) probeResult {
	for began, silence := time.Now(), time.Duration(0); silence < l.timeout; silence = min(time.Since(began), time.Since(l.LastHeard())) {
		wait := min(slowAfter, l.timeout) - silence
		if wait <= 0 {
			markSlow()
			wait = l.timeout - silence
		}
		select {
		case err := <-answer:
			return probeResult{reason: l.explain(err), rejected: apierrors.IsUnauthorized(err), noCredentials: pluginFailed(err)}
		case <-ctx.Done():
			return probeResult{}
		case <-time.After(wait):
		}
	}
	return probeResult{reason: fmt.Sprintf("no answer from %s in %s; check the network and the context, or raise --link-timeout", l.host, l.timeout), silent: true}
}

// LastHeard is when the server last sent a byte.
func (l *Link) LastHeard() time.Time { return time.Unix(0, l.lastByte.Load()) }

func (l *Link) explain(err error) string {
	var transport *url.Error
	switch {
	case err == nil, apierrors.IsForbidden(err), apierrors.IsTooManyRequests(err):
		return ""
	case apierrors.IsNotFound(err):
		return l.host + " answers 404 for /version and /api, so it is no API server; check the path of the server in the kubeconfig"
	case apierrors.IsUnauthorized(err):
		return l.host + " rejects the credentials; log in again"
	case pluginFailed(err):
		return state.Sanitize(fmt.Sprintf("the kubeconfig's credential plugin failed: %v; log in again", errors.Unwrap(err)))
	case errors.As(err, &transport):
		err = transport.Err
		if failed := (*net.OpError)(nil); errors.As(err, &failed) {
			err = failed.Err // the rest repeats the address
		}
	}
	return state.Sanitize(fmt.Sprintf("cannot reach %s: %v; check the network and the context", l.host, err))
}

func (l *Link) set(v probeResult) (changed bool) {
	next := state.Link{State: state.Online, Since: time.Now(), Reason: v.reason, Slow: v.slow, Rejected: v.rejected, NeedsLogin: v.rejected || v.noCredentials}
	if v.reason != "" {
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

// Timeout is how long the server may be silent before the link counts as down.
func (l *Link) Timeout() time.Duration { return l.timeout }

// Answers asks the server now. Where it does not answer, a silent database says nothing about that database.
func (l *Link) Answers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	err := l.server.Get().AbsPath("/version").MaxRetries(0).Do(ctx).Error()
	return err == nil || apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
}
