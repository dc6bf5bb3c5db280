package history

import (
	"errors"
	"reflect"

	jsoniter "github.com/json-iterator/go"

	"github.com/ballast-ops/ballast/internal/state"
)

// codec writes every field under its Go name, also those that `get -o json` leaves out. To rename
// one, tag it `history:"OldName"`; the samples in testdata fail until then.
var codec = jsoniter.Config{TagKey: "history", CaseSensitive: true}.Froze()

// noted is a change whose row is not encoded yet. row is nil for one that has gone.
type noted struct {
	change
	value any
}

// table is one list of a store.
type table interface {
	follow(store *state.Store, note func(noted))
	// list notes every row that is there now.
	list(store *state.Store, note func(noted))
	apply(store *state.Store, c change) error
	// clean gives a stranger's row with all its text made safe for a terminal.
	clean(row []byte) ([]byte, error)
}

// tables leaves out the timeline, which is a history itself, and the diagnoses, which hold programs' output.
var tables = map[string]table{
	statusTable:  statusRow{},
	"workloads":  rows[state.Workload]{name: "workloads", index: func(s *state.Store) *state.Index[state.Workload] { return s.Workloads }, allNotable: true},
	"chaos":      rows[state.Experiment]{name: "chaos", index: func(s *state.Store) *state.Index[state.Experiment] { return s.Chaos }, allNotable: true},
	"volumes":    rows[state.Volume]{name: "volumes", index: func(s *state.Store) *state.Index[state.Volume] { return s.Volumes }},
	"redis":      rows[state.RedisCluster]{name: "redis", index: func(s *state.Store) *state.Index[state.RedisCluster] { return s.Redis }},
	"operations": rows[state.Operation]{name: "operations", index: func(s *state.Store) *state.Index[state.Operation] { return s.Operations }},
	"roles": rows[state.Role]{name: "roles", index: func(s *state.Store) *state.Index[state.Role] { return s.Roles }, keep: func(role state.Role) *state.Role {
		role.Down.Detail, role.Down.Fix.Detail = "", ""
		return &role
	}},
	"findings": rows[state.Finding]{name: "findings", index: func(s *state.Store) *state.Index[state.Finding] { return s.Findings }, keep: func(f state.Finding) *state.Finding {
		f.Detail = ""
		return &f
	}},
	// The views take from a database only which workloads belong together, and whether it has been asked.
	"databases": rows[state.Database]{name: "databases", index: func(s *state.Store) *state.Index[state.Database] { return s.Databases }, keep: func(d state.Database) *state.Database {
		return &state.Database{ID: d.ID, Namespace: d.Namespace, Parts: d.Parts, Pending: d.Pending || d.Overdue}
	}},
}

type rows[T state.Row] struct {
	name  string
	index func(*state.Store) *state.Index[T]
	// keep, if set, gives what may be stored of a row.
	keep       func(T) *T
	allNotable bool
}

func (t rows[T]) kept(row *T) *T {
	if t.keep == nil {
		return row
	}
	return t.keep(*row)
}

func (t rows[T]) keyOf(row *T) string {
	key := (*row).Key()
	return keyOf(t.name, key.Namespace, key.ID)
}

func (t rows[T]) follow(store *state.Store, note func(noted)) {
	t.index(store).OnChange(func(before, after *T) {
		if after == nil {
			note(noted{change: change{key: t.keyOf(before), notable: true}})
			return
		}
		row := t.kept(after)
		if before == nil || t.keep == nil || !reflect.DeepEqual(t.kept(before), row) {
			notable := t.allNotable || before == nil || (*before).Key() != (*after).Key() || (*before).SearchText() != (*after).SearchText()
			note(noted{change{key: t.keyOf(after), notable: notable}, row})
		}
	})
}

func (t rows[T]) list(store *state.Store, note func(noted)) {
	for row := range t.index(store).Each {
		note(noted{change{key: t.keyOf(row)}, t.kept(row)})
	}
}

func (t rows[T]) apply(store *state.Store, c change) error {
	var row T
	if _, _, id := c.fields(); len(c.row) == 0 {
		t.index(store).Delete(id)
	} else if err := codec.Unmarshal(c.row, &row); err != nil {
		return errDamagedRow
	} else {
		t.index(store).Put(row)
	}
	return nil
}

func (rows[T]) clean(row []byte) ([]byte, error) { return cleaned[T](row) }

// errDamagedRow stands for the decoder's error, which quotes the text.
var errDamagedRow = errors.New("a row is damaged")

func cleaned[T any](text []byte) ([]byte, error) {
	var row T
	if codec.Unmarshal(text, &row) != nil {
		return nil, errDamagedRow
	}
	state.SanitizeAll(&row)
	return codec.Marshal(&row)
}

const statusTable = "status"

// statusRow is the header's state, as a table of one row. The recorder and the player handle it themselves.
type statusRow struct{}

func (statusRow) follow(*state.Store, func(noted)) {}
func (statusRow) list(*state.Store, func(noted))   {}
func (statusRow) clean(row []byte) ([]byte, error) { return cleaned[state.Status](row) }
func (statusRow) apply(store *state.Store, c change) error {
	var status state.Status
	if len(c.row) > 0 && codec.Unmarshal(c.row, &status) != nil {
		return errDamagedRow
	}
	store.SetStatus(status)
	return nil
}
