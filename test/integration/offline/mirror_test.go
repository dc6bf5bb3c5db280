//go:build integration

package offline

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestGetAnswersFromTheMirrorAndWritesAreRefused(t *testing.T) {
	s := newStage(t)
	s.link.Cut()
	s.Expect(2, "never synced", "get", "roles")
	s.Expect(3, "never synced", "check")
	s.link.Mend()
	s.Must("resize", "sts/db", "--size", "2Gi", "--yes")
	began, live := time.Now(), map[string]document{}
	for _, list := range []string{"roles", "volumes", "chaos", "operations", "timeline"} {
		if live[list] = get(t, s.User, list); live[list].Stale {
			t.Errorf("%s is stale with the link up", list)
		}
	}
	s.link.Cut()
	cut := time.Now()
	for list, want := range live {
		got := get(t, s.User, list)
		if !got.Stale || got.AsOf.Before(began) || got.AsOf.After(cut) || string(got.Items) != string(want.Items) {
			t.Errorf("%s is stale=%v as of %s:\n%s\nwant\n%s", list, got.Stale, got.AsOf, got.Items, want.Items)
		}
	}
	s.Expect(0, "mirror as of", "get", "roles")
	s.Expect(3, "1 workload checked", "check")
	s.Expect(2, "never synced", "get", "roles", "-n", "elsewhere")
	s.Expect(0, "only "+s.Namespace+" ever synced", "get", "roles", "-A")
	s.Expect(2, "offline", "resize", "sts/db", "--size", "3Gi", "--yes")
	s.Expect(2, "never synced", "get", "roles", "--as", "another")
	s.link.Mend()
	s.link.Freeze()
	s.Expect(0, "db-2", "get", "roles")
}

func TestTheMirrorEqualsTheServerAfterAnOutage(t *testing.T) {
	for name, fail := range map[string]func(*sandboxtest.Proxy){"refused": (*sandboxtest.Proxy).Cut, "silent": (*sandboxtest.Proxy).Freeze} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t)
			screen := s.Open(100, 30, "--view", "roles")
			screen.See("live", `db-0 .* leader`, "db-2")
			fail(s.link)
			screen.See("offline: rows are <1m old", "db-2")
			s.label("db-0", "follower")
			s.label("db-1", "leader")
			s.shrink()
			s.link.Mend()
			s.link.Delay(150 * time.Millisecond)
			screen.See("live", `db-1 .* leader`)
			screen.SeeNo("db-2")
			screen.Type("q")
			screen.Wait()
			s.link.Cut()
			for _, list := range []string{"roles", "volumes"} {
				if got, want := get(t, s.User, list).Items, get(t, s.admin, list).Items; string(got) != string(want) {
					t.Errorf("the mirror has\n%s\nand the server\n%s", got, want)
				}
			}
			s.Expect(0, "new primary: db-1", "get", "timeline")
		})
	}
}

func TestTheConsoleStartsFromTheMirrorAndKeepsItsCursor(t *testing.T) {
	s := newStage(t)
	s.Must("check")
	s.link.Freeze()
	s.label("db-0", "follower")
	s.label("db-1", "leader")
	s.shrink()
	screen := s.Open(100, 40, "--view", "roles", "--manage", "roles,chaos,volumes,redis")
	screen.See(`<1m old`, `db-0 .* leader`, "db-2")
	screen.Type("j")
	screen.See(`> .*db-1`)
	screen.Type("y")
	screen.See("From the mirror", "name: db-1")
	screen.Type("q")
	screen.SeeNo("From the mirror")
	s.link.Mend()
	screen.See("live", `> .*db-1 .* leader`)
	screen.SeeNo("db-2")
	screen.Type("q")
	screen.Wait()
	if writes := s.writes(); len(writes) > 0 {
		t.Errorf("old rows caused %v", writes)
	}
	if timeline := s.Must("get", "timeline").Stdout; strings.Contains(timeline, "primary") {
		t.Errorf("a change that nobody saw has a time:\n%s", timeline)
	}
}

func TestTheLastRedisTopologyIsKept(t *testing.T) {
	sandboxtest.NeedRedis(t)
	s := newStage(t)
	redis := sandboxtest.RedisCluster(t, s.client, s.Namespace, "carts", sandboxtest.RedisSpec{Slots: []int{10000, 6000, 384}})
	s.Must("get", "volumes")
	s.link.Cut()
	s.Expect(2, "never synced", "get", "redis")
	s.link.Mend()
	live := get(t, s.User, "redis")
	s.link.Cut()
	if got := get(t, s.User, "redis"); !got.Stale || string(got.Items) != string(live.Items) {
		t.Errorf("got %s, want %s", got.Items, live.Items)
	}
	if roles := harness.Get[state.Role](s.User, "roles"); roles[0].Pod != "carts-0" || !roles[0].Primary {
		t.Errorf("got %+v", roles[0])
	}
	if paths := s.stored(redis.Password); len(paths) > 0 {
		t.Errorf("the password is in %v", paths)
	}
}

func TestADamagedStoreStopsNothing(t *testing.T) {
	s := newStage(t)
	s.Must("check")
	path := harness.OK(filepath.Glob(filepath.Join(s.Home, ".local/state/ballast/clusters/*/mirror.db")))(t)[0]
	if err := os.WriteFile(path, []byte(strings.Repeat("junk", 5000)), 0o600); err != nil {
		t.Fatal(err)
	}
	s.Open(80, 24).See("live", `db +3/3`, "the mirror was corrupt")
	unusable := s.Write("a-file", "")
	s.Open(80, 24, "--state-dir", unusable).See("live", `db +3/3`, "the mirror cannot be written")
	s.Expect(0, "db-2", "get", "roles", "--state-dir", unusable)
}

func TestAnOperationWaitsOutAnOutage(t *testing.T) {
	s := newStage(t)
	s.link.AfterWrite(func(n int, _ sandboxtest.Request) {
		if n == 3 {
			s.link.Cut()
		}
	})
	resize := s.Start("resize", "sts/db", "--size", "2Gi", "--yes")
	resize.WaitFor("waiting for the link")
	s.link.Mend()
	if result := resize.Wait(); result.Code != 0 {
		t.Fatal(result.Output())
	}
	for _, volume := range harness.Get[state.Volume](s.admin, "volumes") {
		if volume.Capacity != "2Gi" || volume.TemplateSize != "2Gi" {
			t.Errorf("got %+v", volume)
		}
	}
}
