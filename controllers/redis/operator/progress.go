package operator

import (
	"strings"
	"sync"

	"github.com/ballast-ops/ballast/internal/state"
)

// progressFilter reports the progress of a loop that looks at the same step many times.
type progressFilter struct {
	report func(state.Progress)

	mu       sync.Mutex
	last     state.Progress
	toldHeld bool
}

// say passes over a step whose detail has been said since, as each look names the bare step again.
func (n *progressFilter) say(progress state.Progress) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if progress != n.last && !strings.HasPrefix(n.last.Detail, progress.Detail+": ") {
		n.last = progress
		n.report(progress)
	}
}

// held says, once, that another process does the work. The step in hand is not said again after it.
func (n *progressFilter) held(holder error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.toldHeld {
		n.toldHeld = true
		n.report(state.Progress{Detail: state.Sanitize("Waiting and watching: " + holder.Error())})
	}
}
