package operator

import (
	"sync"

	"github.com/ballast-ops/ballast/internal/state"
)

// narrator reports the progress of a loop that looks at the same step many times.
type narrator struct {
	report func(state.Progress)

	mutex    sync.Mutex
	last     state.Progress
	toldHeld bool
}

func (n *narrator) say(progress state.Progress) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if progress != n.last {
		n.last = progress
		n.report(progress)
	}
}

// held says, once, that another process does the work. The step in hand is not said again after it.
func (n *narrator) held(holder error) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if !n.toldHeld {
		n.toldHeld = true
		n.report(state.Progress{Detail: state.Clean("Waiting and watching: " + holder.Error())})
	}
}
