package topology

import (
	"context"
	"fmt"
	"syscall"
	"testing"
)

func TestAServerIsOnlySlowWhileItsPeersVouchForIt(t *testing.T) {
	late := fmt.Errorf("port-forward: %w", context.DeadlineExceeded)
	for _, c := range []struct {
		flags, link string
		err         error
		want        bool
	}{
		{"master", "connected", late, true}, {"master,fail?", "connected", late, false}, {"master,fail", "connected", late, false},
		{"master", "disconnected", late, false}, {"master", "connected", syscall.ECONNREFUSED, false},
	} {
		view, err := ParseNodes(fmt.Sprintf("a 127.0.0.1:1@2 myself,master - 0 0 1 connected 0-99\nb 127.0.0.1:3@4 %s - 0 0 2 %s 100-16383\n", c.flags, c.link))
		if err != nil {
			t.Fatal(err)
		}
		cluster := &Cluster{Members: []*Member{{Node: view.Self(), View: view, StateOK: true}}, Unreachable: []*Member{{Name: "b", Err: c.err}}}
		if got := cluster.OnlySlow(); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
