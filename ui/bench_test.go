package ui

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	tea "github.com/charmbracelet/bubbletea"
	"k8s.io/client-go/rest"

	"github.com/ballast-ops/ballast/controllers"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/keymap"
	"github.com/ballast-ops/ballast/themes"
)

func heapInUse() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// BenchmarkConsole runs the whole engine and the model, with the mirror on, at 160x50.
func BenchmarkConsole(b *testing.B) {
	for _, size := range []int{1000, 10_000, 100_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) { benchmarkConsole(b, size) })
	}
}

// openCrowd gives a console that has read and stored all the pods of a crowd.
func openCrowd(b *testing.B, size int) (*crowd, *model) {
	server := newCrowd(b, size)
	settings := state.Settings{Process: state.ConsoleProcess, StateDir: b.TempDir(), MirrorSize: 256 << 20, MirrorRetention: time.Hour}
	engine, err := controllers.New(&kube.Target{Config: &rest.Config{Host: server.URL}}, kube.Scope{}, settings, nil, slog.New(slog.DiscardHandler))
	keys, _ := keymap.New(controllers.Actions(), nil)
	theme, _ := themes.Load("dark", "", func(name string) string { return map[string]string{"TERM": "xterm-256color", "LANG": "C.UTF-8"}[name] })
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(engine.Stop)
	m := newModel(b.Context(), Config{
		Session: &Session{Engine: engine, Theme: theme}, Actions: controllers.Actions(), Keys: keys, View: state.ViewRoles, Guard: func(_ string, work func() error) error { return work() },
	}, &display{})
	m.Update(tea.WindowSizeMsg{Width: 160, Height: 50})
	engine.Watch()
	store := engine.Store()
	if err := engine.Settle(b.Context()); err != nil || store.Roles.Len() != size || store.Volumes.Len() != size {
		b.Fatalf("%d roles and %d volumes, %v: %v", store.Roles.Len(), store.Volumes.Len(), err, store.Status().UnsyncedSources())
	}
	engine.FlushMirror(b.Context())
	return server, m
}

func benchmarkConsole(b *testing.B, size int) {
	before := heapInUse()
	server, m := openCrowd(b, size)
	held, store := heapInUse()-before, m.session.Engine.Store()
	press := func(text string) { m.Update(tea.KeyMsg{Type: tea.KeyRunes, Runes: []rune(text)}) }

	b.Run("cursor", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			press([]string{"j", "k"}[i/500%2])
		}
		b.ReportMetric(held/float64(size), "heap-B/pod")
	})
	b.Run("change", func(b *testing.B) {
		press("g")
		changes, unsubscribe := store.Subscribe()
		defer unsubscribe()
		for b.Loop() {
			want := server.restart(0)
			for row, _ := store.Roles.Get("pod-0"); row.Restarts != want; row, _ = store.Roles.Get("pod-0") {
				<-changes
			}
			last := m.View()
			m.Update(stepMsg(func() tea.Cmd { return nil }))
			if m.View() == last {
				b.Fatal("the frame has not changed")
			}
		}
	})
	for name, filter := range map[string]string{"filter": "db0001 leader", "pattern": "db.*1-[01]"} {
		b.Run(name, func(b *testing.B) {
			var took []time.Duration
			for b.Loop() {
				press("/")
				for _, letter := range filter {
					began := time.Now()
					press(string(letter))
					took = append(took, time.Since(began))
				}
				if page := m.screen.Snapshot.Roles; page.Total == 0 || page.Total == size {
					b.Fatalf("%d rows match", page.Total)
				}
				m.Update(tea.KeyMsg{Type: tea.KeyEsc})
			}
			slices.Sort(took)
			b.ReportMetric(took[len(took)/2].Seconds()*1000, "median-ms/key")
			b.ReportMetric(took[len(took)-1].Seconds()*1000, "worst-ms/key")
		})
	}
}

// BenchmarkSoak sends 50 changes a second among 10,000 pods, a fifth of them replacements, and draws
// a frame for each. One round is a minute, so run it with -benchtime 20x.
func BenchmarkSoak(b *testing.B) {
	const size = 10_000
	server, m := openCrowd(b, size)
	ticks := time.Tick(20 * time.Millisecond)
	var readings []string
	for b.Loop() {
		for i := range 3000 {
			<-ticks
			if i%5 == 0 {
				server.replace(rand.N(size))
			} else {
				server.restart(rand.N(size))
			}
			m.Update(stepMsg(func() tea.Cmd { return nil }))
		}
		readings = append(readings, fmt.Sprintf("%.1f/%d", heapInUse()/(1<<20), runtime.NumGoroutine()))
	}
	b.Log("heap in MiB and goroutines, by the minute:", readings)
}
