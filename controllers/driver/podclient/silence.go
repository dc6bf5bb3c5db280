package podclient

import (
	"cmp"
	"errors"
	"net"
	"strings"
	"sync"
	"time"
)

// silence remembers the servers that have hung for a whole timeout. They are waited for less long, so
// that they do not delay the news of their peers. One that is only slow is heard at the next whole wait.
type silence struct {
	all    *sync.Map
	server string
}

const wholeWaitEvery = 10 * time.Second

func (s silence) isKnown() bool {
	_, known := s.all.Load(s.server)
	return known
}

func (s silence) found() {
	at := time.Now()
	s.all.Store(s.server, at)
	time.AfterFunc(wholeWaitEvery, func() { s.all.CompareAndDelete(s.server, at) })
}

func (s silence) ended() { s.all.Delete(s.server) }

// watchedConn closes itself when a write gets no answer. An old connection may have died on the way,
// so it is given up sooner, and only a new one's silence is the server's.
type watchedConn struct {
	net.Conn
	opened             time.Time
	timeout, allowance time.Duration
	server             silence

	mu      sync.Mutex
	waiting *time.Timer
	failure error
}

var errStale = errors.New("an idle connection got no answer")

func (c *watchedConn) Write(buffer []byte) (int, error) {
	c.mu.Lock()
	if c.waiting == nil {
		timeout, failure := c.timeout/4, ErrNoAnswer
		if time.Since(c.opened) > c.allowance+timeout {
			failure = errStale
		} else if !c.server.isKnown() {
			timeout = c.timeout
		}
		c.waiting = time.AfterFunc(timeout+c.allowance, func() {
			if timeout == c.timeout {
				c.server.found()
			}
			c.mu.Lock()
			c.failure = failure
			c.mu.Unlock()
			_ = c.Conn.Close()
		})
	}
	c.mu.Unlock()
	n, err := c.Conn.Write(buffer)
	return n, c.explain(err)
}

func (c *watchedConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if n > 0 {
		c.server.ended()
		c.stopWaiting()
	}
	return n, c.explain(err)
}

func (c *watchedConn) Close() error {
	c.stopWaiting()
	return c.Conn.Close()
}

func (c *watchedConn) stopWaiting() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiting != nil {
		c.waiting.Stop()
		c.waiting = nil
	}
}

func (c *watchedConn) explain(err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A node tells of a refusal in words, after the port-forward has opened.
	if err != nil && strings.Contains(strings.ToLower(err.Error()), "connection refused") {
		c.failure = ErrRefused
	}
	if err == nil {
		return nil
	}
	return cmp.Or(c.failure, err)
}
