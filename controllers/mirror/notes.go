package mirror

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"github.com/samber/lo"

	"github.com/ballast-ops/ballast/internal/state"
)

// The topics of notes, which are what the mirror keeps besides objects.
const (
	topicTimeline = "timeline"
	topicRedis    = "redis"
	topicServer   = "server"
)

type noteKey struct{ topic, namespace, name string }

type note struct {
	seen   time.Time
	encode func() ([]byte, error)
}

// putNote keeps only the last value until the next write, and brings that no closer: Redis's figures
// change every second.
func putNote[T any](m *Mirror, key noteKey, seen time.Time, value T) {
	if m.config.Size == 0 {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.notes) < maxPending {
		m.notes[key] = note{seen, func() ([]byte, error) { return json.Marshal(value) }}
	}
}

func writeNotes(ctx context.Context, tx *sql.Tx, notes map[noteKey]note) error {
	for key, n := range notes {
		body, err := n.encode()
		if err == nil {
			_, err = tx.ExecContext(ctx, `INSERT INTO notes (topic, namespace, name, seen, body) VALUES (?, ?, ?, ?, ?)
				ON CONFLICT DO UPDATE SET seen = excluded.seen, body = excluded.body WHERE excluded.seen >= seen`,
				key.topic, key.namespace, key.name, n.seen.UnixNano(), body)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readNotes goes from the oldest to the newest. An empty namespace or name in like matches all.
func readNotes[T any](ctx context.Context, m *Mirror, like noteKey, each func(seen time.Time, value T)) {
	m.read(ctx, func(tx *sql.Tx) error {
		return scan(ctx, tx, func(rows *sql.Rows) error {
			var seen int64
			var body []byte
			var value T
			err := rows.Scan(&seen, &body)
			if err == nil && json.Unmarshal(body, &value) == nil {
				each(time.Unix(0, seen), value)
			}
			return err
		}, "SELECT seen, body FROM notes WHERE topic = ? AND ? IN ('', namespace) AND ? IN ('', name) AND seen >= ? ORDER BY seen",
			like.topic, like.namespace, like.name, m.oldest())
	})
}

// KeepEvent stores a line of the timeline.
func (m *Mirror) KeepEvent(e state.Event) {
	putNote(m, noteKey{topicTimeline, e.Namespace, e.ID}, e.Time, e.Stored())
}

// Events gives the stored timeline, oldest first.
func (m *Mirror) Events(ctx context.Context) (events []state.Event) {
	readNotes(ctx, m, noteKey{topic: topicTimeline}, func(_ time.Time, s state.StoredEvent) { events = append(events, s.Restored()) })
	return events
}

type storedRedis struct {
	state.RedisCluster
	StoredID  string       `json:"id"`
	Workloads []state.Name `json:"members"`
	Alarms    bool         `json:"troubled,omitempty"`
}

// KeepRedis stores what the Redis servers of a namespace have just said.
func (m *Mirror) KeepRedis(namespace string, rows []state.RedisCluster) {
	stored := lo.Map(rows, func(row state.RedisCluster, _ int) storedRedis {
		return storedRedis{row, row.ID, row.Members, row.Troubled}
	})
	putNote(m, noteKey{topicRedis, namespace, "rows"}, time.Now(), stored)
}

// Redis gives the last rows of a namespace. asOf is zero if there have been none.
func (m *Mirror) Redis(ctx context.Context, namespace string) (rows []state.RedisCluster, asOf time.Time) {
	readNotes(ctx, m, noteKey{topicRedis, namespace, "rows"}, func(seen time.Time, stored []storedRedis) {
		asOf = seen
		for _, s := range stored {
			s.ID, s.Members, s.Troubled, s.Mirrored = s.StoredID, s.Workloads, s.Alarms, true
			rows = append(rows, s.RedisCluster)
		}
	})
	return rows, asOf
}

// KeepServerFact stores something that the API server says of itself, such as its version.
func KeepServerFact[T any](m *Mirror, name string, value T) {
	putNote(m, noteKey{topic: topicServer, name: name}, time.Now(), value)
}

// ServerFact reads what KeepServerFact stored.
func ServerFact[T any](ctx context.Context, m *Mirror, name string) (value T, found bool) {
	readNotes(ctx, m, noteKey{topic: topicServer, name: name}, func(_ time.Time, stored T) { value, found = stored, true })
	return value, found
}
