package mirror

import (
	"context"
	"database/sql"
	"time"

	"github.com/ballast-ops/ballast/internal/state"
)

// lateCopies is how long a deletion is remembered.
const lateCopies = time.Hour

const dropUncovered = `
DELETE FROM objects WHERE seen < ? AND NOT EXISTS (
	SELECT 1 FROM subsets WHERE subsets.resource = objects.resource AND subsets.selector = objects.selector
	AND subsets.namespace IN ('', objects.namespace) AND state = 'live')`

// sweep drops what has not been current within the retention time. An object that has not changed
// stays for as long as its subset does.
func (w writer) sweep(ctx context.Context, retention time.Duration) error {
	oldest := time.Now().Add(-retention).UnixNano()
	return w.run(ctx,
		statement{"DELETE FROM subsets WHERE as_of < ?", oldest},
		statement{dropUncovered, oldest},
		statement{"DELETE FROM objects WHERE body IS NULL AND seen < ?", time.Now().Add(-lateCopies).UnixNano()},
		statement{"DELETE FROM notes WHERE seen < ?", oldest},
		statement{`DELETE FROM notes WHERE rowid IN (SELECT rowid FROM notes WHERE topic = 'timeline' ORDER BY seen DESC LIMIT -1 OFFSET ?)`, state.TimelineLimit},
	)
}

// evict makes room in a full store. Subsets go whole, the oldest half first, so that no list is
// ever taken for complete when it is not. Those that this process follows stay.
func (w writer) evict(ctx context.Context, followed []age) error {
	kept := map[place]bool{}
	for _, a := range followed {
		kept[placeOf(a.follower.subset)] = true
	}
	var others []place
	err := scan(ctx, w.db, func(rows *sql.Rows) error {
		var p place
		err := rows.Scan(&p.resource, &p.selector, &p.namespace)
		if !kept[p] {
			others = append(others, p)
		}
		return err
	}, "SELECT resource, selector, namespace FROM subsets WHERE state = 'live' ORDER BY as_of")
	for _, p := range others[:(len(others)+1)/2] {
		if delete(w.whole, p); err == nil {
			_, err = w.db.ExecContext(ctx, "DELETE FROM subsets WHERE resource = ? AND selector = ? AND namespace = ?", p.resource, p.selector, p.namespace)
		}
	}
	if err != nil {
		return err
	}
	return w.run(ctx, statement{dropUncovered, time.Now().UnixNano()})
}

type statement struct {
	text     string
	argument int64
}

// run applies statements together, and hands the space that they free back to the disk.
func (w writer) run(ctx context.Context, statements ...statement) error {
	return w.db.transact(ctx, func(tx *sql.Tx) error {
		for _, s := range statements {
			if _, err := tx.ExecContext(ctx, s.text, s.argument); err != nil {
				return err
			}
		}
		_, err := tx.ExecContext(ctx, "PRAGMA incremental_vacuum")
		return err
	})
}
