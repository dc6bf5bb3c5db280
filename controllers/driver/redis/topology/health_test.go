package topology

import "testing"

func TestPeersVouchOnlyForANodeThatTheyHear(t *testing.T) {
	for line, want := range map[string]bool{
		"master - 0 0 2 connected": true, "master,fail? - 0 0 2 connected": false, "master,fail - 0 0 2 connected": false, "master - 0 0 2 disconnected": false,
	} {
		view, err := ParseNodes("a 127.0.0.1:1@2 myself,master - 0 0 1 connected 0-99\nb 127.0.0.1:3@4 " + line + " 100-16383\n")
		if err != nil {
			t.Fatal(err)
		}
		cluster := &Cluster{Members: []*Member{{Node: view.Self(), View: view, StateOK: true}}}
		if got := cluster.Vouches(cluster.Missing()[0]); got != want {
			t.Errorf("%s: got %v", line, got)
		}
	}
}
