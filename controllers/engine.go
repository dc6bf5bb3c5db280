// Package controllers is ballast's engine. It starts the reconcilers, publishes snapshots, and
// turns a request into a plan and a plan into an operation. It knows nothing of terminals, so a
// key, a subcommand and --no-ui run the same code.
//
// Its exported names serve the project's own packages, and take types that only they can name.
package controllers

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/ballast-ops/ballast/controllers/history"
	"github.com/ballast-ops/ballast/controllers/mirror"
	"github.com/ballast-ops/ballast/controllers/runner"
	"github.com/ballast-ops/ballast/controllers/volumes/modifier"
	"github.com/ballast-ops/ballast/internal/confirmed"
	"github.com/ballast-ops/ballast/internal/kube"
	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/internal/worker"
)

// stopTimeout is for work that only reads. Work that writes has worker.GracePeriod.
const stopTimeout = 6 * time.Second

// Engine works on one context and set of namespaces.
type Engine struct {
	settings state.Settings
	log      *slog.Logger
	workers  *worker.Group
	store    *state.Store
	policy   *runner.Policy
	runner   *runner.Runner
	// client, cache, mirror and recorder are nil when the only target is a Redis given by address.
	client   *kube.Client
	cache    *kube.Cache
	mirror   *mirror.Mirror
	recorder *history.Recorder
	systems  systems

	mu      sync.Mutex
	started map[string]bool
}

// New makes an engine, which sends nothing but its link probe until it is asked to watch or
// plan. target is nil when the only target is a Redis given by address.
func New(target *kube.Target, scope kube.Scope, settings state.Settings, modifiers modifier.ByProvisioner, log *slog.Logger) (*Engine, error) {
	e := &Engine{settings: settings, log: log, workers: worker.NewGroup(log), policy: runner.NewPolicy(settings), started: map[string]bool{}}
	status := state.Status{Namespaces: scope.Namespaces, ReadOnly: settings.ReadOnly, Link: state.Link{State: state.Connecting}}
	ownDir := settings.StateDir
	if target != nil {
		status.Context, ownDir = state.Sanitize(target.Context), filepath.Join(settings.StateDir, "clusters", target.ID())
	}
	e.store = state.NewStore(status)
	config := runner.Config{Store: e.store, Workers: e.workers, Confirmed: confirmed.Open(ownDir, log), Log: log, StateDir: settings.StateDir}
	if target != nil {
		client, err := kube.Connect(target, settings.ReadOnly, log)
		if err != nil {
			return nil, err
		}
		e.client, e.cache = client, kube.NewCache(client, scope, e.workers, e.store.SetSource)
		config.Client, config.Cache, config.Locker = client, e.cache, kube.NewLocker(client)
		e.openMirror(ownDir)
		e.openHistory(ownDir)
		e.workers.GoSupport("link", func(ctx context.Context) { client.Link.Run(ctx, e.store.SetLink) })
	}
	e.runner = runner.New(config)
	e.systems = e.newSystems(ownDir, modifiers)
	return e, nil
}

// Store holds the engine's rows.
func (e *Engine) Store() *state.Store { return e.store }

// Context ends when the engine stops. If that was for a panic, its cause says so.
func (e *Engine) Context() context.Context { return e.workers.Context() }

// Queues gives the figures of the work queues.
func (e *Engine) Queues() []worker.Stats { return e.workers.Stats() }

// Connected waits for the first probe of the link, and refuses if it is down.
func (e *Engine) Connected(ctx context.Context) error {
	if e.client == nil {
		return nil
	}
	return e.client.Link.Check(ctx)
}

// CheckNamespaces fails for a namespace that does not exist, in which all would seem well.
func (e *Engine) CheckNamespaces(ctx context.Context) error {
	if e.client == nil || e.client.Link.State().State != state.Online {
		return nil
	}
	for _, namespace := range e.cache.Scope.Namespaces {
		if e.cache.LacksNamespace(ctx, namespace) {
			return fmt.Errorf("%s: %s; `kubectl get namespaces` lists them", namespace, state.NoNamespace)
		}
	}
	return nil
}

// Settle waits until the rows reflect a full read of all that is watched or, where the link is down,
// what the mirror holds of it.
func (e *Engine) Settle(ctx context.Context) error {
	if e.cache == nil {
		return e.workers.Idle(ctx)
	}
	// A system may ask for another informer once it has seen the first ones.
	for range 2 {
		if err := e.cache.WaitSynced(ctx); err != nil {
			return err
		}
		if err := e.workers.Idle(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Manage sets the systems that the engine reconciles in full.
func (e *Engine) Manage(systems []string) { e.policy.SetManaged(systems) }

// Manages reports whether the engine reconciles a system in full.
func (e *Engine) Manages(system string) bool { return e.policy.Manages(system) }

// Stop waits for all work to reach a safe point, leaves operations resumable and releases the
// Leases. The link and the informers work until then.
func (e *Engine) Stop() {
	e.workers.Stop(stopTimeout)
	if e.client != nil {
		e.client.Link.Close()
		e.closeMirror()
	}
}
