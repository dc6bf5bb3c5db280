package ui

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/ballast-ops/ballast/controllers"
	"github.com/ballast-ops/ballast/controllers/history"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/keymap"
	"github.com/ballast-ops/ballast/themes"
)

var threeAM = time.Date(2026, 1, 1, 3, 0, 0, 0, time.UTC)

// fillNight adds a workload in trouble, whose pods are named after name.
func fillNight(store *state.Store, name string) {
	workload := []state.Name{{Namespace: "shop", Name: name}}
	store.SetMode(state.Mode{System: state.SystemRoles, Reconciling: true})
	store.Workloads.Put(state.Workload{
		Namespace: "shop", Name: name, Ready: 2, Desired: 3, Primaries: []string{name + "-1"}, Faults: []string{"pod-failure"},
		Volumes: "3 x 10Gi", VolumePhase: state.VolumeModifying, Unsettled: 3, Slots: "16384/16384", Problems: 1, Target: state.Ref{Kind: "sts", Namespace: "shop", Name: name},
		Driver: "redis", Writable: state.Verdict{Answer: state.Yes}, Survives: state.Survival{
			Primary: state.Verdict{Answer: state.No, Why: "no replica could take over"}, Node: state.Verdict{Answer: state.No}, Zone: state.Verdict{Answer: state.Unknown},
		},
	})
	cluster := state.RedisCluster{ID: "r", Namespace: "shop", Name: name, State: state.RedisDegraded, Mode: state.RedisClusterMode, Shards: 2, Target: state.Ref{Kind: "sts", Name: name}, Members: workload}
	for i, role := range []string{"", "master", "master"} {
		pod := fmt.Sprint(name, "-", i)
		store.Roles.Put(state.Role{
			UID: pod, Namespace: "shop", Workload: name, Pod: pod, Role: role, Primary: i > 0, Source: "redis", Ready: i > 0,
			Status: []string{"Paused", "Running", "Running"}[i], Since: threeAM.Add(-time.Hour), Node: "node-a", Container: "redis",
		})
		store.Volumes.Put(state.Volume{
			UID: pod, Namespace: "shop", Workload: name, Pod: pod, Claim: "data-" + pod, Template: "data", Class: "fast", Requested: "20Gi", Capacity: "10Gi",
			Phase: state.VolumeModifying, Reason: "the driver is resizing it", Since: threeAM.Add(-time.Minute), UsedBytes: 8 << 30, TotalBytes: 10 << 30,
		})
		if i > 0 {
			cluster.Nodes = append(cluster.Nodes, state.RedisNode{ID: pod, Pod: pod, Role: role, Slots: 8192, Ranges: []state.SlotRange{{8192 * (i - 1), 8192*i - 1}}, Keys: 322000, Host: "node-a"})
		}
	}
	store.Redis.Put(cluster)
	store.Databases.Put(state.Database{ID: cluster.ID, Namespace: cluster.Namespace, Parts: cluster.Workloads()})
	store.Chaos.Put(state.Experiment{
		UID: "e", Namespace: "shop", Kind: "PodChaos", Name: name + "-x7k2", Action: "pod-failure", State: state.ChaosActive, InForce: true,
		Created: threeAM.Add(-time.Minute), Deadline: threeAM.Add(75 * time.Second), Touches: workload,
		Records: []state.Record{{ID: "shop/" + name + "-0", Phase: state.Injected, InjectedCount: 1, Events: []state.RecordEvent{{Type: "Succeeded", Operation: "Apply", Timestamp: threeAM}}}},
	})
	store.Findings.Put(state.Finding{
		Severity: state.Problem, Namespace: "shop", Workload: name, Object: "sts/" + name, Evidence: "master " + name + "-1 has no working replica",
		Fix: "ballast recover --all -n shop", Runnable: true, Action: "recover", Fault: "podchaos/" + name + "-x7k2",
	})
	store.Operations.Put(state.Operation{Namespace: "shop", Name: "resize-" + name, AskedBy: "root@bastion", Kind: "resize", Target: "sts/" + name, State: state.Running, Progress: state.Progress{Done: 1, Total: 3, Unit: "claims"}})
	store.Record(state.Event{Time: threeAM, Namespace: "shop", System: "roles", Object: "pod/" + name + "-0", Text: "primary lost"})
}

// night is the real model on an engine with no cluster, whose rows come from fillNight.
type night struct {
	*model
	name string
}

