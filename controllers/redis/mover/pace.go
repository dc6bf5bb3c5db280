package mover

import (
	"context"
	"time"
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
	// uneven keys are all measured before they move. Others only after a long burst, and then toMeasure of them.
	uneven    bool
	toMeasure int
	// timedOut gives each later MIGRATE the whole timeout, as its key may simply be slow to restore.
	timedOut bool
}

const (
	burstTime  = time.Millisecond
	longBurst  = 100 * time.Millisecond
	nearLink   = 3 * time.Millisecond
	windowTime = 150 * time.Millisecond

	minBurst, maxBurst = 128, 4096
	// minKeyBatch keeps a slot of small keys in one MIGRATE, since each costs both ends a wake-up.
	minKeyBatch = 512
	// Each window costs every node a write of its nodes.conf. Where that is slow, a smaller
	// window would be no shorter, and there would be many more of them.
	minWindow, maxWindow = 16, 256
	// bigKeyBatch is the cost from which one MIGRATE outlasts burstTime by itself.
	bigKeyBatch = 256
	// concurrentSends is how many such commands share the target at once.
	concurrentSends = 2

	// Costs are in units of one small key.
	commandCost  = 10
	bytesPerUnit = 1024
)

func newPace(roundTrip time.Duration, load Load) *pace {
	return &pace{roundTrip: roundTrip, near: roundTrip < nearLink, window: minWindow, burst: 256, uneven: load.Uneven}
}

// acquireSend keeps the bursts of many sources from queueing up at their target, in front of its
// clients. Over a slow link the waiting spreads them out already. Big batches go two at a time:
// clients wait for one anyway, and a source can dump its keys while the target restores another's.
func (c *classic) acquireSend(keyBatches []keyBatch) (done func()) {
	if !c.route.pace.near {
		return func() {}
	}
	weight := int64(concurrentSends)
	if keyBatches[0].cost >= bigKeyBatch {
		weight = 1
	}
	_ = c.sending.Acquire(context.Background(), weight) // Without a deadline it cannot fail.
	return func() { c.sending.Release(weight) }
}

func keyCost(bytes int64) int { return 1 + int(bytes/bytesPerUnit) }

func (p *pace) keyBatch() int { return max(p.burst, minKeyBatch) }

// measures reports whether the next keys are to be measured.
func (p *pace) measures(keys int) bool {
	wanted := p.uneven || p.toMeasure > 0
	p.toMeasure = max(0, p.toMeasure-keys)
	return wanted
}

func (p *pace) timeOut() { p.timedOut, p.uneven = true, true }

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
	if busy > longBurst {
		p.toMeasure = keysInHand
	}
}

func (p *pace) windowTook(slots int, took time.Duration) {
	p.window = min(max(adapt(p.window, slots, took, windowTime+20*p.roundTrip), minWindow), maxWindow)
}
