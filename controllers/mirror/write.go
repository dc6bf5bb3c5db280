package mirror

import (
	"context"
	"database/sql"
	"slices"
	"time"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// perTransaction keeps each transaction short, for other processes wait on it.
const perTransaction = 500

// batch is what one flush writes.
type batch struct {
	changes []change
	ages    []age
	notes   map[noteKey]note
}

// Of two copies of one version the fuller is kept: informers trim more than `serve` does.
const putObject = `
INSERT INTO objects (resource, selector, namespace, name, uid, version, seen, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET uid = excluded.uid, version = excluded.version, seen = excluded.seen, body = excluded.body
WHERE excluded.version > version OR excluded.version = 0 OR seen < ?9
	OR excluded.version = version AND length(excluded.body) >= length(body)`

// A deletion leaves a row with no body, which keeps a late copy from bringing the object back.
const deleteObject = `
INSERT INTO objects (resource, selector, namespace, name, uid, version, seen) VALUES (?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET version = excluded.version, seen = excluded.seen, body = NULL
WHERE uid = excluded.uid AND excluded.version >= version`

const setSubset = `
INSERT INTO subsets (resource, selector, namespace, state, as_of) VALUES (?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET state = excluded.state, as_of = CASE state WHEN excluded.state THEN max(as_of, excluded.as_of) ELSE excluded.as_of END`

// writer applies one batch to one file.
type writer struct {
	db       *database
	complete map[subsetKey]bool
}

// write applies a batch. With makeRoom it first drops what this process is not watching.
func (m *Mirror) write(ctx context.Context, b batch, makeRoom bool) error {
	db, err := m.store.open(ctx, true)
	if err != nil {
		return err
	}
	if db != m.completeIn {
		clear(m.complete)
		m.completeIn = db
	}
	w := writer{db, m.complete}
	if makeRoom {
		err = w.evict(ctx, b.ages)
	}
	if err == nil {
		err = w.apply(ctx, b.changes)
	}
	if err == nil {
		err = w.catchUp(ctx, b.ages)
	}
	if err == nil && len(b.notes) > 0 {
		err = db.transact(ctx, func(tx *sql.Tx) error { return writeNotes(ctx, tx, b.notes) })
	}
	if err == nil && time.Since(m.swept) > sweepEvery {
		m.swept, err = time.Now(), w.sweep(ctx, m.config.Retention)
	}
	return err
}

func (w writer) apply(ctx context.Context, changes []change) error {
	for len(changes) > 0 {
		if first := changes[0]; first.verb == listed {
			if err := w.list(ctx, first.subset, first.list, first.at); err != nil {
				return err
			}
			changes = changes[1:]
			continue
		}
		run := changes[:min(len(changes), perTransaction)]
		if at := slices.IndexFunc(run, func(c change) bool { return c.verb == listed }); at >= 0 {
			run = run[:at]
		}
		if err := w.applyRun(ctx, run, time.Time{}); err != nil {
			return err
		}
		changes = changes[len(run):]
	}
	return nil
}

// applyRun is one transaction. Its puts replace whatever was stored before override.
func (w writer) applyRun(ctx context.Context, run []change, override time.Time) error {
	bodies := make([][]byte, len(run))
	for i, c := range run {
		if c.verb == put {
			var err error
			if bodies[i], err = c.object.encode(c.subset.Resource); err != nil {
				return err
			}
		}
	}
	return w.db.transact(ctx, func(tx *sql.Tx) error {
		puts, err := tx.PrepareContext(ctx, putObject)
		if err != nil {
			return err
		}
		defer func() { _ = puts.Close() }()
		for i, c := range run {
			p, o, at := keyOf(c.subset), c.object, c.at.UnixNano()
			switch c.verb {
			case put:
				_, err = puts.ExecContext(ctx, p.resource, p.selector, o.name.Namespace, o.name.Name, o.uid, o.version, at, bodies[i], nanos(override))
			case remove:
				_, err = tx.ExecContext(ctx, deleteObject, p.resource, p.selector, o.name.Namespace, o.name.Name, o.uid, o.version, at)
			case missing:
				_, err = tx.ExecContext(ctx, "UPDATE objects SET body = NULL, seen = ?4 WHERE resource = ?1 AND namespace = ?2 AND name = ?3 AND seen <= ?4",
					p.resource, o.name.Namespace, o.name.Name, at)
			case absent:
				err = w.absent(ctx, tx, p, c)
			case current:
				err = w.current(ctx, tx, p, c.at)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func nanos(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

// absent keeps the objects of a subset that is only forbidden cluster-wide: a narrower list may own them.
func (w writer) absent(ctx context.Context, tx *sql.Tx, p subsetKey, c change) error {
	delete(w.complete, p)
	if _, err := tx.ExecContext(ctx, setSubset, p.resource, p.selector, p.namespace, c.why, c.at.UnixNano()); err != nil || p.namespace == "" && c.why == state.Forbidden {
		return err
	}
	_, err := tx.ExecContext(ctx, "DELETE FROM objects WHERE resource = ?1 AND selector = ?2 AND ?3 IN ('', namespace)", p.resource, p.selector, p.namespace)
	return err
}

// current moves the age of a subset, unless another process has dropped it meanwhile.
func (w writer) current(ctx context.Context, tx *sql.Tx, p subsetKey, asOf time.Time) error {
	if !w.complete[p] {
		return nil
	}
	result, err := tx.ExecContext(ctx, "UPDATE subsets SET as_of = max(as_of, ?) WHERE resource = ? AND selector = ? AND namespace = ? AND state = 'live'",
		asOf.UnixNano(), p.resource, p.selector, p.namespace)
	if err != nil {
		return err
	}
	if rows, _ := result.RowsAffected(); rows == 0 {
		delete(w.complete, p)
	}
	return nil
}

// catchUp stores the lists that informers have finished or that the file has lost, and all ages.
func (w writer) catchUp(ctx context.Context, ages []age) error {
	var run []change
	for _, a := range ages {
		subset := a.tracker.subset
		if list := a.tracker.list(w.complete[keyOf(subset)]); list != nil {
			if err := w.list(ctx, subset, list, a.asOf); err != nil {
				return err
			}
		}
		run = append(run, change{verb: current, subset: subset, at: a.asOf})
	}
	return w.apply(ctx, run)
}

type storedRow struct {
	uid           string
	version, size int64
}

// list writes what differs, and only then, in one transaction, prunes and marks the subset as synced.
func (w writer) list(ctx context.Context, subset kube.Subset, list *List, asOf time.Time) error {
	p := keyOf(subset)
	delete(w.complete, p)
	stored, err := w.inventory(ctx, p)
	if err != nil {
		return err
	}
	var puts []change
	for _, object := range list.Objects {
		row, known := stored[object.name]
		if !known || row.uid != object.uid || row.version != object.version || row.version == 0 || row.size < int64(len(object.body)) {
			puts = append(puts, change{verb: put, subset: subset, at: asOf, object: object})
		}
		delete(stored, object.name)
	}
	for run := range slices.Chunk(puts, perTransaction) {
		if err := w.applyRun(ctx, run, list.Begun); err != nil {
			return err
		}
	}
	err = w.db.transact(ctx, func(tx *sql.Tx) error {
		for name := range stored {
			// What a list with no selector lacks is gone under every selector.
			if _, err := tx.ExecContext(ctx, `UPDATE objects SET body = NULL, version = ?5, seen = ?7
				WHERE resource = ?1 AND namespace = ?3 AND name = ?4 AND ?2 IN ('', selector) AND (version <= ?5 OR seen < ?6)`,
				p.resource, p.selector, name.Namespace, name.Name, versionOf(list.Version), nanos(list.Begun), asOf.UnixNano()); err != nil {
				return err
			}
		}
		_, err := tx.ExecContext(ctx, setSubset, p.resource, p.selector, p.namespace, state.Live, asOf.UnixNano())
		return err
	})
	w.complete[p] = err == nil
	return err
}

// inventory lists what is stored. A name that only some selector holds has an empty row.
func (w writer) inventory(ctx context.Context, p subsetKey) (map[state.Name]storedRow, error) {
	stored := map[state.Name]storedRow{}
	err := scan(ctx, w.db, func(rows *sql.Rows) error {
		var name state.Name
		var selector string
		var row storedRow
		err := rows.Scan(&name.Namespace, &name.Name, &selector, &row.uid, &row.version, &row.size)
		if selector == p.selector {
			stored[name] = row
		} else if _, known := stored[name]; !known {
			stored[name] = storedRow{}
		}
		return err
	}, "SELECT namespace, name, selector, uid, version, length(body) FROM objects WHERE resource = ?1 AND ?2 IN ('', selector) AND body NOT NULL"+within(p.namespace),
		p.resource, p.selector, p.namespace)
	return stored, err
}

// within narrows a query to the namespace in its third argument, in a form that the index serves.
func within(namespace string) string {
	if namespace == "" {
		return " AND ?3 = ''"
	}
	return " AND namespace = ?3"
}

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
