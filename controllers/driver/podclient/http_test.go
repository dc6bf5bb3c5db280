package podclient

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAConnectionThatComesTooLateForItsRequestIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := new(Dialer).API(nil, 2379, nil, false)
		ours, theirs := net.Pipe()
		ctx, giveUp := context.WithCancel(t.Context())
		ended := make(chan struct{})
		_, err := api.send(ctx, api.transport, Request{Path: "/"}, func(context.Context) (net.Conn, error) {
			giveUp()
			<-ended
			return ours, nil
		})
		close(ended)
		synctest.Wait()
		// Only a pipe that is closed refuses a deadline.
		if closed := theirs.SetDeadline(time.Time{}) != nil; err == nil || !closed {
			t.Errorf("the request ended with %v, and its connection is closed: %t", err, closed)
		}
		_ = theirs.Close()
	})
}

func TestAConnectionThatWasUsedIsKept(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "{}") }))
	defer server.Close()
	api := new(Dialer).API(nil, 2379, UnverifiedTLS(), false)
	defer api.transport.CloseIdleConnections()
	var dials atomic.Int32
	for range 3 {
		if _, err := api.send(t.Context(), api.transport, Request{Path: "/"}, func(ctx context.Context) (net.Conn, error) {
			dials.Add(1)
			return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
		}); err != nil {
			t.Fatal(err)
		}
	}
	if dials.Load() != 1 {
		t.Errorf("three requests made %d connections", dials.Load())
	}
}
