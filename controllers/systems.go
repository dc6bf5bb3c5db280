package controllers

import (
	"context"
	"slices"
	"time"

	"github.com/ballast-ops/ballast/controllers/chaos"
	"github.com/ballast-ops/ballast/controllers/findings"
	"github.com/ballast-ops/ballast/controllers/maintenance"
	"github.com/ballast-ops/ballast/controllers/redis"
	"github.com/ballast-ops/ballast/controllers/roles"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/system"
	"github.com/ballast-ops/ballast/controllers/volumes"
	"github.com/ballast-ops/ballast/internal/state"
)

// systems is the one place that knows them all. Making a system registers its runners and starts
// nothing.
type systems struct {
	roles   *roles.System
	chaos   *chaos.System
	drill   *maintenance.System
	volumes *volumes.System
	redis   *redis.System
}

func newSystems(env *system.Env, learnRoles func(context.Context)) systems {
	members, servers := roles.New(env), redis.New(env)
	all := systems{
		roles:   members,
		chaos:   chaos.New(env, members.WorkloadOf, refuseOpenSlots(env, servers)),
		redis:   servers,
		volumes: volumes.New(env, members.WorkloadOf),
	}
	env.Operations.SetConsent("repair", runner.Consent{Field: "acceptLoss", Flag: "--accept-loss"})
	all.drill = maintenance.New(env, all.redis, all.chaos, learnRoles)
	return all
}

// Watch starts the informers, rows and reconcilers behind the named lists, or behind all of them
// if none is named. The names are those of `get`.
func (e *Engine) Watch(lists ...string) {
	starters := []struct {
		name  string
		start func()
	}{
		{"findings", func() { findings.Watch(e.env, e.systems.roles.WorkloadOf) }},
		{"timeline", e.recallTimeline},
		{"roles", e.systems.roles.Watch},
		{"chaos", e.systems.chaos.Watch},
		{"operations", e.watchOperations},
		{"volumes", e.systems.volumes.Watch},
		{"redis", e.systems.redis.Watch},
	}
	switch {
	case slices.Contains(lists, "roles"):
		lists = append(lists, "redis") // for the live roles
	case slices.Contains(lists, "timeline"):
		lists = []string{"timeline", "roles", "chaos", "operations", "volumes"}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, starter := range starters {
		if (len(lists) == 0 || slices.Contains(lists, starter.name)) && !e.started[starter.name] {
			e.started[starter.name] = true
			starter.start()
		}
	}
}

func (e *Engine) watchOperations() {
	settings, resumes := e.env.Settings, runner.ResumeNone
	switch {
	case settings.ReadOnly || settings.Process < state.Console:
	case settings.Process == state.Console:
		resumes = runner.ResumeOwnDrills
	case settings.Adopt:
		resumes = runner.ResumeAll
	default:
		resumes = runner.ResumeOwn
	}
	e.env.Operations.Watch(resumes)
}

// Look says which view someone has open, for systems that poll only as often as is needed.
func (e *Engine) Look(view state.View) {
	e.systems.redis.Look(view)
	e.systems.volumes.Look(view)
}

// learnRoles lets a plan mark the primaries. A console knows them already.
func (e *Engine) learnRoles(ctx context.Context) {
	if e.env.Settings.Process == state.Subcommand {
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		e.Watch("roles")
		_ = e.Settle(ctx) // a role that is not known by then shows as unknown
	}
}

// Probe reports the role of the pod that this process runs in, until ctx ends.
func (e *Engine) Probe(ctx context.Context, pod state.Name, every time.Duration, readRole func(context.Context) (string, error)) error {
	return roles.Probe(ctx, e.env, pod, every, readRole)
}
