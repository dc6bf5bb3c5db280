package mirror

import (
	"context"
	"database/sql"
	"time"

	"github.com/ballast-ops/ballast/internal/state"
)

// tombstoneLifetime is how long a deletion is remembered.
const tombstoneLifetime = time.Hour

const dropUncovered = `
DELETE FROM objects WHERE seen < ?1 AND NOT EXISTS (
	SELECT 1 FROM subsets WHERE subsets.resource = objects.resource AND subsets.selector = objects.selector
	AND subsets.namespace IN ('', objects.namespace) AND state = 'live')`

// sweep drops what has not been current within the retention time. An object that has not changed
// stays for as long as its subset does.
func (w writer) sweep(ctx context.Context, retention time.Duration) error {
	return w.free(ctx, `DELETE FROM subsets WHERE as_of < ?1;`+dropUncovered+`;
		DELETE FROM objects WHERE body IS NULL AND seen < ?2;
		DELETE FROM notes WHERE seen < ?1;
		DELETE FROM notes WHERE rowid IN (SELECT rowid FROM notes WHERE topic = 'timeline' ORDER BY seen DESC LIMIT -1 OFFSET ?3)`,
		time.Now().Add(-retention).UnixNano(), time.Now().Add(-tombstoneLifetime).UnixNano(), state.TimelineLimit)
}

// evict makes room in a full store. Subsets go whole, the oldest half first, so that no list is
// ever taken for complete when it is not. Those that this process follows stay.
func (w writer) evict(ctx context.Context, followed []age) error {
	kept := map[subsetKey]bool{}
	for _, a := range followed {
		kept[keyOf(a.tracker.subset)] = true
	}
	var others []subsetKey
	err := scan(ctx, w.db, func(rows *sql.Rows) error {
		var p subsetKey
		err := rows.Scan(&p.resource, &p.selector, &p.namespace)
		if !kept[p] {
			others = append(others, p)
		}
		return err
	}, "SELECT resource, selector, namespace FROM subsets WHERE state = 'live' ORDER BY as_of")
	for _, p := range others[:(len(others)+1)/2] {
		delete(w.complete, p)
		if err == nil {
			_, err = w.db.ExecContext(ctx, "DELETE FROM subsets WHERE resource = ? AND selector = ? AND namespace = ?", p.resource, p.selector, p.namespace)
		}
	}
	if err != nil {
		return err
	}
	return w.free(ctx, dropUncovered, time.Now().UnixNano())
}

// free applies deletions together, and hands the space back to the disk.
func (w writer) free(ctx context.Context, deletions string, arguments ...any) error {
	return w.db.execAtomically(ctx, deletions+"; PRAGMA incremental_vacuum", arguments...)
}
