package workload

import (
	"context"
	"time"

	"github.com/ballast-ops/ballast/internal/state"
)

// FailoverWatcher is a Driver that can time a failover more closely than Observe, and write during one.
type FailoverWatcher interface {
	WatchFailover(ctx context.Context, spec FailoverSpec) (Failover, error)
}

// FailoverSpec names a primary that is about to fail, and the pods that may take over.
type FailoverSpec struct {
	Namespace, Primary string
	Standbys           []string
	// WriteKey, if set, names a record that is written meanwhile, and that expires after WriteTTL.
	WriteKey string
	WriteTTL time.Duration
}

// Failover watches one primary and its standbys.
type Failover interface {
	// Promoted gives the first standby that was seen to take writes, if there is one yet.
	Promoted() (pod string, at time.Time)
	// Settled is nil once one of the pods leads and the others are in sync with it.
	Settled(ctx context.Context) error
	// CountWrites stops writing, and looks for each acknowledged write on the primary.
	CountWrites(ctx context.Context) (*state.DrillWrites, error)
	Close()
}
