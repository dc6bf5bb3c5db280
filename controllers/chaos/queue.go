package chaos

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/state"
)

const orderVersion = 1

// recoverOrder is a recover that the server has yet to acknowledge.
type recoverOrder struct {
	Target state.Ref `json:"target"`
	// UID is empty for a drill, whose name is never used twice.
	UID    types.UID `json:"uid,omitempty"`
	Delete bool      `json:"delete,omitempty"`
}

type storedOrder struct {
	Version int `json:"version"`
	recoverOrder
}

// recoverQueue keeps orders in files of their own, since the mirror may be rebuilt at any time.
type recoverQueue struct{ dir string }

// openRecoverQueue uses a folder below dir, which it creates with the first order.
func openRecoverQueue(dir string) *recoverQueue {
	return &recoverQueue{filepath.Join(dir, "recover-queue")}
}

func (q *recoverQueue) path(o recoverOrder) string {
	return filepath.Join(q.dir, fmt.Sprintf("%.12x.json", sha256.Sum256(fmt.Append(nil, o.Target.Args(), o.UID, o.Delete))))
}

// Add returns once the order is on the disk, whole.
func (q *recoverQueue) Add(o recoverOrder) error {
	text, err := json.Marshal(storedOrder{orderVersion, o})
	if err = errors.Join(err, os.MkdirAll(q.dir, 0o700)); err != nil {
		return err
	}
	return renameio.WriteFile(q.path(o), text, 0o600, renameio.WithStaticPermissions(0o600), renameio.WithTempDir(q.dir))
}

// Remove takes an acknowledged order off the queue.
func (q *recoverQueue) Remove(o recoverOrder) { _ = os.Remove(q.path(o)) } // one left behind is sent again, which does no harm

// List gives the orders. Those of a newer ballast are left for it.
func (q *recoverQueue) List() (orders []recoverOrder) {
	entries, _ := os.ReadDir(q.dir) // no folder, no order
	for _, entry := range entries {
		var o storedOrder
		text, err := os.ReadFile(filepath.Join(q.dir, entry.Name()))
		if filepath.Ext(entry.Name()) == ".json" && err == nil && json.Unmarshal(text, &o) == nil && o.Version == orderVersion {
			orders = append(orders, o.recoverOrder)
		}
	}
	return orders
}
