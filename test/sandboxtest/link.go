package sandboxtest

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"
)

// Link is a Proxy's link by itself, for a server that does not speak HTTP.
type Link struct{ link *link }

// NewLink relays to a loopback address until the test ends.
func NewLink(t testing.TB, target string) Link {
	t.Helper()
	l, err := newLink(target)
	must(t, err)
	t.Cleanup(func() {
		l.cut()
		l.running.Wait()
	})
	return Link{l}
}

// Address is where clients connect.
func (l Link) Address() string { return l.link.address }

// Cut drops every connection and refuses new ones.
func (l Link) Cut() { l.link.cut() }

// Delay adds d to every round trip, half of it each way.
func (l Link) Delay(d time.Duration) { l.link.delay(d / 2) }

// link relays TCP to a target, and can fail as a network does. It works below
// TLS, so watches, pings and port-forwards suffer along with requests.
type link struct {
	address, target string
	running         sync.WaitGroup

	mu       sync.Mutex
	listener net.Listener       // Nil while cut.
	drop     context.CancelFunc // Ends the listener's connections.
	thawed   chan struct{}      // Closed unless frozen.
	oneWay   time.Duration
}

func newLink(target string) (*link, error) {
	l := &link{target: target, thawed: make(chan struct{})}
	close(l.thawed)
	var err error
	for range 100 {
		// Below the range for outgoing connections, so that the port stays free during a cut.
		l.address = fmt.Sprintf("127.0.0.1:%d", 20000+rand.IntN(6000))
		if err = l.mend(); err == nil {
			return l, nil
		}
	}
	return nil, err
}

func (l *link) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.listener != nil {
		_ = l.listener.Close()
		l.listener = nil
		l.drop()
	}
}

func (l *link) freeze() {
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-l.thawed:
		l.thawed = make(chan struct{})
	default:
	}
}

func (l *link) delay(oneWay time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.oneWay = oneWay
}

func (l *link) mend() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.oneWay = 0
	select {
	case <-l.thawed:
	default:
		close(l.thawed)
	}
	if l.listener != nil {
		return nil
	}
	listener, err := net.Listen("tcp4", l.address)
	if err != nil {
		return err
	}
	ctx, drop := context.WithCancel(context.Background())
	l.listener, l.drop = listener, drop
	l.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			l.running.Go(func() { l.relay(ctx, client) })
		}
	})
	return nil
}

func (l *link) condition() (thawed <-chan struct{}, oneWay time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.thawed, l.oneWay
}

func (l *link) relay(ctx context.Context, client net.Conn) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("tcp4", l.target)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	ctx, end := context.WithCancel(ctx)
	l.running.Go(func() { defer end(); l.carry(ctx, client, server) })
	l.running.Go(func() { defer end(); l.carry(ctx, server, client) })
	<-ctx.Done()
}

// carry reads ahead of its writes, so that a delay costs latency and not throughput.
func (l *link) carry(ctx context.Context, from, to net.Conn) {
	type packet struct {
		data []byte
		due  time.Time
	}
	inFlight := make(chan packet, 1024)
	l.running.Go(func() {
		defer close(inFlight)
		for buffer := make([]byte, 32<<10); ; {
			n, err := from.Read(buffer)
			_, oneWay := l.condition()
			select {
			case inFlight <- packet{bytes.Clone(buffer[:n]), time.Now().Add(oneWay)}:
			case <-ctx.Done():
				return
			}
			if err != nil {
				return
			}
		}
	})
	for p := range inFlight {
		select {
		case <-time.After(time.Until(p.due)):
		case <-ctx.Done():
		}
		thawed, _ := l.condition()
		select {
		case <-thawed:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return
		}
		if _, err := to.Write(p.data); err != nil {
			return
		}
	}
}
