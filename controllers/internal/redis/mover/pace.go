package mover

import (
	"time"

	"github.com/ballast-ops/ballast/controllers/internal/redis/topology"
)

// pace sizes the work of a classic move from how long the last piece took.
//
// Two things cost clients. While a node runs a burst of MIGRATE commands it
// serves nobody, and while a slot is open its clients are redirected. So bursts
// are kept to a few milliseconds and windows to a fraction of a second. Over a
// slow link both may grow, or the mover would spend its time waiting.
type pace struct {
	roundTrip time.Duration
	near      bool // the first round trip was short
	window    int  // slots open at once
	burst     int  // cost, in small keys, of the MIGRATE commands sent together
}

const (
	burstTime  = time.Millisecond
	nearLink   = 3 * time.Millisecond
	windowTime = 150 * time.Millisecond

	minBurst, maxBurst = 64, 4096
	// Each window costs every node a write of its nodes.conf. Where that is slow, a smaller
	// window would be no shorter, and there would be many more of them.
	minWindow, maxWindow = 16, 256

	// Costs are in units of one small key.
	commandCost  = 10
	bytesPerUnit = 1024
)

func (r *run) paceOf(source *topology.Member, roundTrip time.Duration) *pace {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.paces[source.ID] == nil {
		r.paces[source.ID] = &pace{roundTrip: roundTrip, near: roundTrip < nearLink, window: minWindow, burst: 256}
	}
	return r.paces[source.ID]
}

// takeTurn keeps the bursts of several sources from queueing up at their target, in front of its
// clients. Over a slow link the waiting spreads them out already.
func (c *classic) takeTurn() (done func()) {
	if !c.pace.near {
		return func() {}
	}
	c.bursting.Lock()
	return c.bursting.Unlock
}

func keyCost(bytes int64) int { return 1 + int(bytes/bytesPerUnit) }

// adapt moves size toward what would have taken the wanted time, at most by half.
func adapt(size, used int, took, wanted time.Duration) int {
	ideal := float64(used) * float64(wanted) / float64(max(took, time.Microsecond))
	if took <= wanted {
		ideal = max(ideal, float64(size)) // A small, quick piece is no reason to shrink.
	}
	return int(min(max(ideal, float64(size)/2), float64(size)*1.5+1))
}

// burstTook takes the time that the server was busy apart from the time that the
// mover waited, so that a link's jitter is not mistaken for a stall.
func (p *pace) burstTook(cost int, busy, waited time.Duration) {
	p.roundTrip += (max(0, waited-busy) - p.roundTrip) / 8
	wanted := burstTime + min(p.roundTrip/3, 8*burstTime)
	p.burst = min(max(adapt(p.burst, cost, busy, wanted), minBurst), maxBurst)
}

func (p *pace) windowTook(slots int, took time.Duration) {
	p.window = min(max(adapt(p.window, slots, took, windowTime+20*p.roundTrip), minWindow), maxWindow)
}
