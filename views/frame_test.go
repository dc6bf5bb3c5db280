package views

import (
	"fmt"
	"testing"
	"time"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/keymap"
	"github.com/ballast-ops/ballast/themes"
)

var threeAM = time.Date(2026, 1, 1, 3, 0, 0, 0, time.UTC)

// BenchmarkFrame times one keystroke or one change, with its snapshot and its frame at 160x50.
func BenchmarkFrame(b *testing.B) {
	theme, _ := themes.Load("dark", "", func(variable string) string { return map[string]string{"TERM": "xterm-256color"}[variable] })
	keys, _ := keymap.New(nil)
	for _, pods := range []int{1000, 10_000, 100_000} {
		store := state.NewStore(state.Status{})
		role := func(i int) state.Role {
			pod := fmt.Sprintf("db%05d-%d", i/3, i%3)
			return state.Role{UID: pod, Namespace: "shop", Workload: pod[:7], Pod: pod, Role: "follower", Status: "Running"}
		}
		for i := range pods {
			store.Roles.Put(role(i))
		}
		for name, change := range map[string]func(i int, query *state.Query){
			"cursor": func(_ int, query *state.Query) { query.Cursor.Move = 1 },
			"change": func(i int, _ *state.Query) { row := role(i % pods); row.Restarts = int32(i + 1); store.Roles.Put(row) },
			"filter": func(i int, query *state.Query) { query.Filter = []string{"d", "db0"}[i%2] },
		} {
			b.Run(fmt.Sprint(name, "/", pods), func(b *testing.B) {
				query := state.Query{View: state.ViewRoles, Height: ListHeight(state.ViewRoles, 50)}
				for i := 0; b.Loop(); i++ {
					change(i, &query)
					snap := store.Snapshot(query, threeAM)
					query = snap.Query
					Frame(&Screen{Snapshot: snap, Width: 160, Height: 50, Theme: &theme, KeyOf: keys.Key})
				}
			})
		}
	}
}
