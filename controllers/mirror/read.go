package mirror

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
)

// The reasons why the mirror has no copy of an object.
var (
	errNeverSynced = errors.New("never synced")
	ErrGone        = errors.New("it did not exist")
)

// querier is a database or a transaction.
type querier interface {
	QueryContext(ctx context.Context, query string, arguments ...any) (*sql.Rows, error)
}

func scan(ctx context.Context, from querier, each func(*sql.Rows) error, query string, arguments ...any) error {
	rows, err := from.QueryContext(ctx, query, arguments...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if err := each(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// read runs queries on one state of the store, and reports whether they worked.
func (m *Mirror) read(ctx context.Context, queries func(*sql.Tx) error) bool {
	db, err := m.store.open(ctx, false)
	if err != nil {
		return false
	}
	tx, err := db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
	if err == nil {
		err = queries(tx)
		_ = tx.Rollback()
	}
	if err != nil {
		m.store.fail(ctx, err)
	}
	return err == nil
}

// coverage finds the newest state of a subset: its own, or that of a list of all namespaces. Failing
// that, all namespaces are covered as far as single ones were listed.
func (m *Mirror) coverage(ctx context.Context, tx *sql.Tx, p subsetKey) (kube.SavedState, error) {
	var covering, narrower kube.SavedState
	err := scan(ctx, tx, func(rows *sql.Rows) error {
		var namespace string
		var row kube.SavedState
		var asOf int64
		if err := rows.Scan(&namespace, &row.State, &asOf); err != nil {
			return err
		}
		row.AsOf = time.Unix(0, asOf)
		switch {
		case namespace == p.namespace, row.State == state.NotInstalled, namespace == "" && row.State == state.Live:
			covering = row
		case p.namespace == "" && row.State == state.Live:
			if narrower.State == "" {
				narrower = row
			}
			narrower.Only = append(narrower.Only, namespace)
		}
		return nil
	}, "SELECT namespace, state, as_of FROM subsets WHERE resource = ? AND selector = ? AND as_of >= ? ORDER BY as_of", p.resource, p.selector, m.oldest())
	if narrower.State != "" && covering.State != state.Live {
		slices.Sort(narrower.Only)
		return narrower, err
	}
	return covering, err
}

func (m *Mirror) oldest() int64 { return time.Now().Add(-m.config.Retention).UnixNano() }

// Load implements kube.Persister. Objects come in order of namespace and name, and body is valid
// only during the call.
func (m *Mirror) Load(ctx context.Context, subset kube.Subset, each func(body []byte)) (known kube.SavedState) {
	p := keyOf(subset)
	ok := m.read(ctx, func(tx *sql.Tx) (err error) {
		if known, err = m.coverage(ctx, tx, p); err != nil || known.State != state.Live {
			return err
		}
		return scan(ctx, tx, func(rows *sql.Rows) error {
			var namespace string
			var body sql.RawBytes
			err := rows.Scan(&namespace, &body)
			if err == nil && (known.Only == nil || slices.Contains(known.Only, namespace)) {
				each(body)
			}
			return err
		}, "SELECT namespace, body FROM objects WHERE resource = ?1 AND selector = ?2 AND body NOT NULL"+within(p.namespace)+" ORDER BY namespace, name",
			p.resource, p.selector, p.namespace)
	})
	if !ok {
		return kube.SavedState{}
	}
	return known
}

// Get gives the newest copy of an object, and when that was last known to hold. That time is set
// with ErrGone too.
func (m *Mirror) Get(ctx context.Context, resource schema.GroupVersionResource, name state.Name) (body []byte, asOf time.Time, err error) {
	p, found := subsetKey{resource: resourceKey(resource), namespace: name.Namespace}, false
	m.read(ctx, func(tx *sql.Tx) error {
		err := scan(ctx, tx, func(rows *sql.Rows) error {
			var seen int64
			err := rows.Scan(&p.selector, &seen, &body)
			found, asOf = true, time.Unix(0, seen)
			return err
		}, "SELECT selector, seen, body FROM objects WHERE resource = ? AND namespace = ? AND name = ? ORDER BY version DESC, length(body) DESC LIMIT 1",
			p.resource, name.Namespace, name.Name)
		if err != nil {
			return err
		}
		known, err := m.coverage(ctx, tx, p)
		if (known.State == state.Live || known.State == state.NotInstalled) && known.Only == nil && known.AsOf.After(asOf) {
			found, asOf = true, known.AsOf
		}
		return err
	})
	switch {
	case !found || asOf.UnixNano() < m.oldest():
		return nil, time.Time{}, errNeverSynced
	case body == nil:
		return nil, asOf, ErrGone
	}
	return body, asOf, nil
}

// Sample is one resource of which the mirror holds an object.
type Sample struct {
	Resource   schema.GroupVersionResource
	Kind       string
	Namespaced bool
}

// Samples lists the resources of which the mirror holds any object.
func (m *Mirror) Samples(ctx context.Context) (samples []Sample) {
	m.read(ctx, func(tx *sql.Tx) error {
		return scan(ctx, tx, func(rows *sql.Rows) error {
			var key string
			var s Sample
			err := rows.Scan(&key, &s.Namespaced, &s.Kind)
			if parts := strings.Split(key, "/"); len(parts) == 3 {
				s.Resource = schema.GroupVersionResource{Group: parts[0], Version: parts[1], Resource: parts[2]}
				samples = append(samples, s)
			}
			return err
		}, "SELECT resource, namespace != '', coalesce(CAST(body AS TEXT) ->> 'kind', '') FROM objects WHERE body NOT NULL GROUP BY resource")
	})
	return samples
}
