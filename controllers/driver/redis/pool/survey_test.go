package pool

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
)

var errSilent = errors.New("silent")

type silentConn struct{ net.Conn }

func (silentConn) Write(p []byte) (int, error) { return len(p), nil }
func (silentConn) Read([]byte) (int, error)    { return 0, errSilent }

func TestAServerThatHangsIsWaitedForOnce(t *testing.T) {
	var dials atomic.Int32
	config := Fixed(Credentials{}, "hung:6379")
	config.Follow, config.Hangs = false, errSilent
	config.Dial = func(context.Context, Endpoint) (net.Conn, error) {
		dials.Add(1)
		conn, _ := net.Pipe()
		return silentConn{conn}, nil
	}
	nodes := New(config)
	defer nodes.Close()
	if servers, err := nodes.Servers(t.Context()); err != nil || !errors.Is(servers[0].Err, errSilent) || dials.Load() != 1 {
		t.Errorf("%d connections gave %v, %v", dials.Load(), servers[0].Err, err)
	}
}
