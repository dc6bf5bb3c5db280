package mover

import (
	"context"
	"fmt"
	"strings"

	"github.com/ballast-ops/ballast/controllers/driver/redis/topology"
	"github.com/ballast-ops/ballast/internal/state"
)

// RecordVersion is that of the stored form of a Record.
const RecordVersion = 1

// Record is what a move must remember and cannot read from the cluster. It is stored in journals.
type Record struct {
	Version int `json:"version"`
	// Runs has the run id of each master at an end of the move, by node id.
	Runs map[string]string `json:"runs,omitempty"`
	// Regroupings are in the order in which they happened.
	Regroupings []Regrouping `json:"regroupings,omitempty"`
	// Checked slots had no key on their target before the move, so any key there is one that it carried.
	Checked topology.Slots `json:"checked,omitempty"`
	// Unsaved is set from the first move of a key until both ends have taken a snapshot.
	Unsaved bool `json:"unsaved,omitempty"`
	// Opened is set from the first window of the classic method.
	Opened bool `json:"opened,omitempty"`
	// Unconfirmed slots may have keys on both ends, after a MIGRATE that timed out.
	Unconfirmed topology.Slots `json:"unconfirmed,omitempty"`

	// Exposed slots had moved keys that clients could not see for a while.
	Exposed topology.Slots `json:"exposed,omitempty"`
	// Reloaded slots had been moved to a master that then restarted without them.
	Reloaded topology.Slots `json:"reloaded,omitempty"`
	// Unreplicated slots had keys that a target took just before it failed, and that its replica lacks.
	Unreplicated topology.Slots `json:"unreplicated,omitempty"`
	// Conflicts has the first few of the ConflictCount keys that had two values.
	Conflicts     []Conflict `json:"conflicts,omitempty"`
	ConflictCount int        `json:"conflictCount,omitempty"`
	// GivenUp slots are served without the keys that a failed master had.
	GivenUp topology.Slots `json:"givenUp,omitempty"`
	// Evicted counts the keys that targets evicted during the move.
	Evicted int64 `json:"evicted,omitempty"`
}

// Conflict is a key that had two values. Both names are quoted, as keys are bytes.
type Conflict struct {
	Key  string `json:"key"`
	Copy string `json:"copy"`
	DB   int    `json:"db,omitempty"`
}

const namedConflicts = 5

// MayHaveLost reports whether keys may be gone, so that the move must not count as a success.
func (r *Record) MayHaveLost() bool { return len(r.Reloaded)+len(r.Unreplicated) > 0 }

// Harm returns what the user must be told, however the move ended.
func (r *Record) Harm() []string {
	var harm []string
	if len(r.GivenUp) > 0 {
		harm = append(harm, fmt.Sprintf("keys of %s were given up", allOf(r.GivenUp)))
	}
	if len(r.Reloaded) > 0 {
		harm = append(harm, fmt.Sprintf("keys in %s may be lost, as a target of the move restarted with older data or none", allOf(r.Reloaded)))
	}
	if len(r.Unreplicated) > 0 {
		harm = append(harm, fmt.Sprintf("unreplicated: %s, where keys may be lost that a target took just before it failed", allOf(r.Unreplicated)))
	}
	if exposed := r.Exposed.Union(r.Unconfirmed); len(exposed) > 0 {
		harm = append(harm, fmt.Sprintf("exposed: %s, where a write to a key that had moved may have missed it, so that a deleted key is back or a counter has restarted", allOf(exposed)))
	}
	if r.ConflictCount > 0 {
		harm = append(harm, r.describeConflicts())
	}
	if r.Evicted > 0 {
		harm = append(harm, fmt.Sprintf("the target evicted %s during the move", state.Count(int(r.Evicted), "key")))
	}
	return harm
}

// allOf names every slot, where Brief would leave out some that the user has to look at.
func allOf(slots topology.Slots) string {
	if len(slots) > 40 {
		return fmt.Sprintf("%d slots between %d and %d", slots.Count(), slots[0].First, slots[len(slots)-1].Last)
	}
	return state.ByNumber(slots.Count(), "slot ", "slots ") + slots.String()
}

func (r *Record) describeConflicts() string {
	var named []string
	for _, conflict := range r.Conflicts {
		text := fmt.Sprintf("that of %s is in %s", conflict.Key, conflict.Copy)
		if conflict.DB != 0 {
			text += fmt.Sprintf(" (database %d)", conflict.DB)
		}
		named = append(named, text)
	}
	text := fmt.Sprintf("both ends held %s, and the value that clients did not see is kept: %s", state.Count(r.ConflictCount, "key"), strings.Join(named, ", "))
	if r.ConflictCount > len(r.Conflicts) {
		text += fmt.Sprintf("; SCAN each master for %s* to find the rest", conflictPrefix)
	}
	return text
}

// remember changes the record and stores it.
func (r *run) remember(ctx context.Context, change func(*Record)) error {
	r.recording.Lock()
	defer r.recording.Unlock()
	change(r.Record)
	if r.Save == nil {
		return nil
	}
	return r.Save(ctx)
}

func (r *run) rememberExposed(ctx context.Context, slots topology.Slots) error {
	if len(slots) == 0 {
		return nil
	}
	return r.remember(ctx, func(record *Record) { record.Exposed = record.Exposed.Union(slots) })
}
