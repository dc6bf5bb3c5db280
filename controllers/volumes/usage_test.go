package volumes

import (
	"fmt"
	"testing"
	"time"
)

// requestsIn plays a view that stays open, and gives when each node was asked.
func requestsIn(span time.Duration, nodes int, latency time.Duration) (byNode map[string][]time.Duration, all []time.Duration) {
	p, byNode := pace{asked: map[string]time.Time{}}, map[string][]time.Duration{}
	for i := range nodes {
		p.asked[fmt.Sprint("node-", i)] = time.Time{}
	}
	for now := noon; ; {
		node, due := p.next()
		if due.After(now) {
			now = due
		}
		if now.Sub(noon) >= span {
			return byNode, all
		}
		byNode[node], all = append(byNode[node], now.Sub(noon)), append(all, now.Sub(noon))
		now = now.Add(latency)
		p.note(node, now)
	}
}

func TestKubeletsAreAskedAtOnePaceOnAnyCluster(t *testing.T) {
	for _, nodes := range []int{1, 3, 50, 500} {
		for _, latency := range []time.Duration{0, 4 * time.Second} {
			byNode, all := requestsIn(3*time.Hour, nodes, latency)
			if filled := time.Duration(nodes-1) * (time.Second + latency); len(byNode) != nodes || all[nodes-1] != filled {
				t.Errorf("%d nodes: %d were asked, the last at %s rather than %s", nodes, len(byNode), all[nodes-1], filled)
			}
			for i := nodes; i < len(all); i++ {
				if gap := all[i] - all[i-1] - latency; gap < 10*time.Second {
					t.Fatalf("%d nodes: request %d comes %s after the last answer", nodes, i, gap)
				}
			}
			for node, times := range byNode {
				if fair := len(all) / nodes; len(times) < max(fair, 2) || len(times) > fair+1 || times[1]-times[0] < 30*time.Second {
					t.Fatalf("%d nodes: %s was asked at %v, of %d requests", nodes, node, times, len(all))
				}
			}
		}
	}
}

func TestANewNodeGoesAheadOfTheRound(t *testing.T) {
	p := pace{asked: map[string]time.Time{"a": noon.Add(-time.Hour), "new": {}}, last: noon}
	if node, due := p.next(); node != "new" || !due.Equal(noon.Add(time.Second)) {
		t.Errorf("got %s at %s", node, due)
	}
}