// newNight takes the terminal's variables as "TERM=vt100 LANG=C".
func newNight(t *testing.T, name, variables string) night {
	engine, err := controllers.New(nil, kube.Scope{Namespaces: []string{"shop"}}, state.Settings{Process: state.ConsoleProcess, StateDir: t.TempDir()}, nil, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(engine.Stop)
	engine.Store().SetLink(state.Link{State: state.Online})
	fillNight(engine.Store(), name)
	env := map[string]string{}
	for _, variable := range strings.Fields(variables) {
		key, value, _ := strings.Cut(variable, "=")
		env[key] = value
	}
	theme, err := themes.Load("dark", "", func(variable string) string { return env[variable] })
	if err != nil {
		t.Fatal(err)
	}
	keys, _ := keymap.New(controllers.Actions(), nil)
	return night{name: name, model: newModel(t.Context(), Config{
		Session: &Session{Engine: engine, Theme: theme, Contexts: []string{"prod-eu", "prod-us"}, Hints: state.Hints{Flags: " --context prod-eu"}}, Actions: controllers.Actions(), Keys: keys, View: state.ViewOverview,
		Guard: func(_ string, work func() error) error { return work() },
	}, &display{})}
}

func (n night) resize(width, height int) { n.Update(tea.WindowSizeMsg{Width: width, Height: height}) }

// keys sends each key by itself. No frame is written in between.
func (n night) keys(keys string) {
	for _, r := range keys {
		n.inProduction()
		if r < ' ' {
			n.Update(tea.KeyMsg{Type: tea.KeyType(r)})
		} else {
			n.Update(tea.KeyMsg{Type: tea.KeyRunes, Runes: []rune{r}})
		}
	}
}

// inProduction sets the clock and the context until the next snapshot.
func (n night) inProduction() {
	n.screen.Snapshot.Now, n.screen.Snapshot.Status.Context = threeAM, "prod-eu"
}

func (n night) shown() string {
	n.snapshot()
	n.inProduction()
	n.draw()
	return n.View()
}

// scene is one view or dialog, reached by keys, or by open where that takes a cluster.
type scene struct {
	title, keys string
	open        func(n night)
}

func scenes() []scene {
	return []scene{
		{title: "Overview"}, {title: "Roles", keys: "2j"}, {title: "Chaos", keys: "3"}, {title: "Volumes", keys: "4"},
		{title: "Redis", keys: "5"}, {title: "Timeline", keys: "6"},
		{title: "Filter", keys: "2/nothing"}, {title: "Command", keys: ":"}, {title: "A key that cannot act", keys: "2w"},
		{title: "Namespace", keys: ":ns\r"}, {title: "Context", keys: ":ctx\r"},
		{title: "Help", keys: "?"}, {title: "Detail", keys: "5\r"}, {title: "Findings", keys: "!"}, {title: "kubectl", keys: "c"},
		{title: "Waiting", keys: "r"}, {title: "Apply", keys: "a"}, {title: "Resize, with a mistake", keys: "zlots\r"},
		{title: "Rebalance", keys: "b"}, {title: "Scale", keys: "s"}, {title: "Switchover", keys: "w"}, {title: "Drill", keys: "D"},
		{title: "Operations", keys: "o"}, {title: "Manage", keys: "M"}, {title: "Manage's plan", keys: "Ml\r"},
		{title: "Plan", open: func(n night) {
			pod := n.name + "-1"
			n.mode = newQuestion("Plan", &state.Plan{
				Title: "Pause " + pod, Context: "prod-eu", Target: state.Ref{Kind: "pod", Namespace: "shop", Name: pod}, TypedName: pod,
				Warnings: []string{"It hits a primary: " + pod}, Table: [][]string{{"POD", "ROLE"}, {pod, "master"}}, Steps: slices.Repeat([]string{"One more step."}, 20),
			}, answer{label: "Go ahead"})
			n.keys(pod)
		}},
		{title: "Refused", open: func(n night) {
			newForm("").refuse(n.model, fmt.Errorf("forbidden: you may not patch pod %s-1", n.name))
		}},
		{title: "Drill report", open: func(n night) {
			n.announce(ending{outcome: state.Outcome{Message: "drill passed", Report: &state.DrillReport{
				Context: "prod-eu", Namespace: "shop", Target: "sts/" + n.name, Fault: "pause", AskedBy: "root@bastion", Started: threeAM, Result: "failover",
				Verdict: n.name + "-2 took over", OldPrimary: n.name + "-1", NewPrimary: n.name + "-2", ExpectWithinSeconds: 60, FailoverSeconds: new(4.2),
			}}})
		}},
		{title: "A gap", open: func(n night) {
			n.session.Recording = &history.Recording{Context: "prod-eu", Span: state.Span{Until: threeAM}}
			n.keys("=")
		}},
		{title: "Several contexts", open: func(n night) {
			n.fleet, n.config.Unusable = newFleet([]*Session{n.session}, n.work.changed), []string{`context "old" is not usable`}
			row := n.screen.Snapshot.Related.Workload
			row.Warnings++
			n.session.Engine.Store().Workloads.Put(row)
			n.showFleet()
		}},
		{title: "Restart", keys: "2T"}, {title: "Drain, in one namespace", keys: "N"},
		{title: "Drain", open: func(n night) {
			status := n.session.Engine.Store().Status()
			status.Namespaces = nil
			n.session.Engine.Store().SetStatus(status)
			n.shown()
			n.keys("N")
		}},
		{title: "Quit", open: func(n night) {
			n.work.tasks = []*task{{command: state.Ballast("apply pod-failure").On(state.Ref{Kind: "pod", Name: n.name + "-0"}), fault: true, progress: state.Progress{Detail: "injected", Left: time.Minute}}}
			n.shown()
			n.keys("q")
		}},
	}
}

// play opens a scene in a window of the first size, and takes it through the others.
func (s scene) play(t *testing.T, name, variables string, sizes ...[2]int) night {
	n := newNight(t, name, variables)
	n.resize(sizes[0][0], sizes[0][1])
	n.keys(s.keys)
	if s.open != nil {
		n.shown()
		s.open(n)
	}
	for _, size := range sizes[1:] {
		n.resize(size[0], size[1])
	}
	return n
}
