package runner

import (
	"slices"
	"sync"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// Policy says what this process may reconcile. It changes when the user presses the manage key.
type Policy struct {
	process state.Process
	// ReadOnly forbids even the sending of a queued recover.
	ReadOnly bool

	mu        sync.Mutex
	managed   []string
	listeners []func()
}

// NewPolicy makes the policy that the settings ask for.
func NewPolicy(settings state.Settings) *Policy {
	return &Policy{process: settings.Process, ReadOnly: settings.ReadOnly, managed: settings.Manage}
}

// Writes is false in a process that only looks.
func (p *Policy) Writes() bool { return !p.ReadOnly && p.process.Writes }

// ReconcilesOptedIn reports whether the process reconciles what was handed to ballast: resources under our
// CRDs, and annotated StatefulSets.
func (p *Policy) ReconcilesOptedIn(system string) bool {
	return p.Manages(system) && p.process.StaysUp || p.Writes() && p.process.Unattended
}

// Manages reports whether the process reconciles everything of a system in its namespaces.
func (p *Policy) Manages(system string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.Writes() && slices.Contains(p.managed, system)
}

// DefersToOperator reports whether the system's own operator is to do the work.
func (p *Policy) DefersToOperator(system string, presence kube.Presence) bool {
	return presence == kube.OperatorRunning || presence == kube.OperatorUnknown && !p.Manages(system)
}

// SetManaged replaces the list of managed systems.
func (p *Policy) SetManaged(systems []string) {
	p.mu.Lock()
	p.managed = systems
	listeners := p.listeners
	p.mu.Unlock()
	for _, listen := range listeners {
		listen()
	}
}

// OnChange calls listen after each SetManaged.
func (p *Policy) OnChange(listen func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listeners = append(p.listeners, listen)
}
