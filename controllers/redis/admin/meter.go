package admin

import (
	"fmt"
	"time"

	"github.com/ballast-ops/ballast/controllers/redis/mover"
	"github.com/ballast-ops/ballast/internal/state"
)

// Meter turns the counts of one move into a rate and the time left.
type Meter struct {
	since time.Time
	slots int
}

// Read describes the move as it stands.
func (m *Meter) Read(p mover.Progress, now time.Time) state.Progress {
	if m.since.IsZero() {
		m.since, m.slots = now, p.Slots
	}
	progress := state.Progress{Done: int64(p.Slots), Total: int64(p.TotalSlots), Unit: "slots", Detail: string(p.Method)}
	if p.Waiting != "" {
		progress.Detail = "waiting: " + p.Waiting
	} else if elapsed := now.Sub(m.since); p.Slots > m.slots && elapsed > 0 {
		progress.Detail = fmt.Sprintf("%s keys/s, %s", state.KeyCount(int64(float64(p.Keys)/elapsed.Seconds())), p.Method)
		progress.Left = elapsed * time.Duration(p.TotalSlots-p.Slots) / time.Duration(p.Slots-m.slots)
	}
	return progress
}
