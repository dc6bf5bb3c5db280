package views

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/keymap"
	"github.com/ballast-ops/ballast/themes"
)

var (
	update  = flag.Bool("update", false, "rewrite the golden frames")
	threeAM = time.Date(2026, 1, 1, 3, 0, 0, 0, time.UTC)
)

// nightStore is a workload in trouble, whose pods are named after name.
func nightStore(name string) *state.Store {
	store := state.NewStore(state.Status{Context: "prod-eu", Namespaces: []string{"shop"}, Link: state.Link{State: state.Online}})
	workload := []state.Name{{Namespace: "shop", Name: name}}
	store.SetMode(state.Mode{System: state.SystemRoles, Reconciling: true})
	store.Workloads.Put(state.Workload{
		Namespace: "shop", Name: name, Ready: 2, Desired: 3, Primaries: []string{name + "-1"}, Faults: []string{"pod-failure"},
		Volumes: "3 x 10Gi", VolumePhase: state.VolumeModifying, Slots: "degraded", Problems: 1,
	})
	cluster := state.RedisCluster{ID: "r", Namespace: "shop", Name: name, State: state.RedisDegraded, Mode: state.RedisClusterMode, Shards: 2, Target: state.Ref{Kind: "sts", Name: name}, Members: workload}
	for i, role := range []string{"", "master", "master"} {
		pod := fmt.Sprint(name, "-", i)
		store.Roles.Put(state.Role{
			UID: pod, Namespace: "shop", Workload: name, Pod: pod, Role: role, Primary: i > 0, Source: "redis", Ready: i > 0,
			Status: []string{"Paused", "Running", "Running"}[i], Since: threeAM.Add(-time.Hour), Node: "node-a",
		})
		store.Volumes.Put(state.Volume{
			UID: pod, Namespace: "shop", Workload: name, Pod: pod, Claim: "data-" + pod, Template: "data", Class: "fast", Requested: "20Gi", Capacity: "10Gi",
			Phase: state.VolumeModifying, Reason: "the driver is resizing it", Since: threeAM.Add(-time.Minute), UsedBytes: 8 << 30, TotalBytes: 10 << 30,
		})
		if i > 0 {
			cluster.Nodes = append(cluster.Nodes, state.RedisNode{ID: pod, Pod: pod, Role: role, Slots: 8192, Ranges: []state.SlotRange{{8192 * (i - 1), 8192*i - 1}}, Keys: 322000})
		}
	}
	store.Redis.Put(cluster)
	store.Chaos.Put(state.Experiment{
		UID: "e", Namespace: "shop", Kind: "PodChaos", Name: name + "-x7k2", Action: "pod-failure", State: state.ChaosActive, InForce: true,
		Created: threeAM.Add(-time.Minute), Deadline: threeAM.Add(75 * time.Second), Touches: workload,
		Records: []state.Record{{ID: "shop/" + name + "-0", Phase: state.Injected, InjectedCount: 1, Events: []state.RecordEvent{{Type: "Succeeded", Operation: "Apply", Timestamp: threeAM}}}},
	})
	store.Findings.Put(state.Finding{
		Severity: state.Problem, Namespace: "shop", Workload: name, Object: "sts/" + name, Evidence: "no working replica", Fix: "ballast recover --all", Action: "recover",
	})
	store.Operations.Put(state.Operation{Name: "op", Kind: "resize", Target: "sts/" + name, State: state.Running, Progress: state.Progress{Done: 1, Total: 3, Unit: "claims"}})
	store.Record(state.Event{Time: threeAM, Namespace: "shop", System: "roles", Object: "pod/" + name + "-0", Text: "primary lost"})
	return store
}

// everyScreen draws each view and each kind of dialog.
func everyScreen(t testing.TB, name string, width, height int, env ...string) (frames []string) {
	theme, err := themes.Load("dark", "", func(variable string) string { return map[string]string{"TERM": env[0], "LANG": env[1]}[variable] })
	if err != nil {
		t.Fatal(err)
	}
	keys, _ := keymap.New(nil)
	store := nightStore(name)
	draw := func(view state.View, dialog *Dialog) {
		snap := store.Snapshot(state.Query{View: view, Height: ListHeight(view, height)}, threeAM)
		frames = append(frames, Frame(&Screen{Snapshot: snap, Width: width, Height: height, Theme: &theme, KeyOf: keys.Key, Actions: []string{"recover", "resize"}, Dialog: dialog}))
	}
	for _, view := range state.Views() {
		draw(view, nil)
	}
	plan := &state.Plan{
		Title: "Pause " + name, Context: "prod-eu", Target: state.Ref{Kind: "pod", Namespace: "shop", Name: name}, Warnings: []string{"It hits a primary: " + name},
		Table: [][]string{{"POD", "ROLE"}, {name, "master"}}, Steps: strings.Split(strings.Repeat("One more step.|", 20), "|")[:20],
	}
	draw(state.ViewRoles, &Dialog{Title: "Plan", Plan: plan, Fields: []Field{{Label: "Type " + name}}, Buttons: []string{"Cancel", "Go ahead"}})
	draw(state.ViewRoles, &Dialog{Title: name, Fields: []Field{{Label: "Pod", Value: name, Choice: true}, {Label: "Duration", Value: "2"}}, Error: "not a duration"})
	draw(state.ViewRedis, &Dialog{Title: "Detail", Detail: true})
	draw(state.ViewRedis, &Dialog{Title: "Findings", Findings: store.Findings.All()})
	return frames
}

func TestGoldenFrames(t *testing.T) {
	for file, frames := range map[string][]string{
		"80x24.txt": everyScreen(t, "carts", 80, 24, "xterm", "C.UTF-8"), "80x24-ascii.txt": everyScreen(t, "carts", 80, 24, "vt100", "C"),
	} {
		path, got := filepath.Join("..", "testdata", "frames", file), ansi.Strip(strings.Join(frames, "\n"+strings.Repeat("=", 80)+"\n"))+"\n"
		got = regexp.MustCompile(` +\n`).ReplaceAllString(got, "\n")
		if *update {
			if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if want, err := os.ReadFile(path); err != nil || got != string(want) {
			t.Errorf("%s differs (%v); run `make frames` and read the diff:\n%s", file, err, got)
		}
	}
}

func TestFramesFitTheirWindowWhateverTheNames(t *testing.T) {
	for _, name := range []string{"a", strings.Repeat("long-name-", 25), strings.Repeat("日本語", 12), "x\x1b]0;owned\a\x1b[2J\r\n\u009b"} {
		for _, size := range [][2]int{{1, 1}, {30, 5}, {60, 16}, {80, 24}, {81, 25}, {160, 50}} {
			for _, env := range [][]string{{"xterm-256color", "C.UTF-8"}, {"vt100", "C"}} {
				for _, frame := range everyScreen(t, name, size[0], size[1], env...) {
					lines := strings.Split(frame, "\n")
					for _, line := range lines {
						unsafe := strings.ContainsAny(line, "\a\r\u009b") || strings.Contains(line, "\x1b[2J") || env[1] == "C" && (!isASCII(line) || strings.Contains(line, "\x1b"))
						if len(lines) != size[1] || ansi.StringWidth(line) > size[0] || unsafe {
							t.Fatalf("%d lines at %v under %v, with %q", len(lines), size, env, line)
						}
					}
				}
			}
		}
	}
}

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
