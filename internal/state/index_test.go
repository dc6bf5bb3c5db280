package state

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestPagesAgreeWithASortedList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		index, model := NewStore(Status{}).Roles, map[string]Role{}
		filter := rapid.SampledFrom([]string{"", "leader", "!leader", "db-1. LEADER"}).Draw(t, "filter")
		var cursor Cursor
		for range rapid.IntRange(1, 60).Draw(t, "steps") {
			pod := fmt.Sprint("db-", rapid.IntRange(0, 19).Draw(t, "pod"))
			if rapid.IntRange(0, 3).Draw(t, "kind") == 0 {
				index.Delete(pod)
				delete(model, pod)
			} else {
				model[pod] = Role{UID: pod, Pod: pod, Role: rapid.SampledFrom([]string{"leader", "follower"}).Draw(t, "role"), Troubled: rapid.Bool().Draw(t, "troubled")}
				index.Put(model[pod])
			}
			var want []Role
			for _, row := range model {
				if matcher(filter)(strings.ToLower(row.SearchText())) {
					want = append(want, row)
				}
			}
			slices.SortFunc(want, func(a, b Role) int { return new(a.Key()).compare(new(b.Key())) })
			was := slices.IndexFunc(want, func(r Role) bool { return r.UID == cursor.ID })
			cursor.Move = rapid.IntRange(-2, 2).Draw(t, "move")
			page := index.Page(cursor, 5, filter)
			if top := page.Cursor.Top; page.Total != len(want) || !slices.Equal(page.Rows, want[top:min(top+5, len(want))]) {
				t.Fatalf("page %+v of %+v", page, want)
			}
			if was >= 0 && page.Cursor.Position != max(0, min(was+cursor.Move, len(want)-1)) {
				t.Fatalf("the cursor left its row: %+v from %+v", page.Cursor, cursor)
			}
			cursor = page.Cursor
		}
	})
}

func TestOnlyARealChangeRingsTheBell(t *testing.T) {
	store := NewStore(Status{})
	changes, unsubscribe := store.Subscribe()
	defer unsubscribe()
	store.Roles.Replace("db", Role{UID: "a"}, Role{UID: "b"})
	<-changes
	store.Roles.Replace("db", Role{UID: "b"}, Role{UID: "a"})
	if len(changes) > 0 {
		t.Error("the same rows rang it")
	}
	store.Roles.Replace("other", Role{UID: "a"})
	store.Roles.Replace("db")
	if len(changes) != 1 || store.Roles.Len() != 1 {
		t.Errorf("a row that moved to another set: %v", store.Roles.All())
	}
}

func TestTheTimelineKeepsOnlyItsNewestEvents(t *testing.T) {
	store := NewStore(Status{})
	for i := range TimelineLimit + 10 {
		store.Record(Event{Time: time.Unix(int64(i), 0), Workload: "db"})
	}
	if all := store.Timeline.Of(Name{Name: "db"}); len(all) != TimelineLimit || all[len(all)-1].Time.Unix() != 10 {
		t.Errorf("%d events, back to %d", len(all), all[len(all)-1].Time.Unix())
	}
}

func TestNamesSortByOrdinal(t *testing.T) {
	names := []string{"db-10", "db", "db-9", "cache-2"}
	slices.SortFunc(names, CompareNames)
	if strings.Join(names, " ") != "cache-2 db db-9 db-10" {
		t.Errorf("got %v", names)
	}
}
