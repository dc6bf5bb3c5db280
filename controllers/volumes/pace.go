package volumes

import (
	"cmp"
	"slices"
	"time"
)

const (
	// A kubelet's summary covers all its pods and shares the link with the watches, so the gaps
	// between requests are fixed, whatever the number of nodes.
	firstGap  = time.Second
	repeatGap = 10 * time.Second
	// nodeRest is the least time between two requests to one node.
	nodeRest = 30 * time.Second
)

// pace says which kubelet to ask next, and when. Gaps count from the end of a request, so a slow
// link gets fewer.
type pace struct {
	// asked is zero for a node that is waiting for its first request.
	asked map[string]time.Time
	last  time.Time
}

// next gives the node that has waited longest, or none if none is known.
func (p *pace) next() (node string, due time.Time) {
	var oldest time.Time
	for name, at := range p.asked {
		if node == "" || cmp.Or(at.Compare(oldest), cmp.Compare(name, node)) < 0 {
			node, oldest = name, at
		}
	}
	if oldest.IsZero() {
		return node, p.last.Add(firstGap)
	}
	return node, slices.MaxFunc([]time.Time{p.last.Add(repeatGap), oldest.Add(nodeRest)}, time.Time.Compare)
}

func (p *pace) note(node string, now time.Time) { p.asked[node], p.last = now, now }
